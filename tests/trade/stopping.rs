//! Nodes that are stopped on purpose: at once, or after a drain.

use super::*;

#[test]
fn a_stopped_seller_hands_its_tasks_back_and_is_not_counted_as_failed() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let mut bob = market.node("bob", 2).contact(&ada).start();
    let job = market.hold(&ada, "gate", 2, &[]);
    wait_until_running(&ada, &job, 2);
    bob.stop();
    wait_until_running(&ada, &job, 0);
    let peer = &ada.json(["peers"])[0];
    assert_eq!((&peer["cancelled"], &peer["failed"]), (&json!(2), &json!(0)));
}

#[test]
fn a_drain_finishes_the_running_tasks_and_starts_no_more() {
    let market = Market::new();
    for role in ["peer", "worker"] {
        let ada = market.node("ada", 0).config("node.workers = 'any'").start();
        let bob = market.node("bob", 2);
        let mut bob = if role == "peer" { bob.contact(&ada) } else { bob.worker_of(&ada) }.start();
        // Their output is too large to ride in a report, so it must be fetched before bob goes.
        let job =
            job_id(ada.potluck(["submit", "--array", "1-5"]).args(market.gated(role, "seq 20000 # {}")));
        wait_until_running(&ada, &job, 2);
        let drain = bob.potluck(["drain"]).spawn();
        bob.wait_for_log("draining");
        bob.potluck(["status"]).ok().says("draining");
        if role == "worker" {
            eventually("the site to hear of it", || ada.json(["status"])["cpus"]["total"] == 0);
        }
        market.open(role);
        drain.wait().exits(0);
        bob.wait_for_end().exits(0);
        eventually("the results", || count(&ada, &job, "succeeded") == 2);
        assert_eq!(count(&ada, &job, "queued"), 3);
    }
}

#[test]
fn a_drain_ends_at_its_timeout_or_at_a_second_signal_and_loses_no_job() {
    let market = Market::new();
    let mut ada = market.node("ada", 1).env("POTLUCK_DRAIN", "1h").start();
    let job = market.hold(&ada, "gate", 1, &[]);
    wait_until_running(&ada, &job, 1);
    ada.daemon().signal(Signal::TERM);
    ada.wait_for_log("draining");
    assert_eq!(count(&ada, &job, "running"), 1);
    ada.stop();
    ada.start();
    wait_until_running(&ada, &job, 1);
    ada.potluck(["drain", "--timeout", "0.1"]).ok();
    ada.wait_for_end().exits(0).says("the time to drain is over");
    market.open("gate");
    ada.start();
    ada.potluck(["wait", &job]).ok();
}
