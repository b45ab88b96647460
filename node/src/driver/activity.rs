//! What the node is doing and has lately done, for the dashboard and the metrics.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use potluck_engine::barter::Barter;
use potluck_proto::{Ending, NodeId, Outcome, limits};
use serde::Serialize;

use super::Driver;
use potluck_network::transfer::Counters;

pub struct Activity {
    started: Instant,
    samples: VecDeque<LoadView>,
    runs: RunCounts,
}

/// CPUs of the site at one time, and this machine's load in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LoadView {
    pub time: Timestamp,
    pub load: u8,
    pub cpus: u32,
    pub own: u32,
    pub lent: u32,
    pub borrowed: u32,
}

/// The CPUs that one peer and this node are using of each other now.
#[derive(Clone, Debug, Serialize)]
pub struct WorkView {
    pub name: String,
    pub id: NodeId,
    pub lent: u32,
    pub borrowed: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunCounts {
    pub succeeded: u64,
    pub failed: u64,
    pub stopped: u64,
    pub host_faults: u64,
}

pub struct Totals {
    pub uptime: Duration,
    pub load: u8,
    pub borrowed: u32,
    pub runs: RunCounts,
    pub files: Counters,
}

impl Default for Activity {
    fn default() -> Self {
        Self { started: Instant::now(), samples: VecDeque::new(), runs: RunCounts::default() }
    }
}

impl Activity {
    pub fn count_run(&mut self, outcome: &Outcome) {
        *match outcome.ending {
            Ending::Exited(0) => &mut self.runs.succeeded,
            Ending::Stopped => &mut self.runs.stopped,
            Ending::HostFault(_) => &mut self.runs.host_faults,
            _ => &mut self.runs.failed,
        } += 1;
    }
}

impl Driver {
    /// The seller and the CPUs of each of our attempts that runs at another site.
    fn borrowings(&self) -> impl Iterator<Item = (NodeId, u32)> {
        let running = self.barter().into_iter().flat_map(Barter::running_attempts);
        running.filter(|it| it.seller != self.parts.card.id).map(|it| (it.seller, it.cpus))
    }

    fn borrowed(&self) -> u32 {
        self.borrowings().map(|(_, cpus)| cpus).sum()
    }

    pub(super) fn sample_activity(&mut self, load: u8) {
        let (time, cpus, borrowed) = (Timestamp::now(), self.parts.engine.cpus(), self.borrowed());
        let samples = &mut self.activity.samples;
        if samples.len() == limits::LOAD_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(LoadView {
            time,
            load,
            cpus: cpus.total,
            own: cpus.own,
            lent: cpus.lent,
            borrowed,
        });
    }

    pub fn load(&self) -> Vec<LoadView> {
        self.activity.samples.iter().copied().collect()
    }

    pub fn work(&self) -> Vec<WorkView> {
        let Some(barter) = self.barter() else { return Vec::new() };
        let mut cpus = BTreeMap::<NodeId, (u32, u32)>::new();
        for holding in barter.holdings().iter().filter(|holding| holding.buyer != self.parts.card.id) {
            cpus.entry(holding.buyer).or_default().0 += holding.reserved.cpus;
        }
        self.borrowings().for_each(|(seller, borrowed)| cpus.entry(seller).or_default().1 += borrowed);
        let name = |id| barter.card(id).map(|card| card.name.clone()).unwrap_or_default();
        let busy = cpus.into_iter().filter(|(_, cpus)| *cpus != (0, 0));
        busy.map(|(id, (lent, borrowed))| WorkView { name: name(id), id, lent, borrowed }).collect()
    }

    pub fn totals(&self) -> Totals {
        Totals {
            uptime: self.activity.started.elapsed(),
            load: self.activity.samples.back().map_or(0, |sample| sample.load),
            borrowed: self.borrowed(),
            runs: self.activity.runs,
            files: self.parts.grid.as_ref().map(|grid| grid.transfers.counters()).unwrap_or_default(),
        }
    }
}
