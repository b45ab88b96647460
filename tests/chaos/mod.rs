//! Kills, freezes and partitions among eight containers while jobs run, and then an audit.
//!
//! `POTLUCK_CHAOS_SECONDS` sets how long the faults go on, and `POTLUCK_CHAOS_SEED` which they are.

mod audit;
mod faults;
mod work;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::*;
use audit::Samples;
use faults::Faults;

const NODES: usize = 8;
/// The first nodes are never killed, so that their memory and descriptors show the whole run.
const SURVIVORS: usize = 2;
const BUYERS: [usize; 2] = [0, SURVIVORS];
const LONGEST_SECONDS: u64 = 4 * 3600;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Ends the other threads' loops, also when this one fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs Docker, root, nftables and /dev/fuse"]
fn jobs_and_ledgers_come_through_kills_freezes_and_partitions() {
    let (seconds, seed) = (setting("POTLUCK_CHAOS_SECONDS", 20), setting("POTLUCK_CHAOS_SEED", 1));
    assert!(seconds <= LONGEST_SECONDS, "a run lasts at most {LONGEST_SECONDS} seconds");
    let grid = Containers::with_views();
    let settings = ["POTLUCK_GRID__CONTACTS=n1:7450,n3:7450", "POTLUCK_RESOURCES__CPUS=1"];
    let nodes: Vec<Container> = (0..NODES).map(|at| grid.node(&format!("n{at}"), &settings)).collect();
    nodes[0].wait_to_find(NODES);

    let (stop, mut faults) = (AtomicBool::new(false), Faults::new(&nodes, seed, seconds));
    let going = || !stop.load(Ordering::Relaxed);
    let (jobs, samples) = thread::scope(|scope| {
        let buyers =
            BUYERS.map(|at| &nodes[at]).map(|node| scope.spawn(move || work::keep_busy(node, going)));
        let samples = scope.spawn(|| Samples::take(&nodes[..SURVIVORS], seconds, going));
        let (stop, end) = (Stop(&stop), Instant::now() + Duration::from_secs(seconds));
        while (Instant::now() < end || !faults.has_done_each_kind())
            && !buyers.iter().any(|buyer| buyer.is_finished())
        {
            faults.strike();
        }
        drop(stop);
        (buyers.map(|buyer| buyer.join().unwrap()), samples.join().unwrap())
    });
    assert!(jobs.iter().all(|jobs| *jobs >= 2));

    nodes.iter().for_each(|node| node.wait_to_find(NODES));
    audit::nothing_is_left_behind(&nodes);
    let favours = audit::ledgers_agree(&nodes);
    let jobs: usize = jobs.iter().sum();
    let report = json!({
        "seconds": seconds, "seed": seed, "faults": faults.done, "jobs": jobs, "tasks": jobs * work::TASKS,
        "favours": favours, "by_quarter": samples.report(),
    });
    println!("{report:#}");
    samples.assert_flat(seconds);
}
