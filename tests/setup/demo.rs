//! `potluck demo`, and that it leaves nothing behind.

use std::fs;

use crate::harness::{Folder, Signal, eventually, json, names, potluck};

/// How many processes name a path under `folder` in their command line.
fn processes_in(folder: &Folder) -> usize {
    let command_lines = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|process| fs::read_to_string(process.ok()?.path().join("cmdline")).ok());
    command_lines.filter(|line| line.contains(folder.to_str().unwrap())).count()
}

#[test]
fn four_nodes_count_the_primes_whatever_the_callers_settings() {
    let temporary = Folder::new();
    let demo = potluck(["demo", "--json"]).env("TMPDIR", &*temporary).home(temporary.join("home"));
    let report = demo.env("POTLUCK_RESOURCES__CPUS", "0").env("POTLUCK_GRID__TYPO", "x").ok().json();
    assert_eq!(report["primes"], 664_579);
    let nodes = report["nodes"].as_array().unwrap();
    assert_eq!(nodes.iter().map(|node| &node["cpus"]).collect::<Vec<_>>(), [3, 1, 4, 1]);
    assert!(nodes.iter().all(|node| node["tasks"] != json!([])), "{report}");
    assert_eq!(names(&report["ledger"]), ["bread", "curry", "dates"]);
    assert_eq!((temporary.list().len(), processes_in(&temporary)), (0, 0));
}

#[test]
fn an_interrupted_or_killed_demo_leaves_nothing() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let temporary = Folder::new();
        let mut demo = potluck(["demo"]).env("TMPDIR", &*temporary).spawn();
        eventually("the job to begin", || demo.stdout().contains("potluck submit"));
        assert!(processes_in(&temporary) >= 4);
        demo.signal(signal);
        assert_eq!(demo.wait().code, code);
        eventually("the nodes and files to go", || {
            temporary.list().is_empty() && processes_in(&temporary) == 0
        });
    }
}
