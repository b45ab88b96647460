//! Homes and folders on a small tmpfs that fills, in a mount namespace of the test's own.

use std::fs;
use std::path::{Path, PathBuf};

use super::User;
use crate::harness::*;

struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Covers `folder` with 32 MiB, for this thread and the programs that it starts from now on.
    #[allow(unsafe_code)]
    fn over(folder: &Path) -> Self {
        thread_local! {
            static NAMESPACE: () = {
                // SAFETY: a mount namespace changes no descriptor that another thread relies on.
                assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0, "this test needs root");
                Command::bash("mount --make-rprivate /").ok();
            };
        }
        NAMESPACE.with(|()| ());
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=32m,mode=700", "small"]).args([folder]).ok();
        Self(folder.into())
    }

    fn fill(&self) {
        assert!(fs::write(self.0.join("filler"), vec![1; 40 << 20]).is_err());
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").args(["--lazy"]).args([&self.0]).run();
    }
}

fn start_on_small_disk(node: &mut Node) -> SmallDisk {
    let disk = SmallDisk::over(node.home());
    node.configure("");
    node.start();
    disk
}

#[track_caller]
fn wait_to_hear(command: &Running, text: &str) {
    eventually(&format!("the notice {text:?}"), || command.stderr().contains(text));
}

#[test]
#[ignore = "needs root"]
fn a_full_home_fails_no_task_and_the_job_goes_on_once_there_is_room() {
    let mut user = User::without_node();
    let disk = start_on_small_disk(&mut user.node);
    let task = "until [ -e $GATE ]; do sleep 0.05; done; seq 20000 > {}.out";
    let job = user.submit(&format!("--env GATE=$PWD/gate --array 1-8 '{task}'"));
    eventually("tasks to run", || user.node.json(["jobs"])[0]["tasks"]["running"] == 2);
    disk.fill();
    user.folder.write("gate", "");
    let (wait, home) = (user.potluck(["wait", &job]).spawn(), user.node.home().display().to_string());
    wait_to_hear(&wait, &format!("no space left on the disk that holds {home}"));
    user.folder.write("in", vec![0; 2 << 20]);
    user.shell("potluck submit cat ::: in").fails(&home).says("No space left");
    disk.make_room();
    wait.wait().exits(0).says("8 tasks succeeded");
    user.shell("for n in {1..8}; do seq 20000 | cmp - $n.out || exit; done").ok();
}

#[test]
#[ignore = "needs root"]
fn results_wait_at_their_seller_while_the_buyer_has_no_room_for_them() {
    let grid = Grid::new();
    let mut ada = grid.node("ada").cpus(0).create();
    let _disk = start_on_small_disk(&mut ada);
    let filler = ada.home().join("filler");
    fs::write(&filler, vec![1; 24 << 20]).unwrap();
    let _bob = grid.node("bob").contact(&ada).start();
    let run = ada.potluck(["run", "--once", "echo $POTLUCK_ATTEMPT; head -c 12M /dev/zero"]).spawn();
    wait_to_hear(&run, "no space left for a result of 12.0 MiB");
    fs::remove_file(filler).unwrap();
    let bytes = run.wait().exits(0).bytes;
    assert_eq!((&bytes[..2], bytes.len()), (&b"1\n"[..], 2 + (12 << 20)));
}

#[test]
#[ignore = "needs root"]
fn a_seller_lends_nothing_while_its_disk_is_full() {
    let grid = Grid::new();
    let mut bob = grid.node("bob").create();
    let disk = start_on_small_disk(&mut bob);
    let ada = grid.node("ada").cpus(0).contact(&bob).start();
    ada.wait_to_find(&["bob"]);
    disk.fill();
    let run = ada.potluck(["run", "--array", "1-3", "seq 20000 > {}.out"]).spawn();
    bob.wait_for_log("no space left");
    disk.make_room();
    run.wait().exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_full_or_read_only_output_folder_keeps_the_old_files_and_loses_no_new_one() {
    let mut user = User::without_node();
    let disk = SmallDisk::over(&user.folder);
    user.node.start();
    user.folder.write("out", "old");
    user.folder.write("log", "");
    let job = user.submit("--once 'seq 20000 > out; seq 20000 >> log'");
    disk.fill();
    let out = user.folder.join("out").display().to_string();
    user.potluck(["wait", &job]).fails(&format!("cannot write {out}: No space left")).says("potluck fetch");
    disk.make_room();
    let remount = |mode| Command::new("mount").args(["-o", mode]).args([&disk.0]).ok();
    remount("remount,ro");
    user.potluck(["wait", &job]).fails("Read-only file system");
    assert_eq!([user.folder.read("out"), user.folder.read("log")], ["old", ""]);
    remount("remount,rw");
    user.potluck(["wait", &job]).ok();
    user.shell("seq 20000 | cmp - out && cmp out log").ok();
    assert_eq!(user.folder.list(), ["log", "out"]);
}

#[test]
#[ignore = "needs root"]
fn a_node_or_a_run_that_starts_on_a_full_disk_names_it_and_starts_once_there_is_room() {
    let mut ada = Grid::new().node("ada").create();
    let disk = SmallDisk::over(ada.home());
    ada.configure("");
    ada.id();
    let home = ada.home().display().to_string();
    for room in [0, 8192, 40_960] {
        disk.fill();
        let filler = fs::File::options().write(true).open(disk.0.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
        for failure in [ada.potluck(["node"]), potluck(["run", "--once", "true"]).env("TMPDIR", &home)] {
            let failure = failure.fails(&home);
            assert!(
                ["No space left", "disk is full"].iter().any(|cause| failure.stderr.contains(cause)),
                "{failure:?}"
            );
        }
    }
    assert!(ada.potluck(["doctor"]).run().exits(1).stdout.contains(&format!("{home} is full")));
    disk.make_room();
    ada.start();
}
