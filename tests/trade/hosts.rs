//! What a host does to a running node: a new binary, few descriptors, a clock that jumps.

use super::*;

#[test]
fn replacing_the_binary_under_a_node_breaks_no_task() {
    let market = Market::new();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = folder.path().join("potluck");
    // A copy could still be open for writing in a process that another test is starting.
    Command::new("cp").args([env!("CARGO_BIN_EXE_potluck")]).args([&binary]).ok();
    let bob = market.node("bob", 2).through(&format!("exec '{}' \"$@\"", binary.display())).start();
    let ada = market.node("ada", 0).contact(&bob).start();
    let job = market.hold(&ada, "gate", 1, &[]);
    wait_until_running(&ada, &job, 1);
    fs::remove_file(&binary).unwrap();
    fs::write(&binary, "half of a newer release").unwrap();
    for node in [&ada, &bob] {
        assert_eq!(node.potluck(["run", "--once", "echo new"]).ok().stdout, "new\n");
    }
    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    assert_eq!(tasks(&ada, &job)[0]["attempts"], 1);
}

/// Fills every slot at once, and returns how many there were.
fn slots_under(descriptors: u32) -> (Node, u64) {
    let script = format!("ulimit -n {descriptors}; exec \"$POTLUCK\" \"$@\"");
    let ada = Market::new().node("ada", 400).through(&script).start();
    let slots = ada.json(["status"])["cpus"]["total"].as_u64().unwrap();
    let folder = Folder::new();
    let gate = fs::File::create(folder.join("gate")).unwrap();
    gate.lock().unwrap();
    let task = format!("touch {0}/{{}}; flock -s {0}/gate true", folder.display());
    let run = ada.potluck(["run", "--array", &format!("1-{}", slots + 5), &task]).spawn();
    eventually("every slot to fill", || folder.list().len() as u64 == slots + 1);
    gate.unlock().unwrap();
    run.wait().exits(0);
    assert!(tasks(&ada, "1").iter().all(|task| task["attempts"] == 1));
    (ada, slots)
}

#[test]
fn slots_are_cut_down_to_the_limit_on_open_files_with_a_notice() {
    let (ada, slots) = slots_under(128);
    assert_eq!(slots, 28);
    ada.potluck(["status"]).ok().says("allows 28 of 400 slots; raise it to 500");
}

#[test]
#[ignore = "needs room for 1,600 processes"]
fn four_hundred_slots_work_with_512_descriptors() {
    assert_eq!(slots_under(512).1, 400);
}

#[test]
#[ignore = "needs libfaketime"]
fn jumps_of_the_wall_clock_change_nothing() {
    let (market, clock) = (Market::new(), Folder::new());
    let set_clock = |offset: &str| fs::rename(clock.write("next", offset), clock.join("offset")).unwrap();
    set_clock("+0");
    let faked = |node: NodeBuilder| {
        node.through(r#"LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) exec "$POTLUCK" "$@""#)
            .env("FAKETIME_TIMESTAMP_FILE", clock.join("offset").to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .start()
    };
    let ada = faked(market.node("ada", 0));
    let bob = faked(market.node("bob", 2).contact(&ada));
    ada.potluck(["run", "--once", "true"]).ok();
    let job = market.hold(&ada, "gate", 1, &["--time", "1h", "--deadline", "1h"]);
    wait_until_running(&ada, &job, 1);
    for (offset, days) in [("+0", 0), ("+400d", 400), ("-400d", -400)] {
        set_clock(offset);
        eventually("bob to see the jump", || {
            let expires: jiff::Timestamp = column(&bob.json(["reservations"]), "expires")[0].parse().unwrap();
            (expires.as_second() - jiff::Timestamp::now().as_second() - days * 86_400).abs() < 3600
        });
        ada.potluck(["run", "--once", "true"]).ok();
        ada.potluck(["reload"]).ok();
    }
    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    assert_eq!(tasks(&ada, &job)[0]["attempts"], 1);
    assert_eq!(column(&ada.json(["jobs"]), "state"), ["succeeded"; 5]);
    wait_until_ledgers_agree(&[&ada, &bob]);
    assert!(ledger(&ada, &bob, "received") < 600_000_000);
    wait_until_nothing_is_reserved(&[&bob]);
}
