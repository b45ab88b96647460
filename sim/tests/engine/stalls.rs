//! Traps in which a job could wait for ever, though there is a machine to run it.

use std::cell::Cell;

use potluck_proto::settings::Workers;
use potluck_proto::{Ending, Outcome};

use crate::grid::*;

fn local(count: u64, time: f64) -> Job {
    Job::of(count, time).with(|terms| terms.local = true)
}

#[test]
fn two_orders_do_not_pass_one_slot_between_them_while_their_tasks_travel() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let own = grid.submit(bob, local(1, 5.0));
    // The first and the last share an order, which is the older of the two only through its first task.
    let jobs = [10, 20, 10]
        .map(|memory| grid.submit(ada, Job::of(1, 1.0).with(|terms| terms.needs.memory = memory)));
    grid.succeed(own);
    grid.run_for(5.0);
    let started: Vec<_> = grid.starts.iter().map(|start| start.0).collect();
    assert_eq!(started, [own.id, jobs[0].id, jobs[1].id, jobs[2].id]);
}

#[test]
fn a_task_that_is_suspended_when_its_buyer_restarts_is_finished_without_copies() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
    let job = grid.submit(ada, Job::of(1, 20.0).with(|terms| terms.copies = false));
    grid.run_until("the task to start", |grid| grid.running(bob, job) == 1);
    grid.submit(bob, local(1, 60.0));
    grid.run_for(1.0);
    grid.kill(ada);
    grid.start(ada);
    assert!(grid.succeed(job) < 85.0);
    grid.settle();
}

#[test]
fn a_suspended_task_whose_copy_fails_gets_another() {
    for failure in [exit(1), Outcome::bare(Ending::HostFault("its disk is full".into()))] {
        let mut grid = Grid::new(1);
        let (ada, bob) = (grid.peer("ada", 0), grid.peer("bob", 1));
        let starts = Cell::new(0);
        let second_fails = Job::scripted(1, move |_, _| {
            starts.set(starts.get() + 1);
            (20.0, if starts.get() == 2 { failure.clone() } else { exit(0) })
        });
        let job = grid.submit(ada, second_fails.with(|terms| terms.tries = 2));
        grid.run_until("the task to start", |grid| grid.running(bob, job) == 1);
        let cleo = grid.peer("cleo", 1);
        grid.submit(bob, local(1, 1000.0));
        grid.succeed(job);
        assert_eq!(grid.hosts(job, 1), [bob, cleo, cleo]);
    }
}

#[test]
fn a_suspended_task_resumes_though_its_contract_has_a_vacant_slot_on_another_machine() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    let site = grid.peer_with("site", 1, |spec| spec.settings.barter.workers = Workers::Any);
    let job = grid.submit(ada, Job::of(1, 20.0).with(|terms| terms.copies = false));
    grid.run_until("the task to start", |grid| grid.running(site, job) == 1);
    grid.peer_with("worker", 2, |spec| spec.site = Some(site));
    grid.run_for(3.0);
    grid.submit(site, local(1, 5.0));
    assert!(grid.succeed(job) < 30.0);
    assert_eq!(grid.hosts(job, 1), [site]);
}
