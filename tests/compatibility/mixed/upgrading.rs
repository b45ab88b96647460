//! A home that the released binary leaves in the middle of a job, and today's takes up.

use super::releases::Release::{Released, Today};
use crate::harness::*;
use crate::network::noise;
use crate::trade::*;

const TASKS: usize = 6;

/// Two released nodes, with two jobs under way.
struct Midway {
    market: Market,
    folder: Folder,
    buyer: Node,
    seller: Node,
    /// The rows of `tasks` for the two tasks that have ended.
    finished: Vec<Value>,
}

impl Midway {
    /// Job 1 has two tasks done, two running and two queued, and none of its files is delivered. Job 2
    /// is held after it, and job 3 after job 2.
    fn new() -> Self {
        let (market, folder) = (Market::new(), Folder::new());
        let buyer = Released.start(market.node("buyer", 0));
        let seller = Released.start(market.node("seller", 2).contact(&buyer));
        folder.write("large", noise("large", 100 << 10));
        let [no_copies, env, gate, wait] = market.gated("gate", "true");
        let script =
            format!("date +%s%N; if (({{}} > 2)); then {wait}; fi; cp large part{{}}; echo {{}} > n{{}}");
        let submit = |args: &[&str]| job_id(buyer.potluck(["submit"]).args(args).dir(&folder));
        submit(&["--array", &format!("1-{TASKS}"), &no_copies, &env, &gate, &script]);
        submit(&["--after", "1", "--once", "cat part? > whole"]);
        submit(&["--after", "2", "--once", "{ wc -c < whole; cat n?; } > report"]);
        let states = ["succeeded", "succeeded", "running", "running", "queued", "queued"];
        eventually("the job to be midway", || column(&buyer.json(["tasks", "1"]), "state") == states);
        eventually("a receipt", || ledger(&seller, &buyer, "given") > 0);
        wait_until_ledgers_agree(&[&buyer, &seller]);
        let finished = tasks(&buyer, "1")[..2].to_vec();
        Self { market, folder, buyer, seller, finished }
    }

    #[track_caller]
    fn finish(&self) {
        self.market.open("gate");
        self.buyer.potluck(["wait", "3"]).ok();
        assert_eq!(self.folder.read("report"), format!("{}\n1\n2\n3\n4\n5\n6\n", TASKS * (100 << 10)));
        self.buyer.potluck(["wait", "1"]).ok();
        assert!(std::fs::read(self.folder.join("part1")).unwrap() == noise("large", 100 << 10));
        for (now, then) in tasks(&self.buyer, "1").iter().zip(&self.finished) {
            assert_eq!(now["ended"], then["ended"], "a finished task ran again");
        }
        wait_until_ledgers_agree(&[&self.buyer, &self.seller]);
        wait_until_nothing_is_reserved(&[&self.seller]);
    }
}

/// Stops the node in this way and starts today's binary, which must show the same ledger.
#[track_caller]
fn upgrade(node: &mut Node, stop: fn(&mut Node)) {
    let totals = |node: &Node| {
        let row = node.json(["ledger"])[0].take();
        ["id", "given", "received"].map(|field| row[field].clone())
    };
    let before = totals(node);
    stop(node);
    Today.start_in(node);
    assert_eq!(totals(node), before);
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn an_upgraded_buyer_takes_up_its_running_tasks_and_its_held_jobs() {
    for stop in [Node::stop, Node::kill] {
        let mut midway = Midway::new();
        let released_wait = midway.buyer.potluck(["wait", "2"]).spawn();
        for task in ["3", "4"] {
            let follower = midway.buyer.potluck(["logs", "--follow", "1", task]).spawn();
            eventually("a running task to print its start", || follower.stdout().ends_with('\n'));
        }
        let upgraded = jiff::Timestamp::now().as_nanosecond();
        upgrade(&mut midway.buyer, stop);
        assert!(midway.buyer.potluck(["why", "2"]).ok().stdout.contains("waiting for job 1"));
        midway.finish();
        released_wait.wait().exits(0);
        assert!(midway.folder.join("whole").exists());
        let starts = midway.buyer.potluck(["logs", "1"]).ok();
        let earlier = starts.lines().into_iter().filter(|start| start.parse::<i128>().unwrap() < upgraded);
        assert_eq!(earlier.count(), 4, "the tasks that were running started again");
    }
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn an_upgraded_seller_keeps_its_ledger_and_finishes_the_job() {
    let mut midway = Midway::new();
    let given = ledger(&midway.seller, &midway.buyer, "given");
    upgrade(&mut midway.seller, Node::stop);
    midway.finish();
    assert!(ledger(&midway.seller, &midway.buyer, "given") > given);
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn an_upgraded_node_finds_its_grid_by_the_peers_that_the_release_remembered() {
    let grid = Grid::new();
    let ada = Released.start(grid.node("ada"));
    let mut bob = Released.start(grid.node("bob").contact(&ada));
    bob.wait_to_find(&["ada"]);
    bob.stop();
    // With no contact and a new port, only its memory can do the work.
    bob.configure("grid.contacts = []\nnode.listen = ['127.0.0.1:0']");
    Today.start_in(&mut bob);
    bob.wait_to_find(&["ada"]);
}
