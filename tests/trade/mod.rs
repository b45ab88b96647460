//! Real nodes borrowing from each other: scheduling, crashes, favours, the market and sites.

mod crashes;
mod guests;
mod held_inputs;
mod hosts;
mod lacking;
mod market;
mod owners;
mod probes;
mod restores;
mod sharing;
mod sites;
mod stopping;
mod strangers;
mod users;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// A grid whose tasks can wait at named gates until the test opens them.
pub struct Market {
    grid: Grid,
    gates: Folder,
}

impl Market {
    pub fn new() -> Self {
        let gates = Folder::new();
        fs::set_permissions(&gates, Permissions::from_mode(0o755)).unwrap();
        Self { grid: Grid::new(), gates }
    }

    pub fn node(&self, name: &str, cpus: u32) -> NodeBuilder {
        let gates = self.gates.display();
        self.grid
            .node(name)
            .cpus(cpus)
            .config(&format!("lend.software = ['{gates}']\nbarter.accountant = 'time'"))
    }

    /// The options and command of a job whose tasks wait for the gate, and then do `rest`.
    pub fn gated(&self, gate: &str, rest: &str) -> [String; 4] {
        let env = format!("GATE={}", self.gates.join(gate).display());
        [
            "--no-copies".into(),
            "--env".into(),
            env,
            format!("until [ -e \"$GATE\" ]; do sleep 0.1; done; {rest}"),
        ]
    }

    /// Submits `count` tasks that wait for the gate.
    pub fn hold(&self, node: &Node, gate: &str, count: u32, options: &[&str]) -> String {
        let array = format!("1-{count}");
        job_id(node.potluck(["submit", "--array", &array]).args(options).args(self.gated(gate, "echo {}")))
    }

    pub fn open(&self, gate: &str) {
        self.gates.write(gate, "");
    }
}

#[track_caller]
pub fn job_id(submit: Command) -> String {
    submit.ok().stdout.trim().into()
}

#[track_caller]
fn submit(node: &Node, args: &[&str]) -> String {
    job_id(node.potluck(["submit"]).args(args))
}

pub fn tasks(node: &Node, job: &str) -> Vec<Value> {
    node.json(["tasks", job]).as_array().unwrap().clone()
}

/// How many of the job's tasks in this state each machine has.
fn by_machine(node: &Node, job: &str, state: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for task in tasks(node, job).iter().filter(|task| task["state"] == state) {
        *counts.entry(task["node"].as_str().unwrap().into()).or_default() += 1;
    }
    counts
}

fn count(node: &Node, job: &str, state: &str) -> usize {
    tasks(node, job).iter().filter(|task| task["state"] == state).count()
}

#[track_caller]
pub fn wait_until_running(node: &Node, job: &str, running: usize) {
    eventually(&format!("{running} tasks of job {job} to run"), || count(node, job, "running") == running);
}

/// A field of `node`'s ledger row for `peer`, in millionths.
pub fn ledger(node: &Node, peer: &Node, field: &str) -> i64 {
    let rows = node.json(["ledger"]);
    let row = rows.as_array().unwrap().iter().find(|row| row["id"] == peer.id());
    row.map_or(0, |row| (row[field].as_f64().unwrap() * 1e6).round() as i64)
}

#[track_caller]
pub fn wait_until_ledgers_agree(nodes: &[&Node]) {
    let agree = |a: &Node, b: &Node| {
        ledger(a, b, "given") == ledger(b, a, "received") && ledger(a, b, "fees") == -ledger(b, a, "fees")
    };
    eventually("the ledgers to agree", || nodes.iter().all(|a| nodes.iter().all(|b| agree(a, b))));
}

#[track_caller]
pub fn wait_until_nothing_is_reserved(nodes: &[&Node]) {
    eventually("the reservations to end", || {
        nodes.iter().all(|node| node.json(["reservations"]) == json!([]))
    });
}
