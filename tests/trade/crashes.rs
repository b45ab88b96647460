//! The main job, on nodes that are killed, frozen and restarted under it.

use super::*;

const FILES: usize = 300;

/// A submitter with no slots, three sellers, and a folder of text files.
fn grid_and_files(market: &Market) -> (Node, [Node; 3], Folder) {
    let ada = market.node("ada", 0).start();
    let sellers = ["bob", "cy", "dee"].map(|name| market.node(name, 1).contact(&ada).start());
    ada.wait_to_find(&["bob", "cy", "dee"]);
    let folder = Folder::new();
    for file in 0..FILES {
        // The larger ones compress to more than rides in a result.
        let lines =
            (0..file * 4).map(|line| format!("{}\n", blake3::hash(format!("{file} {line}").as_bytes())));
        folder.write(format!("part {file}.txt"), lines.collect::<String>());
    }
    (ada, sellers, folder)
}

fn start_gzip(ada: &Node, folder: &Folder) -> Running {
    let run = ada
        .potluck(["run", "--out", "{}.gz", "gzip", "-k", "{}", ":::"])
        .args(folder.list())
        .dir(folder)
        .spawn();
    // Only then is there a job to ask about.
    eventually("the first files", || folder.list().len() > FILES + 10);
    run
}

#[track_caller]
fn assert_all_compressed(folder: &Folder) {
    assert_eq!(folder.list().len(), 2 * FILES);
    Command::bash(r#"for file in *.txt; do gzip -dc "$file.gz" | cmp - "$file" || exit; done"#)
        .dir(folder)
        .ok();
}

#[test]
fn gzip_runs_on_three_other_nodes_and_every_output_is_right() {
    let market = Market::new();
    let (ada, [bob, cy, dee], folder) = grid_and_files(&market);
    start_gzip(&ada, &folder).wait().exits(0);
    assert_all_compressed(&folder);
    assert_eq!(Vec::from_iter(by_machine(&ada, "1", "succeeded").into_keys()), ["bob", "cy", "dee"]);
    wait_until_ledgers_agree(&[&ada, &bob, &cy, &dee]);
    assert!([&bob, &cy, &dee].iter().all(|seller| ledger(seller, &ada, "given") > 0));
    wait_until_nothing_is_reserved(&[&ada, &bob, &cy, &dee]);
}

#[test]
fn gzip_is_still_right_when_a_seller_and_then_the_submitter_are_killed() {
    let market = Market::new();
    let (mut ada, [mut bob, mut cy, mut dee], folder) = grid_and_files(&market);
    let run = start_gzip(&ada, &folder);
    // The frozen sellers keep the job from ending before the submitter dies.
    cy.freeze();
    dee.freeze();
    bob.kill();
    let finished: Vec<Value> =
        tasks(&ada, "1").into_iter().filter(|task| task["state"] == "succeeded").collect();
    assert!(finished.len() < FILES);
    ada.restart();
    cy.thaw();
    dee.thaw();
    run.wait().exits(0);
    assert_all_compressed(&folder);
    let now = tasks(&ada, "1");
    assert!(finished.iter().all(|task| now.contains(task)), "a finished task ran again");
    bob.start();
    wait_until_ledgers_agree(&[&ada, &bob, &cy, &dee]);
}

#[test]
fn a_frozen_sellers_tasks_run_elsewhere_and_its_late_results_count_for_nothing() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let mut bob = market.node("bob", 2).contact(&ada).start();
    let job = market.hold(&ada, "gate", 2, &[]);
    wait_until_running(&ada, &job, 2);
    bob.freeze();
    let cy = market.node("cy", 2).contact(&ada).start();
    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    bob.thaw();
    wait_until_nothing_is_reserved(&[&bob]);
    wait_until_ledgers_agree(&[&ada, &bob, &cy]);
    assert_eq!(by_machine(&ada, &job, "succeeded"), [("cy".into(), 2)].into());
    assert_eq!(
        (ada.potluck(["logs", &job]).ok().stdout.as_str(), ledger(&bob, &ada, "given")),
        ("1\n2\n", 0)
    );
}

#[test]
fn a_restarted_submitter_gets_the_results_that_were_held_for_it() {
    let market = Market::new();
    let mut ada = market.node("ada", 0).start();
    let bob = market.node("bob", 2).contact(&ada).start();
    let job = job_id(ada.potluck(["submit", "--array", "1-2"]).args(market.gated("gate", "date +%s%N # {}")));
    wait_until_running(&ada, &job, 2);
    ada.kill();
    market.open("gate");
    eventually("bob's tasks to end", || {
        bob.json(["reservations"]).as_array().unwrap().iter().all(|held| held["running"] == 0)
    });
    let restarted = jiff::Timestamp::now().as_nanosecond();
    ada.start();
    ada.potluck(["wait", &job]).ok();
    let logs = ada.potluck(["logs", &job]).ok();
    assert_eq!(logs.lines().iter().filter(|ran| ran.parse::<i128>().unwrap() < restarted).count(), 2);
}

#[test]
fn an_acknowledged_job_outlasts_a_kill_with_its_inputs() {
    let market = Market::new();
    let mut ada = market.node("ada", 0).start();
    let folder = Folder::new();
    let input = folder.write("in.txt", "kept");
    let job = job_id(ada.potluck(["submit", "cat", ":::", "in.txt"]).dir(&folder));
    ada.kill();
    fs::remove_file(input).unwrap();
    ada.configure("resources.cpus = 1");
    ada.start();
    ada.potluck(["wait", &job]).ok();
    assert_eq!(ada.potluck(["logs", &job]).ok().stdout, "kept");
}

#[test]
fn a_damaged_or_newer_database_is_reported_and_left_alone() {
    let mut ada = Market::new().node("ada", 1).start();
    ada.stop();
    let path = ada.home().join("potluck.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    ada.potluck(["node"]).fails("a newer Potluck wrote it");
    fs::write(&path, "not a database, and long enough for SQLite to look at").unwrap();
    ada.potluck(["node"]).fails("potluck.db");
    assert!(fs::read_to_string(&path).unwrap().starts_with("not a database"));
}
