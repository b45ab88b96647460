//! Work that outlasts its attempt. A simulated task takes 10 s to save, and 10 s to load.

use potluck_engine::barter::Input;
use potluck_proto::settings::Workers;
use potluck_proto::{Feature, Features};

use crate::grid::*;

const WORK: f64 = 2000.0;

fn peer(grid: &mut Grid, name: &str, cpus: u32, site: Option<Node>) -> Node {
    grid.peer_with(name, cpus, |spec| {
        (spec.site, spec.settings.barter.workers) = (site, Workers::Any);
        spec.listing.set_features(&Features::built_in());
    })
}

/// Its one task has run for half its time on `host`.
fn half_done(grid: &mut Grid, host: Node) -> Submitted {
    let (buyer, mut job) = (peer(grid, "buyer", 0, None), Job::of(1, WORK));
    job.features.required = Features::default().with(Feature::CHECKPOINTS);
    let job = grid.submit(buyer, job);
    grid.run_until("the task to start", |grid| grid.running(host, job) == 1);
    grid.run_for(WORK / 2.0);
    job
}

#[test]
fn a_suspended_guest_moves_once_there_is_an_idle_slot_and_its_owner_does_not_wait() {
    let mut grid = Grid::new(1);
    let owner = peer(&mut grid, "owner", 1, None);
    let job = half_done(&mut grid, owner);
    let own = grid.submit(owner, Job::of(1, 10.0 * WORK).with(|terms| terms.local = true));
    assert_eq!(grid.running(owner, own), 1);
    grid.run_for(100.0);
    assert_eq!((grid.running(owner, job), grid.processes(owner).len()), (0, 2));
    let idle = peer(&mut grid, "idle", 1, None);
    grid.run_until("the move", |grid| grid.running(idle, job) == 1);
    assert_eq!(grid.processes(owner).len(), 1);
    assert!(grid.succeed(job) < WORK / 2.0 + 15.0);
    assert_eq!(grid.hosts(job, 1), [owner, idle]);
}

#[test]
fn a_host_or_a_worker_that_dies_loses_only_what_came_after_the_last_copy() {
    for is_worker in [false, true] {
        let mut grid = Grid::new(2);
        peer(&mut grid, "contact", 0, None);
        let site = is_worker.then(|| peer(&mut grid, "site", 0, None));
        let host = peer(&mut grid, "host", 1, site);
        let job = half_done(&mut grid, host);
        grid.kill(host);
        grid.kill(job.node);
        grid.start(job.node);
        peer(&mut grid, "other", 1, None);
        let rest = grid.succeed(job);
        assert!((WORK / 2.0 + 100.0..WORK / 2.0 + 160.0).contains(&rest), "{rest}");
    }
}

#[test]
fn a_drain_has_it_save_and_ends_only_once_the_buyer_has_that() {
    for is_worker in [false, true] {
        let mut grid = Grid::new(3);
        peer(&mut grid, "contact", 0, None);
        let site = is_worker.then(|| peer(&mut grid, "site", 0, None));
        let host = peer(&mut grid, "host", 1, site);
        let job = half_done(&mut grid, host);
        grid.input(host, Input::Drain { at_once: false });
        let waited = grid.run_until("the drain", |grid| grid.engine(host).unwrap().is_drained());
        assert!((10.0..12.0).contains(&waited), "{waited}");
        grid.run_for(0.5);
        grid.kill(host);
        peer(&mut grid, "other", 1, None);
        assert!(grid.succeed(job) < WORK / 2.0 + 50.0);
    }
}

#[test]
fn moves_lose_no_work_when_messages_are_lost_and_the_buyer_restarts() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        let first = peer(&mut grid, "first", 1, None);
        let job = half_done(&mut grid, first);
        peer(&mut grid, "second", 1, None);
        grid.links.loss = 0.1;
        grid.input(first, Input::Pause(true));
        grid.run_for(seed as f64 * 1.3);
        grid.kill(job.node);
        grid.start(job.node);
        assert!(grid.succeed(job) < WORK / 2.0 + 160.0, "seed {seed}");
    }
}
