//! The engine keeps its promises under random faults, and the checker sees it when it does not.

use std::sync::Arc;

use potluck_engine::Output;
use potluck_engine::barter::Record;
use potluck_engine::jobs::{Change, ForDriver, Load};
use potluck_proto::State;
use potluck_proto::message::site::Wish;
use potluck_proto::message::{Message, TradeMessage};
use potluck_sim::Setting;
use potluck_sim::chaos::{Chaos, Invariant};
use potluck_sim::world::Bug;

const SOUND: Chaos = Chaos { runs: 100, lying_disk: false, bug: None };

fn assert_sound(first_seed: u64) {
    let figures = SOUND.run(&Setting::seeded(first_seed));
    assert_eq!(figures.violations, []);
    assert!(figures.crashes > 200 && figures.results > 2000, "{figures:?}");
}

#[test]
fn no_invariant_breaks_in_the_first_hundred_seeds() {
    assert_sound(1);
}

#[test]
fn no_invariant_breaks_in_the_second_hundred_seeds() {
    assert_sound(101);
}

#[test]
fn no_invariant_breaks_in_the_third_hundred_seeds() {
    assert_sound(201);
}

/// Asking for a slot for a retry moves another job's slot, and using that slot withdraws the request.
#[test]
fn a_node_whose_own_orders_keep_taking_a_slot_from_each_other_settles() {
    assert_eq!(Chaos { runs: 1, ..SOUND }.run(&Setting::seeded(5_037_860)).violations, []);
}

#[test]
fn a_lying_disk_is_caught_and_its_seed_replays_exactly() {
    let lying = Chaos { runs: 3, lying_disk: true, bug: None };
    let mut all = lying.run(&Setting::seeded(1)).violations;
    all.retain(|violation| violation.seed == 3);
    assert!(all.iter().any(|violation| violation.invariant == Invariant::NoJobLost), "{all:?}");
    assert_eq!(Chaos { runs: 1, ..lying }.run(&Setting::seeded(3)).violations, all);
}

#[track_caller]
fn assert_caught(invariant: Invariant, bug: fn() -> Bug) {
    assert_caught_saying(invariant, "", bug);
}

#[track_caller]
fn assert_caught_saying(invariant: Invariant, detail: &str, bug: fn() -> Bug) {
    let breaks = |seed| {
        let violations = Chaos { runs: 1, bug: Some(bug), ..SOUND }.run(&Setting::seeded(seed)).violations;
        violations
            .iter()
            .any(|violation| violation.invariant == invariant && violation.detail.contains(detail))
    };
    assert!((1..100).any(breaks), "nobody noticed that {invariant}");
}

fn in_records(change: fn(Record) -> Vec<Record>) -> Bug {
    Box::new(move |output| match output {
        Output::Append { sequence, records } => {
            vec![Output::Append { sequence, records: records.into_iter().flat_map(change).collect() }]
        }
        other => vec![other],
    })
}

fn without(is_dropped: fn(&Output) -> bool) -> Bug {
    Box::new(move |output| if is_dropped(&output) { Vec::new() } else { vec![output] })
}

#[test]
fn a_result_that_is_written_twice_or_never_is_caught() {
    assert_caught(Invariant::OneResult, || in_records(|record| vec![record; 2]));
    assert_caught(Invariant::OneResult, || {
        in_records(|record| {
            if matches!(&record, Record::Result(result) if result.task == 2) { vec![] } else { vec![record] }
        })
    });
}

#[test]
fn a_guest_that_is_not_suspended_is_caught() {
    assert_caught(Invariant::NoOversubscription, || {
        without(|output| matches!(output, Output::Steer { wish: Wish::Suspend, .. }))
    });
}

#[test]
fn a_payment_past_the_budget_is_caught() {
    assert_caught(Invariant::WithinBudget, || {
        in_records(|record| match record {
            Record::Cost { job, cost } => vec![Record::Cost { job, cost: cost + cost }],
            other => vec![other],
        })
    });
}

#[test]
fn a_receipt_that_counts_twice_or_never_comes_is_caught() {
    assert_caught(Invariant::ReceiptsCountOnce, || {
        in_records(|mut record| {
            if let Record::Account(account) = &mut record {
                account.earned.work += account.earned.work;
            }
            vec![record]
        })
    });
    assert_caught(Invariant::ReceiptsCountOnce, || {
        without(|output| {
            matches!(output, Output::Send { message: Message::Trade(TradeMessage::Receipt(_)), .. })
        })
    });
}

#[test]
fn a_task_that_is_never_stopped_or_resumed_is_caught() {
    assert_caught(Invariant::NoLeak, || {
        without(|output| matches!(output, Output::Steer { wish: Wish::Run | Wish::Stop, .. }))
    });
}

#[test]
fn a_job_that_never_ends_is_caught() {
    assert_caught(Invariant::EveryJobEnds, || {
        in_records(|record| if matches!(record, Record::JobEnded { .. }) { vec![] } else { vec![record] })
    });
}

/// Changes what the jobs layer writes, and then the market's records too.
fn in_changes(change: fn(Change) -> Vec<Change>, record: fn(Record) -> Vec<Record>) -> Bug {
    let mut in_records = in_records(record);
    Box::new(move |output| match output {
        Output::Jobs(ForDriver::Write { sequence, changes }) => {
            let changes = changes.into_iter().flat_map(change).collect();
            vec![Output::Jobs(ForDriver::Write { sequence, changes })]
        }
        other => in_records(other),
    })
}

fn unchanged<T>(item: T) -> Vec<T> {
    vec![item]
}

/// Stores each task as if it followed none.
fn without_edges(mut change: Change) -> Vec<Change> {
    if let Change::Added { tasks, .. } = &mut change {
        tasks.iter_mut().for_each(|task| Arc::make_mut(task).after.clear());
    }
    vec![change]
}

#[test]
fn a_batch_that_is_written_twice_or_never_is_caught() {
    assert_caught(Invariant::NoTaskLost, || {
        in_changes(
            |change| vec![change.clone(); if matches!(change, Change::Added { .. }) { 2 } else { 1 }],
            unchanged,
        )
    });
    assert_caught(Invariant::NoTaskLost, || {
        in_changes(
            |change| if matches!(change, Change::Added { .. }) { vec![] } else { vec![change] },
            unchanged,
        )
    });
}

#[test]
fn a_start_before_an_earlier_job_or_task_has_succeeded_is_caught() {
    assert_caught_saying(Invariant::NoEarlyStart, "follows job", || {
        in_records(|record| if matches!(record, Record::JobEnded { .. }) { vec![] } else { vec![record] })
    });
    assert_caught_saying(Invariant::NoEarlyStart, "follows task", || in_changes(without_edges, unchanged));
}

#[test]
fn a_start_after_an_earlier_job_or_task_has_failed_is_caught() {
    assert_caught_saying(Invariant::NoStartAfterFailure, "follows job", || {
        in_records(|record| match record {
            Record::JobEnded { job, reason, .. } => {
                vec![Record::JobEnded { job, state: State::Failed, reason }]
            }
            other => vec![other],
        })
    });
    assert_caught_saying(Invariant::NoStartAfterFailure, "follows task", || {
        in_changes(without_edges, |mut record| {
            if let Record::Result(result) = &mut record {
                result.succeeded = false;
            }
            vec![record]
        })
    });
}

#[test]
fn a_dependant_of_a_failure_that_gets_no_result_is_caught() {
    assert_caught(Invariant::OneResult, || {
        let is_kept =
            |change| if matches!(change, Change::Record(Record::Result(_))) { vec![] } else { vec![change] };
        in_changes(is_kept, unchanged)
    });
}

#[test]
fn a_follower_that_is_never_released_is_caught() {
    assert_caught(Invariant::EveryJobEnds, || {
        without(|output| matches!(output, Output::Jobs(ForDriver::Load(Load::Job { .. }))))
    });
}

#[test]
fn files_that_were_never_fetched_are_caught() {
    assert_caught(Invariant::FilesArrive, || {
        Box::new(|output| match output {
            Output::Fetch { errand, from, attempt, .. } => {
                vec![Output::Fetch { errand, from, attempt, blobs: Vec::new() }]
            }
            other => vec![other],
        })
    });
}

#[test]
fn a_guest_that_outlives_its_members_expulsion_is_caught() {
    assert_caught(Invariant::NoExpelledGuest, || {
        Box::new(|output| match output {
            Output::Steer { run, wish: Wish::Stop } => vec![Output::Steer { run, wish: Wish::Suspend }],
            other => vec![other],
        })
    });
}
