//! Work that outlasts its attempt. A simulated task takes 10 s to save, and 10 s to load.

use potluck_engine::barter::Input;
use potluck_proto::settings::Workers;
use potluck_proto::{Feature, Features};

use crate::grid::*;

const WORK: f64 = 2000.0;

/// Its one task has run for half its time on `host`.
fn half_done(grid: &mut Grid, host: Node) -> Submitted {
    let (buyer, mut job) = (grid.peer("buyer", 0), Job::of(1, WORK));
    job.features.required = Features::default().with(Feature::CHECKPOINTS);
    let job = grid.submit(buyer, job);
    grid.run_until("the task to start", |grid| grid.running(host, job) == 1);
    grid.run_for(WORK / 2.0);
    job
}

#[test]
fn a_suspended_guest_moves_once_there_is_an_idle_slot_and_its_owner_does_not_wait() {
    let mut grid = Grid::new(1);
    let owner = grid.peer("owner", 1);
    let job = half_done(&mut grid, owner);
    let own = grid.submit(owner, Job::of(1, 10.0 * WORK).with(|terms| terms.local = true));
    assert_eq!(grid.running(owner, own), 1);
    grid.run_for(100.0);
    assert_eq!(grid.processes_of(job), 1);
    let idle = grid.peer("idle", 1);
    grid.run_until("the move", |grid| grid.running(idle, job) == 1);
    assert_eq!(grid.processes_of(job), 1);
    assert!(grid.succeed(job) < WORK / 2.0 + 15.0);
    assert_eq!(grid.hosts(job, 1), [owner, idle]);
}

#[test]
fn a_host_or_a_worker_that_dies_loses_only_what_came_after_the_last_copy() {
    for is_worker in [false, true] {
        let mut grid = Grid::new(2);
        let site =
            is_worker.then(|| grid.peer_with("site", 0, |spec| spec.settings.barter.workers = Workers::Any));
        let host = grid.peer_with("host", 1, |spec| spec.site = site);
        let job = half_done(&mut grid, host);
        grid.world.kill(host);
        grid.world.kill(job.node);
        grid.world.start(job.node);
        grid.peer("other", 1);
        let rest = grid.succeed(job);
        assert!((WORK / 2.0 + 100.0..WORK / 2.0 + 160.0).contains(&rest), "{rest}");
    }
}

#[test]
fn a_drain_has_it_save_and_ends_only_once_the_buyer_has_that() {
    for is_worker in [false, true] {
        let mut grid = Grid::new(3);
        let site =
            is_worker.then(|| grid.peer_with("site", 0, |spec| spec.settings.barter.workers = Workers::Any));
        let host = grid.peer_with("host", 1, |spec| spec.site = site);
        let job = half_done(&mut grid, host);
        grid.input(host, Input::Drain { at_once: false });
        let waited = grid.run_until("the drain", |grid| grid.world.engine(host).unwrap().is_drained());
        assert!((10.0..12.0).contains(&waited), "{waited}");
        grid.run_for(0.5);
        grid.world.kill(host);
        grid.peer("other", 1);
        assert!(grid.succeed(job) < WORK / 2.0 + 50.0);
    }
}

#[test]
fn moves_lose_no_work_when_messages_are_lost_and_the_buyer_restarts() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        let first = grid.peer("first", 1);
        let job = half_done(&mut grid, first);
        grid.peer("second", 1);
        grid.world.links.loss = 0.1;
        grid.input(first, Input::Pause(true));
        grid.run_for(seed as f64 * 1.3);
        grid.world.kill(job.node);
        grid.world.start(job.node);
        assert!(grid.succeed(job) < WORK / 2.0 + 160.0, "seed {seed}");
    }
}
