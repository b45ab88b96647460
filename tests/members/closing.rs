//! `members close` on a grid that runs, and the owners' word.

use super::*;
use crate::trade::{ledger, wait_until_running};

#[test]
fn closing_keeps_jobs_ledgers_and_workers_and_counts_only_where_the_owner_accepts() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let open_token = token(&ada, &[]);
    let bob = market.node("bob", 1).config("node.workers = 'any'").contact(&ada).start();
    let worker = market.node("worker", 1).worker_of(&bob).start();
    let fleet = market.node("fleet", 0).config(&format!("grid.admin = '{}'", ada.id())).contact(&bob).start();
    let mut eve = market.node("eve", 0).contact(&ada).start();
    ada.wait_to_find(&["bob", "eve", "fleet"]);
    host_of_a_task(&ada);
    let job = market.hold(&ada, "gate", 2, &[]);
    wait_until_running(&ada, &job, 2);

    ada.potluck(["members", "close", "--without", "eva"]).fails("no other node is called");
    assert_eq!(names(&ada.json(["members", "close", "--dry-run"])), ["ada", "bob", "eve", "fleet", "worker"]);
    assert_eq!(ada.json(["members"]), json!([]));
    let admitted = ada.json(["members", "close", "--without", "eve"]);
    assert_eq!(json!([admitted[3]["name"], admitted[3]["named_by"]]), json!(["worker", "bob"]));
    let all = ["ada", "bob", "fleet", "worker"];
    wait_for_members(&[&ada, &fleet], &all);
    wait_for_refusal(&eve, "the grid is closed");
    wait_for_warning(&ada, "do not enforce this list until their owners");

    // Eve closes it too, and gains nothing by that.
    eve.configure(&format!("grid.contacts = ['{}']", bob.address()));
    eve.restart();
    eve.wait_to_find(&["bob"]);
    eve.potluck(["members", "close"]).ok();
    wait_for_warning(&bob, &format!("potluck members accept {}", eve.id()));
    wait_for_warning(&bob, &format!("potluck members accept {}", ada.id()));
    assert_eq!(bob.json(["members"]), json!([]));
    bob.potluck(["members", "accept", &ada.id()]).ok().says("cut off until an admin invites them: eve");
    wait_for_warning(&worker, &format!("potluck members accept {}", ada.id()));
    worker.potluck(["members", "accept", &ada.id()]).ok();
    wait_for_members(&[&bob, &worker, &fleet], &all);
    assert!(!bob.potluck(["status"]).ok().stderr.contains("accept"));

    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    assert!(ada.json(["tasks", &job]).as_array().unwrap().iter().all(|task| task["attempts"] == 1));
    eventually("bob to be paid", || ledger(&bob, &ada, "given") > 0);

    let home = Folder::new();
    potluck(["join", &open_token]).home(&home).fails("has been closed");
    potluck(["join", &token(&ada, &[])]).home(&home).ok();
}

#[test]
fn a_home_that_was_left_out_is_admitted_while_its_node_runs() {
    let grid = ClosedGrid::new();
    let bob = grid.market.node("bob", 1).contact(&grid.admin).start();
    wait_for_refusal(&bob, "the grid is closed");
    bob.potluck(["join", &token(&grid.admin, &[])]).ok();
    wait_for_members(&[&bob], &["ada", "bob"]);
    assert_eq!(host_of_a_task(&grid.admin), "bob");
}

#[test]
fn owners_go_over_to_a_new_admin_when_the_only_ones_key_is_stolen() {
    let grid = ClosedGrid::new();
    let bob = grid.member("bob", 0);
    let mut cy = grid.admit(grid.market.node("cy", 1).contact(&bob));
    cy.start();
    wait_for_members(&[&bob], &["ada", "bob", "cy"]);
    grid.admin.potluck(["expel", "bob"]).ok();
    wait_for_warning(&bob, "has been expelled");
    wait_for_members(&[&cy], &["ada", "cy"]);

    assert_eq!(names(&bob.json(["members", "close", "--again", "--without", "ada"])), ["bob", "cy"]);
    cy.potluck(["members", "accept", &bob.id()]).ok();
    wait_for_members(&[&cy], &["bob", "cy"]);
    assert_eq!(host_of_a_task(&bob), "cy");
}

#[test]
fn a_new_list_does_not_bring_back_an_expelled_client_that_a_member_remembers() {
    let grid = ClosedGrid::new();
    let mut site = grid.admit(grid.market.node("site", 1).config("node.clients = 'any'"));
    site.start();
    let laptop = grid.admit(grid.market.node("laptop", 0));
    laptop.potluck(["run", "--via", "site", "--once", "true"]).ok();
    grid.admin.potluck(["expel", "laptop"]).ok();
    assert_eq!(names(&grid.admin.json(["members", "close", "--again", "--dry-run"])), ["ada", "site"]);
}

#[test]
fn a_home_with_no_node_accepts_the_admin_and_takes_the_list_at_its_next_run() {
    let market = Market::new();
    let ada = market.node("ada", 1).config("node.clients = 'any'").start();
    let laptop = market.node("laptop", 0).contact(&ada).create();
    laptop.potluck(["run", "--via", "ada", "--once", "true"]).ok();
    ada.potluck(["members", "close"]).ok();
    laptop.potluck(["members", "accept", &ada.id()]).ok();
    assert_eq!(host_of_a_task(&laptop), "ada");
    assert_eq!(names(&laptop.json(["members"])), ["ada", "laptop"]);
}

#[test]
fn terms_for_a_key_that_is_no_member_are_warned_of() {
    let grid = ClosedGrid::new();
    let stranger = grid.market.node("stranger", 0).create().id();
    let mut host = grid.member("host", 1);
    host.configure(&format!("lend.members = {{ {stranger} = {{ cpus = 0 }} }}"));
    host.potluck(["reload"]).ok().says("which is no member of this grid");
}
