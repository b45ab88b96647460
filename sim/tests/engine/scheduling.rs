//! Where and when tasks run while nothing goes wrong.

use std::cell::Cell;
use std::rc::Rc;

use potluck_proto::message::trade::User;
use potluck_proto::{Message, State};

use crate::grid::*;

#[test]
fn four_peers_run_nine_tasks_at_once_and_owners_use_their_own_slots_first() {
    for seed in 0..20 {
        let mut grid = Grid::new(seed);
        let peers = [("p1", 3), ("p2", 1), ("p3", 4), ("p4", 1)].map(|(name, cpus)| grid.peer(name, cpus));
        grid.run_for(5.0);
        let (six, three) = (grid.submit(peers[0], Job::of(6, 60.0)), grid.submit(peers[3], Job::of(3, 60.0)));
        grid.run_for(1.0);
        assert_eq!((grid.running(peers[0], six), grid.running(peers[3], three)), (3, 1), "seed {seed}");
        assert_eq!(peers.iter().map(|&peer| grid.processes(peer).len()).sum::<usize>(), 9, "seed {seed}");
        assert!(grid.succeed(six) + grid.succeed(three) < 60.0);
        assert_eq!(grid.starts.len(), 9);
        grid.settle();
    }
}

#[test]
fn a_job_that_fits_at_home_troubles_nobody() {
    let mut grid = Grid::new(1);
    let (ada, _bob) = (grid.peer("ada", 4), grid.peer("bob", 4));
    grid.run_for(5.0);
    grid.tap = Some(Box::new(|_, _, message| !matches!(message, Message::Trade(_)) || panic!("{message:?}")));
    let job = grid.submit(ada, Job::of(4, 1.0));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("ada", 4)].into());
}

#[test]
fn both_ledgers_record_the_favours() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 2));
    let job = grid.submit(ada, Job::of(10, 3.0).with(|terms| terms.needs.cpus = 2));
    grid.succeed(job);
    grid.settle();
    assert_eq!((grid.account(bob, ada).earned.work.as_f64(), grid.cost(job)), (60.0, 60.0));
}

#[test]
fn a_node_that_joins_in_mid_job_gets_work() {
    let mut grid = Grid::new(1);
    let (ada, _bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let job = grid.submit(ada, Job::of(200, 1.0));
    grid.run_for(50.0);
    let cy = grid.peer("cy", 1);
    assert!(grid.run_until("cy to get work", |grid| grid.running(cy, job) == 1) < 3.0);
}

#[test]
fn a_job_that_cannot_run_blocks_nobody_and_runs_when_it_can() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 2);
    let stuck = grid.submit(ada, Job::of(2, 1.0).requiring("gpu"));
    let huge = grid.submit(ada, Job::of(2, 1.0).with(|terms| terms.needs.cpus = 8));
    let plain = grid.submit(ada, Job::of(4, 1.0));
    assert!(grid.succeed(plain) < 2.1);
    assert!(grid.notices(stuck).contains("waiting for a node"));
    grid.peer_with("bob", 8, |spec| set_label(spec, "gpu"));
    grid.succeed(stuck);
    grid.succeed(huge);
}

#[test]
fn a_wide_task_is_not_starved_by_narrow_ones_behind_it() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 4);
    grid.submit(ada, Job::scripted(4, |_, task| (task as f64, exit(0))));
    let wide = grid.submit(ada, Job::of(1, 1.0).with(|terms| terms.needs.cpus = 4));
    let narrow = grid.submit(ada, Job::of(1000, 0.7));
    assert!(grid.succeed(wide) < 7.0);
    assert!(!grid.results(narrow).is_empty(), "slots stood idle while the wide task could not run");
}

#[test]
fn short_tasks_stream_over_a_slow_link_at_full_rate_with_few_messages() {
    let mut grid = Grid::new(1);
    grid.links.latency = seconds(0.025);
    let (ada, _bob) = (grid.peer("ada", 0), grid.peer("bob", 4));
    grid.run_for(5.0);
    let messages = Rc::new(Cell::new(0));
    let counter = messages.clone();
    grid.tap = Some(Box::new(move |_, _, _| counter.replace(counter.get() + 1) < u64::MAX));
    let job = grid.submit(ada, Job::of(4000, 0.01));
    assert!(grid.succeed(job) < 10.0 / 0.95);
    assert!(messages.get() < 4000 * 5, "{}", messages.get());
}

#[test]
fn tasks_sent_ahead_are_taken_back_for_idle_slots() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    grid.peer("bob", 1);
    grid.peer("cy", 1);
    grid.run_for(5.0);
    let job = Job::scripted(200, |_, task| (if task == 150 { 2.5 } else { 0.002 }, exit(0)));
    let job = grid.submit(ada, job);
    grid.run_for(1.0);
    assert_eq!(grid.results(job).len(), 199);
}

#[test]
fn no_more_tasks_run_at_once_than_the_job_allows() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 2), grid.peer("bob", 8));
    let job = grid.submit(ada, Job::of(30, 1.0).with(|terms| terms.at_once = Some(3)));
    let time = grid.run_until("the end", |grid| {
        assert!(grid.running(ada, job) + grid.running(bob, job) <= 3);
        grid.state(job).is_some()
    });
    assert!(time < 11.5);
}

#[test]
fn a_higher_priority_overtakes_at_home_and_away() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 1);
    grid.peer("bob", 1);
    grid.submit(ada, Job::of(100, 1.0));
    grid.run_for(5.5);
    let urgent = grid.submit(ada, Job::of(10, 1.0).with(|terms| terms.priority = 1));
    assert!(grid.succeed(urgent) < 6.2);
}

#[test]
fn users_of_one_node_share_its_slots_equally() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 2), grid.peer("bob", 4));
    let first = grid.submit(ada, Job::of(1000, 1.0).with(|terms| terms.priority = 9));
    grid.run_for(5.0);
    let mut job = Job::of(1000, 1.0);
    job.user = User::Other(1001);
    let second = grid.submit(ada, job);
    grid.run_for(2.5);
    assert_eq!([first, second].map(|job| (grid.running(ada, job), grid.running(bob, job))), [(1, 2); 2]);
}

#[test]
fn retries_count_attempts_in_all() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 1);
    let job = grid.submit(ada, Job::scripted(1, |_, _| (1.0, exit(3))).with(|terms| terms.tries = 3));
    grid.finish(job);
    assert_eq!(
        (grid.state(job), grid.results(job)[0].attempts, grid.starts.len()),
        (Some(State::Failed), 3, 3)
    );
}

#[test]
fn cancelling_stops_tasks_everywhere_and_pays_for_the_time_used() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 1), grid.peer("bob", 2));
    let job = grid.submit(ada, Job::of(10_000_000, 100.0));
    grid.run_until("bob to be busy", |grid| grid.running(bob, job) == 2);
    grid.run_for(10.0);
    grid.cancel(job);
    grid.run_for(0.1);
    assert_eq!(
        (grid.state(job), grid.running(ada, job), grid.running(bob, job)),
        (Some(State::Cancelled), 0, 0)
    );
    grid.settle();
    assert_eq!(grid.account(bob, ada).earned.work.as_f64().round(), 20.0);
}

#[test]
fn a_straggler_is_copied_and_the_first_result_wins_unless_copies_are_off() {
    for (copies, time) in [(true, 4.0..8.0), (false, 500.0..501.0)] {
        let mut grid = Grid::new(1);
        let ada = grid.peer("ada", 0);
        grid.peer("quick", 3);
        grid.peer("slow", 1);
        grid.run_for(5.0);
        let job = Job::scripted(8, |node, _| (if node == "slow" { 500.0 } else { 1.0 }, exit(0)));
        let job = grid.submit(ada, job.with(|terms| terms.copies = copies));
        assert!(time.contains(&grid.succeed(job)));
        grid.run_for(0.1);
        assert!(grid.nodes().all(|node| grid.processes(node).is_empty()));
        assert_eq!(grid.starts.len(), 8 + usize::from(copies));
    }
}
