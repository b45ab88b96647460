//! What the unit tests of the seller's parts and of the site start from. Node 0 is the seller.

use std::sync::Arc;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Order, OrderId, Request, Serial, Ticket};
use potluck_proto::settings::BarterSettings;
use potluck_proto::{Amounts, AttemptId, Command, Favours, JobId, Key, Listing, Message, NodeId, Task, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::allocation::Allocation;
use super::contract::{ContractKey, Steering, terms_of};
use super::contracts::Contracts;
use super::machines::Machines;
use super::rebalancing::follow_targets;
use crate::Output;
use crate::context::Context;
use crate::ledger::Ledger;
use crate::outbox::Outbox;

const ORDER: OrderId = OrderId(1);

fn key(node: u8) -> Key {
    Key::from_seed([node; 32])
}

pub fn node(node: u8) -> NodeId {
    key(node).id()
}

/// Of a seller that asks no price.
pub fn context() -> Context {
    let (now, me) = (Time::ZERO, node(0));
    let settings = BarterSettings { price: Favours::ZERO, ..BarterSettings::default() };
    let (ledger, rng) = (Ledger::new(now, 1, Vec::new()), ChaCha8Rng::seed_from_u64(0));
    Context {
        now,
        me,
        key: key(0),
        settings,
        ledger,
        out: Outbox::new(me),
        rng,
        site_features: [].into(),
        lending: Default::default(),
    }
}

/// The trade messages that have gone to other nodes since the last call.
pub fn sent(context: &mut Context) -> Vec<TradeMessage> {
    let trade = |output| match output {
        Output::Send { message: Message::Trade(message), .. } => Some(message),
        _ => None,
    };
    std::iter::from_fn(|| context.out.pop()).filter_map(trade).collect()
}

pub fn listing(cpus: u32) -> Listing {
    let total = Amounts { memory: 100, disk: 100, ..Amounts::cpus(cpus) };
    Listing { free: total.clone(), lendable: total.clone(), total, ..Listing::default() }
}

/// The seller's own machine, which lends all that it has.
pub fn site(cpus: u32) -> Machines {
    let mut machines = Machines::default();
    machines.describe(node(0), listing(cpus), false);
    machines.apply_terms(Favours::ZERO, true);
    machines
}

/// For slots of one CPU.
pub fn request(slots: u32) -> Request {
    let order = Order { needs: Amounts::cpus(1), ..Order::default() };
    let (serial, price) = (Serial { life: 1, count: 1 }, Favours::ZERO);
    Request { id: ORDER, order, serial, slots, oldest_job: None, price, signature: None, transient: false }
}

pub fn signed(buyer: u8, request: Request) -> Request {
    let signature = Some(terms_of(node(buyer), node(0), &request).sign(&key(buyer)));
    Request { signature, ..request }
}

pub(super) fn key_of(buyer: u8) -> ContractKey {
    ContractKey { buyer: node(buyer), id: ORDER }
}

pub fn attempt(task: u64) -> AttemptId {
    AttemptId { job: JobId(1), task, number: 1, nonce: 0, seal: 0 }
}

pub fn ticket(task: u64) -> Ticket {
    Ticket { attempt: attempt(task), order: ORDER, price: Favours::ZERO, slot: 1 }
}

pub fn task() -> Arc<Task> {
    Arc::new(Task::new(Command::Direct(Vec::new())))
}

/// One machine and the contracts for it.
pub(super) struct Scene {
    pub context: Context,
    pub contracts: Contracts,
    pub machines: Machines,
}

impl Scene {
    pub fn new(cpus: u32) -> Self {
        Self { context: context(), contracts: Contracts::default(), machines: site(cpus) }
    }

    pub fn ask(&mut self, buyer: u8, request: Request) {
        assert!(self.contracts.take_request(&self.context, node(buyer), signed(buyer, request)));
        self.contracts
            .match_machines(&self.context, key_of(buyer), &self.machines, |_| panic!("it has no probe"));
    }

    pub fn rebalance(&mut self) -> Vec<Steering> {
        Allocation::default().deal_if_due(&mut self.context, &mut self.contracts, &self.machines);
        follow_targets(&self.context, &mut self.contracts, &mut self.machines)
    }

    /// The buyer gets its slots, and its tasks run in them, numbered from 1.
    pub fn occupy(&mut self, buyer: u8, request: Request) {
        self.ask(buyer, request);
        self.rebalance();
        let slots = self.contracts.get_mut(key_of(buyer)).unwrap().slots.vacant();
        slots.zip(1..).for_each(|(slot, task)| slot.attempt = Some(attempt(task)));
    }
}
