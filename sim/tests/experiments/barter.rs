//! Workloads, free riders, reservations, and the engine's own rate.

use std::time::Duration;

use potluck_proto::settings::{AccountantKind, NegotiatorKind, SchedulerKind};
use potluck_sim::barter::{Replay, ReplayFigures, Riders, Trace, TraceJob};
use potluck_sim::rate::Rate;
use potluck_sim::reserve::{Reserve, Workload};
use potluck_sim::{Setting, Settings};

use crate::assert_near;

fn with(change: impl FnOnce(&mut Settings)) -> Setting<'static> {
    let mut setting = Setting::seeded(1);
    change(&mut setting.settings);
    setting
}

fn replay(trace: &Trace, sites: u32, cores: u32) -> Replay<'_> {
    Replay {
        trace,
        sites,
        cores,
        lendable: cores,
        failure_rate: 0.0,
        heartbeat: None,
        has_checkpoints: false,
    }
}

fn under(scheduler: SchedulerKind, replay: Replay) -> ReplayFigures {
    replay.run(&with(|settings| settings.barter.scheduler = scheduler))
}

/// Each job's submit time, run time, tasks and user.
fn trace<const N: usize>(jobs: [(u64, u64, u64, usize); N]) -> Trace {
    let job = |(submitted, run_time, tasks, user)| {
        let [submitted, run_time] = [submitted, run_time].map(Duration::from_secs);
        TraceJob { submitted, run_time, busy: 0.5, tasks, user }
    };
    Trace { jobs: jobs.map(job).into(), skipped: 0 }
}

#[test]
fn waits_are_what_each_scheduler_gives_on_paper() {
    // The first user fills both sites, and the second comes 40 s later with one short task.
    let trace = trace([(0, 100, 2, 0), (40, 10, 1, 1)]);
    let schedulers = [SchedulerKind::None, SchedulerKind::NonPreemptive, SchedulerKind::Preemptive];
    for (scheduler, total_wait) in schedulers.into_iter().zip([100.0, 60.0, 10.0]) {
        assert_near(under(scheduler, replay(&trace, 2, 1)).mean_wait_s, total_wait / 3.0, 0.03);
    }
}

#[test]
fn a_suspended_guest_goes_on_from_its_checkpoint_where_a_copy_starts_again() {
    // The guest is suspended after 400 s, and its user's own core falls idle at 1,000 s.
    let trace = trace([(0, 1000, 2, 0), (400, 2000, 1, 1)]);
    let [copied, moved] = [false, true].map(|has_checkpoints| {
        under(SchedulerKind::Preemptive, Replay { has_checkpoints, ..replay(&trace, 2, 1) })
    });
    assert_near(copied.mean_wait_s, 1000.0 / 3.0, 0.03);
    // It stands still for 600 s, and takes 10 s each to save and to load.
    assert_near(moved.mean_wait_s, 620.0 / 3.0, 0.03);
    assert!(copied.wasted_share > 0.08 && moved.wasted_share < 0.01, "{copied:?} {moved:?}");
}

#[test]
fn each_accountant_pays_for_its_own_measure() {
    let trace = trace([(0, 100, 2, 0)]);
    for (accountant, favours) in [(AccountantKind::Time, 100.0), (AccountantKind::Perfect, 50.0)] {
        let figures = replay(&trace, 2, 1).run(&with(|settings| settings.barter.accountant = accountant));
        assert_near(figures.favours_paid, favours, 0.03);
    }
}

#[test]
fn sharing_shortens_waits_and_failures_lengthen_them() {
    let trace = Trace::synthetic(5, 2, 1);
    let sound = replay(&trace, 5, 2);
    let [alone, shared] =
        [SchedulerKind::None, SchedulerKind::NonPreemptive].map(|scheduler| under(scheduler, sound));
    assert!(shared.mean_wait_s < 0.7 * alone.mean_wait_s && alone.lent_share == 0.0, "{alone:?} {shared:?}");
    let failing = under(SchedulerKind::NonPreemptive, Replay { failure_rate: 0.4, ..sound });
    assert_eq!(failing.tasks, trace.tasks());
    assert!(failing.mean_wait_s > shared.mean_wait_s, "{failing:?}");
    // Two failures for three successes, each of half the length.
    assert_near(failing.wasted_share, 0.25, 0.25);
}

#[test]
fn a_stretched_heartbeat_gives_the_waits_of_a_real_one() {
    let mut trace = Trace::synthetic(4, 2, 2);
    trace
        .jobs
        .iter_mut()
        .for_each(|job| (job.submitted, job.run_time) = (job.submitted / 30, job.run_time / 30));
    let [real, stretched] = [2, 600].map(|seconds| {
        let replay = Replay { heartbeat: Some(Duration::from_secs(seconds)), ..replay(&trace, 4, 2) };
        under(SchedulerKind::NonPreemptive, replay)
    });
    assert_near(stretched.mean_wait_s, real.mean_wait_s, 0.1);
    assert!(stretched.messages_per_task < real.messages_per_task / 2.0);
}

#[test]
fn favours_starve_free_riders_and_chance_feeds_them() {
    let share = |negotiator| {
        let riders = Riders { peers: 30, share: 0.5, turns: 50, cores: 4 };
        riders.run(&with(|settings| settings.barter.negotiator = negotiator)).free_rider_share
    };
    let (favours, random) = (share(NegotiatorKind::Favours), share(NegotiatorKind::Random));
    assert!(favours < 0.05 && random > 0.45, "{favours} {random}");
}

#[test]
fn reservations_beat_chance_for_parallel_jobs() {
    for workload in [Workload::Sort, Workload::Primes] {
        let reserve = Reserve { workload, is_large: false, ranks: 4 };
        let [managed, unmanaged] =
            [true, false].map(|is_managed| reserve.run(&Setting::seeded(1), is_managed).unwrap());
        assert!(managed.mean().total() < unmanaged.mean().total(), "{managed:?} {unmanaged:?}");
    }
}

#[test]
fn jobs_that_take_turns_at_the_whole_grid_leave_it_idle_for_little_more_than_the_slots_that_fit_no_job() {
    let reserve = Reserve { workload: Workload::Primes, is_large: false, ranks: 8 };
    let [managed, unmanaged] =
        [true, false].map(|is_managed| reserve.run(&Setting::seeded(1), is_managed).unwrap().mean().total());
    // Three jobs of seven workers use 21 of the 24 CPUs.
    assert!(managed < unmanaged * 24.0 / 21.0, "{managed} {unmanaged}");
}

#[test]
fn a_task_at_home_takes_no_message_and_one_abroad_a_handful() {
    let [home, abroad] =
        [0, 2].map(|sellers| Rate { tasks: 500, sellers, slots: 2 }.run(&Setting::seeded(1)));
    assert_eq!(home.messages_per_task, 0.0);
    assert!((2.0..5.0).contains(&abroad.messages_per_task), "{abroad:?}");
}
