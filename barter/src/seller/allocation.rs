//! Decides how many slots each contract should have, as if the machines were empty. The owner's tasks
//! come first, then the slots that gangs already hold, then the owner's gangs, then guests as the
//! negotiator picks them, then copies. Within one buyer, users share equally, and each user's
//! contracts go by priority and then by age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use potluck_proto::message::trade::{Order, User};
use potluck_proto::{Amounts, NodeId};
use potluck_resources::reservations::Holder;
use rand::Rng;

use super::Seller;
use super::contracts::{Contract, ContractKey};
use crate::context::Context;
use crate::policy::negotiator::{self, Claim};

/// What is left of a machine as slots are dealt.
struct Room {
    total: Amounts,
    lendable: Amounts,
    /// What is really unreserved, as opposed to not yet dealt.
    idle: Amounts,
}

struct Wanting<'a> {
    contract: &'a mut Contract,
    slots: u32,
    /// Slots that it has and that are not yet dealt to it again, by machine.
    held: BTreeMap<NodeId, u32>,
}

/// One buyer's contracts: for each user, the CPUs dealt and the contracts that want more.
#[derive(Default)]
struct Party<'a> {
    users: BTreeMap<User, (u32, VecDeque<Wanting<'a>>)>,
    unsatisfied: bool,
}

impl Seller {
    /// Sets every contract's targets. Returns whether guests compete, so that it is worth dealing
    /// again as their ranks and lots change.
    pub(super) fn deal(&mut self, context: &mut Context) -> bool {
        let rooms = self.machines.iter().map(|(&id, machine)| {
            let book = &machine.book;
            let idle = book.room(Holder::Owner);
            (id, Room { total: book.limit(Holder::Owner), lendable: book.limit(Holder::Guest), idle })
        });
        let mut rooms: BTreeMap<NodeId, Room> = rooms.collect();
        let mut contracts: Vec<(&ContractKey, &mut Contract)> = self.contracts.iter_mut().collect();
        contracts.sort_by_key(|(_, contract)| {
            (Reverse(contract.request.order.priority), contract.request.oldest_job)
        });
        let (mut firsts, mut copies) = (BTreeMap::<NodeId, Party>::new(), BTreeMap::<NodeId, Party>::new());
        let mut owner = Party::default();
        for (key, contract) in contracts {
            contract.targets.clear();
            let slots = contract.demand(context);
            let Order { spare, gang, .. } = contract.request.order;
            if slots > 0 && key.buyer == context.me && !spare && !gang {
                owner.add(contract, slots);
            } else if slots > 0 {
                let parties = if spare { &mut copies } else { &mut firsts };
                parties.entry(key.buyer).or_default().add(contract, slots);
            }
        }
        while owner.take_slots(context.me, &mut rooms, u32::MAX).is_some() {}
        firsts.values_mut().for_each(|party| party.keep_gang_slots(context.me, &mut rooms));
        let contended = deal_among(context, firsts, &mut rooms);
        deal_among(context, copies, &mut rooms);
        contended
    }
}

fn deal_among(
    context: &mut Context,
    mut parties: BTreeMap<NodeId, Party>,
    rooms: &mut BTreeMap<NodeId, Room>,
) -> bool {
    if let Some(mut owner) = parties.remove(&context.me) {
        while owner.take_slots(context.me, rooms, u32::MAX).is_some() {}
    }
    let several = parties.len() > 1;
    let mut claims: Vec<Claim> = parties
        .iter()
        .map(|(&buyer, party)| Claim {
            rank: context.ledger.rank(buyer),
            cpus: party.cpus(),
            lot: context.rng.next_u64(),
        })
        .collect();
    let mut guests: Vec<Party> = parties.into_values().collect();
    let mut demand = Amounts::default();
    guests.iter().flat_map(Party::wanting).for_each(|wanting| demand.add(&wanting.demand()));
    let is_ample = rooms.values().all(|room| room.total.least(&room.lendable).fits(&demand) > 0);
    let (mut lent, mut unsatisfied) = (false, false);
    while let Some(index) = negotiator::of(context.settings.negotiator).pick(&claims) {
        // Where no guest's slot can cost another one, the order of the picks makes no difference.
        let most = if is_ample || claims.len() == 1 { u32::MAX } else { 1 };
        if let Some(cpus) = guests[index].take_slots(context.me, rooms, most) {
            claims[index].cpus += cpus;
            lent = true;
        } else if rooms.values().all(|room| room.total.cpus.min(room.lendable.cpus) == 0) {
            unsatisfied |=
                guests.iter().any(|guest| guest.unsatisfied || guest.wanting().any(|its| its.slots > 0));
            break;
        } else {
            claims.swap_remove(index);
            unsatisfied |= guests.swap_remove(index).unsatisfied;
        }
    }
    several && lent && unsatisfied
}

impl<'a> Party<'a> {
    fn add(&mut self, contract: &'a mut Contract, slots: u32) {
        let mut held = BTreeMap::new();
        for slots in contract.slots.chunk_by(|a, b| a.machine == b.machine) {
            *held.entry(slots[0].machine).or_default() += slots.len() as u32;
        }
        let (_, queue) = self.users.entry(contract.request.order.user).or_default();
        queue.push_back(Wanting { contract, slots, held });
    }

    fn wanting(&self) -> impl Iterator<Item = &Wanting<'a>> {
        self.users.values().flat_map(|(_, queue)| queue)
    }

    fn cpus(&self) -> u32 {
        self.users.values().map(|(cpus, _)| cpus).sum()
    }

    /// A gang could never complete its slots if those that it has went by each new lot.
    fn keep_gang_slots(&mut self, me: NodeId, rooms: &mut BTreeMap<NodeId, Room>) {
        for (cpus, queue) in self.users.values_mut() {
            for wanting in queue.iter_mut().filter(|wanting| wanting.contract.request.order.gang) {
                for _ in 0..wanting.slots.min(wanting.contract.slots.len() as u32) {
                    if wanting.place(me, rooms, 1) > 0 {
                        *cpus += wanting.contract.request.order.needs.cpus;
                    }
                }
            }
        }
    }

    /// Deals this buyer up to `most` slots, and returns their CPUs. A contract that does not fit is passed over.
    fn take_slots(&mut self, me: NodeId, rooms: &mut BTreeMap<NodeId, Room>, most: u32) -> Option<u32> {
        let most = if self.users.len() > 1 { 1 } else { most };
        loop {
            let waiting = self.users.values_mut().filter(|(_, queue)| !queue.is_empty());
            let (cpus, queue) = waiting.min_by_key(|(cpus, _)| *cpus)?;
            let wanting = queue.front_mut()?;
            if wanting.slots > 0
                && let placed @ 1.. = wanting.place(me, rooms, most)
            {
                let dealt = wanting.contract.request.order.needs.cpus * placed;
                *cpus += dealt;
                return Some(dealt);
            }
            self.unsatisfied |= wanting.slots > 0;
            queue.pop_front();
        }
    }
}

impl Wanting<'_> {
    fn demand(&self) -> Amounts {
        self.contract.request.order.needs.times(self.slots)
    }

    /// Prefers a machine where it already has the slot, then one where nobody need give way, then
    /// the peer's own. Takes up to `most` slots there, for as long as that machine stays the best.
    fn place(&mut self, me: NodeId, rooms: &mut BTreeMap<NodeId, Room>, most: u32) -> u32 {
        let Contract { request, holder, machines, targets, .. } = &mut *self.contract;
        let (needs, guest) = (&request.order.needs, *holder == Holder::Guest);
        let is_held = |id: &NodeId| self.held.get(id).is_some_and(|&held| held > 0);
        let best = rooms
            .iter_mut()
            .filter(|(id, room)| machines.contains(id) && room.total.fits(needs) > 0)
            .filter(|(_, room)| !guest || room.lendable.fits(needs) > 0)
            .max_by_key(|(id, room)| (is_held(id), room.idle.fits(needs) > 0, **id == me));
        let Some((&id, room)) = best else { return 0 };
        let held = self.held.get_mut(&id).filter(|held| **held > 0);
        let mut count = most.min(self.slots);
        if count > 1 {
            let alike = held.as_deref().copied().unwrap_or_else(|| room.idle.fits(needs));
            let lendable = guest.then(|| room.lendable.fits(needs));
            count = lendable
                .into_iter()
                .chain((alike > 0).then_some(alike))
                .fold(count.min(room.total.fits(needs)), u32::min);
        }
        let taken = needs.times(count);
        room.total.subtract(&taken);
        if guest {
            room.lendable.subtract(&taken);
        }
        match held {
            Some(held) => *held -= count,
            None => room.idle.subtract(&taken),
        }
        *targets.entry(id).or_default() += count;
        self.slots -= count;
        count
    }
}
