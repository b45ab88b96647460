//! What every command has in common.

use crate::harness::{Command, Folder, potluck};

#[test]
fn bad_usage_exits_255_and_names_the_cause() {
    potluck(["stauts"]).fails("status");
    potluck(["find", "--method", "shout"]).fails("flood");
    potluck(["find", "--ttl", "0"]).fails("from 1");
    potluck(["find", "cpus >="]).fails("cpus >=");
    potluck(["worker", "lab-b"]).fails("has no port");
    potluck(["node"]).env("POTLUCK_LOG", "potluck=loud").fails("POTLUCK_LOG");
}

#[test]
fn without_a_node_commands_say_how_to_start_one() {
    for command in ["status", "peers", "find", "ledger", "reservations", "pause", "resume", "reload"] {
        let output = potluck([command, "--json"]).env("RUST_BACKTRACE", "1").fails("`potluck node`");
        assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1));
    }
}

#[test]
fn the_home_is_the_flag_then_the_variable_then_the_data_folder() {
    let folder = Folder::new();
    let init = |args: &[&str]| potluck(args).dir(&folder).env("XDG_DATA_HOME", folder.join("data"));
    init(&["--home", "before", "init"]).home("variable").ok();
    init(&["init", "--home", "after"]).home("variable").ok();
    init(&["init"]).home("variable").ok();
    init(&["init"]).home("").ok();
    assert_eq!(folder.list(), ["after", "before", "data", "variable"]);
    assert!(folder.join("data/potluck/config.toml").exists());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for command in ["init --json", "invite"] {
        let script = format!(
            r#"[ "{command}" != invite ] || "$POTLUCK" init --listen 192.0.2.7:7450 2>/dev/null
            exec > >(true); wait $!; "$POTLUCK" {command}"#
        );
        assert_eq!(Command::bash(&script).run().exits(141).stderr, "");
    }
}
