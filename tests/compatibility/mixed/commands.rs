//! Each release's CLI against a running node of the other, and the library against a released one.

use potluck_client::{Error, JobOptions, Template};

use super::releases::{Release, both_ways};
use crate::harness::*;
use crate::network::noise;

#[test]
#[ignore = "needs git history, to build the released commit"]
fn each_releases_commands_work_on_a_node_of_the_other() {
    both_ways(|one, other| {
        let (grid, folder) = (Grid::new(), Folder::new());
        let seller = other.start(grid.node("seller"));
        let mut node = other.start(grid.node("buyer").cpus(0).contact(&seller));
        node.binary = one.binary();
        let potluck = |args: &[&str]| node.potluck(args).dir(&folder);

        folder.write("large", noise("large", 1 << 20));
        potluck(&["run", "cp large {}; echo {} >> log", ":::", "a"]).ok();
        assert!(std::fs::read(folder.join("a")).unwrap() == noise("large", 1 << 20));
        assert_eq!(potluck(&["submit", "--array", "1-2", "seq {} > n{}; echo task {}"]).ok().stdout, "2\n");
        potluck(&["submit", "--after", "2", "--once", "cat n1 n2 >> log"]).ok();
        potluck(&["wait", "3"]).ok();
        assert_eq!(folder.read("log"), "a\n1\n1\n2\n");
        assert_eq!(potluck(&["logs", "2"]).ok().lines(), ["task 1", "task 2"]);
        assert_eq!(column(&node.json(["tasks", "2"]), "node"), ["seller"; 2]);

        potluck(&["run", "--once", "touch core; exit 3"]).run().exits(1);
        potluck(&["fetch", "4"]).ok();
        assert!(folder.join("1/core").exists());
        potluck(&["retry", "4"]).ok();
        potluck(&["wait", "4"]).run().exits(1);
        potluck(&["forget", "4"]).ok();

        potluck(&["submit", "--once", "echo begun; sleep 600"]).ok();
        let follower = potluck(&["logs", "--follow", "5", "1"]).spawn();
        eventually("the first line", || follower.stdout() == "begun\n");
        potluck(&["cancel", "5"]).ok();
        potluck(&["submit", "--once", "--require", "absent", "true"]).ok();
        eventually("why to name the label", || potluck(&["why", "6"]).ok().stdout.contains("absent"));
        let states = ["succeeded", "succeeded", "succeeded", "cancelled", "queued"];
        eventually("the cancellation", || column(&node.json(["jobs"]), "state") == states);

        assert_eq!(node.find(&["cpus >= 1"]), ["seller"]);
        for view in [&["peers"][..], &["ledger"], &["ledger", "--history"]] {
            assert_eq!(names(&node.json(view))[0], "seller");
        }
        for command in ["reservations", "config", "reload", "pause"] {
            potluck(&[command]).ok();
        }
        assert_eq!(node.json(["status"])["paused"], true);
        assert_eq!(node.running_binary(), other.binary());
        potluck(&["drain"]).ok();
        node.wait_for_end().exits(0);
    });
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn the_library_asks_for_a_restart_only_for_what_a_released_node_lacks() {
    let (mut daemon, folder) = (Release::Released.start(Grid::new().node("ada")), Folder::new());
    let node = potluck_client::Node::at(daemon.home());
    let options = JobOptions::new().folder(&*folder);
    assert!(matches!(node.open(options.clone()), Err(Error::NodeTooOld)));
    let job = node.submit(Template::shell("echo text > out"), options.clone()).unwrap();
    assert!(job.wait().unwrap().succeeded());
    assert_eq!(folder.read("out"), "text\n");

    daemon.stop();
    Release::Today.start_in(&mut daemon);
    assert!(node.open(options).unwrap().close().unwrap().wait().unwrap().succeeded());
}
