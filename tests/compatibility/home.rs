//! A node's home with jobs in every state and a ledger, and what the commands showed of it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::copy;
use crate::harness::*;

const SHOWN: &str = "shown.json";
const WRITER: &str = "cat in > {}.out; echo {} >> log; seq 4000; touch $POTLUCK_TASK.kept";

pub fn write(fixture: &Path) {
    let (grid, folder) = (Grid::new(), Folder::new());
    let mut bob = grid.node("bob").start();
    let mut ada = grid.node("ada").cpus(0).contact(&bob).create();
    fs::write(ada.home().join("node.key"), "07".repeat(32)).unwrap();
    ada.start();
    folder.write("in", "input\n");
    symlink("in", folder.join("link")).unwrap();
    let submit = |args: &[&str]| {
        ada.potluck(["submit"])
            .args(args)
            .dir(&folder)
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", "/nonexistent")
            .ok()
    };
    submit(&["-j1", WRITER, ":::", "a", "b"]);
    submit(&["--once", "--retries", "2", "--memory", "200M", "echo why >&2; touch core; exit 3"]);
    submit(&["--array", "1-3", "--require", "absent", "--halt", "soon,fail=1", "--budget", "5", "echo"]);
    submit(&[
        "--require",
        "later",
        "--env",
        "A=1",
        "--colsep",
        ",",
        "echo $A {2} {1} $(cat link)",
        ":::",
        "x,y",
    ]);
    ada.potluck(["cancel", "3"]).ok();
    eventually("the jobs to end", || {
        column(&ada.json(["jobs"]), "state") == ["succeeded", "failed", "cancelled", "queued"]
    });
    ada.potluck(["pause"]).ok();
    bob.stop();
    ada.stop();

    let home = fixture.join("home");
    copy(&ada.home().join("files"), &home.join("files"));
    fs::remove_dir_all(home.join("files/incoming")).unwrap();
    fs::copy(ada.home().join("node.key"), home.join("node.key")).unwrap();
    let database = rusqlite::Connection::open(ada.home().join("potluck.db")).unwrap();
    database.execute("VACUUM INTO ?", [home.join("potluck.db").to_str()]).unwrap();
    fs::write(fixture.join(SHOWN), format!("{:#}\n", shown(&start(fixture, &folder)))).unwrap();
}

/// On a copy, whose jobs deliver to `folder`. With no secret, it dials none of the peers that it remembers.
fn start(fixture: &Path, folder: &Path) -> Node {
    let mut node = Grid::new().node("ada").config("grid.secret = ''").create();
    copy(&fixture.join("home"), node.home());
    let database = rusqlite::Connection::open(node.home().join("potluck.db")).unwrap();
    database.execute("UPDATE jobs SET folder = ?", [folder.as_os_str().as_bytes()]).unwrap();
    drop(database);
    node.start();
    node
}

fn shown(node: &Node) -> Value {
    let status = node.json(["status"]);
    json!({
        "id": status["id"],
        "paused": status["paused"],
        "jobs": node.json(["jobs"]),
        "tasks": (["1", "2", "3", "4"].map(|job| node.json(["tasks", job]))),
        "ledger": node.json(["ledger"]),
        "history": node.json(["ledger", "--history"]),
    })
}

/// A later release may show more fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(name, then)| holds(&now[name], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

pub fn open(fixture: &Path) {
    let folder = Folder::new();
    let mut node = start(fixture, &folder);
    let (now, then) =
        (shown(&node), serde_json::from_slice(&fs::read(fixture.join(SHOWN)).unwrap()).unwrap());
    assert!(holds(&now, &then), "it shows {now:#}\nand showed {then:#}");
    assert_eq!((names(&now["ledger"]), &now["paused"]), (vec!["bob".into()], &json!(true)));

    node.potluck(["wait", "1"]).ok();
    assert_eq!([folder.read("b.out"), folder.read("log")], ["input\n", "a\nb\n"]);
    assert_eq!(node.potluck(["logs", "1"]).ok().lines().len(), 8000);
    node.potluck(["fetch", "2"]).dir(&folder).ok();
    assert!(folder.join("1/core").exists());
    node.potluck(["retry", "2"]).ok();
    node.potluck(["wait", "2"]).run().exits(1).says("why");

    node.configure("node.labels = { later = 'yes' }");
    node.potluck(["reload"]).ok();
    node.potluck(["wait", "4"]).ok();
    assert_eq!(node.potluck(["logs", "4"]).ok().stdout, "1 y x input\n");
}
