//! The owner comes first on their own machine.

use potluck_engine::barter::Input;
use potluck_proto::settings::{NegotiatorKind, SchedulerKind};

use crate::grid::*;

/// A guest's two long tasks fill the owner's machine.
fn occupied(guests: Job, change: impl FnOnce(&mut Spec)) -> (Grid, Node, Submitted) {
    let mut grid = Grid::new(1);
    let (guest, owner) = (grid.peer("guest", 0), grid.peer_with("owner", 2, change));
    let job = grid.submit(guest, guests);
    grid.run_until("the guest to move in", |grid| grid.running(owner, job) == 2);
    grid.run_for(10.0);
    (grid, owner, job)
}

#[test]
fn a_guest_is_suspended_at_once_resumed_later_and_not_charged_for_the_wait() {
    let (mut grid, owner, guests) = occupied(Job::of(2, 100.0), |_| {});
    let own = grid.submit(owner, Job::of(1, 50.0));
    assert_eq!(
        (grid.running(owner, own), grid.running(owner, guests), grid.processes(owner).len()),
        (1, 1, 3)
    );
    grid.run_for(1.0);
    assert_eq!(grid.barter(guests.node).job(guests.id).unwrap().running, 1);
    grid.succeed(guests);
    assert_eq!((grid.starts.len(), grid.cost(guests)), (3, 200.0));
    assert!(grid.results(guests).iter().all(|result| result.attempts == 1));
}

#[test]
fn a_suspended_task_starts_again_on_an_idle_slot_and_its_first_attempt_is_ended() {
    let (mut grid, owner, guests) = occupied(Job::of(2, 100.0), |_| {});
    let idle = grid.peer("idle", 2);
    grid.run_for(60.0);
    grid.submit(owner, Job::of(2, 1000.0).with(|terms| terms.local = true));
    assert!(grid.run_until("the copies", |grid| grid.running(idle, guests) == 2) < 1.0);
    grid.succeed(guests);
    grid.run_for(0.1);
    assert_eq!(grid.processes(owner).len(), 2);
}

#[test]
fn a_guest_is_killed_only_when_its_memory_is_needed() {
    for (memory, survivors) in [(20, 2), (50, 1)] {
        let (mut grid, owner, guests) =
            occupied(Job::of(2, 100.0).with(|terms| terms.needs.memory = 40), |_| {});
        let own = grid.submit(owner, Job::of(1, 5.0).with(|terms| terms.needs.memory = memory));
        assert_eq!((grid.running(owner, own), grid.processes(owner).len() - 1), (1, survivors));
        grid.succeed(guests);
    }
}

#[test]
fn without_preemption_the_owner_gets_the_next_free_slot() {
    let keep_guests = |spec: &mut Spec| spec.settings.barter.scheduler = SchedulerKind::NonPreemptive;
    let (mut grid, owner, guests) = occupied(Job::of(50, 20.0), keep_guests);
    let own = grid.submit(owner, Job::of(1, 1.0));
    assert_eq!(grid.running(owner, guests), 2);
    assert_eq!(grid.succeed(own).round(), 11.0);
}

#[test]
fn a_peer_that_does_not_trade_neither_borrows_nor_lends() {
    let changes: [fn(&mut Spec); 2] = [
        |spec| spec.settings.barter.scheduler = SchedulerKind::None,
        |spec| spec.settings.barter.negotiator = NegotiatorKind::None,
    ];
    for change in changes {
        let mut grid = Grid::new(1);
        let (ada, loner) = (grid.peer("ada", 1), grid.peer_with("loner", 1, change));
        for (node, name) in [(ada, "ada"), (loner, "loner")] {
            let job = grid.submit(node, Job::of(10, 1.0));
            grid.succeed(job);
            assert_eq!(grid.shares(job), [(name, 10)].into());
        }
    }
}

#[test]
fn pausing_empties_the_machine_until_it_is_resumed_even_after_a_restart() {
    let (mut grid, owner, guests) = occupied(Job::of(2, 100.0), |_| {});
    grid.input(owner, Input::Pause(true));
    assert!(grid.processes(owner).is_empty());
    grid.run_for(1.0);
    grid.kill(owner);
    grid.start(owner);
    grid.run_for(60.0);
    assert!(grid.processes(owner).is_empty());
    grid.input(owner, Input::Pause(false));
    assert!(grid.succeed(guests) < 103.0);
}

#[test]
fn guests_get_no_more_than_is_lent_and_a_lower_limit_loses_no_task() {
    let (mut grid, owner, guests) = occupied(Job::of(6, 20.0), |_| {});
    grid.reconfigure(owner, |spec| spec.listing.lendable.cpus = 1);
    grid.run_for(11.0);
    assert_eq!(grid.running(owner, guests), 1);
    grid.succeed(guests);
    assert_eq!(grid.starts.len(), 6);
}

#[test]
fn guests_are_suspended_while_the_owners_terms_call_for_the_machine() {
    let (mut grid, owner, guests) = occupied(Job::of(3, 100.0), |_| {});
    grid.reconfigure(owner, |spec| spec.listing.yielding = true);
    grid.run_for(500.0);
    assert_eq!((grid.running(owner, guests), grid.processes(owner).len()), (0, 2));
    grid.reconfigure(owner, |spec| spec.listing.yielding = false);
    grid.succeed(guests);
    assert_eq!((grid.starts.len(), grid.cost(guests)), (3, 300.0));
}

#[test]
fn a_suspended_task_whose_copy_is_handed_back_gets_another() {
    let (mut grid, owner, guests) = occupied(Job::of(2, 100.0), |_| {});
    let first = grid.peer("first", 2);
    grid.submit(owner, Job::of(2, 1000.0).with(|terms| terms.local = true));
    grid.run_until("the copies", |grid| grid.running(first, guests) == 2);
    grid.input(first, Input::Pause(true));
    grid.peer("second", 2);
    grid.succeed(guests);
    assert_eq!(grid.shares(guests), [("second", 2)].into());
}

#[test]
fn under_any_scheduler_a_suspended_guest_gives_up_memory_that_the_owner_needs() {
    for scheduler in [SchedulerKind::NonPreemptive, SchedulerKind::Preemptive] {
        let guests = Job::of(2, 100.0).with(|terms| terms.needs.memory = 40);
        let (mut grid, owner, _) = occupied(guests, |spec| spec.settings.barter.scheduler = scheduler);
        grid.reconfigure(owner, |spec| spec.listing.yielding = true);
        let own = grid.submit(owner, Job::of(1, 5.0).with(|terms| terms.needs.memory = 50));
        assert_eq!((grid.running(owner, own), grid.processes(owner).len()), (1, 2));
    }
}
