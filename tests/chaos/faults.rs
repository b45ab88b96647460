//! The faults, drawn from a seed. Each strike mends what it broke before it returns.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use super::{NODES, SURVIVORS};
use crate::harness::*;
use crate::network::lab::input_filter;

const KINDS: [&str; 4] = ["kill", "freeze", "partition", "one-way partition"];
/// Longer than it takes a node to give up on a connection.
const LONGEST_FAULT_SECONDS: u64 = 35;

pub struct Faults<'a> {
    nodes: &'a [Container],
    dice: blake3::OutputReader,
    longest: Duration,
    strikes: usize,
    pub done: BTreeMap<&'static str, usize>,
}

impl<'a> Faults<'a> {
    pub fn new(nodes: &'a [Container], seed: u64, run_seconds: u64) -> Self {
        let dice = blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof();
        let longest = Duration::from_secs((run_seconds / 2).min(LONGEST_FAULT_SECONDS));
        Self { nodes, dice, longest, strikes: 0, done: BTreeMap::new() }
    }

    fn below(&mut self, bound: usize) -> usize {
        let mut bytes = [0; 4];
        self.dice.fill(&mut bytes);
        u32::from_le_bytes(bytes) as usize % bound
    }

    pub fn has_done_each_kind(&self) -> bool {
        self.done.len() == KINDS.len()
    }

    /// The kinds take turns. Half the time another node is killed meanwhile.
    pub fn strike(&mut self) {
        let (nodes, kind) = (self.nodes, KINDS[self.strikes % KINDS.len()]);
        self.strikes += 1;
        let length = self.longest.mul_f64(self.below(1000) as f64 / 1000.0);
        let first = self.below(NODES);
        let side: Vec<usize> = (0..=self.below(NODES / 2)).map(|step| (first + step) % NODES).collect();
        let victim = &nodes[SURVIVORS + self.below(NODES - SURVIVORS)];
        *self.done.entry(kind).or_default() += 1;
        match kind {
            "kill" => kill_for(victim, length),
            "freeze" => {
                signal(&nodes[first], "STOP");
                self.pass(length, (victim.id != nodes[first].id).then_some(victim));
                signal(&nodes[first], "CONT");
            }
            _ => {
                let ips: Vec<_> = side.iter().map(|at| inspect(&nodes[*at], IP)).collect();
                let ips = ips.join(", ");
                for (at, node) in nodes.iter().enumerate() {
                    if !side.contains(&at) {
                        filter(node, &format!("ip saddr {{ {ips} }} drop"));
                    } else if kind == "partition" {
                        filter(node, &format!("iifname eth0 ip saddr != {{ {ips} }} drop"));
                    }
                }
                self.pass(length, Some(victim));
                nodes.iter().for_each(|node| filter(node, ""));
            }
        }
        sleep(self.longest / 10);
    }

    fn pass(&mut self, length: Duration, victim: Option<&Container>) {
        match victim.filter(|_| self.below(2) == 0) {
            Some(victim) => {
                *self.done.entry("kill").or_default() += 1;
                kill_for(victim, length);
            }
            None => sleep(length),
        }
    }
}

const IP: &str = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";

fn inspect(node: &Container, format: &str) -> String {
    docker(["inspect", "--format", format, &node.id]).ok().stdout.trim().into()
}

fn kill_for(node: &Container, length: Duration) {
    docker(["kill", &node.id]).ok();
    docker(["wait", &node.id]).ok();
    sleep(length);
    docker(["start", &node.id]).ok();
    eventually("a killed node to serve again", || node.shell("potluck status").run().code == Some(0));
}

fn signal(node: &Container, signal: &str) {
    node.shell(&format!("kill -{signal} $(<$POTLUCK_HOME/node.lock)")).ok();
}

/// The rules live in the container's own network namespace, and go with it.
fn filter(node: &Container, rules: &str) {
    let pid = inspect(node, "{{.State.Pid}}");
    assert!(pid != "0", "{} has stopped by itself", node.name);
    Command::new("nsenter").args(["--net", "--target", &pid, "nft", &input_filter(rules)]).ok();
}
