//! `init`, `invite` and `join`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use potluck_config::Config;

use crate::harness::{Folder, Grid, Port, Running, eventually, json, names, potluck};

pub fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o777
}

fn start(home: &Path) -> Running {
    let node = potluck(["node"]).home(home).env("POTLUCK_HTTP__LISTEN", "").spawn();
    eventually("the node to serve", || potluck(["status"]).home(home).run().code == Some(0));
    node
}

#[test]
fn init_makes_a_private_home_with_a_secret_of_its_own() {
    let folder = Folder::new();
    let made = potluck(["init", "--json"]).home(folder.join("a")).ok().json();
    potluck(["init"]).home(folder.join("b")).ok();
    assert_eq!(made["id"], potluck_config::load_or_create_key(&folder.join("a")).unwrap().id().to_string());
    assert_eq!(
        ["a", "a/node.key", "a/grid.secret"].map(|path| mode(folder.join(path))),
        [0o700, 0o600, 0o600]
    );
    assert_ne!(folder.read("a/grid.secret"), folder.read("b/grid.secret"));
}

#[test]
fn the_commented_config_shows_the_true_defaults() {
    let home = Folder::new();
    potluck(["init"]).home(&home).ok();
    let commented = Config::load_with(&home, []).unwrap();
    let text = home.read("config.toml");
    let lines =
        text.lines().map(|line| line.strip_prefix("# ").filter(|key| key.contains(" = ")).unwrap_or(line));
    home.write("config.toml", lines.collect::<Vec<_>>().join("\n"));

    let mut uncommented = Config::load_with(&home, []).unwrap();
    assert_eq!(uncommented.node.name.take().as_deref(), Some("ada-lab"));
    uncommented.node.labels.clear();
    uncommented.lend.members.clear();
    uncommented.resources = Default::default();
    assert_eq!(uncommented, commented);
}

#[test]
fn neither_init_nor_join_overwrites_a_home() {
    let home = Folder::new();
    potluck(["init", "--listen", &Port::free().address()]).home(&home).ok();
    let files = || ["config.toml", "grid.secret", "node.key"].map(|file| home.read(file));
    let before = files();
    let token = potluck(["invite"]).home(&home).ok().stdout;
    potluck(["init"]).home(&home).fails("already exists");
    potluck(["join", &token]).home(&home).fails("already exists");
    assert_eq!(files(), before);
}

#[test]
fn an_invited_node_joins_the_grid() {
    let (ada, bob) = (Folder::new(), Folder::new());
    potluck(["init", "--name", "ada", "--listen", "127.0.0.1:0"]).home(&ada).ok();
    potluck(["invite"]).home(&ada).fails("start the node first");
    let _ada = start(&ada);
    let token = potluck(["invite"]).home(&ada).ok().says("only on this machine").stdout;

    let joined = potluck(["join", &token, "--name", "b\"ob", "--listen", "127.0.0.1:0"]).home(&bob).ok();
    assert!(joined.stdout.contains(": reached") && joined.stdout.contains("up to 50%"), "{joined:?}");
    assert_eq!((bob.read("grid.secret"), mode(bob.join("grid.secret"))), (ada.read("grid.secret"), 0o600));
    let _bob = start(&bob);
    eventually("ada to find bob", || {
        names(&potluck(["find", "--json"]).home(&ada).run().json()) == ["ada", "b\"ob"]
    });
}

#[test]
fn a_token_survives_wrapping_and_names_the_inviters_contacts() {
    let grid = Grid::new();
    let hub = grid.node("hub").start();
    let ada = grid.node("ada").contact(&hub).create();
    let invitation = ada.json(["invite"]);
    assert_eq!(invitation["addresses"], json!([ada.address(), hub.address()]));

    let token = invitation["token"].as_str().unwrap();
    let (head, tail) = token.split_at(30);
    let wrapped = format!("\u{feff} {head}\r\n\t{tail}\r\n");
    for join in
        [potluck(["join", &wrapped]), potluck(["join", head, tail]), potluck(["join", "-"]).stdin(&*wrapped)]
    {
        let contacts = &join.args(["--json"]).ok().json()["contacts"];
        assert!(contacts[0]["error"].is_string(), "{contacts}");
        assert_eq!(contacts[1]["id"], hub.id());
    }
}

#[test]
fn join_keeps_the_home_when_no_contact_answers() {
    let ada = Grid::new().node("ada").create();
    let home = Folder::new();
    potluck(["join", &ada.potluck(["invite"]).ok().stdout]).home(&home).ok().says("no contact answered");
    assert_eq!(Config::load_with(&home, []).unwrap().discovery.contacts, [ada.address()]);
}

#[test]
fn a_bad_token_makes_no_home() {
    let token = Grid::new().node("ada").create().potluck(["invite"]).ok().stdout;
    let folder = Folder::new();
    let join = |token: &str| potluck(["join", "-"]).stdin(token).home(folder.join("home"));
    join(&token[..token.len() - 5]).fails("cut short");
    join("lab-b:7450").fails("potluck invite");
    join(&token.repeat(10_000)).fails("too long");
    assert_eq!(folder.list(), [""; 0]);
    potluck(["invite"]).fails("potluck init");
}
