//! What is said of the files that did not reach the job's folder.

use potluck_client::{Undelivered, UndeliveredReason, Update};
use potluck_proto::JobId;
use potluck_proto::units::count;

/// A full disk fails every file, and a few lines say so as well as thousands.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct UndeliveredFiles {
    kept: Tally,
    errors: Tally,
}

#[derive(Default)]
struct Tally {
    total: u64,
    examples: Vec<String>,
}

impl Tally {
    fn add(&mut self, example: String) {
        self.total += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(example);
        }
    }

    fn has_more(&self) -> bool {
        self.total > EXAMPLES as u64
    }
}

impl UndeliveredFiles {
    pub fn record(&mut self, update: &Update) {
        for Undelivered { task, path, reason, lost, .. } in &update.undelivered {
            if let UndeliveredReason::CannotWrite(cause) = reason {
                self.errors.add(format!("cannot write {}/{path}: {cause}", update.folder.display()));
            }
            match (lost, reason) {
                (Some(error), _) => self.errors.add(format!("{path} of task {task} is lost: {error}")),
                (None, UndeliveredReason::NameTaken) => {
                    self.kept.add(format!("{path} (one of that name is here; --out replaces it)"));
                }
                (None, _) => self.kept.add(path.to_string()),
            }
        }
    }

    pub fn has_errors(&self) -> bool {
        self.errors.total > 0
    }

    pub fn notices(&self, job: JobId) -> Vec<String> {
        let mut notices = self.errors.examples.clone();
        if self.errors.has_more() {
            notices.push(format!("{} in all could not be written", count(self.errors.total, "file")));
        }
        if self.kept.total > 0 {
            let more = if self.kept.has_more() { ", ..." } else { "" };
            notices.push(format!(
                "kept {}, not delivered: {}{more}\n  `potluck fetch {job} DIR` copies kept files to DIR/<task>/",
                count(self.kept.total, "file"),
                self.kept.examples.join(", "),
            ));
        }
        notices
    }
}
