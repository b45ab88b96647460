//! A task's whole tree of processes ends, sleeps and wakes together.

use std::fs;
use std::time::Duration;

use potluck_proto::{Ending, RunId};
use potluck_resources::launcher::Launch;
use rustix::process::{Pid, Signal, kill_process};

use super::bench::{Bench, direct, shell};
use crate::harness::wait_for;

/// A script with a plain child, one in a session of its own, and an orphan. It lists them in `pids`.
fn family(bench: &Bench, then: &str) -> Launch {
    let pids = bench.path("pids").display().to_string();
    shell(&format!(
        "sleep 600 & a=$!; setsid sleep 600 & b=$!; c=$(setsid sleep 600 >/dev/null & echo $!)
         echo $PPID $$ $a $b $c >{pids}.part; mv {pids}.part {pids}; {then}"
    ))
}

/// The launcher, and the task's processes.
fn members(bench: &Bench) -> (Pid, Vec<Pid>) {
    let pids = wait_for("the task to start", || fs::read_to_string(bench.path("pids")).ok());
    let mut pids = pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap());
    (pids.next().unwrap(), pids.collect())
}

fn status_field(process: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().into())
}

fn assert_gone(bench: &Bench) {
    for process in members(bench).1 {
        assert_eq!(status_field(process, "Name:"), None);
    }
}

#[test]
fn what_a_task_leaves_running_ends_with_it() {
    let mut bench = Bench::new();
    assert_eq!(bench.output(family(&bench, "echo done")), "done\n");
    assert_gone(&bench);
}

#[test]
fn a_process_substitution_gets_to_finish() {
    let mut bench = Bench::new();
    let outcome = bench.run(shell("seq 20000 > >(sort -rn | head -1 >top)"));
    assert_eq!(bench.text(&outcome.files[0].content), "20000\n");
}

#[test]
fn a_stop_ends_the_tree_and_a_late_one_spares_the_next_task() {
    let mut bench = Bench::new();
    let run = bench.start(family(&bench, "wait"));
    let (launcher, _) = members(&bench);
    bench.pool().stop(run);
    bench.pool().stop(run);
    assert_eq!(bench.next().1.ending, Ending::Stopped);
    assert_gone(&bench);
    bench.pool().stop(run);
    bench.pool().resume(RunId(99));
    assert_eq!(bench.output(shell("echo $PPID")), format!("{launcher}\n"));
}

#[test]
fn the_time_limit_ends_a_task_and_names_the_flag() {
    let outcome =
        Bench::new().run(Launch { time: Some(Duration::from_millis(200)), ..direct(&["sleep", "600"]) });
    assert!(
        matches!(&outcome.ending, Ending::OverLimit(why) if why.contains("200ms; raise --time")),
        "{outcome:?}"
    );
    assert!(outcome.usage.wall >= Duration::from_millis(200));
}

#[test]
fn a_suspended_tree_stands_still_and_so_does_its_clock() {
    let mut bench = Bench::new();
    let before = std::time::Instant::now();
    let run = bench.start(family(&bench, "wait"));
    let (_, processes) = members(&bench);
    let all_in = |state| {
        processes
            .iter()
            .all(|process| status_field(*process, "State:").unwrap().starts_with(state))
            .then_some(())
    };
    bench.pool().suspend(run);
    wait_for("all to stop", || all_in('T'));
    // The first task's clock must miss the whole of this one, but for a moment in which it stops.
    bench.output(direct(&["sleep", "1"]));
    bench.pool().resume(run);
    wait_for("all to sleep again", || all_in('S'));
    bench.pool().suspend(run);
    bench.pool().stop(run);
    let wall = bench.next().1.usage.wall;
    assert!(wall + Duration::from_millis(500) < before.elapsed(), "{wall:?}");
    assert_gone(&bench);
}

#[test]
fn a_killed_launcher_is_the_hosts_fault_and_leaves_nothing() {
    for kill_its_keeper in [false, true] {
        let mut bench = Bench::new();
        bench.start(family(&bench, "wait"));
        let (launcher, _) = members(&bench);
        let keeper = Pid::from_raw(status_field(launcher, "PPid:").unwrap().parse().unwrap()).unwrap();
        kill_process(if kill_its_keeper { keeper } else { launcher }, Signal::KILL).unwrap();
        assert!(matches!(bench.next().1.ending, Ending::HostFault(_)));
        assert_gone(&bench);
        assert_eq!(fs::read_dir(bench.path("work")).unwrap().count(), 0);
        assert_eq!(bench.output(direct(&["echo", "next"])), "next\n");
    }
}

/// A launcher sees the same as when its node is killed: the socket closes.
#[test]
fn a_shutdown_ends_every_task_and_removes_its_folder() {
    let mut bench = Bench::new();
    bench.start(family(&bench, "wait"));
    members(&bench);
    bench.shutdown();
    assert_eq!(bench.next().1.ending, Ending::Stopped);
    assert_gone(&bench);
    assert_eq!(fs::read_dir(bench.path("work")).unwrap().count(), 0);
}

#[test]
fn a_launcher_that_cannot_start_is_the_hosts_fault() {
    let ending = Bench::with_program(|folder| folder.path().join("gone")).run(direct(&["true"])).ending;
    assert!(matches!(&ending, Ending::HostFault(why) if why.contains("gone")), "{ending:?}");
}

#[test]
fn every_start_has_one_outcome_whenever_its_stop_comes() {
    let mut bench = Bench::new();
    for _ in 0..20 {
        let started: Vec<_> = (0..4).map(|_| bench.start(direct(&["true"]))).collect();
        bench.pool().stop(started[0]);
        let mut ended: Vec<_> = (0..4).map(|_| bench.next()).collect();
        ended.sort_by_key(|(run, _)| *run);
        assert_eq!(ended.iter().map(|(run, _)| *run).collect::<Vec<_>>(), started);
        assert!(ended[1..].iter().all(|(_, outcome)| outcome.succeeded()), "{ended:?}");
    }
}
