//! What must hold once the faults are over.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

/// Only a beginning that a transfer can resume from may stay in `incoming`.
const LEFTOVERS: &str = r#"
    grep -lxE 'sleep|cat|head|cksum' /proc/[0-9]*/comm || true
    find $POTLUCK_HOME/work -ignore_readdir_race -name '*.in' -o -name '*.out' -o -name shared
    grep -ls ' - fuse potluck ' /proc/[0-9]*/mountinfo || true
    find $POTLUCK_HOME/files/incoming -type f -size -256k
"#;

pub fn nothing_is_left_behind(nodes: &[Container]) {
    for node in nodes {
        // A kill may have come between a job's commit and the printing of its id.
        eventually("every job to succeed", || {
            column(&node.json("jobs"), "state").iter().all(|state| state == "succeeded")
        });
    }
    for node in nodes {
        eventually(&format!("{}'s reservations to end", node.name), || {
            node.json("reservations") == json!([])
        });
        eventually(&format!("{}'s tasks to be cleared away", node.name), || {
            node.shell(LEFTOVERS).ok().stdout.is_empty()
        });
    }
}

/// Returns the favours paid for work in all.
pub fn ledgers_agree(nodes: &[Container]) -> f64 {
    let paid = wait_for("both sides of every account to agree", || {
        let (mut by_payer, mut by_payee) = (BTreeMap::new(), BTreeMap::new());
        for node in nodes {
            let own = node.json("status")["id"].to_string();
            for row in node.json("ledger").as_array().unwrap() {
                let (own, other) = (own.clone(), row["id"].to_string());
                let amounts = |fields: [&str; 2]| {
                    Some(fields.map(|field| row[field].as_f64().unwrap())).filter(|it| *it != [0.0; 2])
                };
                by_payer
                    .extend(amounts(["received", "fees_paid"]).map(|it| ((own.clone(), other.clone()), it)));
                by_payee.extend(amounts(["given", "fees_earned"]).map(|it| ((other, own), it)));
            }
        }
        (by_payer == by_payee).then_some(by_payer)
    });
    assert!(paid.len() >= nodes.len() / 2, "hardly anything was traded: {paid:?}");
    paid.values().map(|[work, _]| work).sum()
}

/// Each node's private memory in KiB and its open descriptors, over time.
pub struct Samples(BTreeMap<String, Vec<[u64; 2]>>);

const WARM_SECONDS: u64 = 300;
/// A node's own, and the pieces of shared files that a host may hold.
const MOST_KIB: u64 = (64 << 10) + (potluck_proto::limits::VIEW_MEMORY_BYTES >> 10);

const MEASURE: &str = r#"
    node=/proc/$(<$POTLUCK_HOME/node.lock)
    grep RssAnon $node/status | tr -dc '0-9\n'; ls $node/fd | wc -l
"#;

impl Samples {
    pub fn take(nodes: &[Container], run_seconds: u64, going: impl Fn() -> bool) -> Self {
        let mut samples: BTreeMap<String, Vec<[u64; 2]>> = BTreeMap::new();
        while going() || samples.values().any(|taken| taken.len() < 4) {
            for node in nodes {
                let measured = node.shell(MEASURE).ok();
                samples
                    .entry(node.name.clone())
                    .or_default()
                    .push([0, 1].map(|at| measured.lines()[at].parse().unwrap()));
            }
            sleep(Duration::from_secs((run_seconds / 10).clamp(1, 10)));
        }
        Self(samples)
    }

    fn medians(samples: &[[u64; 2]], measure: usize) -> [u64; 4] {
        [0, 1, 2, 3].map(|quarter| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut values: Vec<u64> = part.iter().map(|sample| sample[measure]).collect();
            values.sort();
            values[values.len() / 2]
        })
    }

    pub fn report(&self) -> Value {
        let row = |samples| json!({ "memory_kib": Self::medians(samples, 0), "descriptors": Self::medians(samples, 1) });
        self.0.iter().map(|(name, samples)| (name.clone(), row(samples))).collect()
    }

    /// The first quarter is for warming up. A short run is all warming up, and is held only to a ceiling.
    pub fn assert_flat(&self, run_seconds: u64) {
        for (name, samples) in &self.0 {
            for (measure, what, slack, ceiling) in
                [(0, "memory", 4 << 10, MOST_KIB), (1, "descriptors", 16, 128)]
            {
                let medians @ [_, early, _, late] = Self::medians(samples, measure);
                let most = if run_seconds < WARM_SECONDS * 4 { ceiling } else { ceiling.min(early + slack) };
                assert!(late <= most, "the {what} of {name} grew: {medians:?}");
            }
        }
    }
}
