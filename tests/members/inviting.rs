//! `init --closed`, `invite` and `join`.

use super::*;

fn join(token: &str, name: &str) -> (Folder, Output) {
    let home = Folder::new();
    let output = potluck(["join", token, "--name", name, "--listen", "127.0.0.1:0"]).home(&home).run();
    (home, output)
}

#[test]
fn a_closed_grid_starts_from_init_and_its_token_holds_no_secret_and_works_once() {
    let (home, port) = (Folder::new(), Port::free());
    potluck(["init", "--closed", "--name", "ada", "--listen", &port.address()]).home(&home).ok();
    let token = potluck(["invite"]).home(&home).ok().stdout;
    let (early, output) = join(&token, "bob");
    output.exits(255).says("whose node must be running");
    assert!(!early.join("config.toml").exists());

    let _node = potluck(["node"]).home(&home).env("POTLUCK_HTTP__LISTEN", "").spawn();
    eventually("the admin to serve", || potluck(["status"]).home(&home).run().code == Some(0));
    let (bobs, output) = join(&token, "bob");
    assert!(output.exits(0).stdout.contains(": reached"));
    assert_eq!(bobs.read("grid.secret"), home.read("grid.secret"));
    let Ok(potluck_config::Token::Closed(read)) = potluck_config::Token::read(&token) else {
        panic!("{token}")
    };
    assert_ne!(hex::encode(read.seed), home.read("grid.secret").trim());

    let rows = potluck(["members", "--json"]).home(&bobs).ok().json();
    let shown = |row: &Value| json!([row["name"], row["admin"], row["invited_by"]]);
    assert_eq!(
        [shown(&rows[0]), shown(&rows[1])],
        [json!(["ada", true, null]), json!(["bob", false, "ada"])]
    );
    join(&token, "eve").1.exits(255).says("used up");
    potluck(["invite"]).home(&bobs).fails("only an admin");
    let doctor = potluck(["doctor"]).home(&bobs).run().stdout;
    assert!(doctor.contains("the grid is closed") && doctor.contains("answers"), "{doctor}");
}

#[test]
fn a_token_has_its_uses_and_its_time_across_restarts_and_can_be_revoked() {
    let mut grid = ClosedGrid::new();
    let twice = token(&grid.admin, &["--uses", "2"]);
    join(&twice, "bob").1.exits(0);
    grid.admin.restart();
    join(&twice, "cy").1.exits(0);
    join(&twice, "eve").1.exits(255).says("used up");

    let brief = grid.admin.json(["invite", "--expires", "1s"]);
    let expires: jiff::Timestamp = brief["expires"].as_str().unwrap().parse().unwrap();
    eventually("its time to pass", || jiff::Timestamp::now() > expires);
    join(brief["token"].as_str().unwrap(), "eve").1.exits(255).says("expired");

    let revoked = token(&grid.admin, &[]);
    assert_eq!(grid.admin.json(["invite", "--revoke"])["revoked"], 1);
    join(&revoked, "eve").1.exits(255).says("revoked");
    assert_eq!(names(&grid.admin.json(["members"])), ["ada", "bob", "cy"]);
}

#[test]
fn an_admin_that_cannot_be_dialled_is_reached_through_a_member_and_the_grid_works_without_it() {
    let mut grid = ClosedGrid::new();
    let mut bob = grid.member("bob", 1);
    grid.admin.stop();
    grid.admin.configure(&format!("node.listen = []\ngrid.contacts = ['{}']", bob.address()));
    grid.admin.start();
    grid.admin.wait_to_find(&["bob"]);
    let token = token(&grid.admin, &["--uses", "2"]);

    let mut away = grid.market.node("cy", 0).contact(&bob).create();
    away.potluck(["join", &token]).ok();
    grid.admin.stop();
    join(&token, "eve").1.exits(255).says("cannot reach the admin");
    bob.restart();
    away.start();
    assert_eq!(host_of_a_task(&away), "bob");
}

#[test]
fn a_node_that_was_off_admits_a_member_who_has_come_since_on_that_members_proof() {
    let mut grid = ClosedGrid::new();
    let mut bob = grid.admit(grid.market.node("bob", 1));
    let mut cy = grid.admit(grid.market.node("cy", 0).contact(&bob));
    grid.admin.stop();
    bob.start();
    cy.start();
    assert_eq!(host_of_a_task(&cy), "bob");
    wait_for_members(&[&bob], &["ada", "bob", "cy"]);
}

#[test]
fn the_secret_alone_opens_neither_transport_for_a_node_or_for_a_run() {
    let grid = ClosedGrid::new();
    let at = |transport: &str| format!("/ip4/{}", grid.admin.address().replace(':', transport));
    for address in [at("/tcp/"), at("/udp/") + "/quic-v1"] {
        let mut eve = grid.market.node("eve", 0).config(&format!("grid.contacts = ['{address}']")).start();
        wait_for_refusal(&eve, "the grid is closed");
        assert_eq!(eve.json(["members"]), json!([]));
        eve.stop();
        let run = eve.potluck(["run", "--once", "true"]).spawn();
        eventually("the run to be refused", || run.stderr().contains("the grid is closed"));
    }
    assert_eq!(grid.admin.json(["peers"]), json!([]));
}

#[test]
fn an_open_grid_refuses_limits_on_its_token_and_a_damaged_list_stops_the_node() {
    let mut ada = Grid::new().node("ada").start();
    ada.potluck(["invite", "--uses", "2"]).fails("this grid is open");
    ada.potluck(["expel", "bob"]).fails("this grid is open");
    ada.potluck(["members", "close"]).ok();
    ada.potluck(["members", "close"]).fails("closed already");
    ada.stop();
    let (path, mut bytes) = (ada.home().join("members"), std::fs::read(ada.home().join("members")).unwrap());
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
    ada.potluck(["node"]).fails("members is damaged");
}
