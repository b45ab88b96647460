//! A task whose processes are gone, and whose files have yet to join its outcome.

use std::io;

use potluck_proto::{Ending, Outcome, OutputFile, RelativePath, Task, limits};

use super::gather::{CollectError, Room, inline_size};
use super::leftovers::Leftovers;
use super::orders::Store;
use super::task_limits::Limits;

pub struct Ended {
    pub outcome: Outcome,
    /// The processes that had to be ended.
    pub leftovers: Option<Leftovers>,
    pub had_process: bool,
    pub has_files_worth_keeping: bool,
    pub limits: Limits,
    /// The bytes of its stdout and stderr.
    pub printed: u64,
}

impl Ended {
    pub fn unstarted(outcome: Outcome, limits: Limits) -> Self {
        Self {
            outcome,
            leftovers: None,
            had_process: false,
            has_files_worth_keeping: false,
            limits,
            printed: 0,
        }
    }

    pub fn room(&self) -> Room {
        let Outcome { stdout, stderr, reads, .. } = &self.outcome;
        let inline: usize = [stdout, stderr].into_iter().chain(reads).map(inline_size).sum();
        Room {
            inline: limits::INLINE_BYTES_PER_RESULT - inline,
            disk: self.limits.space.disk.saturating_sub(self.printed),
        }
    }

    /// `fault_of` says why a required output does not count, if it does not.
    pub fn with_files(
        mut self,
        files: Result<Vec<OutputFile>, CollectError>,
        task: &Task,
        fault_of: impl Fn(&RelativePath, &[OutputFile]) -> Option<String>,
    ) -> io::Result<Outcome> {
        let fault = match files {
            Ok(files) => {
                self.outcome.files = files;
                task.required
                    .iter()
                    .find_map(|path| fault_of(path, &self.outcome.files))
                    .map(Ending::BadOutput)
            }
            Err(CollectError::Host(error)) => return Err(error),
            Err(CollectError::TooLarge(size)) => {
                Some(Ending::OverLimit(self.limits.passed(Store::Disk, size.saturating_add(self.printed))))
            }
            Err(fault) => Some(Ending::BadOutput(fault.to_string())),
        };
        if let Some(fault) = fault.filter(|_| self.outcome.succeeded()) {
            self.outcome.ending = fault;
        }
        Ok(self.outcome)
    }
}
