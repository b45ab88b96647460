//! Jobs that grow, on a peer that has only its own machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use potluck_proto::message::trade::User;
use potluck_proto::settings::BarterSettings;
use potluck_proto::{
    Amounts, Bag, Card, Command, Fate, Halt, JobTerms, Listing, Offer, RelativePath, RunId, State, Task,
    TaskNumber, TaskSet, Time,
};

use super::samples::{JOB, finish, key, node};
use crate::{Barter, ForDiscovery, Input, JobPast, NewJob, Origin, Output, Record};

/// It knows only the tasks that are ready and have no result. The even ones must stay at home.
#[derive(Default)]
struct ForgetfulBag(Mutex<BTreeSet<TaskNumber>>);

impl Bag for ForgetfulBag {
    fn task_count(&self) -> u64 {
        panic!("a job that grows has no count");
    }

    fn task(&self, number: TaskNumber, _: u32) -> Task {
        assert!(self.0.lock().unwrap().contains(&number), "task {number} is not in the bag");
        Task::new(Command::Direct(Vec::new()))
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        self.0.lock().unwrap().iter().filter(|task| *task % 2 == 0).map(|&task| task..task + 1).collect()
    }

    fn fates(&self, _: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        vec![Fate::Keep; paths.len()]
    }
}

struct Peer {
    now: Time,
    barter: Barter,
    bag: Arc<ForgetfulBag>,
    running: BTreeMap<TaskNumber, RunId>,
    /// Each result's task, and whether it succeeded.
    results: Vec<(TaskNumber, bool)>,
    end: Option<(State, Option<String>)>,
    searches: u32,
}

impl Peer {
    fn with_open_job(cpus: u32, terms: JobTerms, past: JobPast) -> Self {
        let origin = Origin { networked: true, ..Origin::default() };
        let barter = Barter::new(Time::ZERO, key(0), BarterSettings::default(), origin, 0);
        let (bag, running, results, end) = Default::default();
        let mut peer = Self { now: Time::ZERO, barter, bag, running, results, end, searches: 0 };
        let (total, free) = (Amounts::cpus(cpus), Amounts::cpus(cpus));
        peer.take(Input::Machine(Box::new(Listing { total, free, ..Listing::default() })));
        peer.take(Input::Open(Box::new(NewJob {
            id: JOB,
            user: User::Owner,
            terms,
            bag: peer.bag.clone(),
            past,
        })));
        peer
    }

    fn take(&mut self, input: Input) {
        self.barter.handle(self.now, input);
        while let Some(output) = self.barter.poll_output() {
            match output {
                Output::Start { run, launch } => {
                    assert!(self.running.insert(launch.attempt.task, run).is_none())
                }
                Output::Discovery(ForDiscovery::Search { .. }) => self.searches += 1,
                Output::Discovery(ForDiscovery::StopSearch(_)) => self.searches -= 1,
                Output::Append { sequence, records } => {
                    records.into_iter().for_each(|record| self.commit(record));
                    self.barter.handle(self.now, Input::Durable(sequence));
                }
                _ => {}
            }
        }
    }

    fn commit(&mut self, record: Record) {
        match record {
            Record::Result(result) => {
                self.bag.0.lock().unwrap().remove(&result.task);
                self.results.push((result.task, result.succeeded));
            }
            Record::JobEnded { state, reason, .. } => self.end = Some((state, reason)),
            _ => {}
        }
    }

    fn ready(&mut self, tasks: &[TaskNumber]) {
        self.bag.0.lock().unwrap().extend(tasks);
        self.take(Input::Ready { job: JOB, tasks: tasks.iter().map(|&task| task..task + 1).collect() });
    }

    fn exit(&mut self, task: TaskNumber, status: i32) {
        let mut outcome = Box::new(finish(0, status).outcome);
        // A quick failure would be doubted.
        outcome.usage.wall = Duration::from_secs(5);
        let run = self.running.remove(&task).unwrap();
        self.take(Input::Exited { run, outcome });
    }

    fn idle_for_a_minute(&mut self) {
        let end = self.now + Duration::from_secs(60);
        while let Some(due) = self.barter.next_deadline().filter(|due| *due <= end) {
            self.now = due;
            self.take(Input::Tick);
        }
    }
}

#[test]
fn an_open_job_runs_tasks_in_the_order_that_they_become_ready_and_ends_only_when_told() {
    let mut peer = Peer::with_open_job(2, JobTerms::default(), JobPast::default());
    for task in [8, 3, 5] {
        peer.ready(&[task]);
        peer.exit(task, 0);
    }
    peer.idle_for_a_minute();
    assert_eq!((&peer.results[..], &peer.end), (&[(8, true), (3, true), (5, true)][..], &None));

    peer.take(Input::End { job: JOB, state: State::Failed, reason: Some("abandoned".into()) });
    assert_eq!(peer.end, Some((State::Failed, Some("abandoned".into()))));
    assert!(peer.barter.job(JOB).is_none());
}

#[test]
fn with_nothing_ready_it_holds_nothing_and_does_not_complain() {
    let terms = JobTerms { deadline: Some(Duration::from_secs(1)), ..JobTerms::default() };
    let mut peer = Peer::with_open_job(1, terms, JobPast::default());
    peer.ready(&[1, 3]);
    peer.idle_for_a_minute();
    assert_eq!((peer.searches, peer.barter.job(JOB).unwrap().notices.len()), (1, 1));
    let seller = Card { id: node(1), name: "empty".into(), addresses: Vec::new() };
    let too_small = Offer { seller, machines: vec![Listing::default()], finders: Vec::new(), hops: 1 };
    assert_eq!(peer.barter.obstacles(JOB, &too_small).len(), 1);

    peer.exit(1, 0);
    peer.exit(3, 0);
    peer.idle_for_a_minute();
    let status = peer.barter.job(JOB).unwrap();
    assert_eq!((peer.searches, status.notices, status.waits), (0, vec![], vec![]));
    assert!(peer.barter.holdings().is_empty());
    assert!(peer.barter.obstacles(JOB, &too_small).is_empty());
}

#[test]
fn a_task_with_a_result_runs_again_only_by_a_retry() {
    let past = JobPast { done: std::iter::once(1..2).collect(), ..JobPast::default() };
    let mut peer = Peer::with_open_job(4, JobTerms::default(), past);
    peer.ready(&[1, 2]);
    peer.exit(2, 1);
    peer.ready(&[1, 2]);
    assert!(peer.running.is_empty());

    peer.take(Input::Retry { job: JOB, tasks: vec![(2, 1)] });
    peer.exit(2, 0);
    assert_eq!(peer.results, [(2, false), (2, true)]);
}

#[test]
fn a_halt_counts_the_results_from_before_a_restart() {
    let halt = Some(Halt { counts: Some(State::Succeeded), after: 3, now: true });
    let past = JobPast { done: std::iter::once(1..3).collect(), failed: 1, ..JobPast::default() };
    let mut peer = Peer::with_open_job(4, JobTerms { halt, ..JobTerms::default() }, past);
    peer.ready(&[70, 71, 72]);
    peer.exit(70, 0);
    assert_eq!(peer.end, None);
    peer.exit(71, 0);
    assert_eq!(peer.end, Some((State::Cancelled, Some("stopped by --halt".into()))));
}
