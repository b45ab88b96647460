//! Tasks that start as their lines arrive.

use super::*;

/// The writer goes on only once the first task's output has been printed.
fn each_line_starts_before_the_next_is_written(lab: Lab) {
    let writer = "echo 1 > a; echo a; until grep -q 1 ../out; do sleep 0.05; done; echo 2 > b; echo b";
    let run = "potluck run --stream -k 'echo {#} $(cat {}); cp {} {}.copy' > ../out";
    assert_eq!(lab.says(&format!(": > ../out; ({writer}) | {run}; cat ../out *.copy")), "1 1\n2 2\n1\n2");
}

#[test]
fn each_line_of_a_plain_job_starts_before_the_next_is_written() {
    each_line_starts_before_the_next_is_written(Lab::plain());
    each_line_starts_before_the_next_is_written(Lab::alone());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn each_line_in_a_shared_project_sees_the_files_of_its_time() {
    each_line_starts_before_the_next_is_written(Lab::new());
}

#[test]
fn a_stream_gives_what_the_whole_list_gives() {
    let lab = Lab::alone();
    lab.home.write("work/list", "\u{feff}name,size\r\nx y,1\r\n\r\n\"z,w\",2\r\nlast,3");
    for (options, command) in [
        ("", "echo {#} {}"),
        ("-n2", "echo"),
        ("--colsep ,", "echo {2} {1}"),
        ("--csv --header :", "echo {size} {name}"),
        ("--tag -d ,", "echo"),
        ("-E last,3 --skip-first-line", "echo"),
    ] {
        let run = |stream| lab.says(&format!("potluck run {stream} -k {options} {command} < list"));
        assert_eq!(run("--stream"), run(""), "{options}");
    }
    assert_eq!(lab.says("seq 5000 | potluck run --stream -k echo | cksum"), lab.says("seq 5000 | cksum"));
}

#[test]
fn an_endless_list_ends_with_its_reader_or_a_halt() {
    let lab = Lab::plain();
    assert_eq!(lab.says("yes | potluck run --stream echo | head -n 2"), "y\ny");
    assert_eq!(lab.ada.json(["jobs"])[0]["state"], "cancelled");
    lab.shell("yes 7 | potluck run --stream --halt now,fail=1 'exit {}'").run().exits(7);
}

#[test]
fn a_stream_that_breaks_off_does_not_pass_for_whole() {
    let lab = Lab::plain();
    lab.shell("(echo here; sleep 0.5; echo gone) | (: > here; potluck run --stream --in {} true)")
        .fails("gone");
    assert_ne!(lab.ada.json(["jobs"])[0]["state"], "succeeded");
}

#[test]
fn a_stream_goes_on_across_a_restart_of_its_node() {
    let mut lab = Lab::plain();
    let run = lab
        .shell("(seq 3; until [ -e ../go ]; do sleep 0.05; done; seq 4 6) | potluck run --stream -k echo")
        .spawn();
    eventually("the first lines", || run.stdout() == "1\n2\n3\n");
    lab.ada.stop();
    lab.home.write("go", "");
    lab.ada.start();
    assert_eq!(run.wait().exits(0).stdout, "1\n2\n3\n4\n5\n6\n");
}

#[test]
fn a_run_that_waits_for_the_end_of_its_list_mentions_streams() {
    let lab = Lab::alone();
    let run = lab.shell("potluck run echo").open_stdin().spawn();
    eventually("the hint", || run.stderr().contains("--stream"));
}

#[test]
fn line_buffer_prints_while_a_task_runs_and_a_delay_spaces_the_starts() {
    let lab = Lab::plain();
    let run =
        lab.shell("exec \"$POTLUCK\" run --line-buffer --tag 'echo early; sleep 600; : {}' ::: a").spawn();
    eventually("the first line", || run.stdout() == "a\tearly\n");
    lab.shell("potluck cancel 1").ok();

    let times = lab.says("potluck run --delay 0.4 -N0 date +%s.%N ::: 1 2 3 | sort");
    let times = Vec::from_iter(times.lines().map(|time| time.parse::<f64>().unwrap()));
    let submitted: jiff::Timestamp = lab
        .ada
        .json(["jobs"])
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["submitted"].as_str().unwrap().parse().unwrap())
        .max()
        .unwrap();
    assert!(times[2] - submitted.as_duration().as_secs_f64() >= 0.8, "{times:?}");
}
