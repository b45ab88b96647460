//! What a node stores: its bounds, its damage, and what a killed command leaves.

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::PathBuf;

use super::User;
use crate::harness::*;

fn stored(node: &Node, content: &str) -> PathBuf {
    node.home().join("files").join(blake3::hash(content.as_bytes()).to_string())
}

/// Too large to ride in a result.
fn large(letter: &str) -> String {
    letter.repeat(100_000)
}

/// A reload ends with a sweep.
fn sweep(node: &Node) {
    node.potluck(["reload"]).ok();
}

#[test]
fn the_cache_keeps_to_its_size_and_spares_what_is_in_use() {
    let mut user = User::borrowing();
    let mut bob = user._lender.take().unwrap();
    for name in ["a", "b", "c", "d"] {
        user.folder.write(name, large(name));
    }
    user.shell("potluck run -j1 wc ::: a b c").ok();
    user.submit("--no-copies 'wc {}; sleep 600' ::: d");
    let held = |node: &Node| ["a", "b", "c", "d"].map(|name| stored(node, &large(name)).exists());
    eventually("bob to hold every input", || held(&bob) == [true; 4]);
    bob.configure("storage.cache = '350kB'");
    eventually("one input to go", || {
        sweep(&bob);
        held(&bob)[..3].iter().filter(|held| **held).count() == 2
    });
    for node in [&mut bob, &mut user.node] {
        node.configure("storage.cache = 0");
        sweep(node);
    }
    assert_eq!((held(&bob), held(&user.node)), ([false, false, false, true], [true; 4]));
}

#[test]
fn old_jobs_are_forgotten_unless_they_run_or_have_files_to_deliver() {
    let mut user = User::at_home();
    user.folder.write("in", large("x"));
    let undelivered = user.submit("--once 'echo kept > out'");
    let running = user.submit("--once sleep 600");
    eventually("the first job to end", || user.node.json(["jobs"])[0]["state"] == "succeeded");
    user.shell("potluck run wc ::: in").ok();
    let jobs = |node: &Node| -> Vec<String> {
        sweep(node);
        column(&node.json(["jobs"]), "id")
    };
    assert_eq!(jobs(&user.node).len(), 3);
    user.node.configure("storage.keep_jobs = '1s'");
    eventually("the delivered job to go", || jobs(&user.node) == [&*undelivered, &*running]);
    assert!(!stored(&user.node, &large("x")).exists());
    user.potluck(["wait", &undelivered]).ok();
    assert_eq!((jobs(&user.node), user.folder.read("out")), (vec![running], "kept\n".into()));
}

#[test]
fn a_damaged_input_is_sent_again_and_a_damaged_result_is_never_delivered() {
    let user = User::borrowing();
    let input = large("a");
    user.folder.write("in", &input);
    let (bob, tail) = (user._lender.as_ref().unwrap(), || user.shell("potluck run tail -c 3 ::: in"));
    let damage = |node| fs::write(stored(node, &input), large("!")).unwrap();
    tail().ok();
    damage(bob);
    assert_eq!(tail().ok().stdout, "aaa");
    damage(bob);
    damage(&user.node);
    // The submitter does not read a file again that it knows, until a task has failed.
    let first = tail().run();
    assert!(first.stdout == "aaa" || first.code == Some(1), "{first:?}");
    assert_eq!(tail().ok().stdout, "aaa");

    let job = user.submit("'tr a {} < in > {}.out' ::: b c");
    eventually("the job to end", || {
        column(&user.node.json(["jobs"]), "state").last().unwrap() == "succeeded"
    });
    fs::write(stored(&user.node, &large("b")), large("!")).unwrap();
    user.potluck(["wait", &job]).fails("b.out").says("damaged");
    assert_eq!(user.folder.list(), ["c.out", "in"]);
}

#[test]
fn a_database_that_is_emptied_scribbled_on_or_gone_is_never_replaced() {
    let mut user = User::at_home();
    user.shell("potluck run --array 1-50 echo").ok();
    user.node.kill();
    let [database, log] = ["potluck.db", "potluck.db-wal"].map(|name| user.node.home().join(name));
    let (sound, logged) = (fs::read(&database).unwrap(), fs::read(&log).unwrap());
    fs::write(&database, "").unwrap();
    user.potluck(["node"]).fails("potluck.db: it is damaged (it is empty)");
    fs::remove_file(&database).unwrap();
    user.potluck(["node"]).fails("it is missing");
    assert!(fs::read(&log).unwrap() == logged);

    fs::write(&database, sound).unwrap();
    drop(rusqlite::Connection::open(&database).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    let mut file = fs::File::options().write(true).open(&database).unwrap();
    file.seek(SeekFrom::Start(4 * 4096)).and_then(|_| file.write_all(&[7; 8 * 4096])).unwrap();
    let scribbled = fs::read(&database).unwrap();
    user.potluck(["node"]).fails("it is damaged").says("restore it from a backup");
    assert!(fs::read(&database).unwrap() == scribbled);
}

#[test]
fn a_killed_run_with_no_node_leaves_no_task_and_no_folder() {
    let (user, temporary) = (User::without_node(), Folder::new());
    user.folder.write("above", "");
    user.folder.write("work/in", "");
    let run =
        user.potluck(["run", "--once", "echo $$ > ../pid; exec sleep 600"]).dir(user.folder.join("work"));
    let mut run = run.env("TMPDIR", &*temporary).spawn();
    let pid =
        wait_for("the task", || fs::read_to_string(user.folder.join("pid")).ok()?.trim().parse::<u32>().ok());
    assert_eq!((temporary.list().len(), user.folder.list().len()), (1, 4));
    run.signal(Signal::KILL);
    eventually("the task to end", || !fs::exists(format!("/proc/{pid}")).unwrap());
    eventually("its folders to go", || {
        temporary.list().is_empty() && user.folder.list() == ["above", "pid", "work"]
    });
}

#[test]
fn a_missing_temporary_folder_and_a_home_that_cannot_be_made_are_named() {
    let user = User::without_node();
    let gone = user.folder.join("gone");
    user.potluck(["run", "--once", "true"])
        .env("TMPDIR", &gone)
        .fails(gone.to_str().unwrap())
        .says("No such file");
    potluck(["--home", "/proc/potluck", "node"]).fails("/proc/potluck");
    let run =
        user.potluck(["--home", "/proc/potluck", "run", "touch $RANDOM; echo {} > {}.out", ":::", "a", "b"]);
    run.fails("of task 1 is lost").says("/proc/potluck");
    assert_eq!(user.folder.list(), ["a.out", "b.out"]);
}

#[test]
fn inputs_that_exceed_the_disk_that_is_lent_are_not_fetched() {
    let mut user = User::borrowing();
    let mut bob = user._lender.take().unwrap();
    bob.configure("lend.disk = '1MiB'");
    sweep(&bob);
    user.folder.write("big", "x".repeat(2 << 20));
    user.shell("potluck run wc ::: big").run().exits(1).says("the node lends 1");
    assert_eq!(bob.json(["status"])["bytes_received"], 0);
}

#[test]
fn a_file_whose_name_was_taken_does_not_keep_its_job_for_ever() {
    let mut user = User::at_home();
    user.folder.write("a", "new");
    user.folder.write("a.gz", "old");
    user.shell("potluck run gzip ::: a").run().says("kept 1 file");
    user.node.configure("storage.keep_jobs = '1s'");
    eventually("the job to be forgotten", || {
        sweep(&user.node);
        user.node.json(["jobs"]).as_array().unwrap().is_empty()
    });
}
