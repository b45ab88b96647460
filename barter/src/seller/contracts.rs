//! The external queue: all standing requests, and which of them need attention.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::SignedRequest;
use potluck_proto::message::probe::Verdict;
use potluck_proto::message::site::Wish;
use potluck_proto::message::trade::{Order, OrderId, Request, Serial, Ticket};
use potluck_proto::{AttemptId, NodeId, Time, limits, printable};
use potluck_resources::reservations::Holder;

use super::contract::{Contract, ContractKey, Envelope, Steering, terms_of};
use super::machines::Machines;
use super::probes::Question;
use crate::context::Context;

#[derive(Default)]
pub struct Contracts {
    contracts: BTreeMap<ContractKey, Contract>,
    /// The last request of each contract that has lately ended, and when its lease would have. An earlier one may still come.
    ended: BTreeMap<ContractKey, (Serial, Time)>,
    /// Demand or supply has changed, so slots must be dealt again.
    has_outdated_targets: bool,
    /// A slot was released that some contract may be waiting for.
    has_freed_slots: bool,
    /// Those that may have an attempt to start, or a grant to announce.
    changed: BTreeSet<ContractKey>,
}

impl Contracts {
    pub fn get(&self, key: ContractKey) -> Option<&Contract> {
        self.contracts.get(&key)
    }

    pub fn get_mut(&mut self, key: ContractKey) -> Option<&mut Contract> {
        self.contracts.get_mut(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contract> {
        self.contracts.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Contract> {
        self.contracts.values_mut()
    }

    pub fn keys(&self) -> Vec<ContractKey> {
        self.contracts.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.contracts.is_empty()
    }

    pub fn remove(&mut self, key: ContractKey) {
        if let Some(contract) = self.contracts.remove(&key) {
            if self.ended.len() >= limits::ENDED_CONTRACTS {
                self.ended.clear();
            }
            self.ended.insert(key, (contract.request.serial, contract.expires));
        }
    }

    /// Opens or renews a contract. Returns false if the request is out of date, or is refused.
    pub fn take_request(&mut self, context: &Context, buyer: NodeId, request: Request) -> bool {
        self.open_or_renew(context, buyer, request, Envelope::default())
    }

    /// The same, for a request whose terms are signed as they were sent.
    pub fn take_signed_request(&mut self, context: &Context, buyer: NodeId, signed: &SignedRequest) -> bool {
        let standing = self.get(ContractKey { buyer, id: signed.id() });
        let opened = match standing.filter(|it| it.envelope.terms.as_ref() == Some(signed.terms())) {
            Some(contract) => Ok((signed.renew(&contract.request), contract.envelope.required.clone())),
            None => signed.open(buyer, context.me),
        };
        match opened {
            Ok((request, required)) => {
                let envelope = Envelope { terms: Some(signed.terms().clone()), required };
                self.open_or_renew(context, buyer, request, envelope)
            }
            Err(fault) => {
                tracing::warn!(from = %buyer, "refused a supplying request: {}", printable(&fault.to_string()));
                false
            }
        }
    }

    fn open_or_renew(
        &mut self,
        context: &Context,
        buyer: NodeId,
        request: Request,
        envelope: Envelope,
    ) -> bool {
        let key = ContractKey { buyer, id: request.id };
        let latest = self.get(key).map(|it| it.request.serial).or_else(|| Some(self.ended.get(&key)?.0));
        if latest.is_some_and(|it| it.life == request.serial.life && it.count > request.serial.count) {
            return false;
        }
        if let Err(fault) = self.check(context.me, key, &request, &envelope) {
            tracing::warn!(from = %buyer, "refused a supplying request: {fault}");
            return false;
        }
        if let Some(contract) = self.contracts.get_mut(&key) {
            let demand = |request: &Request| (request.slots, request.oldest_job);
            self.has_outdated_targets |=
                !contract.has_terms_of(&request, &envelope) || demand(&contract.request) != demand(&request);
            contract.renew(context, request, envelope);
        } else {
            self.contracts.insert(key, Contract::new(context, buyer, request, envelope));
            self.has_outdated_targets = true;
        }
        true
    }

    fn check(
        &self,
        me: NodeId,
        key: ContractKey,
        request: &Request,
        envelope: &Envelope,
    ) -> Result<(), &'static str> {
        let (buyer, known) = (key.buyer, self.get(key));
        let others = ContractKey { buyer, id: OrderId(0) }..=ContractKey { buyer, id: OrderId(u64::MAX) };
        let is_signed = || {
            envelope.terms.is_some()
                || known.is_some_and(|known| known.has_terms_of(request, envelope))
                || terms_of(buyer, me, request).is_signed(buyer, request.signature)
        };
        if buyer == me {
            Ok(())
        } else if request.slots > limits::SLOTS_PER_REQUEST || !is_within_limits(&request.order) {
            Err("it is outside the limits")
        } else if known.is_some_and(|known| {
            *known.order() != request.order || known.envelope.required != envelope.required
        }) {
            Err("it alters the order of a standing contract")
        } else if known.is_none() && self.contracts.range(others).count() >= limits::CONTRACTS_PER_BUYER {
            Err("the buyer has too many contracts here")
        } else if !is_signed() {
            Err("its contract is not signed by the sender, or was altered")
        } else {
            Ok(())
        }
    }

    pub fn note_gathering(&mut self, key: ContractKey, held: u32) {
        if let Some(contract) = self.contracts.get_mut(&key) {
            self.has_outdated_targets |= std::mem::replace(&mut contract.gathered, held) != held;
        }
    }

    pub fn expire_leases(&mut self, now: Time) {
        self.ended.retain(|_, (_, expires)| *expires > now);
        self.end_leases(|contract| contract.expires <= now);
    }

    pub fn end_leases(&mut self, is_over: impl Fn(&Contract) -> bool) {
        for contract in self.contracts.values_mut() {
            if is_over(contract) && contract.request.slots > 0 {
                contract.request.slots = 0;
                self.has_outdated_targets = true;
                self.changed.insert(contract.key);
            }
        }
    }

    /// Adds the machines that have come to suit the contract.
    pub fn match_machines(
        &mut self,
        context: &Context,
        key: ContractKey,
        machines: &Machines,
        run_probe: impl FnMut(Question) -> Verdict,
    ) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        let [on_workers, on_own] = [false, true].map(|is_own| contract.slots_allowed(context, is_own) > 0);
        let allowed = machines.iter().filter(|(id, _)| if *id == context.me { on_own } else { on_workers });
        let Contract { matches, request, envelope, holder, .. } = contract;
        self.has_outdated_targets |=
            matches.update(context.me, request, &envelope.required, *holder, allowed, run_probe);
        self.changed.insert(key);
    }

    pub fn awaiting_probes(&self) -> Vec<ContractKey> {
        self.iter().filter(|contract| contract.matches.awaits_probe()).map(|contract| contract.key).collect()
    }

    /// The machine must meet each contract's requirement again.
    pub fn unmatch(&mut self, machine: NodeId) {
        self.iter_mut().for_each(|contract| contract.matches.remove(machine));
    }

    pub fn lose_machine(&mut self, machine: NodeId) {
        self.unmatch(machine);
        self.iter_mut().for_each(|contract| contract.slots.lose_machine(machine));
    }

    /// Returns false unless the ticket is for a standing contract, at its price, with a place to wait.
    pub fn enqueue(&mut self, buyer: NodeId, ticket: Ticket) -> bool {
        let key = ContractKey { buyer, id: ticket.order };
        let Some(contract) = self.contracts.get_mut(&key) else { return false };
        let places = contract.slots.all().len() + limits::BACKLOG_PER_CONTRACT as usize;
        if contract.request.price != ticket.price || contract.queue.len() >= places {
            return false;
        }
        contract.queue.push_back(ticket.attempt);
        self.changed.insert(key);
        true
    }

    pub fn dequeue(&mut self, key: ContractKey, attempt: AttemptId) {
        if let Some(contract) = self.get_mut(key) {
            contract.queue.retain(|queued| *queued != attempt);
        }
    }

    /// The attempt has ended, and left its slot.
    pub fn vacate(&mut self, key: ContractKey, attempt: AttemptId, machines: &mut Machines) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        self.has_freed_slots |= contract.slots.vacate(attempt, machines);
        self.changed.insert(key);
    }

    /// Takes the CPUs of an attempt that is suspended, or the whole slot of one that is evicted.
    pub fn give_way(&mut self, Steering { key, attempt, wish }: Steering, machines: &mut Machines) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        if wish == Wish::Suspend {
            contract.slots.suspend(attempt, machines);
        } else if wish == Wish::Stop && contract.slots.release(attempt, machines) {
            self.note_freed_slot(key);
        }
    }

    /// An eviction for every attempt in a slot whose contract and machine pass the test.
    pub fn evictions(&self, test: impl Fn(&Contract, NodeId) -> bool) -> Vec<Steering> {
        let mut evictions = Vec::new();
        for contract @ Contract { key, slots, .. } in self.iter() {
            let slots = slots.all().iter().filter(|slot| test(contract, slot.machine()));
            let attempts = slots.filter_map(|slot| slot.attempt);
            evictions.extend(attempts.map(|attempt| Steering { key: *key, attempt, wish: Wish::Stop }));
        }
        evictions
    }

    /// The CPUs that the member's guests hold in the site.
    pub fn cpus_of(&self, member: NodeId) -> u32 {
        self.guests().filter(|it| it.member == member).map(|it| it.cpus_on(|_| true)).sum()
    }

    /// Whether the owner's terms allow the contract one more slot there, beside those whose tasks have yet to end.
    pub fn may_grow(&self, context: &Context, key: ContractKey, machine: NodeId) -> bool {
        let Some(contract) = self.get(key).filter(|contract| contract.holder == Holder::Guest) else {
            return true;
        };
        let (lending, more) = (&context.lending, contract.order().needs.cpus);
        let shared = || {
            let sharing = self.guests().filter(|it| lending.shared_cpus(it.member).is_some());
            sharing.map(|it| it.cpus_on(|id| id == machine)).sum::<u32>()
        };
        lending.allowance(contract.member).is_none_or(|most| self.cpus_of(contract.member) + more <= most)
            && (machine != context.me
                || lending.shared_cpus(contract.member).is_none_or(|most| shared() + more <= most))
    }

    fn guests(&self) -> impl Iterator<Item = &Contract> {
        self.iter().filter(|contract| contract.holder == Holder::Guest)
    }

    pub fn outdate_targets(&mut self) {
        self.has_outdated_targets = true;
    }

    pub fn take_outdated_targets(&mut self) -> bool {
        std::mem::take(&mut self.has_outdated_targets)
    }

    pub fn note_freed_slot(&mut self, key: ContractKey) {
        self.has_freed_slots = true;
        self.changed.insert(key);
    }

    pub fn take_freed_slots(&mut self) -> bool {
        std::mem::take(&mut self.has_freed_slots)
    }

    pub fn mark_changed(&mut self, key: ContractKey) {
        self.changed.insert(key);
    }

    pub fn changed_with_unused_slots(&self) -> Vec<ContractKey> {
        let has_unused = |contract: &&Contract| contract.slots.all().iter().any(|slot| slot.is_unused);
        self.changed.iter().filter_map(|key| self.get(*key)).filter(has_unused).map(|it| it.key).collect()
    }

    pub fn take_changed(&mut self) -> BTreeSet<ContractKey> {
        std::mem::take(&mut self.changed)
    }
}

fn is_within_limits(order: &Order) -> bool {
    order.avoid.len() <= limits::AVOIDED_PLACES
        && order.needs.counted.len() <= limits::LABELS_PER_NODE
        && order.needs.cpus > 0
        && order.probe.as_ref().is_none_or(|probe| probe.command.len() <= limits::PROBE_BYTES)
}

#[cfg(test)]
mod tests {
    use potluck_proto::Favours;

    use super::*;
    use crate::seller::fixtures::{context, key_of, node, request, signed, ticket};
    use crate::timing::LEASE;

    fn with_guest() -> (Contracts, Context) {
        let (mut contracts, context) = (Contracts::default(), context());
        assert!(contracts.take_request(&context, node(1), signed(1, request(2))));
        assert!(contracts.take_outdated_targets());
        (contracts, context)
    }

    #[test]
    fn a_request_that_is_late_unsigned_or_altered_changes_nothing() {
        let (mut contracts, context) = with_guest();
        let (mut late, mut altered) = (request(9), request(9));
        late.serial.count -= 1;
        altered.order.priority += 1;
        for request in [signed(1, late), request(9), signed(2, request(9)), signed(1, altered)] {
            assert!(!contracts.take_request(&context, node(1), request));
        }
        assert_eq!(contracts.get(key_of(1)).unwrap().request.slots, 2);
    }

    #[test]
    fn a_request_that_comes_after_the_end_of_its_contract_does_not_open_it_again() {
        let (mut contracts, context) = with_guest();
        contracts.remove(key_of(1));
        let mut late = request(9);
        late.serial.count -= 1;
        assert!(!contracts.take_request(&context, node(1), signed(1, late)));
        assert!(contracts.take_request(&context, node(1), signed(1, request(2))));
    }

    #[test]
    fn a_renewal_extends_the_lease_and_calls_for_no_new_deal() {
        let (mut contracts, mut context) = with_guest();
        context.now = Time::ZERO + LEASE / 2;
        assert!(contracts.take_request(&context, node(1), signed(1, request(2))));
        contracts.expire_leases(Time::ZERO + LEASE);
        assert!(!contracts.take_outdated_targets());
        contracts.expire_leases(context.now + LEASE);
        assert!(contracts.take_outdated_targets() && contracts.get(key_of(1)).unwrap().is_over());
    }

    #[test]
    fn a_queue_takes_only_so_many_and_only_at_the_agreed_price() {
        let (mut contracts, _) = with_guest();
        assert!(!contracts.enqueue(node(1), Ticket { price: Favours(1), ..ticket(1) }));
        assert!(!contracts.enqueue(node(2), ticket(1)));
        let queued = (1..).take_while(|task| contracts.enqueue(node(1), ticket(*task))).count();
        assert_eq!(queued, limits::BACKLOG_PER_CONTRACT as usize);
    }
}
