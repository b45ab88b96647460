//! Which files go with a task, and which tasks stay at home.

use std::fs;
use std::time::SystemTime;

use super::{User, dry_run};
use crate::harness::{Folder, eventually, json};

fn project(folder: &Folder) {
    for path in
        ["a.txt", "b.txt", "1", "data/1.txt", "data/9.txt", "lib/x/y.py", "lib/.rc", "results/old", "*"]
    {
        folder.write(path, path);
    }
}

#[test]
fn only_what_a_word_names_or_in_matches_would_travel() {
    let folder = Folder::new();
    project(&folder);
    let cases: &[(&[&str], &[&str])] = &[
        (&["x", ":::", "a.txt", "nothing"], &["a.txt"]),
        (&["x --input=./a.txt < b.txt"], &["a.txt", "b.txt"]),
        (&["x lib/"], &["lib/.rc", "lib/x/y.py"]),
        (&["x . > a.txt 2>> b.txt"], &[]),
        (&["x -o results/new"], &[]),
        (&["--array", "1-5", "x {} --n={} data/{}.txt"], &["data/1.txt"]),
        (&["x *.txt"], &["a.txt", "b.txt"]),
        (&["x '*.txt' {}", ":::", "*"], &["*"]),
        (&["cd data && x \"$(cat 9.txt)\""], &["data/1.txt", "data/9.txt"]),
        (&["sh", "-c", "x < {}", ":::", "a.txt"], &["a.txt"]),
        (&["--in", "**/*.py", "--in", "{.}.txt", "x", ":::", "b.c"], &["b.txt", "lib/x/y.py"]),
        (&["--in", "{a,b}.txt", "x"], &["a.txt", "b.txt"]),
        (&[":::", "x a.txt | y"], &["a.txt"]),
    ];
    for (args, files) in cases {
        let output = dry_run(&["--json"]).args(*args).dir(&folder).ok();
        assert_eq!(output.json()["files"], json!(files), "{args:?}");
    }
    dry_run(&["x a.txt"]).dir(&folder).ok().says("1 file would travel").says("  a.txt").says("on any node");
}

#[test]
fn each_task_starts_with_its_own_files_and_the_folders_that_lead_to_them() {
    for user in User::here_and_there() {
        project(&user.folder);
        user.folder.script("bin/show", "find . -mindepth 1 | sort | xargs; cat \"$1\"; echo");
        let output = user.shell("potluck run -k ./bin/show {} -o results/{/}.out ::: a.txt data/1.txt").ok();
        assert_eq!(
            output.lines(),
            [
                "./a.txt ./bin ./bin/show ./results",
                "a.txt",
                "./bin ./bin/show ./data ./data/1.txt ./results",
                "data/1.txt"
            ]
        );
    }
}

#[test]
fn a_job_keeps_the_inputs_that_it_was_submitted_with() {
    let user = User::borrowing();
    user.folder.write("a", "first\n");
    user.folder.write("b", "second\n");
    let job = user.submit("--retries 2 '[ $POTLUCK_ATTEMPT = 2 ] && cat {}' ::: a b");
    user.folder.write("a", "changed\n");
    fs::remove_file(user.folder.join("b")).unwrap();
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.potluck(["logs", &job]).ok().stdout, "first\nsecond\n");
}

#[test]
fn a_task_that_names_a_file_outside_the_folder_stays_at_home() {
    let user = User::with_lender(1);
    let outside = user.folder.write("outside.txt", "far\n");
    user.folder.write("work/inside.txt", "near\n");
    let run = |arguments: &[&str]| {
        let command = user.potluck(["run", "-k", "echo $POTLUCK_NODE $(cat {})", ":::"]);
        command.args(arguments).dir(user.folder.join("work")).ok()
    };
    for path in [outside.to_str().unwrap(), "../outside.txt"] {
        assert_eq!(run(&[path; 6]).says("the job stays on this node").says(path).lines(), ["ada far"; 6]);
    }
    run(&["inside.txt", "../outside.txt", "/dev/null"]).says("1 of 3 tasks will stay on this node");
}

#[test]
fn a_file_above_the_folder_is_the_real_one() {
    let user = User::without_node();
    for name in ["a", "top/b", "top/c", "top/data/d", "top/work/e"] {
        user.folder.write(name, "old\n");
    }
    let run = |command| user.potluck(["run", command]).dir(user.folder.join("top/work")).ok();
    run("gzip ../b && sed -i s/old/new/ ../c ../../a && mkdir ../made && cat e ../c >out");
    assert_eq!(run("sed -i s/new/newer/ ../../a; cat ../data/d").stdout, "old\n");
    assert_eq!([user.folder.read("a"), user.folder.read("top/work/out")], ["newer\n", "old\nnew\n"]);
    assert_eq!(user.shell("ls -A top").ok().lines(), ["b.gz", "c", "data", "made", "work"]);
    assert_eq!(user.folder.list(), ["a", "top"]);
}

#[test]
fn system_paths_and_a_requirement_leave_a_task_free_to_move() {
    let folder = Folder::new();
    let outside = folder.write("outside", "");
    for args in [
        &["/bin/ls / /etc/passwd /no-such-top/x"][..],
        &["--require", "gpu", "cat", outside.to_str().unwrap()],
    ] {
        let output = dry_run(args).ok().says("could run on any node");
        assert!(!output.stderr.contains("stay"), "{output:?}");
    }
}

#[test]
fn a_program_of_the_users_own_runs_at_home() {
    let (user, own) = (User::with_lender(1), Folder::new());
    own.script("bin/mine", "echo $POTLUCK_NODE");
    user.folder.script(".venv/bin/python", "cat \"${0%/bin/*}/pyvenv.cfg\"");
    user.folder.write(".venv/pyvenv.cfg", "environment\n");
    let path = format!("{}/bin:/usr/bin:/bin", own.display());
    let output = user.potluck(["run", "--array", "1-6", "true | mine"]).env("PATH", path).ok();
    assert_eq!(output.says("bin/mine is not one of the system's programs").lines(), ["ada"; 6]);
    let output = user.potluck(["run", ".venv/bin/python"]).ok().says(".venv is a virtual environment");
    assert_eq!(output.stdout, "environment\n");
}

#[test]
fn an_unchanged_input_is_not_read_again_but_one_that_only_looks_unchanged_is() {
    let user = User::at_home();
    user.shell("head -c 200000 /dev/zero | tr '\\0' a > big; touch -d 2001-01-01 big").ok();
    let first_letter = || user.potluck(["run", "head", "-c1", ":::", "big"]).ok().stdout;
    // An upload passes through this folder, and so changes its time.
    let was_read = || {
        let long_ago = SystemTime::UNIX_EPOCH;
        let incoming = fs::File::open(user.node.home().join("files/incoming")).unwrap();
        incoming.set_modified(long_ago).unwrap();
        assert_eq!(first_letter(), "a");

        incoming.metadata().unwrap().modified().unwrap() != long_ago
    };
    assert!(was_read());
    eventually("the node to know the file again", || !was_read());
    user.shell("printf b | dd of=big conv=notrunc; touch -d 2001-01-01 big").ok();
    assert_eq!(first_letter(), "b");
}

#[test]
fn a_link_that_leads_out_is_followed_only_if_a_word_names_it() {
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    project(&folder);
    let outside = elsewhere.write("private", "text");
    for (target, link) in [
        (&*outside, "named"),
        (&outside, "data/hidden"),
        (&*elsewhere, "away"),
        ("../a.txt".as_ref(), "lib/near"),
    ] {
        std::os::unix::fs::symlink(target, folder.join(link)).unwrap();
    }
    for [flag, path] in [
        ["--in", "named"],
        ["--in", "data"],
        ["--in", "aw*/private"],
        ["--out", "away/new"],
        ["--out", "named"],
    ] {
        dry_run(&[flag, path, "x"]).dir(&folder).fails("is a link that leads out");
    }
    dry_run(&["x data"]).dir(&folder).ok().says("because data/hidden is a link").says("on this node only");
    dry_run(&["x named lib"]).dir(&folder).ok().says("  named").says("  lib/near").says("on any node");
}
