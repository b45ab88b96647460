//! A peer and its workers as one party.

use potluck_engine::Engine;
use potluck_engine::barter::{self, WorkerStanding};
use potluck_proto::message::SiteMessage;
use potluck_proto::message::site::Launch;
use potluck_proto::settings::Workers;
use potluck_proto::{Amounts, AttemptId, Command, JobId, Listing, Message, NodeId, RunId, Task, Time};

use crate::grid::*;

fn site(grid: &mut Grid) -> Node {
    grid.peer_with("site", 0, |spec| spec.settings.barter.workers = Workers::Any)
}

fn worker(grid: &mut Grid, name: &str, site: Node) -> Node {
    grid.peer_with(name, 1, |spec| spec.site = Some(site))
}

#[test]
fn a_site_finishes_a_bag_while_one_worker_dies_and_another_joins() {
    let mut grid = Grid::new(1);
    let (ada, site) = (grid.peer("ada", 0), site(&mut grid));
    let workers = ["w1", "w2", "w3"].map(|name| worker(&mut grid, name, site));
    grid.tap = Some(Box::new(move |from, to, message| {
        assert!(!workers.contains(&to) || (from == site && matches!(message, Message::Site(_))));
        true
    }));
    let job = grid.submit(ada, Job::of(60, 1.0));
    grid.run_for(5.5);
    grid.kill(workers[0]);
    worker(&mut grid, "w4", site);
    assert!(grid.succeed(job) < 20.0);
    assert_eq!(Vec::from_iter(grid.shares(job).into_keys()), ["w1", "w2", "w3", "w4"]);
    grid.settle();
    assert_eq!((grid.account(site, ada).earned.work.as_f64(), grid.disk(ada).accounts.len()), (60.0, 1));
}

#[test]
fn a_worker_needs_the_peers_consent() {
    let mut grid = Grid::new(1);
    let site = grid.peer("site", 0);
    let worker = worker(&mut grid, "w1", site);
    let job = grid.submit(site, Job::of(1, 1.0));
    grid.run_for(20.0);
    assert!(
        matches!(grid.engine(worker), Some(Engine::Worker(it)) if it.site().standing() == WorkerStanding::Refused)
    );
    assert!(grid.starts.is_empty());
    let id = grid.id(worker);
    grid.reconfigure(site, |spec| spec.settings.barter.workers = Workers::Listed([id].into()));
    assert!(grid.succeed(job) < 4.0);
}

#[test]
fn a_requirement_picks_a_worker_and_the_owner_takes_an_idle_one_before_a_guests() {
    let mut grid = Grid::new(1);
    let (ada, site) = (grid.peer("ada", 0), site(&mut grid));
    let plain = worker(&mut grid, "plain", site);
    let special = grid.peer_with("special", 1, |spec| {
        spec.site = Some(site);
        set_label(spec, "gpu");
    });
    let guests = grid.submit(ada, Job::of(1, 100.0).requiring("gpu && name = site"));
    grid.run_for(5.0);
    let own = grid.submit(site, Job::of(1, 10.0));
    grid.run_for(0.1);
    assert_eq!((grid.running(special, guests), grid.running(plain, own)), (1, 1));
    let more = grid.submit(site, Job::of(1, 10.0));
    grid.run_for(0.1);
    assert_eq!((grid.running(special, guests), grid.running(special, more)), (0, 1));
    grid.succeed(guests);
    assert_eq!(grid.starts.len(), 3);
}

#[test]
fn workers_drop_their_runs_and_return_when_their_peer_restarts() {
    let mut grid = Grid::new(1);
    let site = site(&mut grid);
    worker(&mut grid, "w1", site);
    let job = grid.submit(site, Job::of(1, 100.0));
    grid.run_for(10.0);
    grid.kill(site);
    grid.start(site);
    assert!(grid.succeed(job) < 105.0);
    grid.settle();
}

#[test]
fn a_worker_does_not_start_a_run_again_while_the_process_that_it_gave_up_lives() {
    let (peer, run) = (NodeId([1; 32]), RunId(7));
    let launch = Launch {
        buyer: peer,
        attempt: AttemptId { job: JobId(1), task: 1, number: 1, nonce: 0, seal: 0 },
        task: Task::new(Command::Shell("true".into())).into(),
        needs: Amounts::cpus(1),
        units: Vec::new(),
        time: None,
        network: false,
        guest: false,
        at_home: false,
    };
    let (start, empty) = (SiteMessage::Start { run, launch: launch.into() }, SiteMessage::Roster(Vec::new()));
    let mut worker = barter::Worker::new(Time::ZERO, false);
    let listing = Listing { total: Amounts::cpus(1), ..Listing::default() };
    worker.handle(Time::ZERO, barter::Input::Machine(listing.into()));
    worker.serve(peer);
    // Two rosters that are older than the start, and then a repeat of it.
    for message in [start.clone(), empty.clone(), empty, start] {
        worker.handle(Time::ZERO, barter::Input::Message { from: peer, message: Message::Site(message) });
    }
    let outputs = std::iter::from_fn(|| worker.poll_output());
    assert_eq!(outputs.filter(|output| matches!(output, barter::Output::Start { .. })).count(), 1);
}
