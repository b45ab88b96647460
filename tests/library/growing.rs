//! Jobs whose tasks are added while they run.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use potluck_client::{Error, OpenJobOptions, State, Task, Template};
use potluck_proto::limits::{TASKS_PER_BATCH, UNFINISHED_TASKS};

use super::{Caller, assert_each_prints_its_number, echo, stdouts, tasks};
use crate::harness::{column, eventually};

#[test]
fn tasks_run_and_are_delivered_while_another_thread_adds_batches() {
    let caller = Caller::with_node();
    let mut open = caller.open();
    let job = open.job();
    let follower = std::thread::spawn(move || job.wait());

    assert_eq!(open.add(Task::shell("echo 1 | tee first").output("first")).unwrap(), 1);
    eventually("the first file", || caller.folder.join("first").exists());
    assert!(!open.job().status().unwrap().state.has_ended());

    let last = TASKS_PER_BATCH as u64 + 2;
    assert_eq!(open.add_all([]).unwrap(), 2..2);
    assert_eq!(open.add_all((2..=last).map(echo)).unwrap(), 2..last + 1);
    let job = open.close().unwrap();
    assert!(follower.join().unwrap().unwrap().succeeded());
    job.close().unwrap();
    assert_each_prints_its_number(&job, last);
}

#[test]
fn a_graph_passes_files_from_task_to_task() {
    for caller in [Caller::without_node(), Caller::borrowing()] {
        caller.folder.script("tools/double", "cat $1 $1");
        caller.folder.write("elsewhere/seed.txt", "seed\n");
        let mut open = caller.open();
        let root = Task::shell("mkdir made; cat seed extra > made/root; touch stray");
        let root = root.input_from("seed", "elsewhere/seed.txt").input_bytes("extra", *b"extra\n");
        let root = open.add(root.output("made")).unwrap();
        let left = Task::shell("tools/double made/root > left").input("tools").output("left");
        let right = Task::shell("seq $COUNT > right; test ! -e stray").env("COUNT", "100000").output("right");
        let middle = open.add_all([left.after(root), right.after(root)]).unwrap();
        open.add(middle.fold(Task::shell("cat left; tail -1 right"), Task::after)).unwrap();
        let job = open.close().unwrap();

        let outcome = job.wait().unwrap();
        assert!(outcome.succeeded(), "{outcome:?} {:?}", tasks(&job));
        assert_eq!(stdouts(&job)[3], "seed\nextra\nseed\nextra\n100000\n");
        assert_eq!(caller.folder.list(), ["elsewhere", "left", "made", "right", "tools"]);
        assert_eq!(job.fetch(&caller.folder).unwrap(), [caller.folder.join("1/stray")]);
    }
}

#[test]
fn a_failure_fails_its_dependants_unrun_and_retry_runs_them() {
    let caller = Caller::with_node();
    let mut open = caller.open();
    let flaky = format!("test -e {} && echo mended > out", caller.folder.join("gate").display());
    let first = open.add(Task::shell(flaky).output("out")).unwrap();
    let second = open.add(Task::shell("cp out next").output("next").after(first)).unwrap();
    open.add(echo(3)).unwrap();
    eventually("the second task to fail", || open.job().result(second).unwrap().is_some());
    open.add(Task::shell("cat next").after(second)).unwrap();
    let job = open.close().unwrap();

    assert_eq!(job.wait().unwrap().job.state, State::Failed);
    let ended = tasks(&job);
    let states: Vec<_> = ended.iter().map(|task| (task.state, task.attempts)).collect();
    assert_eq!(states, [(State::Failed, 1), (State::Failed, 0), (State::Succeeded, 1), (State::Failed, 0)]);
    assert!(ended[1].reason.as_ref().unwrap().contains("task 1"), "{ended:?}");

    caller.open_gate();
    assert_eq!(job.retry().unwrap(), 3);
    assert!(job.wait().unwrap().succeeded());
    assert_eq!(stdouts(&job)[3], "mended\n");
}

#[test]
fn adding_waits_while_the_job_is_full_and_can_be_interrupted() {
    let (caller, checks_left) = (Caller::with_node(), Arc::new(AtomicI64::new(i64::MAX)));
    let counter = checks_left.clone();
    let node = caller.node_options().interrupt_when(move || counter.fetch_sub(1, Ordering::SeqCst) <= 0);
    let mut open = node.connect().unwrap().open(caller.job_options()).unwrap();
    // When the first fails, so do the others, and none of them has to run.
    let first = open.add(Task::shell(format!("{}; false", caller.gate()))).unwrap();
    open.add_all((2..=UNFINISHED_TASKS).map(|number| echo(number).after(first))).unwrap();

    checks_left.store(3, Ordering::SeqCst);
    assert!(matches!(open.add(echo(0)), Err(Error::Interrupted)));
    assert_eq!(open.next_number().unwrap(), UNFINISHED_TASKS + 1);

    checks_left.store(i64::MAX, Ordering::SeqCst);
    let adder = std::thread::spawn(move || (open.add(echo(0)).unwrap(), open.close().unwrap()));
    eventually("the batch to be sent again", || checks_left.load(Ordering::SeqCst) < i64::MAX - 1);
    caller.open_gate();
    let (last, job) = adder.join().unwrap();
    let counts = job.wait().unwrap().job.tasks;
    assert_eq!((last, counts.failed, counts.succeeded), (UNFINISHED_TASKS + 1, UNFINISHED_TASKS, 1));
}

#[test]
fn an_abandoned_job_fails_even_if_it_is_watched_and_a_quiet_handle_keeps_its_job() {
    let caller = Caller::with_node();
    let [mut quiet, mut abandoned] = [4, 6].map(|seconds| {
        let options = OpenJobOptions::new(caller.job_options()).idle_limit(Duration::from_secs(seconds));
        caller.node().open(options).unwrap()
    });
    abandoned.add(Task::shell("echo text > out").output("out")).unwrap();
    let job = abandoned.job();
    drop(abandoned);
    let waited = caller.command("wait", &job).run().exits(1);
    assert_eq!(caller.folder.read("out"), "text\n");

    let outcome = job.wait().unwrap();
    assert_eq!((outcome.job.state, outcome.job.tasks.succeeded), (State::Failed, 1));
    let [reason] = &outcome.notices[..] else { panic!("{outcome:?}") };
    waited.says(&reason.text);

    // Its limit was the shorter, and it was opened first.
    quiet.add(echo(1)).unwrap();
    assert_each_prints_its_number(&quiet.close().unwrap(), 1);
}

#[test]
fn following_a_job_that_was_dropped_open_ends_with_an_error_until_it_is_closed() {
    let caller = Caller::with_node();
    let mut open = caller.open();
    open.add(Task::shell("echo 1 | tee out").output("out")).unwrap();
    let job = open.job();
    drop(open);
    assert!(matches!(job.wait(), Err(Error::LeftOpen(_))));
    assert_eq!(caller.folder.read("out"), "1\n");
    job.close().unwrap();
    assert_each_prints_its_number(&job, 1);
}

#[test]
fn a_cancelled_job_takes_no_more_tasks_and_retry_runs_those_that_it_has() {
    let caller = Caller::with_node();
    let mut open = caller.open();
    open.add_all([Task::shell(format!("{}; echo 1", caller.gate())), echo(2).after(1)]).unwrap();
    let job = open.job();
    eventually("the first task to run", || job.status().unwrap().tasks.running == 1);
    job.cancel().unwrap();
    let outcome = job.wait().unwrap();
    assert_eq!((outcome.job.state, outcome.job.tasks.cancelled), (State::Cancelled, 2));
    assert!(matches!(open.add(echo(3)), Err(Error::JobEnded { state: State::Cancelled, .. })));

    caller.open_gate();
    assert_eq!(job.retry().unwrap(), 2);
    assert_each_prints_its_number(&open.close().unwrap(), 2);
}

#[test]
fn jobs_of_both_kinds_wait_for_each_other() {
    let caller = Caller::with_node();
    let node = caller.node();
    let mut first = node.open(caller.job_options()).unwrap();
    let second = Template::shell("cat part");
    let second = node.submit(second, caller.job_options().after(first.job().id())).unwrap();
    let mut third = node.open(caller.job_options().after(second.id())).unwrap();
    third.add(echo(1)).unwrap();
    let third = third.close().unwrap();

    first.add(Task::shell("echo passed > part").output("part")).unwrap();
    eventually("the part", || first.job().result(1).unwrap().is_some());
    assert_eq!([&second, &third].map(|job| job.status().unwrap().state), [State::Queued; 2]);
    first.close().unwrap();
    assert_each_prints_its_number(&third, 1);
    assert_eq!(stdouts(&second), ["passed\n"]);
}

#[test]
fn the_commands_show_and_wait_for_a_job_that_grows() {
    let caller = Caller::with_node();
    let mut open = caller.node().open(caller.job_options().name("grown")).unwrap();
    let job = open.job();
    let mut wait = caller.command("wait", &job).spawn();
    open.add(Task::shell("echo one | tee one").output("one")).unwrap();
    eventually("`wait` to deliver", || caller.folder.join("one").exists());
    assert_eq!(column(&caller.daemon.json(["jobs"]), "name"), ["grown"]);
    assert!(wait.is_running());

    open.add(Task::shell("echo two").output("absent")).unwrap();
    open.close().unwrap();
    wait.wait().exits(1).says("absent").says("1 of 2 tasks succeeded");
    let listed = caller.daemon.json(["tasks", &job.id().to_string()]);
    assert_eq!(column(&listed, "state"), ["succeeded", "failed"]);
    assert_eq!(caller.command("logs", &job).ok().lines(), ["one", "two"]);
    caller.command("forget", &job).ok();
}

#[test]
fn an_output_is_passed_on_whole_with_what_its_task_left_unchanged() {
    let caller = Caller::borrowing();
    caller.folder.write("data/a", "a\n");
    let mut open = caller.open();
    open.add(Task::shell("echo b > data/b").input("data").output("data")).unwrap();
    open.add(Task::shell("echo c > data/c").output("data").after(1)).unwrap();
    open.add(Task::shell("echo A > data/a").output("data").after(2)).unwrap();
    open.add_all([2, 3].map(|earlier| Task::shell("cat data/*").after(earlier))).unwrap();
    let job = open.close().unwrap();
    assert!(job.wait().unwrap().succeeded(), "{:?}", tasks(&job));
    assert_eq!(stdouts(&job)[3..], ["a\nb\nc\n", "A\nb\nc\n"]);
}

#[test]
fn an_open_job_says_that_it_takes_no_outputs_from_the_job_before_it() {
    let caller = Caller::with_node();
    caller.folder.write("x", "old\n");
    let first = caller.node().submit(Template::shell("echo new > x"), caller.job_options()).unwrap();
    let mut open = caller.node().open(caller.job_options().after(first.id())).unwrap();
    open.add(Task::shell("cat x").input("x")).unwrap();
    caller.command("wait", &open.close().unwrap()).ok().says("no outputs of the jobs that it follows");
}
