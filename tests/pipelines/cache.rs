//! What `--cache` reuses, what it refuses to, and what it says.

use super::*;

/// A result that is reused prints the same random number again.
const MARKED: &str = "potluck run --cache -k 'cat {} > {.}.out; echo {} $RANDOM$RANDOM; echo aside >&2'";

fn one_changed_input_reruns_one_task(lab: Lab) {
    let first = lab.shell(&format!("for n in 1 2 3; do echo $n > $n.in; done; {MARKED} ::: *.in")).ok();
    let spent = || lab.ada.json(["ledger"]);
    eventually("the job to be paid for", || spent() != json!([]));
    let (before, again) = (spent(), lab.shell(&format!("rm *.out; {MARKED} ::: *.in")).ok());
    assert_eq!(again.stdout, first.stdout);
    assert_eq!(again.says("(3 from the cache)").stderr.matches("aside\n").count(), 3);
    assert_eq!((lab.says("cat *.out"), lab.hits()), ("1\n2\n3".into(), vec![true; 3]));
    assert_eq!(column(&spent(), "received"), column(&before, "received"));

    let dry_run = MARKED.replace("-k", "--dry-run");
    let forecast = lab.shell(&format!("echo 9 > 2.in; echo 0 > 0.in; {dry_run} ::: *.in")).ok();
    assert_eq!(forecast.lines().len(), 2, "{}", forecast.stdout);
    forecast.says("task 3 would run: 2.in has changed").says("2 of 4 tasks would run");
    lab.shell(&format!("{MARKED} ::: *.in")).ok();
    assert_eq!((lab.says("cat *.out"), lab.hits()), ("0\n1\n9\n3".into(), vec![false, true, false, true]));
    let why = lab.says(&format!("potluck why {}", lab.last_job()));
    assert!(why.contains("task 3 had to run: 2.in has changed"), "{why}");
}

#[test]
fn one_changed_input_reruns_one_task_of_a_plain_job() {
    one_changed_input_reruns_one_task(Lab::plain());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn one_changed_input_reruns_one_task_in_a_shared_project() {
    one_changed_input_reruns_one_task(Lab::new());
}

#[test]
fn it_works_with_no_node_and_sees_the_software_of_this_machine() {
    let lab = Lab::alone();
    let run = "PATH=$HOME/first:$HOME/second:$PATH; potluck run --cache --once 'tool; echo $RANDOM$RANDOM'";
    lab.home.script("second/tool", "echo old");
    let first = lab.says(run);
    assert_eq!(lab.says(run), first);
    lab.home.script("second/tool", "echo new");
    assert!(lab.says(run).starts_with("new\n"));
    lab.home.script("first/tool", "echo earlier");
    assert!(lab.says(run).starts_with("earlier\n"));
}

#[test]
fn a_failure_is_not_kept_and_a_hit_names_what_it_assumes_of_a_host() {
    let lab = Lab::plain();
    for hits in [[false, false], [true, false]] {
        let output = lab.shell("potluck run --cache 'exit {}' ::: 0 3").run().exits(1);
        assert_eq!(lab.hits(), hits);
        assert_eq!(output.stderr.contains("assumed to be unchanged"), hits[0], "{}", output.stderr);
    }
}

#[test]
fn a_task_that_uses_the_network_is_not_kept_and_the_job_says_so() {
    let (lab, server) = (Lab::alone(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    let run = format!("potluck run --cache --once ': > /dev/tcp/127.0.0.1/{port}; echo $RANDOM$RANDOM'");
    let [first, second] = [(); 2].map(|()| lab.shell(&run).ok().says("network").stdout);
    assert_ne!(first, second);
}

#[test]
fn repeats_of_a_command_keep_their_own_results_and_a_number_counts_only_if_it_is_used() {
    let lab = Lab::alone();
    let rolls = "potluck run --cache -k -N0 'echo $RANDOM$RANDOM' ::: 1 2 3";
    let first = lab.says(rolls);
    assert_eq!(std::collections::HashSet::<&str>::from_iter(first.lines()).len(), 3);
    assert_eq!(lab.says(rolls), first);

    lab.home.script("work/number", "echo $1 $POTLUCK_TASK");
    assert_eq!(lab.says("potluck run --cache -k ./number ::: a b"), "a 1\nb 2");
    assert_eq!(lab.says("potluck run --cache -k ./number ::: b a"), "b 1\na 2");
}

#[test]
fn the_cache_keeps_within_its_limit_and_survives_damage() {
    let mut lab = Lab::stopped();
    lab.ada = lab.grid.node("ada").cpus(2).config("storage.results = '3MiB'").start();
    let run = |names: &str| {
        lab.shell(&format!(
            "rm -f *.bin; potluck run --cache -j1 'head -c 1M /dev/urandom > {{}}.bin' ::: {names}"
        ))
        .ok();
        lab.hits()
    };
    let size = || lab.says("du -sb $POTLUCK_HOME/results | cut -f1").parse::<u64>().unwrap();
    for name in ["a", "b", "c", "d", "e"] {
        run(name);
    }
    assert!(size() < 3 << 20, "{}", size());
    assert_eq!(run("e a"), [true, false]);

    lab.shell("for job in $(seq 6); do potluck forget $job; done; rm -r $POTLUCK_HOME/results/outputs").ok();
    run("e");
    assert_eq!(lab.says("wc -c < e.bin"), "1048576");
    lab.shell("yes | head -c 9000 > $POTLUCK_HOME/results/results-1.db").ok();
    lab.shell("potluck run --cache echo ::: still").ok().says("cannot use the cache");
}

#[test]
fn blocks_of_stdin_are_cached_by_their_content() {
    let lab = Lab::plain();
    let run =
        |last| lab.says(&format!("(seq 8; echo {last}) | potluck run --cache --pipe -N3 -k paste -sd+"));
    assert_eq!(run(9), "1+2+3\n4+5+6\n7+8+9");
    assert_eq!((run(0), lab.hits()), ("1+2+3\n4+5+6\n7+8+0".into(), vec![true, true, false]));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_hit_leaves_nothing_that_a_run_would_have_cleared_away() {
    let lab = Lab::new();
    for command in [
        "--once 'rm -rf o; mkdir o; touch o/$(cat list)'",
        "--once 'mkdir -p o; rm -f o/*; touch o/$(cat list)'",
        "'rm -rf o; mkdir o; touch o/{}' ::: $n",
    ] {
        let runs = format!(
            "rm -rf o; for n in a b a b b; do echo $n > list; potluck run --cache {command}; ls o; done"
        );
        assert_eq!(lab.says(&runs), "a\nb\na\nb\nb", "{command}");
    }
}
