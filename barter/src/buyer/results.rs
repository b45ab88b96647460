//! Which of one job's tasks have a result. It records exactly one for each, and says when the job is over.

use std::collections::BTreeMap;

use potluck_proto::{
    Fate, FileKind, Halt, Hash, JobId, JobTerms, Outcome, RelativePath, State, TaskNumber, TaskSet,
};

use super::counted::CountedSet;
use super::finish::Finish;
use crate::outbox::Outbox;
use crate::{JobPast, Record, TaskResult, Tries};

/// The fates of a successful task's files, or why it failed, where its status does not say.
pub type Verdict = Result<Vec<Fate>, Option<String>>;

/// Where a job's tasks come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// They are all in its bag from the start.
    Complete,
    /// They are named as they become ready.
    Growing,
}

pub struct Results {
    job: JobId,
    source: Source,
    /// How many attempts at a task may fail.
    tries: u32,
    halt: Option<Halt>,
    /// Every task that has been ready, and those of them that have no result.
    known: CountedSet,
    open: CountedSet,
    failed: u64,
    /// The failed attempts of open tasks.
    failures: BTreeMap<TaskNumber, u32>,
    /// The paths that finished tasks deliver. In a shared project, another task may deliver the same content.
    claimed: BTreeMap<RelativePath, Option<Hash>>,
    pub is_shared: bool,
    has_ended: bool,
}

impl Results {
    pub fn new(job: JobId, source: Source, terms: &JobTerms, past: &JobPast) -> Self {
        let mut known = CountedSet::default();
        known.extend(&past.done);
        Self {
            job,
            source,
            tries: terms.tries,
            // A retry runs to its end.
            halt: terms.halt.filter(|_| past.round == 0),
            known,
            open: CountedSet::default(),
            failed: past.failed,
            failures: past.tries.iter().map(|(&task, tries)| (task, tries.failures)).collect(),
            claimed: past
                .claimed
                .iter()
                .map(|path| (path.clone(), past.claimed_content.get(path).copied()))
                .collect(),
            is_shared: false,
            has_ended: false,
        }
    }

    pub fn grows(&self) -> bool {
        self.source == Source::Growing
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether it is a job that grows, and has nothing to do for now.
    pub fn is_idle(&self) -> bool {
        self.grows() && self.open.is_empty()
    }

    pub fn is_open(&self, task: TaskNumber) -> bool {
        self.open.contains(task)
    }

    pub fn open_tasks(&self) -> u64 {
        self.open.len()
    }

    pub fn known_tasks(&self) -> u64 {
        self.known.len()
    }

    /// Returns those of the tasks that were neither open nor finished.
    pub fn add(&mut self, tasks: &TaskSet) -> TaskSet {
        self.open.extend(&self.known.extend(tasks))
    }

    /// Withdraws a task's failure, and renews its retries. Returns false if it is open already.
    pub fn reopen(&mut self, out: &mut Outbox, task: TaskNumber, attempts: u32) -> bool {
        if !self.open.insert(task) {
            return false;
        }
        self.known.insert(task);
        self.failures.remove(&task);
        self.failed = self.failed.saturating_sub(1);
        out.record(Record::Reopened { job: self.job, task, attempts });
        true
    }

    /// Counts a failure against `--retries`, and returns whether the task gets another attempt.
    pub fn try_again(&mut self, out: &mut Outbox, task: TaskNumber, attempts: u32) -> bool {
        let failures = self.failures.entry(task).or_default();
        *failures += 1;
        let has_tries_left = *failures < self.tries;
        if has_tries_left {
            out.record(Record::Retrying {
                job: self.job,
                task,
                tries: Tries { attempts, failures: *failures },
            });
        }
        has_tries_left
    }

    pub fn is_claimed(&self, path: &RelativePath) -> bool {
        self.claimed.contains_key(path)
    }

    /// Reserves the paths that a successful attempt delivers. It fails if another task has one of its files.
    pub fn claim(&mut self, outcome: &Outcome, mut fates: Vec<Fate>) -> Verdict {
        let mut paths = Vec::new();
        for (file, fate) in outcome.files.iter().zip(&mut fates) {
            let path = &file.path;
            let content = || (self.is_shared && file.is_file()).then(|| file.content.identity().hash);
            match (file.kind(), self.is_claimed(path)) {
                _ if !matches!(fate, Fate::Replace | Fate::Arrive) => {}
                // Any number of tasks may make one folder, or touch one input.
                (FileKind::Folder, _) | (FileKind::Touched, false) => {}
                (_, false) => paths.push((path.clone(), content())),
                (_, true) if content().is_some_and(|content| self.claimed[path] == Some(content)) => {}
                (FileKind::File | FileKind::Changed, true) => {
                    return Err(Some(format!(
                        "another task already made {path}; give each task's file its own name, as with {{}} or {{#}}"
                    )));
                }
                (_, true) => *fate = Fate::Keep,
            }
        }
        self.claimed.extend(paths);
        Ok(fates)
    }

    pub fn record(
        &mut self,
        out: &mut Outbox,
        task: TaskNumber,
        attempts: u32,
        finish: Finish,
        verdict: Verdict,
    ) {
        let (job, succeeded) = (self.job, verdict.is_ok());
        let lack = finish.lack();
        let Finish { node, started, ended, outcome, .. } = finish;
        let (fates, reason) = match verdict {
            Ok(fates) => (fates, lack),
            Err(reason) => (vec![Fate::Keep; outcome.files.len()], reason),
        };
        self.open.remove(task);
        self.failures.remove(&task);
        self.failed += u64::from(!succeeded);
        let result =
            TaskResult { job, task, succeeded, reason, attempts, node, started, ended, outcome, fates };
        out.record(Record::Result(Box::new(result)));
    }

    /// Whether `--halt` forbids starting any more tasks.
    pub fn is_halting(&self) -> bool {
        let succeeded = || (self.known.len() - self.open.len()).saturating_sub(self.failed);
        self.halt.is_some_and(|halt| halt.is_due(succeeded(), self.failed))
    }

    /// The state and the reason with which the job should end now, if it should.
    pub fn due_end(&self, has_tasks_in_flight: impl FnOnce() -> bool) -> Option<(State, Option<String>)> {
        if self.open.is_empty() && !self.grows() {
            return Some((if self.failed == 0 { State::Succeeded } else { State::Failed }, None));
        }
        let has_halted =
            self.is_halting() && (self.halt.is_some_and(|halt| halt.now) || !has_tasks_in_flight());
        has_halted.then(|| (State::Cancelled, Some("stopped by --halt".into())))
    }

    pub fn end(&mut self, out: &mut Outbox, state: State, reason: Option<String>) {
        self.has_ended = true;
        (self.known, self.open, self.failures, self.claimed) = Default::default();
        out.record(Record::JobEnded { job: self.job, state, reason });
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::{Content, OutputFile};

    use super::*;
    use crate::buyer::counted::tasks_between;
    use crate::buyer::samples::{JOB, context, finish};

    fn results(source: Source, terms: JobTerms) -> Results {
        Results::new(JOB, source, &terms, &JobPast::default())
    }

    #[test]
    fn only_a_complete_job_ends_with_its_last_result() {
        for (source, end) in [(Source::Complete, Some((State::Failed, None))), (Source::Growing, None)] {
            let mut results = results(source, JobTerms::default());
            results.add(&tasks_between(1, 1));
            assert_eq!(results.due_end(|| true), None);
            results.record(&mut context().out, 1, 1, finish(1, 1), Err(None));
            assert_eq!(results.due_end(|| false), end);
        }
    }

    #[test]
    fn a_task_that_is_open_or_finished_is_not_added_again() {
        let past = JobPast { done: tasks_between(1, 2), ..JobPast::default() };
        let mut results = Results::new(JOB, Source::Growing, &JobTerms::default(), &past);
        assert_eq!(results.add(&tasks_between(5, 6)), tasks_between(5, 6));
        assert_eq!(results.add(&tasks_between(1, 6)), tasks_between(3, 4));
    }

    #[test]
    fn a_halt_counts_results_and_waits_for_tasks_in_flight() {
        let halt = Some(Halt { counts: Some(State::Succeeded), after: 1, now: false });
        let mut results = results(Source::Growing, JobTerms { halt, ..JobTerms::default() });
        results.add(&tasks_between(900, 901));
        assert!(!results.is_halting());
        results.record(&mut context().out, 901, 1, finish(1, 0), Ok(Vec::new()));
        assert_eq!(results.due_end(|| true), None);
        assert_eq!(results.due_end(|| false).map(|(state, _)| state), Some(State::Cancelled));
    }

    #[test]
    fn two_tasks_cannot_deliver_one_path() {
        let mut results = results(Source::Complete, JobTerms::default());
        let mut outcome = finish(1, 0).outcome;
        let path = bstr::BString::from("out.txt").try_into().unwrap();
        outcome.files.push(OutputFile {
            path,
            content: Content::default(),
            executable: false,
            details: None,
        });
        assert!(results.claim(&outcome, vec![Fate::Replace]).is_ok());
        assert!(results.claim(&outcome, vec![Fate::Keep]).is_ok());
        let reason = results.claim(&outcome, vec![Fate::Arrive]).unwrap_err().unwrap();
        assert!(reason.starts_with("another task already made out.txt"));
    }
}
