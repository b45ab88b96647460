//! Who gets which slots.

use super::*;

#[test]
fn four_peers_run_nine_tasks_at_once_and_owners_use_their_own_slots_first() {
    let market = Market::new();
    let p1 = market.node("p1", 3).start();
    let [_p2, _p3, p4] =
        [("p2", 1), ("p3", 4), ("p4", 1)].map(|(name, cpus)| market.node(name, cpus).contact(&p1).start());
    let submit = |node: &Node, count: &str| {
        // A guest that got in before the owner came is suspended, and needs a copy to run at once.
        job_id(node.potluck(["submit", "--array", count]).args(&market.gated("gate", "echo {}")[1..]))
    };
    let (six, three) = (submit(&p1, "1-6"), submit(&p4, "1-3"));
    eventually("nine tasks to run", || count(&p1, &six, "running") + count(&p4, &three, "running") == 9);
    assert_eq!((by_machine(&p1, &six, "running")["p1"], by_machine(&p4, &three, "running")["p4"]), (3, 1));
}

/// The creditor's share of the next 120 tasks that a seller of four slots runs for two buyers.
fn creditors_share(negotiator: &str, creditor_first: bool) -> f64 {
    let market = Market::new();
    let seller = market.node("seller", 4).config(&format!("barter.negotiator = '{negotiator}'")).start();
    let [creditor, rider] = ["creditor", "rider"].map(|name| market.node(name, 1).contact(&seller).start());
    seller.potluck(["run", "--require", "name = creditor", "sleep", ":::", "0.5"]).ok();
    let bag =
        |node: &Node| submit(node, &["--require", "name = seller", "--array", "1-100000", "sleep 0.1 # {}"]);
    let done = |node: &Node| node.json(["jobs"])[0]["tasks"]["succeeded"].as_f64().unwrap();
    let (first, second) = if creditor_first { (&creditor, &rider) } else { (&rider, &creditor) };
    bag(first);
    eventually("the first buyer to fill the seller", || done(first) > 4.0);
    bag(second);
    eventually("the second buyer to ask", || {
        second.json(["peers"]).as_array().unwrap().iter().any(|peer| peer["requests"] != 0)
    });
    let before = [done(&creditor), done(&rider)];
    wait_for("120 more tasks", || {
        let (creditors, riders) = (done(&creditor) - before[0], done(&rider) - before[1]);
        (creditors + riders >= 120.0).then(|| creditors / (creditors + riders))
    })
}

#[test]
fn under_favours_a_past_lender_gets_the_slots_whoever_came_first() {
    for creditor_first in [true, false] {
        let share = creditors_share("favours", creditor_first);
        assert!(share >= 0.8, "{share}");
    }
}

#[test]
fn under_random_a_past_lender_gets_about_half() {
    let share = creditors_share("random", true);
    assert!((0.3..0.7).contains(&share), "{share}");
}

#[test]
fn guests_hold_no_more_than_the_owner_lends() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let limits = "resources.memory = '1GB'\nlend.cpus = 3\nlend.memory = '50%'";
    let bob = market.node("bob", 8).config(limits).contact(&ada).start();
    for (gate, options, slots) in [("cpus", &[][..], 3), ("memory", &["--memory", "200M"], 2)] {
        let job = market.hold(&ada, gate, 6, options);
        wait_until_running(&ada, &job, slots);
        let held = bob.json(["reservations"]);
        assert_eq!((names(&held), &held[0]["slots"]), (vec!["ada".into()], &json!(slots)));
        assert_eq!(
            bob.json(["status"])["cpus"],
            json!({"total": 8, "own": 0, "lent": slots, "free": 8 - slots})
        );
        market.open(gate);
        ada.potluck(["wait", &job]).ok();
    }
}

#[test]
fn a_job_that_cannot_run_blocks_nobody_and_a_node_that_joins_later_runs_it() {
    let market = Market::new();
    let ada = market.node("ada", 1).start();
    let waiting = submit(&ada, &["--require", "gpu", "--once", "printenv", "POTLUCK_NODE"]);
    assert_eq!(ada.potluck(["run", "echo", ":::", "past"]).ok().stdout, "past\n");
    assert!(ada.potluck(["why", &waiting]).ok().stdout.contains("gpu"));
    let _bob = market.node("bob", 1).config("node.labels.gpu = 'a100'").contact(&ada).start();
    ada.potluck(["wait", &waiting]).ok();
    assert_eq!(ada.potluck(["logs", &waiting]).ok().stdout, "bob\n");
}

#[test]
fn a_higher_priority_job_overtakes() {
    let market = Market::new();
    let ada = market.node("ada", 1).start();
    let first = market.hold(&ada, "gate", 1, &[]);
    wait_until_running(&ada, &first, 1);
    let low = market.hold(&ada, "never", 1, &[]);
    let high = submit(&ada, &["--priority", "5", "--once", "true"]);
    market.open("gate");
    ada.potluck(["wait", &high]).ok();
    wait_until_running(&ada, &low, 1);
}

#[test]
fn a_node_that_lacks_a_program_in_a_pipeline_does_not_swallow_the_bag() {
    let market = Market::new();
    market.gates.script("bin/rare-tool", "echo \"rare $1\"");
    let ada = market.node("ada", 0).start();
    let _lacking = market.grid.node("lacking").cpus(4).config("barter.price = 0.5").contact(&ada).start();
    let _bob = market.node("bob", 1).contact(&ada).start();
    ada.wait_to_find(&["lacking", "bob"]);
    let run = ada.potluck(["run", "-k", "--array", "1-40", "rare-tool {} | cat"]).ok();
    assert_eq!(run.stdout, (1..=40).map(|task| format!("rare {task}\n")).collect::<String>());
    let peers = ada.json(["peers"]);
    assert!(
        peers[1]["name"] == "lacking" && peers[1]["reliability"].as_f64() < peers[0]["reliability"].as_f64()
    );
}

#[test]
fn a_straggler_is_copied_and_its_first_attempt_is_ended() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let slow = market.node("slow", 1).contact(&ada).start();
    let job = submit(&ada, &["--array", "1-4", "[ $POTLUCK_NODE = quick ] || sleep 1000; echo {}"]);
    wait_until_running(&ada, &job, 1);
    let _quick = market.node("quick", 1).contact(&ada).start();
    ada.potluck(["wait", &job]).ok();
    assert_eq!(by_machine(&ada, &job, "succeeded"), [("quick".into(), 4)].into());
    wait_until_nothing_is_reserved(&[&slow]);
}

#[test]
fn tasks_take_turns_on_gpus_and_licences_and_learn_which_they_got() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let _bob = market
        .node("bob", 4)
        .config("resources = { gpus = 2, counted = { matlab = 1 } }")
        .contact(&ada)
        .start();
    let submit = ada.potluck(["submit", "--gpus", "1", "--array", "1-3"]);
    let job = job_id(submit.args(market.gated("gate", "echo $CUDA_VISIBLE_DEVICES # {}")));
    wait_until_running(&ada, &job, 2);
    let licensed = ada.potluck([
        "run",
        "--uses",
        "matlab=1",
        "--once",
        "echo $POTLUCK_USES_MATLAB,$CUDA_VISIBLE_DEVICES",
    ]);
    assert_eq!((licensed.ok().stdout.as_str(), count(&ada, &job, "queued")), ("0,\n", 1));
    market.open("gate");
    ada.potluck(["wait", &job]).ok();
    let mut first_two = ada.potluck(["logs", &job]).ok().lines()[..2].concat().into_bytes();
    first_two.sort();
    assert_eq!(first_two, b"01");
}
