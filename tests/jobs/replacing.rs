//! Which files a job replaces, and what it says when the folder has changed since its submission.

use std::fs;
use std::os::unix::fs::symlink;

use super::{User, job_to_fetch};
use crate::harness::{Folder, Output, eventually};

fn last_line(output: &Output) -> &str {
    output.stderr.lines().last().unwrap_or_default()
}

/// The content of all that `fetch` gives for the job that `output` names.
#[track_caller]
fn fetched(user: &User, output: &Output) -> String {
    let (job, folder) = (job_to_fetch(&output.stderr), Folder::new());
    user.potluck(["fetch", job]).dir(&folder).ok();
    user.shell("find . -type f -exec cat {} +").dir(&folder).ok().stdout
}

#[test]
fn an_earlier_job_never_replaces_a_later_ones_file_whichever_delivers_first() {
    let user = User::at_home();
    let submit = |content: &str| {
        user.folder.write("i", content);
        user.submit("--once 'cat i > o'")
    };
    let [first, second, third] = ["first", "second", "third"].map(submit);
    user.potluck(["wait", &second]).ok();
    let refused = user.potluck(["wait", &first]).fails("/o as it is: a later job has written it");
    assert_eq!([user.folder.read("o"), fetched(&user, &refused)], ["second", "first"]);
    assert!(last_line(&refused).contains("but 1 file was not delivered: o"), "{refused:?}");
    user.potluck(["wait", &third]).ok();
    assert_eq!(user.folder.read("o"), "third");

    fs::remove_file(user.folder.join("o")).unwrap();
    user.potluck(["wait", &first]).ok();
    assert_eq!(user.folder.read("o"), "first");
}

#[test]
fn a_file_that_is_newer_than_the_submission_stays_whatever_its_modification_time() {
    let user = User::at_home();
    for (before, after) in [
        ("true", "echo mine > o"),
        ("echo aged > o", "echo mine > o; touch -d 2001-01-01 o"),
        ("echo mine > aged", "mv aged o"),
        ("echo mine > aged", "ln -s aged o"),
        ("potluck run --once 'echo jobs > o'", "echo mine > o"),
        // An earlier job's append must not make the edit pass for that job's.
        ("E=$(potluck submit --once 'true >> o')", "echo mine > o; potluck wait $E"),
    ] {
        let job = "J=$(potluck submit --once 'echo task > o')";
        let wait = user.shell(&format!("rm -f o; {before}; {job}; {after}; potluck wait $J"));
        let refused = wait.fails("it has changed since the job was submitted");
        assert_eq!([user.folder.read("o"), fetched(&user, &refused)], ["mine\n", "task\n"], "{after}");
    }
}

#[test]
fn a_file_that_is_gone_or_has_the_same_content_is_no_obstacle() {
    let user = User::at_home();
    for after in ["rm d/o", "rm -r d", "echo task > d/o"] {
        user.folder.write("d/o", "old");
        user.shell(&format!("J=$(potluck submit --once 'echo task > d/o'); {after}; potluck wait $J")).ok();
        assert_eq!(user.folder.read("d/o"), "task\n");
    }
    user.shell("J=$(potluck submit --once --out d/o sed -i s/t/m/ d/o); touch d/o; potluck wait $J").ok();
    assert_eq!(user.folder.read("d/o"), "mask\n");
}

#[test]
fn a_rerun_replaces_what_an_earlier_job_delivered_and_keeps_the_old_content() {
    for user in [User::without_node(), User::at_home()] {
        for (command, output) in [
            ("cp {} {.}.out ::: in.txt other.txt", "in.out"),
            ("--once cp in.txt copy", "copy"),
            ("'cp {} \"$(echo {}.bak)\"' ::: in.txt other.txt", "in.txt.bak"),
        ] {
            let run = |content: &str| {
                user.folder.write("in.txt", content);
                user.folder.write("other.txt", "");
                user.shell(&format!("potluck run {command}")).ok()
            };
            run("one");
            let again = run("two").says(&format!("replaced 1 file: {output}"));
            assert_eq!([user.folder.read(output), fetched(&user, &again)], ["two", "one"]);
            let job = job_to_fetch(&again.stderr);
            user.potluck(["forget", job]).ok();
            user.potluck(["fetch", job]).run().exits(255);

            user.folder.write(output, "own");
            run("three").says("not delivered");
            assert_eq!(user.folder.read(output), "own");
        }
        assert_eq!(
            user.folder.list(),
            ["copy", "in.out", "in.txt", "in.txt.bak", "other.out", "other.txt", "other.txt.bak"]
        );
    }
}

#[test]
fn a_delivered_file_that_all_tasks_name_or_a_failed_one_changed_is_not_replaced() {
    let user = User::without_node();
    user.shell("potluck run --once 'echo old > shared'").ok();
    user.shell("potluck run sed -i s/old/{}/ shared ::: a b").ok().says("kept 2 files");
    user.shell("potluck run 'sed -i s/old/new/ {}; false' ::: shared").run().exits(1);
    assert_eq!(user.folder.read("shared"), "old\n");
}

#[test]
fn an_output_that_its_task_could_not_see_is_never_erased() {
    for user in [User::without_node(), User::at_home()] {
        user.folder.write("log", "old\n");
        user.folder.script("work", "echo new >> log");
        let output = user.shell("potluck run --once --out log ./work").ok().says("replaced 1 file: log");
        assert_eq!([user.folder.read("log"), fetched(&user, &output)], ["new\n", "old\n"]);
        for meant in ["--in log --out log ./work", "'echo other > log'"] {
            let output = user.shell(&format!("potluck run --once {meant}")).ok();
            assert!(!output.stderr.contains("replaced"), "{output:?}");
        }
    }
}

#[test]
fn a_link_is_written_through_and_what_is_no_plain_file_is_refused() {
    let user = User::at_home();
    for redirection in [">", ">>"] {
        let setup =
            "rm -f *; touch real one; ln -s real link; ln -s made dangling; ln -s /dev/null null; ln one two";
        let run = format!("potluck run 'echo text {redirection} {{}}' :::");
        user.shell(&format!("{setup}; {run} link dangling null one")).ok();
        assert_eq!(["real", "made", "two"].map(|name| user.folder.read(name)), ["text\n"; 3]);
        assert!(["link", "dangling", "null"].iter().all(|name| user.folder.join(name).is_symlink()));

        let refused = user.shell(&format!("mkfifo pipe; {run} pipe")).fails("it is a named pipe");
        assert_eq!(fetched(&user, &refused), "text\n");
        user.shell(&format!("test -p pipe && ln -s loop loop && {run} loop")).fails("symbolic links");
    }
    let elsewhere = Folder::new();
    symlink(elsewhere.write("precious", "mine"), user.folder.join("a.txt")).unwrap();
    user.folder.script("work", "echo theirs > $1");
    user.shell("potluck run --once --out '*.txt' './work $(echo a).txt'").fails("leads out of the folder");
    user.shell("potluck run --once --out one './work $(echo o)ne'").fails("hard links");
    assert_eq!([elsewhere.read("precious"), user.folder.read("two")], ["mine", "text\n"]);
}

#[test]
fn a_folder_that_has_gone_is_not_made_again_in_silence() {
    let user = User::at_home();
    let job = user.shell("mkdir d; cd d; potluck submit --once 'echo a > o; echo a >> log'").ok().stdout;
    let wait = format!("potluck wait {}", job.trim());
    user.shell(&format!("mv d e; {wait}")).fails("its folder has been removed or renamed");
    assert_eq!(user.folder.list(), ["e"]);
    user.shell(&format!("mv e d; {wait}")).ok();
    assert_eq!([user.folder.read("d/o"), user.folder.read("d/log")], ["a\n", "a\n"]);
}

#[test]
fn old_files_in_a_folder_that_has_taken_anothers_place_are_not_lost() {
    let user = User::at_home();
    user.folder.write("other/o", "mine");
    let job = "mkdir d; J=$(cd d; potluck submit --once 'echo a > o; echo a > new')";
    let wait = user.shell(&format!("{job}; mv d gone; mv other d; potluck wait $J"));
    wait.fails("has been moved or removed").says("/d/o as it is");
    assert_eq!([user.folder.read("d/o"), user.folder.read("d/new")], ["mine", "a\n"]);

    let job = "J=$(potluck submit --once 'echo a > gone/o')";
    let output = user.shell(&format!("{job}; mv -T d gone; potluck wait $J")).ok();
    assert_eq!([user.folder.read("gone/o"), fetched(&user, &output)], ["a\n", "mine"]);
}

#[test]
fn an_input_that_was_edited_since_the_submission_is_named() {
    let user = User::at_home();
    let job = "echo 1 | tee a b c; J=$(potluck submit 'cat {} > {}.out' ::: a b c)";
    let output = user.shell(&format!("{job}; echo 2 > a; touch b; potluck wait $J")).ok();
    output.says("potluck: a changed after job 1 was submitted, so its results may be stale");
    let own = user.shell("potluck run --out {} sed -i s/1/3/ ::: b").ok();
    assert!(!own.stderr.contains("stale"), "{own:?}");
}

#[test]
fn several_waits_replace_each_file_once_and_all_succeed() {
    let user = User::at_home();
    user.shell("potluck run --array 1-80 'echo old > {}.out'").ok();
    let job = user.submit("--array 1-80 'sed -i s/old/new/ {}.out; echo {} > {}.new'");
    eventually("the job to end", || user.node.json(["jobs"])[1]["state"] == "succeeded");
    let waits: Vec<_> = (0..3).map(|_| user.potluck(["wait", &job]).spawn()).collect();
    waits.into_iter().for_each(|wait| drop(wait.wait().exits(0)));
    let all = user.shell(&format!("potluck fetch {job} kept; cat *.out kept/*/* | uniq -c")).ok();
    assert_eq!(all.stdout.split_whitespace().collect::<Vec<_>>(), ["80", "new", "80", "old"]);
}

#[test]
fn the_last_line_names_the_changes_that_were_not_delivered_and_the_flag_that_would_do_it() {
    let user = User::without_node();
    user.folder.write("z data", "old\n");
    user.folder.script("work", "mkdir __pycache__; touch __pycache__/a.pyc .hidden new; echo new > 'z data'");
    let output = user.shell("potluck run --once --in 'z data' ./work").ok();
    let flags = "--out 'z data' --out new --out .hidden";
    let ending = format!("but 3 files were not delivered: z data, new, .hidden; {flags} would deliver them");
    assert!(last_line(&output).ends_with(&ending) && !output.stderr.contains("pycache"), "{output:?}");
    let output = user.shell(&format!("potluck run --once --in 'z data' {flags} ./work")).ok();
    assert!(!last_line(&output).contains("not delivered"), "{output:?}");

    let output = user.shell("echo 1 | tee a b; potluck run sed -i s/1/2/ ::: a b").ok();
    assert!(last_line(&output).ends_with("not delivered: a, b; --out '{}' would deliver them"), "{output:?}");
}

#[test]
fn more_files_than_may_be_open_at_once_are_delivered_kept_and_fetched() {
    let user = User::without_node();
    user.folder.script("work", "mkdir out z; for n in {1..700}; do echo $n > out/$n; echo $n > z/$n; done");
    let output = user.shell("ulimit -n 300; potluck run --once --out out ./work").ok().says("kept 700 files");
    let fetch = format!("ulimit -n 300; potluck fetch {} kept", job_to_fetch(&output.stderr));
    assert_eq!(user.shell(&format!("{fetch} && diff -r out kept/1/z && cat out/*")).ok().lines().len(), 700);
}
