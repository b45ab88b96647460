//! The owner's terms, from `config.toml` to a guest that another node sent.

use super::hosts::{forbid, in_thread};
use crate::harness::{Folder, Grid, Node, Output, eventually};

fn run(buyer: &Node, options: &[&str], script: &str) -> Output {
    let folder = Folder::new();
    // In a script, so that the buyer does not take its paths for inputs.
    folder.script("job", script);
    buyer.potluck(["run", "--once"]).args(options).args(["./job"]).dir(&folder).run()
}

#[test]
fn a_guest_cannot_read_the_nodes_key_or_reach_its_socket_until_the_owner_opts_out() {
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(0).start();
    let mut bob = grid.node("bob").contact(&ada).start();
    assert!(bob.json(["status"])["isolation"].as_str().unwrap().starts_with("landlock"));
    let home = bob.home().display().to_string();
    let socket =
        "perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; connect S, pack_sockaddr_un(shift) or exit 1'";
    let script = format!(
        "for file in node.key config.toml potluck.db; do head -c 1 {home}/$file >/dev/null && echo $file; done
         {socket} {home}/*.sock && echo socket; echo $POTLUCK_NODE"
    );
    assert_eq!(run(&ada, &[], &script).exits(0).lines(), ["bob"]);

    bob.configure("lend.isolate = false");
    bob.potluck(["reload"]).ok();
    assert_eq!(bob.json(["status"])["isolation"], "none: [lend] isolate is false");
    assert_eq!(
        run(&ada, &[], &script).exits(0).lines(),
        ["node.key", "config.toml", "potluck.db", "socket", "bob"]
    );
}

#[test]
fn a_guest_finds_the_owners_software_and_is_told_which_limit_it_passed() {
    let (grid, software) = (Grid::new(), Folder::new());
    software.script("env/bin/tool", "echo from the tool");
    let folders = format!("lend.software = {:?}", [software.join("env"), software.join("absent")]);
    let ada = grid.node("ada").cpus(0).start();
    let bob = grid.node("bob").contact(&ada).config(&folders).start();
    bob.wait_for_log("absent, which [lend] software lists");
    assert_eq!(run(&ada, &[], "tool").exits(0).lines(), ["from the tool"]);
    let glutton = r#"perl -e '$held = "x"; $held x= 60 << 20; sleep 600'"#;
    run(&ada, &["--memory", "30MiB"], glutton).exits(1).says("limit of 30.0 MiB; raise --memory");
}

#[test]
fn a_node_that_cannot_isolate_says_why_and_lends_only_once_its_owner_opts_out() {
    in_thread("host without Landlock", || {
        forbid(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let grid = Grid::new();
        let ada = grid.node("ada").cpus(0).start();
        let mut bob = grid.node("bob").contact(&ada).start();
        let status = bob.json(["status"]);
        assert!(status["isolation"].as_str().unwrap().starts_with("none: Landlock is missing"), "{status}");
        assert!(status["warnings"].to_string().contains("[lend] isolate = false"), "{status}");
        for node in [&bob, &grid.node("stopped").create()] {
            assert!(
                node.potluck(["doctor"]).run().exits(1).stdout.contains("lends nothing: Landlock is missing")
            );
        }
        assert_eq!(run(&bob, &[], "echo own").exits(0).lines(), ["own"]);

        ada.wait_to_find(&["bob"]);
        let job = ada.potluck(["submit", "--once", "true"]).ok().stdout;
        eventually("bob to be named as lending nothing", || {
            let nearest = ada.json(["why", job.trim()])["nearest"].to_string();
            nearest.contains("bob") && nearest.contains("lend")
        });
        assert_eq!(ada.json(["tasks", job.trim()])[0]["attempts"], 0);
        bob.configure("lend.isolate = false");
        bob.potluck(["reload"]).ok();
        ada.potluck(["wait", job.trim()]).ok();
    });
}

#[test]
fn a_killed_node_leaves_no_guest_and_no_folder() {
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(0).start();
    let mut bob = grid.node("bob").contact(&ada).start();
    let mark = format!("600.{}", bob.daemon().pid());
    let sleepers = || {
        let commands = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|it| std::fs::read(it.path().join("cmdline")));
        commands.filter(|command| *command == format!("sleep\0{mark}\0").as_bytes()).count()
    };
    ada.potluck(["submit", "--once", &format!("setsid sleep {mark} & sleep {mark}")]).ok();
    eventually("the guest to start", || sleepers() == 2);
    bob.kill();
    eventually("the guest and its folder to go", || {
        sleepers() == 0 && std::fs::read_dir(bob.home().join("work")).unwrap().count() == 0
    });
}
