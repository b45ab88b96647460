//! Where a shared project's tasks run.

use super::*;

const ACT: &str = "echo $RANDOM > data; potluck run --once 'echo $POTLUCK_NODE; rm -f copy; sh -c \"cp d*a copy\"'; cmp data copy";
/// Starts a daemon that has no `/dev/fuse`.
const WITHOUT_FUSE: &str =
    r#"exec unshare -rm bash -c 'mount --bind /dev/null /dev/fuse; exec "$0" "$@"' "$0" "$@""#;

#[test]
#[ignore = "needs /dev/fuse"]
fn tasks_run_with_no_node_at_home_and_on_workers_of_either_site() {
    let mut lab = Lab::stopped();
    lab.bob.start();
    let run = lab.shell(&ACT.replace("run", "run --share")).ok().says("for this job, any member");
    let job = run.stderr.split("potluck undo ").nth(1).unwrap().split('`').next().unwrap();
    assert_eq!(run.stdout, "bob\n");
    assert!(lab.says(&format!("potluck files {job}; potluck undo {job}")).contains("/work/data"));
    assert_eq!(lab.files(), "data");

    lab.ada.configure("node.workers = 'any'");
    lab.bob.configure("node.workers = 'any'\nresources.cpus = 0");
    lab.bob.restart();
    lab.ada.start();
    lab.shell("potluck share").ok();
    for site in [&lab.bob, &lab.ada] {
        let mut worker = lab.grid.node("worker").worker_of(site).start();
        assert_eq!(lab.says(ACT), "worker");
        worker.stop();
    }
    lab.ada.configure("resources.cpus = 1");
    lab.ada.restart();
    assert_eq!(lab.says(ACT), "ada");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn ranks_see_the_project_and_a_follower_sees_what_earlier_jobs_did() {
    let lab = Lab::new();
    lab.home.script("work/rank", "cat config > out-$RANK");
    assert_eq!(
        lab.says("echo c > config; potluck run --ranks 3 ./rank; cat out-* | xargs; rm out-*"),
        "c c c"
    );

    lab.home.script("work/first", "gzip -n config; mkdir made; echo $1 > made/$1; echo $1 >> log");
    let line = "echo 0 > log; a=$(potluck submit ./first ::: 1); b=$(potluck submit --after $a --once 'echo 2 >> log; echo changed | tee -a r*k')
        potluck run --after $b --once 'ls . made; cat log; grep -c changed rank || true' | xargs";
    assert_eq!(lab.says(line), ".: config.gz first log made rank made: 1 0 1 2 0");
    lab.shell("potluck submit --no-share --after 2 --once true").fails("job 2 is in a shared project");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn only_named_members_that_can_show_a_view_get_tasks_and_why_says_so() {
    let mut lab = Lab::new();
    lab.bob.stop();
    let eve = lab.grid.node("eve").contact(&lab.ada).start();
    let old = lab.grid.node("nofuse").contact(&lab.ada).through(WITHOUT_FUSE).start();
    lab.ada.wait_to_find(&["eve", "nofuse"]);
    let job =
        lab.says(&format!("potluck share --with nofuse,{} >&2; potluck submit --once true", lab.bob.id()));
    eventually("both obstacles", || {
        let why = lab.says(&format!("potluck why {job}"));
        why.contains("the project is not shared with it")
            && why.contains("`potluck doctor` on nofuse says how")
    });
    let doctor =
        Command::new("bash").args(["-c", WITHOUT_FUSE, BUILT_BINARY, "doctor"]).home(old.home()).run();
    assert!(doctor.stdout.contains("hosts no shared projects"), "{doctor:?}");
    lab.bob.start();
    lab.shell(&format!("potluck wait {job}")).ok().says("bob ran 1");
    drop(eve);
}

#[test]
#[ignore = "needs /dev/fuse"]
fn on_a_machine_of_ones_own_with_no_view_tasks_run_in_the_real_folder_with_a_notice() {
    let mut lab = Lab::stopped();
    lab.ada = lab.grid.node("ada").through(WITHOUT_FUSE).start();
    let run =
        lab.shell("potluck share >&2; echo hidden > .h; potluck run --once 'cat .[h] > seen; pwd'").ok();
    assert_eq!(run.says("tasks here run in the real folder").stdout.trim_end(), lab.says("pwd"));
    assert_eq!(lab.says("cat seen"), "hidden");
    lab.shell("potluck undo 1").ok().says("cannot be taken back");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn the_submitter_sends_a_file_to_two_hosts_and_the_rest_take_it_from_those() {
    let (lab, _crowd) = (Lab::new(), crowd());
    let _hosts = ["cy", "dee", "eve", "fay"].map(|name| lab.grid.node(name).contact(&lab.bob).start());
    lab.ada.wait_to_find(&["bob", "cy", "dee", "eve", "fay"]);
    let sent = || lab.ada.json(["status"])["bytes_sent"].as_u64().unwrap();
    let sum = lab.says("head -c 20000000 /dev/urandom > data; cksum < data");
    // Ranks run all at once, so every host takes part.
    let sums = lab.says("potluck run --ranks 7 'cksum < data' | sort | uniq -c | xargs");
    assert_eq!(sums, format!("7 {sum}"));
    assert!((40_000_000..60_000_000).contains(&sent()), "{}", sent());
}

#[test]
#[ignore = "needs /dev/fuse and root, to act as other users"]
fn another_users_job_reads_with_that_users_rights_alone() {
    let mut lab = Lab::stopped();
    lab.ada.configure("node.users = 'users'\nresources.cpus = 1");
    lab.ada.start();
    lab.shell("cp $POTLUCK ..; chown -R nobody ~; echo open > open; mkdir shut; umask 077; echo secret | tee private > shut/in; chmod 700 shut").ok();
    let as_nobody = |line: &str| {
        lab.shell(&format!("setpriv --reuid=nobody --regid=users --clear-groups ../potluck {line}"))
    };
    as_nobody("share").ok();
    assert_eq!(as_nobody("run --once 'cat open > copy; cat copy'").ok().stdout, "open\n");
    assert_eq!(lab.says("stat -c %U copy"), "nobody");
    for file in ["private", "shut/in"] {
        assert_eq!(
            as_nobody(&format!("run --once cat {file}")).run().exits(1).says("ermission denied").stdout,
            ""
        );
    }
}
