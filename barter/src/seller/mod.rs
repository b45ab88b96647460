//! The side of a peer that has the machines. It takes supplying requests from its own buyer and from
//! others alike, deals out slots, and runs the attempts that are sent to them.

mod allocation;
mod attempts;
mod contracts;
mod machine;
mod preemption;
mod probes;
mod report;
mod slots;

use std::collections::{BTreeMap, BTreeSet};

use attempts::Client;
use contracts::{Contract, ContractKey};
use machine::{Change, Machine};
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{AttemptId, Listing, NodeId, RunId, Time};
use probes::Probes;
pub use report::{Holding, SiteCpus};

use crate::ForDiscovery;
use crate::context::{Context, is_due};
use crate::timing::{HEARTBEAT, REVIEW};

/// What the seller wants of one of the site's machines.
pub enum Instruction {
    Start { machine: NodeId, run: RunId, launch: Box<Launch> },
    Steer { machine: NodeId, run: RunId, wish: Wish },
}

#[derive(Default)]
pub struct Seller {
    machines: BTreeMap<NodeId, Machine>,
    contracts: BTreeMap<ContractKey, Contract>,
    clients: BTreeMap<NodeId, Client>,
    runs: BTreeMap<RunId, (NodeId, AttemptId)>,
    last_run: u64,
    probes: Probes,
    paused: bool,
    draining: bool,
    instructions: Vec<Instruction>,
    /// Demand or supply has changed, so slots must be dealt again.
    stale_targets: bool,
    /// Some contract's slots may differ from its targets.
    stale_slots: bool,
    stale_listings: bool,
    /// Contracts that may have an attempt to start, or a grant to announce.
    touched: BTreeSet<ContractKey>,
    next_heartbeat: Option<Time>,
    next_batch: Option<Time>,
}

impl Seller {
    /// Run ids count up from `first_run`, so that a worker cannot mistake them for an earlier life's.
    pub fn new(first_run: u64, paused: bool) -> Self {
        Self { last_run: first_run, paused, ..Self::default() }
    }

    /// Adds a machine to the site, or updates it. A paused one keeps no guests.
    pub fn describe(&mut self, context: &mut Context, id: NodeId, listing: Listing, paused: bool) {
        let machine = self.machines.entry(id).or_default();
        let change = machine.update(listing, paused);
        self.stale_listings = true;
        if change == Change::Terms {
            self.probes.forget(|machine| machine == id);
            self.contracts.values_mut().for_each(|contract| contract.forget_machine(id));
        }
        if change != Change::LiveFigures {
            self.reconsider(context);
        }
    }

    pub fn remove_machine(&mut self, context: &mut Context, id: NodeId) {
        self.evict_all(context, |_, machine| machine == id);
        for contract in self.contracts.values_mut() {
            contract.slots.retain(|slot| slot.machine != id);
            contract.forget_machine(id);
        }
        self.machines.remove(&id);
        self.lose_probes(id);
        self.reconsider(context);
    }

    pub fn set_paused(&mut self, context: &mut Context, paused: bool) {
        self.paused = paused;
        self.reconsider(context);
    }

    pub fn forget_verdicts(&mut self) {
        self.probes.forget(|_| true);
    }

    pub fn drain(&mut self, context: &mut Context, at_once: bool) {
        self.draining = true;
        self.reconsider(context);
        let me = context.me;
        self.evict_all(context, |buyer, _| at_once && buyer != me);
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Takes in a change of the machines or of the owner's settings.
    pub fn reconsider(&mut self, context: &mut Context) {
        let (me, site_paused) = (context.me, self.paused);
        let paused: BTreeSet<NodeId> = self
            .machines
            .iter()
            .filter(|(_, machine)| site_paused || machine.paused)
            .map(|(&id, _)| id)
            .collect();
        for (id, machine) in &mut self.machines {
            machine.apply_terms(context.settings.price, context.trades() && !paused.contains(id));
            if self.draining {
                machine.book.set_limits(Default::default(), Default::default());
            }
        }
        self.evict_all(context, |buyer, machine| buyer != me && paused.contains(&machine));
        self.step_aside(context);
        for key in self.contracts.keys().copied().collect::<Vec<_>>() {
            self.match_machines(context, key);
        }
        self.stale_targets = true;
        self.stale_listings = true;
    }

    /// Acts on all that has come in since the last call, as one batch.
    pub fn decide(&mut self, context: &mut Context) {
        if is_due(&mut self.next_heartbeat, context.now) {
            self.expire_leases(context);
            self.look_after_silent_clients(context);
        }
        if is_due(&mut self.next_batch, context.now) | std::mem::take(&mut self.stale_targets) {
            let contended = self.deal(context);
            self.next_batch = contended.then(|| context.now + context.stretched(REVIEW));
            self.stale_slots = true;
        }
        if std::mem::take(&mut self.stale_slots) {
            self.follow_targets(context);
        }
        for key in std::mem::take(&mut self.touched) {
            self.start_attempts(context, key);
            self.announce(context, key);
        }
        if std::mem::take(&mut self.stale_listings) {
            context.out.tell_discovery(ForDiscovery::Describe(self.listings(context.me)));
        }
        if !self.contracts.is_empty() || !self.clients.is_empty() {
            self.next_heartbeat.get_or_insert(context.now + context.stretched(HEARTBEAT));
        }
    }

    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        std::mem::take(&mut self.instructions)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.next_heartbeat, self.next_batch])
    }
}
