//! Prices, budgets, deadlines and fees, as users see them.

use super::*;

fn cheap_and_dear(market: &Market) -> [Node; 3] {
    let ada = market.node("ada", 0).start();
    let cheap = market.node("cheap", 1).contact(&ada).start();
    let dear = market.node("dear", 8).config("barter.price = 2").contact(&ada).start();
    ada.wait_to_find(&["cheap", "dear"]);
    [ada, cheap, dear]
}

#[test]
fn a_job_pays_no_more_than_its_price_and_says_when_none_is_low_enough() {
    let market = Market::new();
    let [ada, mut cheap, _dear] = cheap_and_dear(&market);
    let run = ada.potluck(["run", "--max-price", "0.5", "--array", "1-6", "echo $POTLUCK_NODE # {}"]).spawn();
    eventually("the notice", || run.stderr().contains("over the --max-price of 0.5"));
    cheap.configure("barter.price = 0.5");
    cheap.daemon().signal(Signal::HUP);
    assert_eq!(run.wait().exits(0).stdout, "cheap\n".repeat(6));
}

#[test]
fn a_budget_is_never_exceeded() {
    let market = Market::new();
    let [ada, cheap, dear] = cheap_and_dear(&market);
    let run =
        ada.potluck(["run", "--budget", "2", "--array", "1-30", "sleep 0.3 # {}"]).run().says("--budget");
    let job = &ada.json(["jobs"])[0];
    assert_eq!((&job["state"], run.code.map(i64::from)), (&json!("failed"), job["tasks"]["failed"].as_i64()));
    wait_until_ledgers_agree(&[&ada, &cheap, &dear]);
    let spent = ledger(&cheap, &ada, "balance") + ledger(&dear, &ada, "balance");
    assert!((1..=2_000_000).contains(&spent), "{spent}");
}

#[test]
fn a_deadline_buys_dearer_slots_and_an_impossible_one_is_reported() {
    let market = Market::new();
    let [ada, _cheap, _dear] = cheap_and_dear(&market);
    let run =
        ada.potluck(["run", "--deadline", "1s", "--array", "1-20", "sleep 1; echo $POTLUCK_NODE # {}"]).ok();
    assert!(run.says("miss its deadline").lines().contains(&"dear"));
}

#[test]
fn fees_paid_equal_fees_earned_even_if_a_finder_was_down() {
    let market = Market::new();
    let mut nodes = vec![market.node("n0", 1).start()];
    for name in ["n1", "n2", "n3"] {
        nodes.push(market.node(name, 1).contact(&nodes[0]).start());
    }
    nodes[0].wait_to_find(&["n1", "n2", "n3"]);
    // Nobody links to a leaf, so it keeps the one or two neighbours that it chose.
    let sparse = "discovery.method = 'flood'\ngrid.neighbours = 1\nnode.role = 'leaf'";
    let buyer = market.node("buyer", 0).config(sparse).contact(&nodes[0]).start();
    buyer.wait_to_find(&["n0", "n1", "n2", "n3"]);
    let neighbours = buyer.json(["status"])["neighbours"].as_array().unwrap().clone();
    let seller =
        nodes.remove(nodes.iter().rposition(|node| !neighbours.contains(&json!(node.name))).unwrap());
    let job = market.hold(&buyer, "gate", 1, &["--require", &format!("name = {}", seller.name)]);
    wait_until_running(&buyer, &job, 1);
    nodes.iter_mut().for_each(Node::kill);
    market.open("gate");
    buyer.potluck(["wait", &job]).ok();
    nodes.iter_mut().for_each(Node::start);
    wait_until_ledgers_agree(&nodes.iter().chain([&buyer, &seller]).collect::<Vec<_>>());
    let fees: i64 = nodes.iter().map(|finder| ledger(finder, &buyer, "fees")).sum();
    // Each finder's share is rounded down to a millionth.
    assert!(fees > 0 && (ledger(&seller, &buyer, "given") / 50 - fees).abs() < 3, "{fees}");
}

#[test]
fn the_register_and_its_history_outlast_a_restart() {
    let market = Market::new();
    let mut ada = market.node("ada", 0).start();
    let bob = market.node("bob", 1).contact(&ada).start();
    ada.potluck(["run", "sleep", ":::", "0.1", "0.1"]).ok();
    let before = ada.json(["ledger"]);
    ada.restart();
    assert_eq!((ada.json(["ledger"]), &ada.json(["peers"])[0]["completed"]), (before, &json!(2)));
    let history = ada.json(["ledger", "--history"]);
    let received: f64 =
        history.as_array().unwrap().iter().map(|entry| entry["received"].as_f64().unwrap()).sum();
    assert_eq!((received * 1e6).round() as i64, ledger(&ada, &bob, "received"));
}
