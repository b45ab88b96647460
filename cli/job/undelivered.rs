//! What is said of the files that did not reach the job's folder, and of those that replaced others.

use std::collections::HashSet;

use bstr::ByteSlice;
use potluck_bag::Recipe;
use potluck_client::views::JobView;
use potluck_client::{Hold, Undelivered, UndeliveredReason, Update};
use potluck_proto::place::{absolute_path, as_bytes, as_path, is_cache};
use potluck_proto::units::count;
use potluck_proto::{
    ABOVE_FOLDER, HOME_FOLDER, JobId, RelativePath, State, TaskNumber, printable, shell_word,
};

/// A full disk fails every file, and a few lines say so as well as thousands.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct UndeliveredFiles {
    /// The weightiest files that were kept or lost, in order.
    examples: Vec<Example>,
    kept: u64,
    /// The kept or lost files that the user would have had in a shell, from tasks that succeeded.
    missed: u64,
    /// The kept files that are not among `examples`, and are no caches.
    has_more: bool,
    errors: Tally,
    can_wait_again: bool,
    replaced: Tally,
    left_on_host: Tally,
    not_deleted: Tally,
    /// Whether sharing the project would have delivered a file.
    offers_sharing: bool,
    pub is_shared: bool,
}

/// From the files that matter most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Error,
    /// The folder has another version, which could pass for the task's.
    Changed,
    New,
    Hidden,
    OfFailedTask,
}

struct Example {
    weight: Weight,
    task: TaskNumber,
    path: RelativePath,
    /// The path as the task knew it.
    shown: String,
    /// Why it was kept, unless only because nothing named it.
    remark: Option<String>,
    /// `--out` would deliver it.
    could_be_output: bool,
    /// Several tasks made it.
    is_shared: bool,
}

#[derive(Default)]
struct Tally {
    total: u64,
    examples: Vec<String>,
}

impl Tally {
    fn add(&mut self, example: String) {
        self.total += 1;
        if self.examples.len() < EXAMPLES && !self.examples.contains(&example) {
            self.examples.push(example);
        }
    }

    fn has_more(&self) -> bool {
        self.total > self.examples.len() as u64
    }
}

impl UndeliveredFiles {
    pub fn record(&mut self, update: &Update) {
        let failed = update.results.iter().filter(|result| result.task.state != State::Succeeded);
        let failed: HashSet<_> = failed.map(|result| result.task.task).collect();
        for file @ Undelivered { task, path, reason, lost, .. } in &update.undelivered {
            let full = absolute_path(as_bytes(&update.folder), path)
                .map_or_else(|| update.folder.join(path), |it| as_path(&it).into());
            let shown = || printable(&full.to_string_lossy());
            match reason {
                UndeliveredReason::LeftOnHost(why) => {
                    self.left_on_host.add(format!("{} ({why})", as_the_task_knew(path)));
                    continue;
                }
                _ if file.is_deletion && file.is_error() => {
                    self.errors.add(format!("did not delete {}: {reason}", shown()));
                    self.not_deleted.total += 1;
                    continue;
                }
                _ if file.is_deletion && !self.is_shared => {
                    self.not_deleted.add(path.to_string());
                    continue;
                }
                _ if file.is_deletion => {
                    self.not_deleted.add(format!("{} ({reason})", as_the_task_knew(path)));
                    continue;
                }
                _ if !file.is_error() || lost.is_some() => {}
                UndeliveredReason::Unfinished | UndeliveredReason::LinkLeadsElsewhere(_) => {
                    self.errors.add(format!("left {} as it is, and kept the task's: {reason}", shown()))
                }
                UndeliveredReason::CannotWrite(_) => {
                    self.errors.add(format!("cannot write {}: {reason}", shown()))
                }
                _ => self.errors.add(format!("left {} as it is: {reason}", shown())),
            }
            self.can_wait_again |= file.is_error() && !is_for_good(reason);
            match lost {
                Some(error) => self.errors.add(format!("{path} of task {task} is lost: {error}")),
                None => self.kept += 1,
            }
            let weight = match path.as_bytes() {
                _ if file.is_error() => Weight::Error,
                path if is_cache(path) => continue,
                _ if failed.contains(task) => Weight::OfFailedTask,
                _ if full.symlink_metadata().is_ok() => Weight::Changed,
                path if path.split_str("/").any(|name| name.starts_with(b".")) => Weight::Hidden,
                _ => Weight::New,
            };
            self.missed += u64::from(weight != Weight::OfFailedTask);
            self.offers_sharing |= weight != Weight::OfFailedTask
                && matches!(reason, UndeliveredReason::NotAnOutput | UndeliveredReason::NameTaken);
            let (shown, remark) = match reason {
                UndeliveredReason::Held(_)
                | UndeliveredReason::OtherTaskWasFirst
                | UndeliveredReason::NotEmpty => (as_the_task_knew(path), Some(reason.to_string())),
                UndeliveredReason::Outside => (as_the_task_knew(path), None),
                UndeliveredReason::NameTaken => {
                    (path.to_string(), Some(format!("{reason}; --out replaces it")))
                }
                _ => {
                    (path.to_string(), (is_for_good(reason) && !file.is_error()).then(|| reason.to_string()))
                }
            };
            let (task, path, could_be_output) = (*task, path.clone(), !is_for_good(reason));
            self.add(Example { weight, task, path, shown, remark, could_be_output, is_shared: false });
        }
        for file in update.replaced.iter().filter(|file| !is_cache(file.path.as_bytes())) {
            self.replaced.add(file.path.to_string());
        }
    }

    fn add(&mut self, example: Example) {
        match self.examples.iter_mut().find(|known| known.path == example.path) {
            Some(known) => {
                known.is_shared |= known.weight.max(example.weight) != Weight::OfFailedTask;
                known.weight = known.weight.min(example.weight);
            }
            None => self.examples.push(example),
        }
        self.examples.sort_by_key(|example| (example.weight, example.task));
        self.has_more |= self.examples.len() > EXAMPLES;
        self.examples.truncate(EXAMPLES);
    }

    pub fn has_errors(&self) -> bool {
        self.errors.total > 0
    }

    pub fn notices(&self, job: JobId) -> Vec<String> {
        let mut notices = self.errors.examples.clone();
        if self.errors.has_more() {
            notices.push(format!("{} in all could not be written", count(self.errors.total, "file")));
        }
        if self.replaced.total > 0 {
            notices.push(format!(
                "replaced {}: {}\n  `potluck fetch {job} DIR` copies the old content to DIR/<task>/",
                count(self.replaced.total, "file"),
                list(self.replaced.examples.iter().cloned(), self.replaced.has_more()),
            ));
        }
        if self.left_on_host.total > 0 {
            let names = self.left_on_host.examples.iter().cloned();
            notices.push(format!("did not bring back {}", list(names, self.left_on_host.has_more())));
        }
        if !self.not_deleted.examples.is_empty() {
            let names = list(self.not_deleted.examples.iter().cloned(), self.not_deleted.has_more());
            let offer =
                if self.is_shared { "" } else { "; what tasks remove goes only after `potluck share`" };
            notices.push(format!("did not delete {names}{offer}"));
        }
        if self.kept > 0 {
            let names = self.examples.iter().map(|Example { shown, remark, .. }| match remark {
                Some(remark) => format!("{shown} ({remark})"),
                None => shown.clone(),
            });
            notices.push(format!(
                "kept {}, not delivered: {}\n  `potluck fetch {job} DIR` copies kept files to DIR/<task>/{}",
                count(self.kept, "file"),
                if self.examples.is_empty() { "only caches".into() } else { list(names, self.has_more) },
                if self.offers_sharing && !self.is_shared {
                    "; after `potluck share`, all that tasks do here comes back"
                } else {
                    ""
                },
            ));
        }
        notices
    }

    /// What the last line adds, such as `but 1 file was not delivered: a.db; --out a.db would deliver it`.
    /// A temporary node leaves no job to wait for.
    pub fn caveat(&self, job: &JobView, recipe: Option<&Recipe>, node_is_temporary: bool) -> Option<String> {
        let missed: Vec<_> =
            self.examples.iter().filter(|file| file.weight != Weight::OfFailedTask).collect();
        let Some(first) = missed.first() else {
            return (self.not_deleted.total > 0)
                .then(|| format!("but {} not applied", count(self.not_deleted.total, "deletion")));
        };
        let (were, them) = if self.missed == 1 { ("was", "it") } else { ("were", "them") };
        let has_more = self.has_more && missed.len() == EXAMPLES && self.missed > EXAMPLES as u64;
        let names = list(missed.iter().map(|file| file.shown.clone()), has_more);
        let mut flags: Vec<String> = Vec::new();
        for file in missed.iter().filter(|file| !file.is_shared) {
            let flag = format!("--out {}", file.pattern(job, recipe));
            flags.extend((!flags.contains(&flag)).then_some(flag));
        }
        let advice = match first.weight {
            Weight::Error if self.kept == 0 => String::new(),
            Weight::Error if self.can_wait_again && !node_is_temporary => {
                format!("; clear the way and run `potluck wait {0}`, or use `potluck fetch {0} DIR`", job.id)
            }
            _ if first.weight == Weight::Error || missed.iter().any(|file| !file.could_be_output) => {
                format!("; use `potluck fetch {} DIR`", job.id)
            }
            _ if flags.is_empty() => {
                format!("; --out would deliver {them} if each task's had a name of its own")
            }
            _ if flags.len() < missed.len() && missed.iter().any(|file| file.is_shared) || has_more => {
                format!("; name them with --out, as in {}", flags.join(" "))
            }
            _ => format!("; {} would deliver {them}", flags.join(" ")),
        };
        let replaces =
            advice.contains("--out") && !self.is_shared && missed.iter().any(|file| file.was_unseen(recipe));
        let advice = advice
            + if replaces {
                " in place of yours; if the command adds to a file, name it with --in too"
            } else {
                ""
            };
        Some(format!("but {} {were} not delivered: {names}{advice}", count(self.missed, "file")))
    }
}

impl Example {
    /// Whether a file of its name is here, and did not go with the task.
    fn was_unseen(&self, recipe: Option<&Recipe>) -> bool {
        let was_sent = |recipe: &Recipe| recipe.mentions(self.task, &[&self.path])[0].sent.is_some();
        self.weight == Weight::Changed && !recipe.is_some_and(was_sent)
    }

    /// A word of shell for `--out`. One with no wildcard fails every task that does not make that very file.
    fn pattern(&self, job: &JobView, recipe: Option<&Recipe>) -> String {
        let path = as_the_task_knew(&self.path);
        let path = path.as_bytes();
        if job.tasks.total == 1 {
            return shell_word(&escaped(path));
        }
        for field in ["{}", "{.}"] {
            let value = recipe.map(|recipe| recipe.fill(field.as_bytes(), recipe.sequence(self.task)));
            let ending = value.and_then(|value| path.strip_prefix(&value[..]).filter(|_| !value.is_empty()));
            if let Some(ending) = ending.filter(|ending| matches!(ending.first(), None | Some(b'.'))) {
                return shell_word(&format!("{field}{}", escaped(ending)));
            }
        }
        let name = path.rfind_byte(b'/').map_or(0, |slash| slash + 1);
        shell_word(&match path[name..].rfind_byte(b'.').filter(|_| path[name] != b'.') {
            Some(dot) => format!("{}*{}", escaped(&path[..name]), escaped(&path[name + dot..])),
            None => format!("{}*", escaped(path)),
        })
    }
}

/// Neither `--out` nor another `wait` would deliver it.
fn is_for_good(reason: &UndeliveredReason) -> bool {
    use UndeliveredReason::*;
    matches!(
        reason,
        AppendInDoubt
            | Unfinished
            | LinkLeadsElsewhere(_)
            | Outside
            | OtherTaskWasFirst
            | NotEmpty
            | Held(Hold::Credentials | Hold::Outside | Hold::LinkLeadsOut)
    )
}

/// Such as `~/a` or `../a`, for a file outside the task's folder.
fn as_the_task_knew(path: &RelativePath) -> String {
    let path = path.to_string();
    let mut names: Vec<_> = path.split('/').collect();
    names.iter_mut().take_while(|name| **name == ABOVE_FOLDER).for_each(|name| *name = "..");
    if names[0] == HOME_FOLDER {
        names[0] = "~";
    }
    names.join("/")
}

fn list(names: impl Iterator<Item = String>, has_more: bool) -> String {
    names.chain(has_more.then(|| "...".into())).collect::<Vec<_>>().join(", ")
}

/// As a pattern that matches only itself.
fn escaped(path: &[u8]) -> String {
    let text = printable(&path.to_str_lossy());
    text.chars()
        .flat_map(|letter| r"*?[]{}\".contains(letter).then_some('\\').into_iter().chain([letter]))
        .collect()
}
