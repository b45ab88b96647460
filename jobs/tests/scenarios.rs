//! The jobs layer alone. The test plays the market and the disk, one step at a time.

use std::sync::Arc;
use std::time::Duration;

use potluck_bag::{ExplicitSetup, ExplicitTask};
use potluck_barter::{self as barter, JobPast, Record, TaskResult};
use potluck_jobs::*;
use potluck_proto::message::trade::User;
use potluck_proto::{Command, Ending, JobId, JobTerms, Outcome, State, TaskNumber, Time, limits};

const IDLE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Node {
    jobs: Jobs,
    written: u64,
    /// What the market has been told is ready.
    ready: Vec<TaskNumber>,
    loads: Vec<JobId>,
    task_loads: Vec<Vec<TaskNumber>>,
}

fn task(after: &[TaskNumber]) -> ExplicitTask {
    ExplicitTask { after: after.into(), ..ExplicitTask::new(Command::Shell("true".into())) }
}

fn work() -> Work {
    let source = Source::Explicit { setup: ExplicitSetup::default(), tasks: Vec::new() };
    Work { terms: JobTerms::default(), source, past: JobPast::default(), failed: FailedTasks::new() }
}

impl Node {
    fn open(&mut self, id: u64, after: &[u64]) -> JobId {
        self.take_up(id, after, Intake::Open { idle_limit: IDLE_LIMIT }, Some(work()))
    }

    fn take_up(&mut self, id: u64, after: &[u64], intake: Intake, work: Option<Work>) -> JobId {
        let id = JobId(id);
        let (name, folder, links, submitted) = Default::default();
        let job = StoredJob {
            description: Description { id, user: User::Owner, name, folder, links, submitted },
            progress: Progress::default(),
            intake,
            after: after.iter().copied().map(JobId).collect(),
            is_held: !after.is_empty(),
            after_each: None,
        };
        self.jobs.take_up(job, work);
        self.drain();
        id
    }

    fn drain(&mut self) {
        while let Some(output) = self.jobs.poll_output() {
            match output {
                Output::Market(barter::Input::Ready { tasks, .. }) => {
                    self.ready.extend(tasks.into_iter().flatten())
                }
                Output::Market(barter::Input::End { job, state, reason }) => {
                    self.written = self.jobs.observe(&[Record::JobEnded { job, state, reason }]);
                }
                Output::Driver(ForDriver::Write { sequence, .. }) => {
                    self.written = self.written.max(sequence)
                }
                Output::Driver(ForDriver::Load(Load::Job { job, .. })) => self.loads.push(job),
                Output::Driver(ForDriver::Load(Load::Tasks { tasks, .. })) => self.task_loads.push(tasks),
                Output::Market(_) | Output::Driver(ForDriver::Hurry) => {}
            }
        }
    }

    fn commit(&mut self) {
        self.drain();
        self.jobs.durable(self.written);
        self.drain();
    }

    fn finish(&mut self, job: JobId, task: TaskNumber, succeeded: bool) {
        let (reason, node, started, ended, fates) = Default::default();
        let outcome = Outcome::bare(Ending::Exited((!succeeded).into()));
        let result =
            TaskResult { job, task, succeeded, reason, attempts: 1, node, started, ended, outcome, fates };
        self.written = self.jobs.observe(&[Record::Result(Box::new(result))]);
        self.drain();
    }

    fn end(&mut self, job: JobId, state: State) {
        self.written = self.jobs.observe(&[Record::JobEnded { job, state, reason: None }]);
        self.commit();
    }

    fn shown(&self, job: JobId) -> &Progress {
        self.jobs.get(job).unwrap().committed()
    }

    fn forget(&mut self, job: JobId) -> Result<Vec<Edge>, Refusal> {
        let edges = self.jobs.plan_to_forget(job)?;
        self.jobs.forget(job, edges.clone());
        Ok(edges)
    }
}

#[test]
fn a_task_is_neither_run_nor_shown_before_it_is_on_disk_and_a_repeat_adds_nothing() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    assert_eq!(node.jobs.add(job, 1, vec![task(&[]); 2]), Ok(Added::Taken));
    assert_eq!(node.jobs.add(job, 1, vec![task(&[]); 2]), Ok(Added::Before));
    node.drain();
    assert_eq!((node.ready.len(), node.shown(job).total), (0, 0));
    node.commit();
    assert_eq!((&node.ready[..], node.shown(job).total), (&[1, 2][..], 2));
}

#[test]
fn a_bad_batch_is_refused_whole() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    let mut add = |first, tasks| node.jobs.add(job, first, tasks).unwrap_err();
    assert_eq!(add(2, vec![task(&[])]), Refusal::OutOfTurn { job, first: 2, next: 1 });
    assert_eq!(add(1, vec![task(&[]), task(&[2])]), Refusal::NotEarlier { task: 2, earlier: 2 });
    assert_eq!(add(1, vec![task(&[0])]), Refusal::NotEarlier { task: 1, earlier: 0 });
    assert_eq!(add(1, vec![ExplicitTask::new(Command::Direct(Vec::new()))]), Refusal::NoCommand(1));
    assert_eq!(add(1, vec![task(&[]); limits::TASKS_PER_BATCH + 1]), Refusal::BatchTooLarge);
    node.jobs.close(job).unwrap();
    assert_eq!(node.jobs.add(job, 1, vec![task(&[])]), Err(Refusal::Closed(job)));
    node.commit();
    node.commit();
    assert_eq!((node.shown(job).total, node.shown(job).end_state()), (0, Some(State::Succeeded)));
}

#[test]
fn adding_waits_while_too_many_tasks_are_unfinished() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    for first in (1..=limits::UNFINISHED_TASKS).step_by(limits::TASKS_PER_BATCH) {
        assert_eq!(node.jobs.add(job, first, vec![task(&[]); limits::TASKS_PER_BATCH]), Ok(Added::Taken));
    }
    node.commit();
    let next = limits::UNFINISHED_TASKS + 1;
    assert_eq!(node.jobs.add(job, next, vec![task(&[])]), Ok(Added::NoRoom));
    node.finish(job, 7, true);
    assert_eq!(node.jobs.add(job, next, vec![task(&[])]), Ok(Added::Taken));
}

#[test]
fn a_follower_is_read_only_once_the_result_that_it_needs_is_on_disk() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    node.jobs.add(job, 1, vec![task(&[]), task(&[]), task(&[1, 2])]).unwrap();
    node.commit();
    node.finish(job, 1, true);
    node.commit();
    node.finish(job, 2, true);
    assert!(node.task_loads.is_empty());
    node.commit();
    assert_eq!(node.task_loads, [[3]]);

    node.jobs.tasks_loaded(job, 0, Err("the disk is on fire".into()));
    assert_eq!(node.jobs.notices(job), ["the disk is on fire"]);
    node.jobs.set_time(node.jobs.next_deadline().unwrap());
    node.jobs.tick();
    node.drain();
    assert_eq!(node.task_loads, [[3], [3]]);
    node.jobs.tasks_loaded(job, 0, Ok(vec![(3, LoadedTask::Ready(Arc::new(task(&[1, 2]))))]));
    node.drain();
    assert_eq!((&node.ready[..], node.jobs.notices(job).len()), (&[1, 2, 3][..], 0));
}

#[test]
fn a_failure_fails_what_depends_on_it_also_when_added_later_and_a_retry_undoes_that() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    node.jobs.add(job, 1, vec![task(&[]), task(&[1]), task(&[2]), task(&[])]).unwrap();
    node.commit();
    node.finish(job, 1, false);
    node.jobs.add(job, 5, vec![task(&[3, 4])]).unwrap();
    node.commit();
    node.commit();
    assert_eq!((node.shown(job).failed, &node.ready[..]), (4, &[1, 4][..]));

    assert_eq!(node.jobs.retry(job), Ok(4));
    node.commit();
    assert_eq!((node.shown(job).failed, &node.task_loads[..]), (0, &[vec![1, 2, 3, 5]][..]));
    let follows = |number, after: &[TaskNumber]| (number, LoadedTask::Follows(after.into()));
    let first = (1, LoadedTask::Ready(Arc::new(task(&[]))));
    node.jobs.tasks_loaded(job, 0, Ok(vec![first, follows(2, &[1]), follows(3, &[2]), follows(5, &[3, 4])]));
    node.drain();
    node.finish(job, 1, true);
    node.commit();
    assert_eq!((&node.ready[..], &node.task_loads[1..]), (&[1, 4, 1][..], &[vec![2]][..]));
}

#[test]
fn an_open_job_that_nobody_attends_to_finishes_its_tasks_and_then_fails() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    node.jobs.add(job, 1, vec![task(&[])]).unwrap();
    node.jobs.set_time(Time::ZERO + IDLE_LIMIT / 2);
    node.jobs.attend(job);
    assert_eq!(node.jobs.next_deadline(), Some(Time::ZERO + IDLE_LIMIT * 3 / 2));
    node.jobs.set_time(Time::ZERO + IDLE_LIMIT * 3 / 2);
    node.jobs.tick();
    node.commit();
    assert_eq!(node.jobs.add(job, 2, vec![task(&[])]), Err(Refusal::Abandoned(job)));
    assert_eq!((node.jobs.close(job), node.shown(job).end_state()), (Err(Refusal::Abandoned(job)), None));
    node.finish(job, 1, true);
    node.commit();
    assert_eq!((node.shown(job).succeeded, node.shown(job).end_state()), (1, Some(State::Failed)));
    assert!(node.jobs.notices(job)[0].contains("tasks may be missing"));
}

#[test]
fn a_job_is_loaded_once_the_end_of_all_that_it_follows_is_on_disk() {
    let mut node = Node::default();
    let [first, second, third] = [node.open(1, &[]), node.open(2, &[]), node.open(3, &[1, 2])];
    node.end(first, State::Succeeded);
    assert_eq!(node.jobs.notices(third), ["waiting for job 2 to succeed"]);
    node.written =
        node.jobs.observe(&[Record::JobEnded { job: second, state: State::Succeeded, reason: None }]);
    node.drain();
    assert!(node.loads.is_empty() && node.shown(second).end.is_none());
    node.commit();
    assert_eq!(node.loads, [third]);
}

#[test]
fn a_load_from_before_a_cancellation_starts_nothing() {
    let mut node = Node::default();
    let [first, second] = [node.open(1, &[]), node.open(2, &[1])];
    node.jobs.add(second, 1, vec![task(&[])]).unwrap();
    node.end(first, State::Succeeded);
    node.jobs.cancel(second);
    assert_eq!(node.jobs.retry(second), Ok(1));
    node.commit();
    node.jobs.loaded(second, 0, Ok(work()));
    node.commit();
    assert_eq!((&node.loads[..], node.task_loads.len()), (&[second, second][..], 0));
    node.jobs.loaded(second, 1, Ok(work()));
    node.commit();
    assert_eq!(node.task_loads, [[1]]);
}

#[test]
fn a_failure_cancels_a_long_chain_and_each_job_names_it() {
    let mut node = Node::default();
    let first = node.open(1, &[]);
    let last = (2..=10_000).map(|id| node.open(id, &[id - 1])).last().unwrap();
    node.end(first, State::Failed);
    assert_eq!(node.shown(last).end_state(), Some(State::Cancelled));
    assert_eq!(node.jobs.notices(last), ["it was to follow job 1, which failed"]);
}

#[test]
fn forgetting_a_job_keeps_the_line_whole_and_spares_what_a_held_job_needs() {
    let mut node = Node::default();
    let [a, b, c, gate] = [node.open(1, &[]), node.open(2, &[1]), node.open(3, &[2]), node.open(4, &[])];
    node.end(a, State::Succeeded);
    for job in [b, c] {
        node.jobs.loaded(job, 0, Ok(work()));
        node.end(job, State::Succeeded);
    }
    assert_eq!(node.forget(b), Ok(vec![Edge { follower: c, earlier: a }]));

    let held = node.open(5, &[3, 4]);
    node.jobs.add(held, 1, vec![task(&[])]).unwrap();
    assert_eq!(node.forget(a), Err(Refusal::Awaited { job: a, follower: held }));
    assert_eq!(node.forget(gate), Err(Refusal::NotEnded(gate)));
    node.jobs.cancel(held);
    assert_eq!(node.forget(a), Ok(vec![Edge { follower: held, earlier: a }]));
    let cause = "it was to follow job 1, which has been forgotten".into();
    assert_eq!(node.jobs.retry(held), Err(Refusal::Blocked { job: held, cause }));
}

#[test]
fn a_job_that_was_cancelled_between_batches_is_open_again_after_a_retry() {
    let mut node = Node::default();
    let job = node.open(1, &[]);
    node.end(job, State::Cancelled);
    assert_eq!(node.jobs.add(job, 1, vec![task(&[])]), Err(Refusal::Ended { job, state: State::Cancelled }));
    assert_eq!(node.jobs.retry(job), Ok(0));
    assert_eq!(node.jobs.add(job, 1, vec![task(&[])]), Ok(Added::Taken));
}

#[test]
fn turns_wait_for_no_disk_and_those_that_were_not_needed_do_not_fail_their_job() {
    let mut node = Node::default();
    let bag = Arc::new(potluck_bag::Draft::default().seal(&mut |_, _| unreachable!()).unwrap().recipe);
    let job = node.take_up(1, &[], Intake::Turns, Some(Work { source: Source::Turns(bag), ..work() }));
    node.jobs.add_turns(job, 3).unwrap();
    node.drain();
    assert_eq!(node.ready, [1, 2, 3]);
    node.finish(job, 1, true);
    node.jobs.end_turns(job);
    node.commit();
    let standing = node.jobs.get(job).unwrap().standing(0);
    assert_eq!((standing.state, standing.failed, standing.cancelled), (State::Succeeded, 0, 2));
    assert_eq!(node.jobs.add_turns(job, 1), Err(Refusal::Ended { job, state: State::Succeeded }));
    assert_eq!(node.jobs.retry(job), Err(Refusal::CallsAreGone(job)));
}

#[test]
fn a_job_of_calls_ends_with_the_nodes_process() {
    let mut node = Node::default();
    let job = node.take_up(1, &[], Intake::Turns, None);
    node.commit();
    assert_eq!(node.shown(job).end_state(), Some(State::Cancelled));
    assert!(node.loads.is_empty() && node.jobs.notices(job)[0].contains("calls do not outlast"));
}
