//! What becomes of the files that tasks make.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use potluck_node::control::{Client, Delivery};
use potluck_proto::RelativePath;

use super::{User, job_to_fetch};
use crate::harness::{Command, Folder, eventually};

#[test]
fn gzip_from_a_pipe_needs_no_node_and_no_flags() {
    let folder = Folder::new();
    folder.write("a.txt", "one\n");
    folder.write("b c.txt", "two\n");
    let output = Command::bash("ls *.txt | \"$POTLUCK\" run gzip && zcat *.gz").dir(&folder).ok();
    assert_eq!(output.says("2 tasks succeeded").stdout, "one\ntwo\n");
    assert_eq!(folder.list(), ["a.txt", "a.txt.gz", "b c.txt", "b c.txt.gz"]);
}

#[test]
fn outputs_replace_existing_files_and_keep_their_run_bit() {
    for user in User::here_and_there() {
        let private = user.folder.write("a.out", "old");
        fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
        user.folder.write("tools/a", "old");
        user.folder.script(
            "make",
            "echo new > tools/$1; chmod +x tools/$1; mkdir -p deep/er; echo $1 > deep/er/$1.csv",
        );
        user.shell("potluck run --out 'tools/{}' --out '**/*.csv' './make {}; echo new > {}.out' ::: a b")
            .ok();
        let read = |path| user.folder.read(path);
        assert_eq!(
            ["a.out", "b.out", "tools/a", "deep/er/b.csv"].map(read),
            ["new\n", "new\n", "new\n", "b\n"]
        );
        let mode = |path| user.folder.join(path).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode("a.out"), mode("tools/a") & 0o100, mode("tools/b") & 0o100), (0o600, 0o100, 0o100));
    }
}

#[test]
fn a_missing_output_fails_its_task_unless_it_has_a_wildcard() {
    for user in User::here_and_there() {
        user.shell("potluck run --out {}.bam true ::: a").run().exits(1).says("a.bam");
        user.shell("potluck run --out '{}.*' true ::: a").ok();
        user.folder.script("make", "touch other");
        user.shell("potluck run --out {} ./make ::: '*'").run().exits(1);
        assert_eq!(user.folder.list(), ["make"]);
    }
}

#[test]
fn a_file_named_after_a_word_arrives_but_replaces_nothing() {
    for user in User::here_and_there() {
        user.folder.write("a.log", "text");
        user.folder.write("b.log", "text");
        user.folder.write("b.log.gz", "mine");
        let output = user.shell("potluck run gzip ::: a.log b.log").ok().says("kept 1 file");
        assert_eq!(user.folder.list(), ["a.log", "a.log.gz", "b.log", "b.log.gz"]);
        assert_eq!(user.folder.read("b.log.gz"), "mine");
        let fetch = format!("potluck fetch {} kept && zcat kept/*/*", job_to_fetch(&output.stderr));
        assert_eq!(user.shell(&fetch).ok().stdout, "text");
    }
}

#[test]
fn other_files_and_those_of_a_failed_task_are_kept_for_fetch() {
    for user in User::here_and_there() {
        user.folder.write("input", "old");
        user.folder.script("work", "echo stray > zz; echo changed > input; exit $1");
        let output = user.shell("potluck run --in input './work {} > {}.out' ::: 0 1").run().exits(1);
        assert_eq!(user.folder.list(), ["0.out", "input", "work"]);
        assert_eq!(user.folder.read("input"), "old");

        let job = job_to_fetch(&output.stderr);
        let fetched =
            user.shell(&format!("potluck fetch {job} kept && cd kept && echo */* && cat 1/zz")).ok();
        assert_eq!(fetched.lines(), ["1/input 1/zz 2/1.out 2/input 2/zz", "stray"]);
        user.potluck(["forget", job]).ok();
        user.potluck(["fetch", job, "again"]).run().exits(255);
    }
}

#[test]
fn one_tasks_file_never_replaces_anothers() {
    for user in User::here_and_there() {
        user.shell("potluck run -j1 'echo {} > same' ::: first second").run().exits(1).says("kept 1 file");
        assert_eq!(user.folder.read("same"), "first\n");
    }
}

#[test]
fn tasks_share_a_log_through_append() {
    for user in User::here_and_there() {
        user.folder.write("logs/all", "0\n");
        user.shell("potluck run --array 1-3 'echo {} >> logs/all'").ok();
        user.shell("potluck run --array 4-5 'ls logs; echo {} >> logs/all'").ok();
        assert_eq!(user.shell("sort logs/all").ok().lines(), ["0", "1", "2", "3", "4", "5"]);
    }
}

#[test]
fn an_append_happens_once_however_many_wait() {
    let user = User::at_home();
    let job = user.submit("--array 1-200 'echo {} >> log'");
    let waits: Vec<_> = (0..3).map(|_| user.potluck(["wait", &job]).spawn()).collect();
    waits.into_iter().for_each(|wait| drop(wait.wait().exits(0)));
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.shell("sort -n log").ok().stdout, user.shell("seq 200").ok().stdout);
}

#[test]
fn an_append_that_was_cut_short_is_completed() {
    let user = User::at_home();
    let job = user.submit("-j1 'echo {} >> log' ::: one two three");
    eventually("the job to end", || user.node.json(["jobs"])[0]["state"] == "succeeded");
    let begun = |task, at| (task, RelativePath::tidy(b"log").unwrap(), Delivery::Appending { at });
    let marks = vec![begun(1, 0), begun(2, 4), begun(3, 8)];
    Client::connect(user.node.home()).unwrap().mark(job.parse().unwrap(), marks).unwrap();
    user.folder.write("log", "one\ntw");
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.folder.read("log"), "one\ntwo\nthree\n");
}

#[test]
fn files_go_through_a_link_only_if_the_job_names_it() {
    for user in User::here_and_there() {
        let elsewhere = Folder::new();
        symlink(&*elsewhere, user.folder.join("results")).unwrap();
        symlink(elsewhere.write("precious", "mine"), user.folder.join("link")).unwrap();
        user.folder.script("work", "mkdir -p results; echo theirs > results/precious");
        user.shell("potluck run --out '**' ./work").fails("results is a link that leads out of the folder");
        assert_eq!(elsewhere.read("precious"), "mine");
        user.shell("potluck run 'echo new > results/new; echo new > link'").ok();
        assert_eq!(["precious", "new"].map(|name| elsewhere.read(name)), ["new\n", "new\n"]);
    }
}

#[test]
fn wait_delivers_to_where_the_job_was_submitted_and_can_try_again() {
    let user = User::borrowing();
    let job = user.submit("'echo text > out'");
    fs::create_dir(user.folder.join("out")).unwrap();
    user.node.potluck(["wait", &job]).fails("/out: Is a directory").says("kept 1 file");
    fs::remove_dir(user.folder.join("out")).unwrap();
    assert_eq!(user.node.potluck(["wait", &job]).ok().stdout, "");
    assert_eq!((user.folder.list(), user.folder.read("out")), (vec!["out".into()], "text\n".into()));
}
