//! The side of a peer that has the machines. It takes supplying requests from its own buyer and from
//! others alike, deals out slots, and runs the attempts that are sent to them.
//!
//! [`Seller`] only routes between the parts that own the state:
//!
//! - `machines`: what the site has, and what is reserved of it.
//! - `contracts`: the standing requests. Each `contract` has its `matching` machines and its `slots`.
//! - `allocation`: how many slots each contract should have. `rebalancing` gets it there, by `preemption`
//!   if need be.
//! - `backfill`: which slots of waiting gangs other tasks use meanwhile.
//! - `attempts`: the tasks and results that are held for each buyer.
//! - `next_runs`: the attempts that launchers have been given ahead.
//! - `probes`: which machines pass which probes.
//! - `runs`: what attempts and probes want of the machines.

mod allocation;
mod attempts;
mod backfill;
mod contract;
mod contracts;
#[cfg(test)]
pub mod fixtures;
mod machines;
mod matching;
mod next_runs;
mod preemption;
mod probes;
mod rebalancing;
mod runs;
mod slots;

use std::sync::Arc;
use std::time::Duration;

use allocation::Allocation;
use attempts::{Attempts, Started};
use backfill::Backfill;
pub use contract::Holding;
use contract::{Contract, ContractKey, Steering};
use contracts::Contracts;
pub use machines::SiteCpus;
use machines::{Change, Machines};
use next_runs::NextRuns;
use potluck_proto::message::probe::ProbeRequest;
use potluck_proto::message::site::Wish;
use potluck_proto::message::trade::{Host, OrderId, Request, Return, Ticket};
use potluck_proto::message::{SignedRequest, TradeMessage};
use potluck_proto::{AttemptId, Blob, Ending, Listing, NodeId, Outcome, RunId, Task, Time, Usage};
use potluck_resources::reservations::Holder;
use probes::Probes;
pub use runs::Instruction;
use runs::Runs;

use crate::context::{Context, is_due};
use crate::timing::HEARTBEAT;
use crate::{FetchPurpose, ForDiscovery, LendingTerms, Output};

#[derive(Default)]
pub struct Seller {
    machines: Machines,
    contracts: Contracts,
    allocation: Allocation,
    backfill: Backfill,
    attempts: Attempts,
    next_runs: NextRuns,
    probes: Probes,
    runs: Runs,
    next_heartbeat: Option<Time>,
}

impl Seller {
    /// Run ids count up from `first_run`, so that a worker cannot mistake them for an earlier life's.
    pub fn new(first_run: u64, paused: bool) -> Self {
        Self { machines: Machines::new(paused), runs: Runs::after(first_run), ..Self::default() }
    }

    pub fn machines(&self) -> &Machines {
        &self.machines
    }

    pub fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    pub fn probes(&self) -> &Probes {
        &self.probes
    }

    pub fn holdings(&self) -> Vec<Holding> {
        self.contracts.iter().flat_map(|contract| contract.holdings(&self.machines)).collect()
    }

    /// Adds a machine to the site, or updates it. A paused one keeps no guests.
    pub fn describe(&mut self, context: &mut Context, id: NodeId, mut listing: Listing, paused: bool) {
        let mut features = listing.features();
        if id != context.me {
            // A worker's tasks and results pass through this peer.
            features = context
                .site_features
                .get(&context.me)
                .map(|own| features.passing_through(own))
                .unwrap_or_default();
            listing.set_features(&features);
        }
        context.site_features.insert(id, features);
        let change = self.machines.describe(id, listing, paused);
        if change == Change::Terms {
            self.probes.forget(|machine| machine == id);
            self.contracts.unmatch(id);
        }
        if change != Change::LiveFigures {
            self.reconsider(context);
        }
    }

    pub fn remove_machine(&mut self, context: &mut Context, id: NodeId) {
        self.steer(context, self.contracts.evictions(|_, machine| machine == id));
        self.give_up_saving(context, |started| started.host.machine == id);
        self.contracts.lose_machine(id);
        self.machines.remove(id);
        context.site_features.remove(&id);
        self.probes.lose_machine(id);
        self.reconsider(context);
    }

    pub fn set_paused(&mut self, context: &mut Context, paused: bool) {
        self.machines.set_paused(paused);
        self.reconsider(context);
    }

    pub fn drain(&mut self, context: &mut Context, at_once: bool) {
        self.machines.drain();
        self.reconsider(context);
        let me = context.me;
        self.steer(context, self.contracts.evictions(|contract, _| at_once && contract.key.buyer != me));
        // They lose nothing by it, and could otherwise hold the drain up for days.
        self.steer(context, self.attempts.with_checkpoints().iter().map(Started::eviction).collect());
        self.give_up_saving(context, |started| at_once && started.key.buyer != me);
    }

    /// Hands back evicted attempts whose checkpoints cannot be waited for.
    fn give_up_saving(&mut self, context: &mut Context, is_lost: impl Fn(&Started) -> bool) {
        for Started { key, ticket, .. } in self.attempts.with_checkpoints().into_iter().filter(is_lost) {
            self.attempts.hand_back(context, key.buyer, ticket.attempt, Return::Evicted);
        }
    }

    /// Takes in a change of the owner's settings.
    pub fn reconfigure(&mut self, context: &mut Context) {
        self.probes.forget(|_| true);
        self.reconsider(context);
    }

    pub fn set_lending_terms(&mut self, context: &mut Context, terms: LendingTerms) {
        context.lending.terms = terms;
        self.machines.iter().for_each(|(machine, _)| self.contracts.unmatch(machine));
        self.reconsider(context);
    }

    pub fn member_of(&self, context: &Context, run: RunId) -> Option<NodeId> {
        match self.attempts.started_as(run) {
            Some(started) => Some(self.contracts.get(started.key)?.member),
            None => self.probes.asker_of(run).map(|asker| context.lending.member_behind(asker)),
        }
    }

    /// For a while its member gets no other slot in its place, or the task would come straight back.
    pub fn evict_run(&mut self, context: &mut Context, run: RunId) {
        let Some((started, member)) = self.attempts.started_as(run).zip(self.member_of(context, run)) else {
            return self.runs.steer(context.me, run, Wish::Stop);
        };
        self.steer(context, vec![started.eviction()]);
        context.lending.hold_back(context.now, member, self.contracts.cpus_of(member));
        self.contracts.outdate_targets();
    }

    pub fn evict_member(&mut self, context: &mut Context, member: NodeId) {
        let is_meant = |contract: &Contract, _| contract.holder == Holder::Guest && contract.member == member;
        self.steer(context, self.contracts.evictions(is_meant));
        context.lending.hold_back(context.now, member, 0);
        self.contracts.outdate_targets();
    }

    /// Ends its guests and its contracts, and drops the results that wait for it.
    pub fn drop_buyer(&mut self, context: &mut Context, buyer: NodeId) {
        self.steer(context, self.contracts.evictions(|contract, _| contract.key.buyer == buyer));
        self.contracts.end_leases(|contract| contract.key.buyer == buyer);
        self.attempts.forget_buyer(buyer);
        self.next_runs.forget_buyer(buyer);
    }

    fn reconsider(&mut self, context: &mut Context) {
        self.machines.apply_terms(context.settings.price, context.trades());
        let is_unwelcome = |contract: &Contract, machine| {
            contract.holder == Holder::Guest && self.machines.bars_guests(machine)
        };
        let evictions = self.contracts.evictions(is_unwelcome);
        self.steer(context, evictions);
        self.steer(context, preemption::for_yielding_machines(context, &self.contracts, &self.machines));
        for key in self.contracts.keys() {
            self.match_machines(context, key);
        }
        self.contracts.outdate_targets();
    }

    fn match_machines(&mut self, context: &Context, key: ContractKey) {
        let Self { machines, contracts, probes, runs, .. } = self;
        contracts.match_machines(context, key, machines, |question| {
            probes.verdict(context, machines, runs, key.buyer, question)
        });
    }

    fn steer(&mut self, context: &mut Context, steerings: Vec<Steering>) {
        for steering in steerings {
            self.contracts.give_way(steering, &mut self.machines);
            self.attempts.steer(context, &mut self.runs, steering);
        }
    }

    pub fn take_request(&mut self, context: &mut Context, buyer: NodeId, request: Request) {
        let key = ContractKey { buyer, id: request.id };
        if self.contracts.take_request(context, buyer, request) {
            self.follow_request(context, key);
        }
    }

    pub fn take_signed_request(&mut self, context: &mut Context, buyer: NodeId, request: &SignedRequest) {
        if self.contracts.take_signed_request(context, buyer, request) {
            self.follow_request(context, ContractKey { buyer, id: request.id() });
        }
    }

    pub fn take_gathering(&mut self, buyer: NodeId, id: OrderId, held: u32) {
        self.contracts.note_gathering(ContractKey { buyer, id }, held);
    }

    fn follow_request(&mut self, context: &mut Context, key: ContractKey) {
        let Some(contract) = self.contracts.get(key) else { return };
        self.attempts.note_request(context.now, key.buyer, contract.request.transient);
        self.match_machines(context, key);
    }

    pub fn take_run(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        ticket: Ticket,
        time: Option<Duration>,
        task: Arc<Task>,
    ) {
        let attempt = ticket.attempt;
        self.attempts.hear_from(context.now, buyer);
        if self.attempts.hosts(buyer, attempt) {
            return;
        }
        if !(self.attempts.has_room(context.me, buyer, &task) && self.contracts.enqueue(buyer, ticket)) {
            return context.out.send(buyer, TradeMessage::Returned { attempt, why: Return::NoSlot });
        }
        let blobs = self.attempts.admit(context, buyer, ticket, time, task);
        if let Err(cause) = self.machines.could_hold(&blobs) {
            self.take_inputs(context, buyer, attempt, Err(cause));
        } else if !blobs.is_empty() {
            let errand = FetchPurpose::Inputs { buyer, attempt };
            context.out.push(Output::Fetch { errand, from: buyer, attempt, blobs });
        }
    }

    pub fn take_inputs(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        result: Result<(), String>,
    ) {
        let Some(key) = self.attempts.note_inputs(buyer, attempt) else { return };
        self.contracts.mark_changed(key);
        if let Err(cause) = result {
            self.contracts.dequeue(key, attempt);
            let name = self.machines.name_of(context.me).unwrap_or_default();
            let outcome = Outcome::bare(Ending::HostFault(format!("its inputs did not arrive: {cause}")));
            self.report(context, key, attempt, Host { machine: context.me, name }, outcome);
        }
    }

    /// Hands back an attempt that has not started. One that has is stopped if `even_if_started`, or if it is
    /// suspended and can save a checkpoint.
    pub fn give_back(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        even_if_started: bool,
    ) {
        if self.next_runs.note_withdrawal(buyer, attempt, even_if_started) {
            return;
        }
        if let Some(key) = self.attempts.waits_under(buyer, attempt) {
            self.contracts.dequeue(key, attempt);
            self.attempts.hand_back(context, buyer, attempt, Return::Asked);
        } else if even_if_started {
            self.attempts.cancel(&mut self.runs, buyer, attempt);
        } else if let Some(key) = self.attempts.could_move(buyer, attempt) {
            self.steer(context, vec![Steering { key, attempt, wish: Wish::Stop }]);
        }
    }

    pub fn take_next_start(&mut self, context: &mut Context, after: RunId) {
        self.next_runs.take_start(context, after, &mut self.contracts, &mut self.attempts, &mut self.runs);
    }

    pub fn take_next_refusal(&mut self, context: &mut Context, after: RunId) {
        self.next_runs.take_refusal(context, after, &mut self.contracts, &mut self.attempts);
    }

    pub fn take_exit(&mut self, context: &mut Context, run: RunId, mut outcome: Outcome) {
        self.next_runs.take_exit(context, run, &mut self.contracts, &mut self.attempts);
        let started = self.attempts.started_as(run);
        let has_made_room = outcome.ending.has_made_room_for_owner();
        if has_made_room && started.as_ref().is_none_or(|started| !started.has_checkpoints) {
            return self.lose_run(context, run);
        }
        self.end_probe(context, run, Some(&outcome));
        let Some(started) = started else { return };
        if has_made_room {
            outcome.ending = Ending::Stopped;
        }
        outcome.checkpoint = outcome.checkpoint.or(started.saved.filter(|_| !outcome.succeeded()));
        if outcome.ending == Ending::Stopped
            && (started.is_evicted || has_made_room)
            && outcome.checkpoint.is_none()
        {
            // As with any eviction, the buyer does not pay for work that it has lost.
            outcome.usage = Usage::default();
        }
        let (key, ticket) = (started.key, started.ticket);
        let cpus = self.contracts.get(key).map_or(1, |contract| contract.order().needs.cpus);
        context.ledger.work_off(key.buyer, ticket.price.cost_of(outcome.usage.wall.saturating_mul(cpus)));
        self.contracts.vacate(key, ticket.attempt, &mut self.machines);
        self.report(context, key, ticket.attempt, started.host, outcome);
    }

    /// The run is gone through no fault of its task, and its attempt goes back to the buyer.
    pub fn lose_run(&mut self, context: &mut Context, run: RunId) {
        self.end_probe(context, run, None);
        if let Some(started) = self.attempts.started_as(run) {
            self.steer(context, vec![started.eviction()]);
            self.give_up_saving(context, |other| (other.key, other.ticket) == (started.key, started.ticket));
        }
    }

    pub fn take_saved(&mut self, context: &mut Context, run: RunId, blob: Blob) {
        self.attempts.take_saved(context, run, blob);
    }

    fn report(&mut self, context: &mut Context, key: ContractKey, id: AttemptId, host: Host, end: Outcome) {
        let can_wait = self.contracts.get(key).is_some_and(|contract| contract.has_long_queue());
        self.attempts.end(context, key.buyer, id, host, end, can_wait);
    }

    pub fn take_settled(&mut self, buyer: NodeId, attempts: Vec<AttemptId>) {
        self.attempts.take_settled(buyer, attempts);
    }

    pub fn take_poll(&mut self, context: &mut Context, buyer: NodeId, round: u64) {
        self.attempts.take_poll(context, buyer, round);
    }

    pub fn take_probe(&mut self, context: &mut Context, asker: NodeId, request: ProbeRequest) {
        self.probes.answer(context, &self.machines, &mut self.runs, asker, request);
    }

    fn end_probe(&mut self, context: &Context, run: RunId, outcome: Option<&Outcome>) {
        if self.probes.end(context.now, run, outcome) {
            for key in self.contracts.awaiting_probes() {
                self.match_machines(context, key);
            }
        }
    }

    /// Acts on all that has come in since the last call, as one batch.
    pub fn decide(&mut self, context: &mut Context) {
        if is_due(&mut self.next_heartbeat, context.now) {
            self.heartbeat(context);
        }
        if context.lending.end_pauses(context.now) {
            self.contracts.outdate_targets();
        }
        let Self { machines, contracts, allocation, backfill, attempts, next_runs, runs, .. } = self;
        for steering in backfill.take_back(contracts, machines) {
            attempts.steer(context, runs, steering);
        }
        // A slot is used once before it is dealt again, or two orders could pass it back and forth for ever.
        for key in contracts.changed_with_unused_slots() {
            let Some(contract) = contracts.get_mut(key) else { continue };
            attempts.start_queued(context, contract, machines, runs, |slot| slot.is_unused);
        }
        let has_new_targets = allocation.deal_if_due(context, contracts, machines);
        let has_news = contracts.take_freed_slots() || has_new_targets;
        if has_news {
            let mut steerings = rebalancing::follow_targets(context, contracts, machines);
            // That may have ended either slot of a pair.
            steerings.extend(backfill.take_back(contracts, machines));
            steerings.into_iter().for_each(|steering| attempts.steer(context, runs, steering));
        }
        backfill.fill_if_due(context, contracts, machines, has_news);
        for key in contracts.take_changed() {
            let Some(contract) = contracts.get_mut(key) else { continue };
            attempts.start_queued(context, contract, machines, runs, |_| true);
            next_runs.line_up(context, contract, attempts, machines, runs);
            contract.announce(context, machines);
            for attempt in contract.take_unservable() {
                attempts.hand_back(context, key.buyer, attempt, Return::NoSlot);
            }
            if contract.is_over() {
                contracts.remove(key);
            }
        }
        if machines.take_changed() {
            context.out.tell_discovery(ForDiscovery::Describe(machines.listings(context.me)));
        }
        if !contracts.is_empty() || attempts.has_buyers() {
            self.next_heartbeat.get_or_insert(context.now + context.stretched(HEARTBEAT));
        }
    }

    fn heartbeat(&mut self, context: &mut Context) {
        self.contracts.expire_leases(context.now);
        for gone in self.attempts.check_on_buyers(context) {
            self.drop_buyer(context, gone);
        }
    }

    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        self.runs.take_instructions()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.next_heartbeat, self.allocation.next_deadline(), self.backfill.next_deadline()])
    }
}
