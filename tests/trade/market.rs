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
    let sparse = "discovery = { method = 'flood', evolution = 'none' }\ngrid.neighbours = 1";
    let mut finder = market.node("finder", 0).config(sparse).start();
    let buyer = market.node("buyer", 0).config(sparse).contact(&finder).start();
    buyer.wait_to_find(&["finder"]);
    // While it shuts the buyer out, the seller can link only to the finder.
    let deny = format!("grid.deny = ['{}']", buyer.id());
    let mut seller = market.node("seller", 1).config(sparse).config(&deny).contact(&finder).start();
    buyer.wait_to_find(&["seller"]);
    seller.configure("grid.deny = []");
    seller.potluck(["reload"]).ok();
    let job = market.hold(&buyer, "gate", 1, &[]);
    wait_until_running(&buyer, &job, 1);
    finder.kill();
    market.open("gate");
    buyer.potluck(["wait", &job]).ok();
    finder.start();
    wait_until_ledgers_agree(&[&buyer, &finder, &seller]);
    assert_eq!(ledger(&finder, &buyer, "fees"), ledger(&seller, &buyer, "given") / 50);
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
