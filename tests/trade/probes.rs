//! Matching by probe, on `find` and on jobs.

use super::*;

/// Only `has` lets guests see the tool.
fn with_tool(market: &Market, software: &Folder) -> [Node; 4] {
    fs::set_permissions(software, Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(software.join("bin")).unwrap();
    software.write("bin/rare-tool", "#!/bin/sh\n");
    fs::set_permissions(software.join("bin/rare-tool"), Permissions::from_mode(0o755)).unwrap();
    let shows = format!("lend.software = ['{}']", software.display());
    let ada = market.node("ada", 1).start();
    let has = market.node("has", 1).config(&shows).contact(&ada).start();
    let lacks = market.node("lacks", 1).contact(&ada).start();
    let shy = market.node("shy", 1).config(&shows).config("lend.probes = false").contact(&ada).start();
    ada.wait_to_find(&["has", "lacks", "shy"]);
    [ada, has, lacks, shy]
}

#[test]
fn a_probe_picks_the_nodes_for_find_and_for_a_job() {
    let (market, software) = (Market::new(), Folder::new());
    let [ada, _has, _lacks, _shy] = with_tool(&market, &software);
    assert_eq!(ada.find(&["--probe", "rare-tool"]), ["has"]);
    assert_eq!(ada.find(&["--probe", "true", "name != has"]), ["ada", "lacks"]);
    let run = ada.potluck(["run", "--probe", "rare-tool", "--array", "1-8", "echo $POTLUCK_NODE # {}"]).ok();
    assert_eq!(run.stdout, "has\n".repeat(8));

    let none = ada.potluck(["find", "--probe", "echo no numpy >&2; false"]).run().exits(1);
    none.says("lacks: it fails the probe: no numpy").says("shy: it runs no probes");
    let job = submit(&ada, &["--probe", "exit 3", "--once", "true"]);
    assert!(ada.potluck(["why", &job]).ok().stdout.contains("it fails the probe: exit status 3"));
}

#[test]
fn a_probe_is_a_guest_but_a_job_on_its_own_machine_is_not() {
    let (market, private) = (Market::new(), Folder::new());
    let ada = market.node("ada", 1).start();
    let _bob = market.node("bob", 1).contact(&ada).start();
    ada.wait_to_find(&["bob"]);
    private.write("note", "mine");
    let read = format!("cat {}", private.join("note").display());
    ada.potluck(["find", "--probe", &read]).run().exits(1);
    assert_eq!(ada.potluck(["run", "--probe", &read, "--once", "echo $POTLUCK_NODE"]).ok().stdout, "ada\n");
}

#[test]
fn a_lone_run_probes_with_the_callers_path() {
    let tools = Folder::new();
    tools.write("rare-tool", "#!/bin/sh\n");
    fs::set_permissions(tools.join("rare-tool"), Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", tools.display());
    potluck(["run", "--probe", "rare-tool", "--once", "true"]).env("PATH", path).ok();
    potluck(["run", "--probe", "rare-tool", "--once", "true"]).fails("probe");
}
