//! Files are more than bytes: times, modes, links, folders, and what is written late or elsewhere.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{User, dry_run, job_to_fetch};
use crate::harness::Folder;

/// Every path with its type, mode and link target.
const LISTING: &str = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort";

#[test]
fn a_job_leaves_the_modes_links_and_folders_that_a_shell_does() {
    let setup =
        "umask 027; echo a > in; echo s > secret; chmod 600 secret; touch -d '2001-02-03 04:05:06.789' in";
    let script = "mkdir -p out/empty out/lib; mkdir -m 700 out/own; echo k > out/own/key; chmod 400 out/own/key
        echo open > out/open; chmod 644 out/open; cp secret out/copy; cp -p in out/dated; echo x > out/lib/x.so.1.2
        ln -s x.so.1.2 out/lib/x.so.1; ln -s x.so.1 out/lib/x.so; ln -s ../in out/input; ln -s lib out/lib64
        touch -d 1999-01-01 out/old out/lib; chmod 500 out/own";
    let look = format!("{LISTING}; stat -c '%n %y' out/dated out/old out/lib; chmod -R u+w .");
    let shell = User::without_node();
    shell.folder.script("work", script);
    let expected = shell.shell(&format!("{setup}; ./work; {look}")).ok().stdout;
    for user in User::here_and_there() {
        user.folder.script("work", script);
        let output = user.shell(&format!("{setup}; potluck run --out out ./work in secret; {look}")).ok();
        assert_eq!(output.stdout, expected);
        assert!(!output.stderr.contains("kept"), "{output:?}");
    }
}

#[test]
fn setuid_and_setgid_never_arrive_and_an_appended_file_has_its_mode() {
    for user in User::here_and_there() {
        user.shell("potluck run 'echo k > {}.key; chmod 6750 {}.key; echo l >> log; chmod 600 log' ::: a")
            .ok();
        assert_eq!(user.shell("stat -c %a a.key log").ok().lines(), ["750", "600"]);
    }
}

#[test]
fn make_rebuilds_what_is_stale_and_only_that() {
    for user in User::here_and_there() {
        user.folder.write("Makefile", "out.txt: in.txt\n\t@echo building; cp in.txt out.txt\n");
        user.folder.write("out.txt", "old\n");
        user.shell("touch -d '1 minute ago' out.txt; echo new > in.txt").ok();
        let make = || user.shell("potluck run --once --in . --out out.txt make").ok().stdout;
        assert_eq!((make(), user.folder.read("out.txt")), ("building\n".into(), "new\n".into()));
        assert!(make().contains("up to date"));
        // The same bytes are built again, and only the time is news.
        user.shell("touch -d '1 minute ago' out.txt").ok();
        assert_eq!(make(), "building\n");
        user.shell("make -q").ok();
    }
}

#[test]
fn inputs_from_a_clock_that_is_ahead_keep_their_order_and_come_back_with_their_times() {
    let user = User::borrowing();
    user.shell("touch -d '+1 hour' a; touch -d '+2 hours' b; touch -d 2001-01-01 c").ok();
    let command = "echo > made; ls -t a b c made; cp -p b b.copy; date -r c +%Y";
    assert_eq!(user.potluck(["run", "--once", command]).ok().lines(), ["made", "b", "a", "c", "2001"]);
    let modified = |name| user.folder.join(name).metadata().unwrap().modified().unwrap();
    assert_eq!(modified("b.copy"), modified("b"));
}

#[test]
fn a_link_that_leads_elsewhere_is_kept() {
    for user in User::here_and_there() {
        user.folder.write(".env", "secret");
        user.folder.write("a.taken", "mine");
        user.folder
            .script("work", "mkdir out; ln -s ../.env out/env; ln -s /etc/passwd out/far; echo > out/file");
        let output = user.shell("potluck run --out out ./work").ok().says("out/env").says("../.env");
        assert_eq!(user.shell("ls out").ok().lines(), ["file"]);
        let fetch = format!("potluck fetch {} kept >&2; readlink kept/1/out/*", job_to_fetch(&output.stderr));
        assert_eq!(user.shell(&fetch).ok().lines(), ["../.env", "/etc/passwd"]);

        user.folder.script("work", "echo theirs > a.taken; ln -s a.taken a.link; ln -s .env asked");
        user.shell("potluck run ./work a").ok().says("a.link");
        user.shell("potluck run --out asked ./work").run().exits(1).says("symbolic link");
        assert!(!user.folder.join("a.link").is_symlink() && !user.folder.join("asked").is_symlink());
    }
}

#[test]
fn tasks_may_share_a_folder_and_an_absolute_link_to_an_input_becomes_relative() {
    for user in User::here_and_there() {
        user.folder.write("a", "text");
        user.folder.write("b", "text");
        user.shell("potluck run 'mkdir -p logs; ln -s \"$PWD\"/{} {}.link; test -e {}' ::: a b").ok();
        assert_eq!(user.shell("readlink *.link; ls -d logs").ok().lines(), ["a", "b", "logs"]);
    }
}

#[test]
fn a_follower_gets_times_modes_folders_and_what_links_lead_to() {
    let user = User::at_home();
    user.folder.write("in", "given\n");
    let make = "mkdir -p out/empty; echo made > out/f; chmod 600 out/f; touch -d 2001-01-01 out/f; \
                ln -s f out/near; ln -s ../in out/far; test -e in";
    let first = user.submit(&format!("--once --out out '{make}'"));
    let look = "date -r out/f +%Y; stat -c %a out/f; cat out/near out/far; ls -d out/empty";
    let output = user.potluck(["run", "--once", "--after", &first, look]).ok();
    assert_eq!(output.lines(), ["2001", "600", "made", "given", "out/empty"]);
}

#[test]
fn a_slow_reader_of_a_pipe_finishes_and_a_file_that_was_cut_short_is_not_delivered() {
    for user in User::here_and_there() {
        user.folder.write("out.txt", "good\n");
        let slow = "seq 8 | tee >(while read n; do echo $n; sleep 0.05; done > out.txt)";
        let printed = user.potluck(["run", "--once", slow]).ok().stdout;
        assert_eq!(user.folder.read("out.txt"), printed);

        let endless = "(echo half; exec sleep 600) > out.txt & until [ -s out.txt ]; do sleep 0.01; done";
        let output = user.potluck(["run", "--once", endless]).run().exits(255);
        output.says("left running (sleep)").says("still being written");
        assert_eq!(user.folder.read("out.txt"), printed);
    }
}

#[test]
fn what_a_task_writes_in_its_hosts_home_or_above_its_folder_is_kept() {
    let user = User::borrowing();
    user.folder
        .script("work", "mkdir -p ../res ~/.cache ~/.state; echo $1 | tee ../res/$1 ~/.cache/x ~/.state/x");
    let output = user.shell("potluck run --out '**' './work {}; echo {} > $HOME/{}.txt' ::: a").ok();
    let output = output.says("../res/a").says("~/a.txt").says("~/.state");
    assert_eq!(user.folder.list(), ["work"]);
    let fetch =
        format!("potluck fetch {} kept >&2; cd kept/1; grep -r . | sort", job_to_fetch(&output.stderr));
    assert_eq!(user.shell(&fetch).ok().lines(), ["potluck-above/res/a:a", "potluck-home/a.txt:a"]);

    let user = User::without_node();
    user.folder.script("work", "echo > ../one; echo > ../../two");
    user.shell("potluck run ./work").ok().says("../one").says("../../two");
}

#[test]
fn an_input_that_is_rewritten_during_submission_is_one_version_or_refused_by_name() {
    let user = User::at_home();
    let file = fs::File::create(user.folder.join("big")).unwrap();
    file.set_len(32 << 20).unwrap();
    let is_over = AtomicBool::new(false);
    // Both ends always get the same number, so a task that sees two different ones has a mix.
    let rewrite = || {
        for version in (0u64..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            for at in [0, (32 << 20) - 8] {
                file.write_all_at(&version.to_le_bytes(), at).unwrap();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let output = std::thread::scope(|scope| {
        scope.spawn(rewrite);
        let output = user.shell("potluck run --once 'cmp <(head -c 8 big) <(tail -c 8 big)'").run();
        is_over.store(true, Ordering::Relaxed);
        output
    });
    if output.code != Some(0) {
        output.exits(255).says("cannot send big: it changed while it was being read");
    }
}

#[test]
fn a_folder_with_a_virtual_environment_travels_without_it() {
    let user = User::borrowing();
    user.folder.write(".venv/pyvenv.cfg", "");
    user.shell("mkdir .venv/bin; ln -s /bin/sh .venv/bin/python; echo text > a").ok();
    let output = user.shell("potluck run --once --in . ls -A").ok();
    assert_eq!(output.says(".venv is a virtual environment").stdout, "a\n");

    let at_home = User::without_node();
    let output = at_home.potluck(["run", "--once", "--in", ".", "ls -A"]).dir(&user.folder).ok();
    assert!(output.lines() == [".venv", "a"] && !output.stderr.contains("kept"), "{output:?}");
}

#[test]
fn a_failure_over_a_file_that_did_not_travel_names_it() {
    let user = User::at_home();
    for name in ["src/helper.py", "src/util.h", "ref.fa", "ref.fa.bwt", "my notes", "unrelated.txt"] {
        user.folder.write(name, "");
    }
    user.folder.script("src/fail", "echo \"$SAYS\" >&2; exit 1");
    for (says, flags) in [
        ("ModuleNotFoundError: No module named 'helper'", "--in src/helper.py,"),
        ("src/main.c:1:10: fatal error: util.h: No such file or directory", "--in src/util.h,"),
        ("[E::bwa_idx_load_from_disk] fail to locate the index files", "--in ref.fa.bwt,"),
        ("cat: 'my notes': No such file or directory", "--in 'my notes',"),
    ] {
        let job = user
            .potluck(["submit", "--once", "--env", &format!("SAYS={says}"), "src/fail ref.fa"])
            .ok()
            .stdout;
        user.potluck(["wait", job.trim()]).run().exits(1).says(&format!("send it with {flags}"));
    }
    let other = "SAYS=IndexError: list index out of range in ref.fa, src/fail and gone.txt";
    let output = user.potluck(["run", "--once", "--env", other, "src/fail ref.fa"]).run().exits(1);
    assert!(!output.stderr.contains("--in"), "{output:?}");
}

#[test]
fn a_pattern_with_a_replacement_string_finds_each_tasks_own_files() {
    let folder = Folder::new();
    for name in ["x_a.fq", "y_a.fq", "x_b.fq", "d/x_a.fq", "d.fq", "d-e/f", "k.cfg"] {
        folder.write(name, "");
    }
    let files = dry_run(&["--json", "x *_{}.fq *.cfg */f", ":::", "a"]).dir(&folder).ok().json();
    assert_eq!(files["files"], crate::harness::json!(["d-e/f", "k.cfg", "x_a.fq", "y_a.fq"]));
}

#[test]
fn what_a_plain_task_removes_stays_and_is_named() {
    let user = User::at_home();
    user.shell("mkdir d; touch a d/b d/c kept").ok();
    let run = user.shell("potluck run --once 'rm -r d; mv a moved; cat kept'").ok();
    run.says("did not delete a, d; what tasks remove goes only after").says("but 2 deletions not applied");
    assert_eq!(user.folder.list(), ["a", "d", "kept", "moved"]);
}

#[test]
fn a_command_that_counts_on_files_which_it_does_not_send_gets_a_warning() {
    let user = User::at_home();
    let warnings = |words: &str| user.shell(&format!("potluck run --dry-run --once {words}")).ok().stderr;
    for words in ["'tar cf - . > b.tar'", "'true; find ./ | wc -l'", "cp -r . to"] {
        assert!(warnings(words).contains("send the folder with --in ."), "{words}");
    }
    assert!(warnings("'set -eC; echo > p'").contains("noclobber does not protect yours"));
    for words in ["--in . find .", "jq . a", "cp a .", "tar xf a -C .", "'. ./a'", "'set -e; ls -C'"] {
        assert!(!warnings(words).contains("warning"), "{words}");
    }
}

#[test]
fn the_advice_to_replace_a_file_says_how_to_add_to_it_instead() {
    let user = User::at_home();
    user.folder.script("add", "echo $1 >> log");
    user.shell("echo old > log; potluck run ./add ::: 5").ok().says("in place of yours; if the command adds");
    user.shell("potluck run --in log --out log ./add ::: 6").ok();
    assert_eq!(user.folder.read("log"), "old\n6\n");
}
