//! `expel`, and admins who act at once or in bad faith.

use super::*;
use crate::trade::{job_id, tasks, wait_until_running};

fn states(host: &Node) -> Vec<String> {
    column(&host.json(["guests", "--all"]), "state")
}

#[test]
fn an_expulsion_ends_the_members_guests_and_holds_against_a_new_key_its_token_and_an_old_list() {
    let grid = ClosedGrid::new();
    let bob = grid.member("bob", 1);
    let many = token(&grid.admin, &["--uses", "5"]);
    let mut eve = grid.market.node("eve", 0).contact(&bob).create();
    eve.potluck(["join", &many]).ok();
    let old_list = std::fs::read(eve.home().join("members")).unwrap();
    eve.start();
    let stubborn = ["submit", "--once", "--checkpoint", "state", "trap '' TERM; sleep 1000"];
    wait_until_running(&eve, &job_id(eve.potluck(stubborn)), 1);

    bob.potluck(["expel", "eve"]).fails("only an admin");
    grid.admin.potluck(["expel", "eve"]).ok();
    eventually("the guest to end", || states(&bob) == ["evicted"]);
    let guest = &bob.json(["guests", "--all"])[0];
    let time = |field: &str| guest[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("ended").duration_since(time("started")).as_secs() < 30, "it was given its grace");
    assert_eq!(bob.json(["reservations"]), json!([]));
    assert_eq!(bob.find(&[]), ["ada", "bob"]);
    wait_for_warning(&eve, "has been expelled");
    assert!(eve.potluck(["why", "1"]).run().stdout.contains("has been expelled"));
    bob.potluck(["members"]).ok().says("expelled, and so not listed: eve");
    grid.admin.potluck(["expel", "eve"]).ok().says("already expelled eve");

    eve.stop();
    std::fs::write(eve.home().join("members"), &old_list).unwrap();
    eve.start();
    wait_for_refusal(&eve, "expelled");
    eve.stop();
    eve.potluck(["join", &token(&grid.admin, &[])]).fails("can never be admitted again");
    std::fs::remove_file(eve.home().join("node.key")).unwrap();
    eve.potluck(["join", &many]).fails("has been expelled");
    eve.start();
    wait_for_refusal(&eve, "no member");
    assert_eq!(states(&bob), ["evicted"]);
}

#[test]
fn a_run_with_no_node_a_worker_and_a_client_work_and_are_expelled_with_their_member() {
    let grid = ClosedGrid::new();
    let site = grid.market.node("site", 0).config("node.workers = 'any'\nnode.clients = 'any'");
    let mut site = grid.admit(site.cpus(1));
    site.start();
    let laptop = grid.admit(grid.market.node("laptop", 0));
    let run = laptop.potluck(["run", "--once"]).args(grid.market.gated("never", "true")).spawn();
    eventually("the run's guest", || column(&site.json(["guests"]), "buyer_id") == [laptop.id()]);

    let mut worker = grid.admit(grid.market.node("worker", 1).worker_of(&site));
    worker.start();
    job_id(laptop.potluck(["submit", "--via", "site", "--once"]).args(grid.market.gated("never", "true")));
    eventually("the client's guest", || states(&worker) == ["running"]);
    assert_eq!(column(&worker.json(["guests"]), "buyer"), ["laptop"]);

    grid.admin.potluck(["expel", "laptop"]).ok();
    // The worker may hear of the site's order before it hears of the expulsion.
    eventually("both guests to end", || states(&site) == ["evicted"] && worker.json(["guests"]) == json!([]));
    eventually("the run to say why", || run.stderr().contains("expelled"));
    laptop.potluck(["jobs", "--via", "site"]).run().exits(255).says("has been expelled");

    let job = grid.market.hold(&grid.admin, "gate", 2, &[]);
    wait_until_running(&grid.admin, &job, 2);
    grid.admin.potluck(["expel", "worker"]).ok();
    eventually("the worker to leave", || site.json(["status"])["workers"] == json!([]));
    grid.market.open("gate");
    grid.admin.potluck(["wait", &job]).ok();
    assert!(tasks(&grid.admin, &job).iter().all(|task| task["node"] == "site"));
}

#[test]
fn a_node_that_was_off_catches_up_before_it_serves_one_who_was_expelled_meanwhile() {
    let grid = ClosedGrid::new();
    let mut away = grid.admit(grid.market.node("away", 1));
    let mut eve = grid.admit(grid.market.node("eve", 0).contact(&away));
    grid.admin.potluck(["expel", "eve"]).ok();
    // She keeps away from those who would tell her, and is the first whom it dials.
    eve.configure(&format!("grid.contacts = ['{}']\ngrid.deny = ['{}']", away.address(), grid.admin.id()));
    away.configure(&format!("grid.contacts = ['{}', '{}']", eve.address(), grid.admin.address()));
    eve.start();
    grid.market.hold(&eve, "never", 1, &[]);
    away.start();
    wait_for_refusal(&away, "has been expelled");
    assert_eq!(states(&away), [] as [&str; 0]);
}

#[test]
fn an_admin_that_was_off_admits_nobody_by_the_token_of_one_who_was_expelled_meanwhile() {
    let (mut grid, [mut bob, cy, _dee]) = with_two_admins();
    let many = token(&grid.admin, &["--uses", "5"]);
    grid.market.node("eve", 0).contact(&cy).create().potluck(["join", &many]).ok();
    wait_for_members(&[&cy], &["ada", "bob", "cy", "dee", "eve"]);
    grid.admin.stop();
    bob.configure(&format!("grid.contacts = ['{}']", cy.address()));
    bob.start();
    wait_for_members(&[&bob], &["ada", "bob", "cy", "dee", "eve"]);
    bob.potluck(["expel", "eve"]).ok();
    wait_for_members(&[&cy], &["ada", "bob", "cy", "dee"]);
    grid.admin.start();
    let fresh = Folder::new();
    potluck(["join", &many]).home(&fresh).fails("has been expelled");
}

/// Ada and Bob are admins, and Cy and Dee members. Bob is stopped.
fn with_two_admins() -> (ClosedGrid, [Node; 3]) {
    let grid = ClosedGrid::new();
    let [mut bob, cy, dee] = ["bob", "cy", "dee"].map(|name| grid.member(name, 1));
    grid.admin.potluck(["members", "admin", "bob"]).ok();
    eventually("bob to be an admin", || bob.potluck(["invite"]).run().code == Some(0));
    bob.stop();
    (grid, [bob, cy, dee])
}

/// Has the stopped node run this while it can reach no other, and then starts it as it was.
#[track_caller]
fn in_isolation(node: &mut Node, command: &[&str]) {
    node.configure(&format!("grid.allow = ['{}']", node.id()));
    node.start();
    node.potluck(command).ok();
    node.configure("grid.allow = []");
    node.restart();
}

#[test]
fn two_admins_who_act_at_once_both_take_effect() {
    let (grid, [mut bob, _cy, _dee]) = with_two_admins();
    grid.admin.potluck(["expel", "cy"]).ok();
    in_isolation(&mut bob, &["expel", "dee"]);
    wait_for_members(&[&grid.admin, &bob], &["ada", "bob"]);
}

#[test]
fn an_expelled_admin_cannot_backdate_a_change() {
    let (grid, [mut bob, cy, dee]) = with_two_admins();
    grid.admin.potluck(["expel", "bob"]).ok();
    in_isolation(&mut bob, &["expel", "dee"]);
    wait_for_warning(&bob, "has been expelled");
    wait_for_members(&[&grid.admin, &bob, &cy, &dee], &["ada", "cy", "dee"]);
}

#[test]
fn admins_who_expel_each_other_freeze_the_list_until_owners_choose() {
    let (grid, [mut bob, cy, dee]) = with_two_admins();
    grid.admin.potluck(["expel", "bob"]).ok();
    in_isolation(&mut bob, &["expel", "ada"]);
    for node in [&grid.admin, &cy, &dee] {
        wait_for_warning(node, &format!("`potluck members accept {}` for bob", bob.id()));
    }
    grid.admin.potluck(["expel", "dee"]).fails("frozen");
    grid.admin.potluck(["invite"]).fails("frozen");
    assert!(["cy", "dee"].contains(&&*host_of_a_task(&grid.admin)));

    for node in [&grid.admin, &cy] {
        node.potluck(["members", "accept", &grid.admin.id()]).ok().says("chose ada");
    }
    grid.admin.potluck(["expel", "dee"]).ok();
    wait_for_members(&[&grid.admin, &cy], &["ada", "cy"]);
}

#[test]
#[ignore = "needs /dev/fuse"]
fn an_expelled_host_can_no_longer_read_a_shared_project() {
    let (grid, home) = (ClosedGrid::new(), Folder::new());
    let mut eve = grid.member("eve", 1);
    home.write("work/data", "text");
    let job = job_id(crate::projects::shell_in(
        &home,
        &grid.admin,
        "potluck submit --share --once 'cat data; sleep 1000'",
    ));
    wait_until_running(&grid.admin, &job, 1);
    grid.admin.potluck(["expel", "eve"]).ok();
    assert_eq!(tasks(&grid.admin, &job)[0]["state"], "queued");
    eventually("her own node to end the task", || eve.json(["guests"]) == json!([]));
    eve.stop();
}
