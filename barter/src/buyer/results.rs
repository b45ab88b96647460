//! Takes in reports, and makes exactly one of them each task's result.

use potluck_proto::message::trade::{Place, Report};
use potluck_proto::{
    AttemptId, Ending, Fate, JobId, NodeId, Outcome, RelativePath, TaskNumber, Time, limits,
};

use super::Buyer;
use super::attempts::{self, Stage};
use super::job::Job;
use crate::context::Context;
use crate::{Errand, Output, Record, TaskResult};

/// How an attempt ended, once all its files are here.
pub struct Finish {
    pub place: Place,
    pub node: String,
    pub slot: u32,
    pub started: Time,
    pub ended: Time,
    pub outcome: Outcome,
}

/// The fates of a successful task's files, or why it failed, where its status does not say.
type Verdict = Result<Vec<Fate>, Option<String>>;

impl Finish {
    pub fn into_record(self, job: JobId, task: TaskNumber, attempts: u32, verdict: Verdict) -> Record {
        let (Self { node, started, ended, outcome, .. }, succeeded) = (self, verdict.is_ok());
        let (fates, reason) = match verdict {
            Ok(fates) => (fates, None),
            Err(reason) => (vec![Fate::Keep; outcome.files.len()], reason),
        };
        let result =
            TaskResult { job, task, succeeded, reason, attempts, node, started, ended, outcome, fates };
        Record::Result(Box::new(result))
    }
}

/// Tries at fetching a result's files before the attempt counts as lost to its machine's fault.
const FETCH_TRIES: u32 = 3;

fn is_within_limits(report: &Report) -> bool {
    let Outcome { ending, files, missing_program, .. } = &report.outcome;
    let reason = match ending {
        Ending::OverLimit(reason) | Ending::BadOutput(reason) | Ending::HostFault(reason) => Some(reason),
        _ => None,
    };
    report.host.name.len() <= limits::NAME_BYTES
        && files.len() <= limits::FILES_PER_TASK
        && reason.into_iter().chain(missing_program).all(|text| text.len() <= limits::REASON_BYTES)
}

impl Buyer {
    pub fn take_report(&mut self, context: &mut Context, seller: NodeId, mut report: Report) {
        self.hear_from(context, seller);
        let id = report.ticket.attempt;
        let counts = match self.attempts.get(&id) {
            Some(attempt) if attempt.seller != seller || attempt.ticket != report.ticket => {
                return tracing::warn!(from = %seller, job = %id.job, "refused a result for an attempt never sent there");
            }
            Some(attempt) if matches!(attempt.stage, Stage::Ended(Some(_))) => return,
            Some(attempt) => !attempt.withdrawn,
            None => true,
        };
        if !self.attempts.contains_key(&id)
            && (report.outcome.ending == Ending::Stopped || !self.adopt(context, seller, report.ticket))
        {
            return context.out.settle(seller, id);
        }
        self.watch.deal_with(context, seller);
        if !is_within_limits(&report) {
            report.host.name.clear();
            report.outcome = Outcome::bare(Ending::HostFault("its report is outside the limits".into()));
        }
        let blobs: Vec<_> = report.outcome.blobs().filter(|_| counts && seller != context.me).collect();
        let at = context.now.before(report.age);
        self.set_stage(id, Stage::Ended(Some(Box::new(attempts::Ending { report, at }))));
        if blobs.is_empty() {
            self.take_files(context, id, Ok(()));
        } else {
            context.out.push(Output::Fetch { errand: Errand::Results(id), from: seller, attempt: id, blobs });
        }
    }

    pub fn take_files(&mut self, context: &mut Context, id: AttemptId, fetched: Result<(), String>) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let Stage::Ended(ending) = &mut attempt.stage else { return };
        let Some(attempts::Ending { mut report, at }) = ending.take().map(|ending| *ending) else { return };
        if let Err(cause) = fetched {
            attempt.failed_fetches += 1;
            if attempt.failed_fetches < FETCH_TRIES {
                // The seller reports again at its next poll.
                return tracing::warn!(job = %id.job, task = id.task, "a result's files did not arrive: {cause}");
            }
            report.outcome = Outcome::bare(Ending::HostFault(format!("its files did not arrive: {cause}")));
        }
        let Some(attempt) = self.remove_attempt(id) else { return };
        context.out.settle(attempt.seller, id);
        self.pay(context, &attempt, &report.outcome);
        let job = self.jobs.get_mut(&id.job).filter(|_| !attempt.withdrawn);
        let Some(progress) = job.and_then(|job| job.progress.get_mut(&id.task)) else { return };
        progress.settled = progress.settled.max(id.number);
        progress.tries.attempts = progress.tries.attempts.max(id.number);
        let finish = Finish {
            place: Place { seller: attempt.seller, machine: report.host.machine },
            node: report.host.name,
            slot: attempt.ticket.slot,
            started: attempt
                .started
                .filter(|_| attempt.task.is_some())
                .unwrap_or(at.before(report.outcome.usage.wall))
                .min(at),
            ended: at,
            outcome: report.outcome,
        };
        if self.jobs[&id.job].gang.is_some() {
            self.note_finish(id, finish);
        } else {
            self.judge(context, id.job, id.task, finish);
        }
    }

    /// The outcome is the task's own doing: it is the result, unless the task has tries left.
    pub(super) fn accept(&mut self, context: &mut Context, id: JobId, task: TaskNumber, finish: Finish) {
        let Some(finish) = self.vote(id, task, finish) else { return };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(progress) = job.progress.get_mut(&task) else { return };
        if !finish.outcome.succeeded() {
            progress.tries.failures += 1;
            if progress.tries.failures < job.terms.tries {
                context.out.record(Record::Retrying { job: id, task, tries: progress.tries });
                return self.try_again(id, task);
            }
        }
        let attempts = progress.tries.attempts;
        for other in self.attempts_of(id, task..=task) {
            self.withdraw(context, other);
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let verdict = claim_files(job, task, finish.slot, &finish.outcome);
        job.failed += u64::from(verdict.is_err());
        job.open.remove(task);
        job.done.insert(task);
        job.progress.remove(&task);
        job.dequeue(task);
        if job.lanes.values().any(|lane| lane.tasks.is_empty()) {
            self.touched_jobs.insert(id);
        }
        context.out.record(finish.into_record(id, task, attempts, verdict));
        self.end_if_complete(context, id);
    }
}

pub fn failure_reason(outcome: &Outcome) -> Option<String> {
    match (&outcome.ending, &outcome.missing_program) {
        (Ending::OverLimit(reason) | Ending::BadOutput(reason), _) => Some(reason.clone()),
        (Ending::HostFault(cause), _) => Some(format!("no node could run it: {cause}")),
        (_, program) => program.as_ref().map(|program| format!("{program}: command not found")),
    }
}

pub fn claim_files(job: &mut Job, task: TaskNumber, slot: u32, outcome: &Outcome) -> Verdict {
    if !outcome.succeeded() {
        return Err(failure_reason(outcome));
    }
    if outcome.files.is_empty() {
        return Ok(Vec::new());
    }
    let paths: Vec<&RelativePath> = outcome.files.iter().map(|file| &file.path).collect();
    let mut fates = job.bag.fates(task, slot, &paths);
    // Ranks run the same command, so several may write one file. The lowest rank's is delivered.
    for (path, fate) in paths.iter().zip(&mut fates) {
        if job.gang.is_some() && job.claimed.contains(*path) {
            *fate = Fate::Keep;
        }
    }
    let delivered =
        || paths.iter().zip(&fates).filter(|(_, fate)| matches!(fate, Fate::Replace | Fate::Arrive));
    if let Some((path, _)) = delivered().find(|(path, _)| job.claimed.contains(**path)) {
        return Err(Some(format!(
            "another task already made {path}; give each task's file its own name, as with {{}} or {{#}}"
        )));
    }
    job.claimed.extend(delivered().map(|(path, _)| (*path).clone()));
    Ok(fates)
}
