//! One job, from its submission until it is forgotten.

use std::ops::Range;
use std::sync::Arc;

use potluck_bag::{ExplicitTask, Recipe};
use potluck_barter::{self as barter, NewJob, Record, TaskResult};
use potluck_proto::{Bag, Ending, JobId, Outcome, State, TaskNumber, Time, limits};

use crate::intake::{check_batch, check_task};
use crate::interface::{
    Added, Change, Description, FailedTasks, Intake, Load, LoadedTask, Refusal, Source, StoredJob, Work,
};
use crate::outbox::{Outbox, Sequel};
use crate::progress::{End, Progress, Standing};
use crate::ready_tasks::ReadyTasks;
use crate::task_graph::{News, TaskGraph};

const ABANDONED: &str = "its client went away without closing it, so tasks may be missing";

pub struct Job {
    description: Description,
    /// With all that is on its way to the disk. Decisions rest on this.
    progress: Progress,
    /// As it is on disk. Clients are told this.
    committed: Progress,
    intake: Intake,
    is_held: bool,
    after_each: Option<JobId>,
    /// While the market has the job.
    run: Option<Box<Run>>,
    /// Why the disk could not give the job or its tasks, while that lasts.
    fault: Option<String>,
    has_added_inputs: bool,
}

struct Run {
    failed: FailedTasks,
    /// Most templates' tasks are all ready from the start, and need none.
    graph: Option<TaskGraph>,
}

impl Job {
    pub(crate) fn new(
        StoredJob { description, progress, intake, is_held, after_each, .. }: StoredJob,
    ) -> Self {
        Self {
            description,
            committed: progress.clone(),
            progress,
            intake,
            is_held,
            after_each,
            run: None,
            fault: None,
            has_added_inputs: false,
        }
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// What is on disk, and so holds whatever happens to the node.
    pub fn committed(&self) -> &Progress {
        &self.committed
    }

    pub fn intake(&self) -> Intake {
        self.intake
    }

    /// `running` is the market's count of the job's running tasks.
    pub fn standing(&self, running: u64) -> Standing {
        let mut standing = self.committed.standing(running);
        // Its end is on the way to the disk, and it must not seem to be queued again meanwhile.
        if !standing.state.has_ended() && self.end_state().is_some() && !self.is_held {
            standing.state = State::Running;
        }
        // Turns are asked for ahead of need, and those that never came have not failed.
        if self.intake == Intake::Turns && standing.state.has_ended() {
            (standing.failed, standing.cancelled) = (self.committed.failed, self.committed.unfinished());
        }
        standing
    }

    /// What the job's queued tasks wait for, where the market cannot know it.
    pub fn waits(&self) -> Vec<String> {
        let is_open = matches!(self.intake, Intake::Open { .. }) && self.end_state().is_none();
        let follows = self.graph().is_some_and(TaskGraph::has_waiting_tasks);
        let waits = [
            (follows, "some of its tasks wait for earlier ones to succeed"),
            (is_open, "it is open, until its client closes it or is silent for its idle limit"),
        ];
        waits.into_iter().filter(|(holds, _)| *holds).map(|(_, wait)| wait.into()).collect()
    }

    pub(crate) fn id(&self) -> JobId {
        self.description.id
    }

    pub(crate) fn end_state(&self) -> Option<State> {
        self.progress.end_state()
    }

    pub(crate) fn is_held(&self) -> bool {
        self.is_held
    }

    /// Whether a task with inputs of its own has been added since the node started.
    pub(crate) fn has_added_inputs(&self) -> bool {
        self.has_added_inputs
    }

    pub(crate) fn is_in_market(&self) -> bool {
        self.run.is_some()
    }

    /// Whether a load that was asked for in `round` is still of use.
    pub(crate) fn wants_load_of(&self, round: u32) -> bool {
        self.progress.round == round && self.progress.end.is_none()
    }

    pub(crate) fn fault(&self) -> Option<&String> {
        self.fault.as_ref().filter(|_| self.progress.end.is_none())
    }

    pub(crate) fn set_fault(&mut self, fault: String) {
        self.fault = Some(fault);
    }

    /// The tasks that a `retry` after the end would run.
    pub(crate) fn unsuccessful(&self) -> u64 {
        self.progress.total - self.progress.succeeded
    }

    fn graph(&self) -> Option<&TaskGraph> {
        self.run.as_ref()?.graph.as_ref()
    }

    fn graph_mut(&mut self) -> Option<(&mut TaskGraph, &mut FailedTasks)> {
        let Run { failed, graph } = self.run.as_deref_mut()?;
        Some((graph.as_mut()?, failed))
    }

    pub(crate) fn ask_for_work(&self, out: &mut Outbox) {
        out.load(Load::Job { job: self.id(), round: self.progress.round });
    }

    /// Hands the job to the market.
    pub(crate) fn start(&mut self, out: &mut Outbox, work: Work, is_marked: bool) {
        let Work { terms, source, past, mut failed } = work;
        let Description { id, user, submitted, .. } = self.description;
        (self.is_held, self.fault) = (false, None);
        let mut graph_of = |ready, tasks| {
            let mut graph = TaskGraph::new(ready, self.committed.total, &past.done, &failed);
            graph.take_read(tasks, &mut failed);
            (graph.bag(), Some(graph))
        };
        let is_complete = matches!(source, Source::Template(_));
        let (bag, graph) = match source {
            Source::Template(bag) | Source::Turns(bag) => (bag, None),
            Source::Explicit { setup, tasks } => graph_of(ReadyTasks::explicit(setup), tasks),
            Source::Gradual { model, tasks } => graph_of(ReadyTasks::like(model), tasks),
        };
        let job = Box::new(NewJob { id, user, terms, bag, past });
        out.tell_market(if is_complete { barter::Input::Submit(job) } else { barter::Input::Open(job) });
        if is_marked {
            out.tell_market(barter::Input::Mark { job: id, mark: submitted.0.cast_unsigned() });
        }
        self.run = Some(Box::new(Run { failed, graph }));
        self.advance(out);
    }

    pub(crate) fn add(
        &mut self,
        out: &mut Outbox,
        first: TaskNumber,
        tasks: Vec<ExplicitTask>,
    ) -> Result<Added, Refusal> {
        let job = self.id();
        if !check_batch(job, self.intake, &self.progress, first, tasks.len() as u64)? {
            return Ok(Added::Before);
        }
        (first..).zip(&tasks).try_for_each(|(number, task)| check_task(number, task))?;
        if self.is_full() {
            return Ok(Added::NoRoom);
        }
        let tasks: Vec<_> = tasks.into_iter().map(Arc::new).collect();
        self.has_added_inputs |= tasks.iter().any(|task| !task.inputs.is_empty());
        self.progress.total += tasks.len() as u64;
        self.write(out, vec![Change::Added { job, first, tasks: tasks.clone() }]);
        out.once_durable(Sequel::Admit { job, first, tasks });
        Ok(Added::Taken)
    }

    /// Each part begins where the one before it ends.
    pub(crate) fn add_parts(&mut self, out: &mut Outbox, parts: Vec<Arc<Recipe>>) -> Result<Added, Refusal> {
        let (job, count) = (self.id(), parts.iter().map(|part| part.task_count()).sum());
        let first = parts.first().map_or(1, |part| part.tasks().start);
        if !check_batch(job, self.intake, &self.progress, first, count)? {
            return Ok(Added::Before);
        } else if self.is_full() {
            return Ok(Added::NoRoom);
        }
        self.progress.total += count;
        self.write(out, vec![Change::AddedParts { job, parts }]);
        out.once_durable(Sequel::Grow { job, total: self.progress.total });
        Ok(Added::Taken)
    }

    fn is_full(&self) -> bool {
        self.progress.unfinished() >= limits::UNFINISHED_TASKS || self.graph().is_some_and(TaskGraph::is_full)
    }

    pub(crate) fn grow(&mut self, out: &mut Outbox, total: u64) {
        if let Some((graph, _)) = self.graph_mut() {
            graph.grow(total);
            self.advance(out);
        }
    }

    pub fn after_each(&self) -> Option<JobId> {
        self.after_each
    }

    /// Tasks of the job that it follows one by one have ended. Call [`Self::advance`] afterwards.
    pub(crate) fn stop_awaiting(&mut self, tasks: Range<TaskNumber>) {
        self.graph_mut().into_iter().for_each(|(graph, _)| graph.stop_awaiting(tasks.clone()));
    }

    pub(crate) fn add_turns(&mut self, out: &mut Outbox, turns: u64) -> Result<(), Refusal> {
        let (job, first) = (self.id(), self.progress.total + 1);
        match self.end_state() {
            _ if self.intake != Intake::Turns => return Err(Refusal::Closed(job)),
            Some(state) => return Err(Refusal::Ended { job, state }),
            None if turns > limits::TASKS_PER_BATCH as u64 => return Err(Refusal::BatchTooLarge),
            None if self.progress.total + turns > limits::TASKS_PER_JOB => return Err(Refusal::TooManyTasks),
            None if turns == 0 => return Ok(()),
            None => {}
        }
        self.progress.total += turns;
        self.write(out, vec![Change::Grown { job, turns }]);
        // No restart takes them up, so they need not wait for the disk.
        out.tell_market(barter::Input::Ready { job, tasks: std::iter::once(first..first + turns).collect() });
        Ok(())
    }

    /// The caller has all its answers.
    pub(crate) fn end_turns(&mut self, out: &mut Outbox) {
        if self.intake == Intake::Turns && self.is_in_market() {
            let state = if self.progress.failed > 0 { State::Failed } else { State::Succeeded };
            out.tell_market(barter::Input::End { job: self.id(), state, reason: None });
        }
    }

    pub(crate) fn admit(&mut self, out: &mut Outbox, first: TaskNumber, tasks: Vec<Arc<ExplicitTask>>) {
        if let Some((graph, failed)) = self.graph_mut() {
            graph.admit(first, tasks, failed);
            self.advance(out);
        }
    }

    pub(crate) fn take_tasks(&mut self, out: &mut Outbox, tasks: Vec<(TaskNumber, LoadedTask)>) {
        self.fault.take_if(|_| !tasks.is_empty());
        if let Some((graph, failed)) = self.graph_mut() {
            graph.take_read(tasks, failed);
            self.advance(out);
        }
    }

    pub(crate) fn close(&mut self, out: &mut Outbox, is_abandoned: bool) {
        if matches!(self.intake, Intake::Open { .. }) {
            self.intake = if is_abandoned { Intake::Abandoned } else { Intake::Closed };
            self.write(out, vec![Change::Closed { job: self.id(), is_abandoned }]);
            self.advance(out);
        }
    }

    /// Ends a job that the market does not have.
    pub(crate) fn end(&mut self, out: &mut Outbox, state: State, reason: Option<String>) {
        let record = Record::JobEnded { job: self.id(), state, reason };
        self.observe(out, &record);
        self.write(out, vec![Change::Record(record)]);
    }

    /// Queues the failed tasks of a job that has not ended, and returns how many they are.
    pub(crate) fn retry_failed(&mut self, out: &mut Outbox) -> u64 {
        let job = self.id();
        let Some(Run { failed, graph }) = self.run.as_deref_mut() else { return 0 };
        let each = failed.iter().flat_map(|(tasks, attempts)| tasks.clone().map(|task| (task, *attempts)));
        let tasks: Vec<_> = each.collect();
        let count = tasks.len() as u64;
        let Some(graph) = graph else {
            out.tell_market(barter::Input::Retry { job, tasks });
            return count;
        };
        // The market hears of each when it is ready, which may be much later.
        graph.retry(std::mem::take(failed));
        self.progress.failed -= count;
        let reopened = |(task, attempts)| Change::Record(Record::Reopened { job, task, attempts });
        self.write(out, tasks.into_iter().map(reopened).collect());
        self.advance(out);
        count
    }

    /// Takes back the job's end and its failures. It runs once its work is loaded.
    pub(crate) fn restart(&mut self, out: &mut Outbox) {
        (self.progress.end, self.progress.failed, self.fault) = (None, 0, None);
        self.progress.round += 1;
        self.write(out, vec![Change::Restarted(self.id())]);
    }

    /// Takes in a record that is on its way to the disk.
    pub(crate) fn observe(&mut self, out: &Outbox, record: &Record) {
        match record {
            Record::Result(result) => self.observe_result(result),
            Record::Reopened { task, .. } => {
                if let Some(run) = self.run.as_mut().filter(|run| run.graph.is_none()) {
                    run.failed.remove(*task..task + 1);
                    self.progress.failed -= 1;
                }
            }
            Record::Cost { cost, .. } => self.progress.cost = *cost,
            Record::JobEnded { state, reason, .. } => {
                self.progress.end = Some(End { at: out.date(), state: *state, reason: reason.clone() });
                self.run = None;
            }
            Record::Retrying { .. }
            | Record::Checkpoint { .. }
            | Record::Setback { .. }
            | Record::Account(_)
            | Record::Paused(_) => {}
        }
    }

    fn observe_result(&mut self, &TaskResult { task, succeeded, attempts, .. }: &TaskResult) {
        *if succeeded { &mut self.progress.succeeded } else { &mut self.progress.failed } += 1;
        let Some(Run { failed, graph }) = self.run.as_deref_mut() else { return };
        if !succeeded {
            failed.insert(task..task + 1, attempts);
        }
        match graph {
            Some(graph) if succeeded => graph.succeed(task),
            Some(graph) => graph.fail(task, failed),
            None => {}
        }
    }

    pub(crate) fn show_once_durable(&self, out: &mut Outbox) {
        out.once_durable(Sequel::Show(self.id(), self.progress.clone()));
    }

    pub(crate) fn show(&mut self, committed: Progress) {
        self.committed = committed;
    }

    fn write(&self, out: &mut Outbox, changes: Vec<Change>) {
        out.write(changes);
        self.show_once_durable(out);
    }

    /// Acts on what has changed among the tasks of its graph.
    pub(crate) fn advance(&mut self, out: &mut Outbox) {
        let (job, round) = (self.id(), self.progress.round);
        let Some((graph, _)) = self.graph_mut() else { return };
        let (News { ready, reopened, blocked, cached }, read) = (graph.take_news(), graph.next_read());
        if !blocked.is_empty() {
            self.progress.failed += blocked.len() as u64;
            let results = blocked.into_iter().map(|(task, cause)| blocked_result(out.now, job, task, cause));
            let results = results.collect();
            self.write(out, results);
        }
        if !reopened.is_empty() {
            out.tell_market(barter::Input::Retry { job, tasks: reopened });
        }
        for (task, outcome) in cached {
            out.tell_market(barter::Input::Reuse { job, task, outcome });
        }
        if !ready.is_empty() {
            out.tell_market(barter::Input::Ready { job, tasks: ready });
        }
        if let Some(tasks) = read {
            out.load(Load::Tasks { job, round, tasks });
        }
        let (state, reason) = match self.intake {
            _ if self.progress.unfinished() > 0 => return,
            Intake::Open { .. } | Intake::Turns => return,
            Intake::Abandoned => (State::Failed, Some(ABANDONED.into())),
            Intake::Closed if self.progress.failed > 0 => (State::Failed, None),
            Intake::Closed => (State::Succeeded, None),
        };
        out.tell_market(barter::Input::End { job, state, reason });
    }
}

fn blocked_result(now: Time, job: JobId, task: TaskNumber, reason: String) -> Change {
    Change::Record(Record::Result(Box::new(TaskResult {
        job,
        task,
        succeeded: false,
        reason: Some(reason),
        attempts: 0,
        node: String::new(),
        started: now,
        ended: now,
        outcome: Outcome::bare(Ending::Stopped),
        fates: Vec::new(),
    })))
}
