//! A peer and its workers as one party.

use super::*;

#[test]
fn a_site_finishes_a_bag_while_one_worker_is_killed_and_another_joins() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let site = market.node("site", 0).config("node.workers = 'any'").contact(&ada).start();
    let [mut w1, _w2, _w3] = ["w1", "w2", "w3"].map(|name| market.node(name, 1).worker_of(&site).start());
    let folder = Folder::new();
    let numbers: String = (0..20_000).map(|number| format!("{number}\n")).collect();
    folder.write("numbers", &numbers);
    let command = market.gated("gate", "tac numbers > out{}");
    let job = job_id(ada.potluck(["submit", "--array", "1-12"]).args(command).dir(&folder));
    wait_until_running(&ada, &job, 3);
    assert_eq!(ada.find(&[]), ["ada", "site"]);
    w1.kill();
    let _w4 = market.node("w4", 1).worker_of(&site).start();
    eventually("w4 to take w1's place", || {
        by_machine(&ada, &job, "running").into_keys().eq(["w2", "w3", "w4"])
    });
    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    assert!((1..=12).all(|task| folder.read(format!("out{task}")).lines().eq(numbers.lines().rev())));
    wait_until_ledgers_agree(&[&ada, &site]);
    assert_eq!(names(&ada.json(["ledger"])), ["site"]);
    let mut workers: Vec<String> = serde_json::from_value(site.json(["status"])["workers"].take()).unwrap();
    workers.sort();
    assert_eq!(workers, ["w2", "w3", "w4"]);
}

#[test]
fn a_worker_needs_the_peers_consent_and_opens_no_port() {
    let market = Market::new();
    let mut site = market.node("site", 0).start();
    let worker = market.node("w1", 1).worker_of(&site).start();
    worker.wait_for_log("the site refused this worker");
    assert_eq!(
        (&site.json(["status"])["workers"], &worker.json(["status"])["addresses"]),
        (&json!([]), &json!([]))
    );
    worker.potluck(["submit", "--once", "true"]).fails("this node is a worker");
    site.configure(&format!("node.workers = ['{}']", worker.id()));
    site.potluck(["reload"]).ok();
    assert_eq!(site.potluck(["run", "--once", "printenv", "POTLUCK_NODE"]).ok().stdout, "w1\n");
}
