//! A task is held to what it reserved. Every glutton here stops by itself, should a limit fail.

use potluck_proto::{Amounts, Ending, Outcome, limits};
use potluck_resources::launcher::Launch;

use super::bench::{Bench, guest, shell, with};
use super::hosts::on_each_host;

const MIB: u64 = 1 << 20;

fn needing(memory: u64, disk: u64, launch: Launch) -> Launch {
    Launch { needs: Amounts { memory: memory * MIB, disk: disk * MIB, ..Amounts::cpus(1) }, ..launch }
}

/// A command that takes this many MiB, and then runs some Perl.
fn hold(mebibytes: u64, then: &str) -> String {
    format!("perl -e '$held = \"x\"; $held x= {mebibytes} << 20; {then}'")
}

#[track_caller]
fn assert_over(outcome: &Outcome, words: &[&str]) {
    let Ending::OverLimit(reason) = &outcome.ending else { panic!("{:?}", outcome.ending) };
    assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
}

#[test]
fn memory_is_counted_over_the_whole_tree() {
    on_each_host(|bench, _| {
        let each = hold(20, "sleep 600");
        let outcome = bench.run(needing(50, 0, guest(&format!("{each} & ({each} &); setsid {each}; wait"))));
        assert_over(&outcome, &["MiB of memory", "limit of 50.0 MiB", "--memory"]);
        assert!(outcome.usage.peak_memory > 50 * MIB);
    });
}

#[test]
fn memory_that_forked_processes_share_is_counted_once() {
    on_each_host(|bench, _| {
        let script = hold(30, "fork; fork; select undef, undef, undef, 0.4; 1 while wait > 0");
        let outcome = bench.run(needing(60, 0, guest(&script)));
        assert!(outcome.succeeded(), "{outcome:?}");
        assert!((30 * MIB..60 * MIB).contains(&outcome.usage.peak_memory), "{outcome:?}");
    });
}

#[test]
fn disk_is_counted_wherever_a_task_writes() {
    on_each_host(|bench, _| {
        for script in [
            "head -c 8M /dev/zero >big",
            "head -c 8M /dev/zero >$TMPDIR/big; sleep 600",
            "exec 3>gone; rm gone; head -c 8M /dev/zero >&3; sleep 600",
            "truncate -s 64M sparse",
            "touch {1..2000}; sleep 600",
        ] {
            let outcome = bench.run(needing(0, 4, guest(script)));
            assert_over(&outcome, &["of disk", "limit of 4.0 MiB", "--disk"]);
            assert!(outcome.files.is_empty(), "{script}");
        }
        let hidden = "mkdir -m 300 locked; head -c 8M /dev/zero >locked/big; sleep 600";
        assert_over(&bench.run(needing(0, 4, guest(hidden))), &["disk"]);
    });
}

#[test]
fn inputs_do_not_count_against_a_tasks_disk() {
    let mut bench = Bench::new();
    let input = bench.input("big", &vec![1; 8 << 20], false);
    bench.output(needing(0, 1, with(shell("sleep 0.3; echo >small"), |task| task.inputs.push(input))));
}

#[test]
fn a_flood_of_output_is_ended_and_only_its_start_is_kept() {
    let mut bench = Bench::new();
    let outcome = bench.run(needing(0, 4, shell("yes | head -c 64M")));
    assert_over(&outcome, &["output", "limit of 4.0 MiB", "--disk"]);
    assert!(bench.text(&outcome.stdout) == "y\n".repeat(limits::INLINE_BYTES / 2));
    assert_eq!(std::fs::read_dir(bench.blobs.folder().join("incoming")).unwrap().count(), 0);
}

#[test]
fn a_task_that_keeps_forking_is_ended_and_the_next_one_runs() {
    let mut bench = Bench::new();
    bench.host(|_| ());
    let script =
        format!("perl -e 'for (1..{}) {{ fork or last }} sleep 600'", limits::PROCESSES_PER_CPU + 50);
    assert_over(&bench.run(guest(&script)), &["processes", "limit of 1024", "--cpus"]);
    assert_eq!(bench.output(guest("echo next")), "next\n");
}

#[test]
fn a_guest_that_stated_no_need_is_held_to_what_is_lent() {
    let mut bench = Bench::new();
    bench.host(|policy| policy.lendable.memory = 30 * MIB);
    assert_over(&bench.run(guest(&hold(40, "sleep 600"))), &["30.0 MiB", "--memory"]);
    bench.output(shell(&hold(40, "select undef, undef, undef, 0.3")));
}

#[test]
fn under_pressure_the_task_furthest_over_its_share_goes_and_the_others_stay() {
    let mut bench = Bench::new();
    bench.host(|policy| policy.lendable.memory = 100 * MIB);
    let staying =
        [bench.start(needing(30, 0, guest("sleep 600"))), bench.start(guest(&hold(20, "sleep 600")))];
    let glutton = bench.start(guest(&hold(65, "sleep 600")));
    let (ended, outcome) = bench.next();
    assert_eq!(ended, glutton);
    assert_over(&outcome, &["furthest over its share", "--memory"]);
    for run in staying {
        bench.pool().stop(run);
        assert_eq!(bench.next().1.ending, Ending::Stopped);
    }
}

#[test]
fn a_guest_is_nicer_than_the_owners_task_and_nicer_still_once_it_has_run_on() {
    let mut bench = Bench::new();
    bench.host(|_| ());
    let own: i32 = bench.output(shell("nice")).trim().parse().unwrap();
    assert_eq!(bench.output(guest("nice")), format!("{}\n", own.max(10)));
    let spin = "perl -e '1 until getpriority(0, 0) == 19 or (times)[0] > 20; print getpriority(0, 0)'";
    assert_eq!(bench.output(guest(spin)), "19");
}
