//! The external queue: standing requests, their leases, and the grants that answer them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use potluck_proto::message::TradeMessage;
use potluck_proto::message::probe::Verdict;
use potluck_proto::message::trade::{self, Grant, OrderId, Place, Request};
use potluck_proto::{AttemptId, Favours, NodeId, Signature, Time, limits};
use potluck_resources::reservations::Holder;

use super::Seller;
use super::probes::Question;
use super::slots::Slot;
use crate::context::Context;
use crate::timing::LEASE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContractKey {
    pub buyer: NodeId,
    pub id: OrderId,
}

pub struct Contract {
    /// The latest one. When its lease runs out, it asks for no slots.
    pub request: Request,
    pub holder: Holder,

    pub expires: Time,
    /// A machine that has once met the requirement stays, or a requirement on free resources would
    /// fail as soon as the first task used them.
    pub machines: BTreeSet<NodeId>,
    /// Machines that suit it, if its probe passes there.
    pub probing: BTreeSet<NodeId>,
    /// How many slots it should have on each machine.
    pub targets: BTreeMap<NodeId, u32>,
    pub slots: Vec<Slot>,
    /// Attempts that wait for a slot or for their inputs.
    pub queue: VecDeque<AttemptId>,
    signature: Option<Signature>,
    announced: Option<Grant>,
}

impl Contract {
    pub fn forget_machine(&mut self, machine: NodeId) {
        self.machines.remove(&machine);
    }

    pub fn target(&self, machine: NodeId) -> u32 {
        self.targets.get(&machine).copied().unwrap_or(0)
    }

    /// Slots that hold CPUs.
    pub fn active(&self, machine: NodeId) -> u32 {
        self.slots.iter().filter(|slot| slot.machine == machine && !slot.suspended).count() as u32
    }

    /// The slots that will take another task.
    pub fn granted(&self) -> u32 {
        let lasting = self.targets.iter().map(|(&machine, &target)| self.active(machine).min(target));
        lasting.sum::<u32>().min(self.request.slots)
    }

    /// Whether its slots have work for some turns, so that the buyer need not hear of each task at once.
    pub fn is_well_stocked(&self) -> bool {
        self.queue.len() > 2 * self.slots.len()
    }

    pub fn asking_price(&self, context: &Context) -> Favours {
        if self.holder == Holder::Owner { Favours::ZERO } else { context.settings.price }
    }

    /// How many slots to deal it. A request at an outdated price gets none.
    pub fn demand(&self, context: &Context) -> u32 {
        if self.request.price == self.asking_price(context) { self.request.slots } else { 0 }
    }

    /// Makes the next grant go out even if it says nothing new.
    pub fn repeat_grant(&mut self) {
        self.announced = None;
    }
}

fn terms_of(buyer: NodeId, seller: NodeId, request: &Request) -> trade::Contract<'_> {
    let Request { id, order, price, serial, .. } = request;
    trade::Contract { buyer, seller, life: serial.life, id: *id, order, price: *price }
}

fn has_same_terms(a: &Request, b: &Request) -> bool {
    (&a.order, a.price, a.serial.life, a.signature) == (&b.order, b.price, b.serial.life, b.signature)
}

impl Seller {
    pub fn take_request(&mut self, context: &mut Context, buyer: NodeId, request: Request) {
        let key = ContractKey { buyer, id: request.id };
        let known = self.contracts.get(&key).map(|contract| &contract.request);
        if known.is_some_and(|known| {
            known.serial.life == request.serial.life && known.serial.count > request.serial.count
        }) {
            return;
        }
        let agreed = known.is_some_and(|known| has_same_terms(known, &request));
        if let Err(fault) = self.check(context, key, &request, agreed) {
            return tracing::warn!(from = %buyer, "refused a supplying request: {fault}");
        }
        self.hear_from(context, buyer).transient = request.transient;
        self.stale_targets |= !agreed
            || self.contracts.get(&key).is_some_and(|known| {
                (known.request.slots, known.request.oldest_job) != (request.slots, request.oldest_job)
            });

        let contract = self.contracts.entry(key).or_insert_with(|| Contract {
            request: request.clone(),
            holder: if buyer == context.me { Holder::Owner } else { Holder::Guest },

            expires: context.now,
            machines: BTreeSet::new(),
            probing: BTreeSet::new(),
            targets: BTreeMap::new(),
            slots: Vec::new(),
            queue: VecDeque::new(),
            signature: None,
            announced: None,
        });
        if !agreed {
            contract.signature = None;
        }
        contract.request = request;
        contract.expires = context.now + context.stretched(LEASE);
        contract.repeat_grant();
        self.match_machines(context, key);
    }

    fn check(
        &self,
        context: &Context,
        key: ContractKey,
        request: &Request,
        agreed: bool,
    ) -> Result<(), &'static str> {
        let (order, known) = (&request.order, self.contracts.get(&key));
        let others = ContractKey { id: OrderId(0), ..key }..=ContractKey { id: OrderId(u64::MAX), ..key };
        if key.buyer == context.me {
            Ok(())
        } else if request.slots > limits::SLOTS_PER_REQUEST
            || order.avoid.len() > limits::AVOIDED_PLACES
            || order.needs.counted.len() > limits::LABELS_PER_NODE
            || order.needs.cpus == 0
            || order.probe.as_ref().is_some_and(|probe| probe.command.len() > limits::PROBE_BYTES)
        {
            Err("it is outside the limits")
        } else if known.is_some_and(|known| known.request.order != *order) {
            Err("it alters the order of a standing contract")
        } else if known.is_none() && self.contracts.range(others).count() >= limits::CONTRACTS_PER_BUYER {
            Err("the buyer has too many contracts here")
        } else if !agreed && !terms_of(key.buyer, context.me, request).is_signed(key.buyer, request.signature)
        {
            Err("its contract is not signed by the sender, or was altered")
        } else {
            Ok(())
        }
    }

    /// Adds the machines that have come to suit the contract.
    pub(super) fn match_machines(&mut self, context: &Context, key: ContractKey) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        let (order, mut questions) = (&contract.request.order, Vec::new());
        contract.probing.clear();
        for (&id, machine) in &self.machines {
            if contract.machines.contains(&id)
                || order.avoid.contains(&Place { seller: context.me, machine: id })
                || (order.home && (id != context.me || contract.holder == Holder::Guest))
            {
                continue;
            }
            let listing = machine.listing();
            let guest = contract.holder == Holder::Guest || order.user != trade::User::Owner;
            if order.require.as_ref().is_none_or(|require| require.matches(&listing))
                && (listing.network || !order.network || !guest)
            {
                match &order.probe {
                    None => self.stale_targets |= contract.machines.insert(id),
                    Some(probe)
                        if (contract.request.slots > 0 || order.gang)
                            && machine.book.limit(contract.holder).fits(&order.needs) > 0 =>
                    {
                        questions.push(Question {
                            machine: id,
                            probe: probe.clone(),
                            guest,
                            network: order.network,
                        });
                    }
                    Some(_) => {}
                }
            }
        }
        for question in questions {
            let (id, verdict) = (question.machine, self.verdict(context, key.buyer, question));
            let Some(contract) = self.contracts.get_mut(&key) else { return };
            match verdict {
                Verdict::Passed => self.stale_targets |= contract.machines.insert(id),
                Verdict::Pending | Verdict::Throttled => drop(contract.probing.insert(id)),
                Verdict::Failed(_) | Verdict::Refused => {}
            }
        }
        self.touched.insert(key);
    }

    pub(super) fn expire_leases(&mut self, context: &Context) {
        for (key, contract) in &mut self.contracts {
            if contract.expires <= context.now && contract.request.slots > 0 {
                contract.request.slots = 0;
                self.stale_targets = true;
                self.touched.insert(*key);
            }
        }
    }

    /// Tells the buyer how many slots it has, if that is news, and closes a contract that is over.
    pub(super) fn announce(&mut self, context: &mut Context, key: ContractKey) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        let (request, price) = (&contract.request, contract.asking_price(context));
        if price != request.price {
            contract.signature = None;
        } else if contract.signature.is_none() && contract.holder == Holder::Guest {
            contract.signature = Some(terms_of(key.buyer, context.me, request).sign(&context.key));
        }
        let machines = contract.machines.union(&contract.probing).filter_map(|id| self.machines.get(id));
        let capacity =
            machines.map(|machine| machine.book.limit(contract.holder).fits(&request.order.needs)).sum();
        let (slots, signature) = (contract.granted(), contract.signature);
        let grant = Grant { id: key.id, serial: request.serial, slots, capacity, price, signature };
        if contract.announced.as_ref() != Some(&grant) {
            contract.announced = Some(grant.clone());
            context.out.send(key.buyer, TradeMessage::Grant(grant));
        }
        // A rank must not wait for a slot that another holds, which may be waiting for it.
        let empty = contract.slots.iter().filter(|slot| slot.attempt.is_none()).count();
        if slots == 0 || (contract.request.order.gang && contract.queue.len() > empty) {
            self.return_queue(context, key);
        }
        if self
            .contracts
            .get(&key)
            .is_some_and(|contract| contract.request.slots == 0 && contract.slots.is_empty())
        {
            self.contracts.remove(&key);
        }
    }
}
