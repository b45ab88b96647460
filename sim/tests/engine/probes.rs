//! Probes choose machines, and cost their owners little. A probe runs as task 0 of the first job's script.

use potluck_engine::barter::Input;
use potluck_proto::limits;
use potluck_proto::message::probe::ProbeRequest;

use crate::grid::*;

fn probed(count: u64, passes: impl Fn(&str) -> bool + 'static) -> Job {
    Job::scripted(count, move |node, task| (1.0, exit(i32::from(task == 0 && !passes(node)))))
        .with(|terms| terms.probe = Some("check".into()))
}

fn probes_on(grid: &Grid, node: Node) -> usize {
    grid.starts.iter().filter(|(_, task, machine)| *task == 0 && *machine == node).count()
}

#[test]
fn tasks_go_only_where_the_probe_passes_and_its_verdict_is_remembered() {
    let mut grid = Grid::new(1);
    let (ada, has, _lacks) = (grid.peer("ada", 2), grid.peer("has", 2), grid.peer("lacks", 2));
    let shy = grid.peer_with("shy", 2, |spec| spec.listing.refuses_probes = true);
    for _ in 0..2 {
        let job = grid.submit(ada, probed(10, |node| ["has", "shy"].contains(&node)));
        grid.succeed(job);
        assert_eq!(grid.shares(job), [("has", 10)].into());
    }
    assert_eq!((probes_on(&grid, has), probes_on(&grid, shy)), (1, 0));
}

#[test]
fn each_worker_of_a_site_is_probed_for_itself() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    let site = grid
        .peer_with("site", 1, |spec| spec.settings.barter.workers = potluck_proto::settings::Workers::Any);
    for name in ["has", "lacks"] {
        grid.peer_with(name, 1, |spec| spec.site = Some(site));
    }
    let job = grid.submit(ada, probed(5, |node| node == "has"));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("has", 5)].into());
}

#[test]
fn a_job_that_no_machine_passes_says_so_and_starts_once_one_is_mended() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let mended = std::rc::Rc::new(std::cell::Cell::new(false));
    let is_mended = mended.clone();
    let job = grid.submit(ada, probed(1, move |_| is_mended.get()));
    grid.run_for(20.0);
    assert!(grid.notices(job).contains("passes the probe") && probes_on(&grid, bob) == 1);
    mended.set(true);
    assert!(grid.succeed(job) < 20.0);
}

#[test]
fn one_peer_cannot_keep_a_machine_busy_with_probes() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let script = grid.submit(bob, Job::of(1, 0.01));
    grid.succeed(script);
    for id in 0..600 {
        let request = ProbeRequest { id, command: format!("check {id}"), requirement: None };
        grid.input(ada, Input::Probe { seller: grid.id(bob), request });
        grid.run_for(0.1);
    }
    let allowed = (limits::PROBE_BURST + 60 / limits::PROBE_INTERVAL.as_secs() as u32) as usize;
    assert!((allowed - 2..=allowed).contains(&probes_on(&grid, bob)));
}

#[test]
fn a_verdict_outlasts_a_drift_in_the_memory_that_is_free() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let job = grid.submit(ada, probed(20, |_| true));
    grid.run_for(10.0);
    grid.reconfigure(bob, |spec| spec.listing.lendable.memory /= 2);
    grid.succeed(job);
    assert_eq!(probes_on(&grid, bob), 1);
}
