//! Tasks so short that launchers are given the next one ahead.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use potluck_engine::barter::Input;
use potluck_proto::State;
use potluck_sim::world::Observed;
use rand::RngExt;

use crate::grid::*;

/// Counts the runs that launchers start of their own accord.
fn count_followers(grid: &mut Grid) -> Rc<Cell<u64>> {
    let count = Rc::new(Cell::new(0));
    let counted = count.clone();
    grid.observer = Some(Box::new(move |_, observed| {
        if let Observed::Input(potluck_engine::Input::Barter(Input::NextStarted { .. })) = observed {
            counted.set(counted.get() + 1);
        }
    }));
    count
}

#[test]
fn each_starts_once_while_owners_come_and_go_and_buyers_take_tasks_back() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        let peers = [("ada", 1), ("bob", 2), ("cy", 3)].map(|(name, cpus)| grid.peer(name, cpus));
        grid.run_for(5.0);
        let followers = count_followers(&mut grid);
        let mut jobs = Vec::new();
        for _ in 0..8 {
            let (node, pause) = (peers[grid.rng.random_range(0..3)], grid.rng.random_range(0.0..0.2));
            let time = |task| if task % 97 == 0 { 0.1 } else { 0.0005 * (1 + task % 3) as f64 };
            let job =
                Job::scripted(300, move |_, task| (time(task), exit(0))).with(|terms| terms.copies = false);
            jobs.push(grid.submit(node, job));
            grid.run_for(pause);
        }
        jobs.iter().for_each(|job| _ = grid.succeed(*job));
        grid.settle();
        let tasks = BTreeSet::from_iter(grid.starts.iter().map(|(job, task, _)| (job, task)));
        assert_eq!((grid.starts.len(), tasks.len()), (2400, 2400), "seed {seed}");
        assert!(followers.get() > 500, "seed {seed}: {}", followers.get());
    }
}

#[test]
fn a_task_does_not_wait_behind_one_that_turns_out_long() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 2);
    let job =
        grid.submit(ada, Job::scripted(200, |_, task| (if task == 100 { 50.0 } else { 0.001 }, exit(0))));
    grid.run_for(1.0);
    assert_eq!(grid.results(job).len(), 199);
}

#[test]
fn nothing_is_left_whenever_a_job_is_cancelled_or_its_seller_pauses() {
    for moment in 0..40 {
        let mut grid = Grid::new(moment);
        let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 2));
        let (followers, job) = (count_followers(&mut grid), grid.submit(ada, Job::of(400, 0.001)));
        grid.run_until("launchers to go on by themselves", |_| followers.get() > 20);
        grid.run_for(0.0001 * moment as f64);
        if moment % 2 == 0 {
            grid.cancel(job);
            grid.finish(job);
            assert_eq!(grid.state(job), Some(State::Cancelled));
        } else {
            grid.input(bob, Input::Pause(true));
            grid.run_for(1.0);
            assert!(grid.processes(bob).is_empty());
            grid.input(bob, Input::Pause(false));
            grid.succeed(job);
        }
        grid.settle();
    }
}
