//! Nodes that die, freeze or restart in mid-job.

use crate::grid::*;

fn busy_grid() -> (Grid, [Node; 3], Submitted) {
    let mut grid = Grid::new(1);
    let nodes = [("ada", 0), ("bob", 2), ("cy", 2)].map(|(name, cpus)| grid.peer(name, cpus));
    grid.run_for(5.0);
    let job = grid.submit(nodes[0], Job::of(4, 30.0).with(|terms| terms.copies = false));
    grid.run_for(10.0);
    (grid, nodes, job)
}

#[test]
fn a_killed_sellers_tasks_run_elsewhere_and_use_no_retries() {
    let (mut grid, [_, bob, _], job) = busy_grid();
    let spare = grid.peer("spare", 2);
    grid.kill(bob);
    assert!(grid.run_until("the tasks to move", |grid| grid.running(spare, job) == 2) < 3.0);
    grid.succeed(job);
    assert_eq!(grid.results(job).iter().map(|result| result.attempts).sum::<u32>(), 6);
}

#[test]
fn a_frozen_sellers_tasks_run_elsewhere_and_it_is_not_paid_when_it_wakes() {
    let (mut grid, [ada, bob, _], job) = busy_grid();
    let spare = grid.peer("spare", 2);
    grid.freeze(bob);
    assert!(grid.run_until("the tasks to move", |grid| grid.running(spare, job) == 2) < 12.0);
    grid.succeed(job);
    grid.thaw(bob);
    grid.run_for(30.0);
    grid.settle();
    assert_eq!((grid.cost(job), grid.account(bob, ada).earned.work.as_f64()), (120.0, 0.0));
}

#[test]
fn a_seller_that_restarts_at_once_is_given_its_tasks_again() {
    let (mut grid, [_, bob, _], job) = busy_grid();
    grid.kill(bob);
    grid.start(bob);
    assert!(grid.succeed(job) < 30.0 + 7.0);
}

#[test]
fn a_restarted_buyer_takes_up_running_tasks_and_held_results_and_reruns_none() {
    for downtime in [0.0, 5.0, 600.0] {
        let (mut grid, [ada, ..], job) = busy_grid();
        grid.kill(ada);
        grid.run_for(downtime);
        grid.start(ada);
        grid.succeed(job);
        grid.settle();
        assert_eq!((grid.starts.len(), grid.cost(job)), (4, 120.0), "down for {downtime} s");
    }
}

#[test]
fn a_buyer_that_sleeps_gets_the_results_finished_meanwhile() {
    let (mut grid, [ada, ..], job) = busy_grid();
    grid.freeze(ada);
    grid.run_for(600.0);
    grid.thaw(ada);
    assert!(grid.succeed(job) < 3.0);
    assert_eq!(grid.starts.len(), 4);
}

#[test]
fn a_vanished_buyers_slots_go_to_others_and_its_tasks_are_ended_in_time() {
    let mut grid = Grid::new(1);
    let (bob, ada) = (grid.peer("bob", 2), grid.peer("ada", 0));
    let job = grid.submit(ada, Job::scripted(100, |_, task| (if task == 1 { 1e6 } else { 1.0 }, exit(0))));
    grid.run_for(5.0);
    grid.kill(ada);
    grid.run_for(15.0);
    assert_eq!((grid.barter(bob).cpus().lent, grid.running(bob, job)), (1, 1));
    grid.run_for(1800.0);
    assert_eq!((grid.barter(bob).cpus().lent, grid.running(bob, job)), (0, 0));
}
