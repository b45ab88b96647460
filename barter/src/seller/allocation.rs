//! Decides how many slots each contract should have, as if the machines were empty. The owner's tasks
//! come first, then the slots that gangs already hold, then the owner's gangs, then guests as the
//! negotiator picks them, then copies. Within one buyer, users share equally, and each user's
//! contracts go by priority and then by age.
//!
//! Of the gangs that wait for more, only one is dealt with the rest, and the others get what is left. Every seller
//! chooses the same one, so slots that come free together start a job, and are not split among several.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use potluck_proto::message::trade::{Order, User};
use potluck_proto::{Amounts, NodeId, Time};
use potluck_resources::reservations::Holder;
use rand::Rng;

use super::contract::Contract;
use super::contracts::Contracts;
use super::machines::Machines;
use crate::context::{Context, is_due};
use crate::policy::negotiator::{self, Claim};
use crate::timing::REVIEW;

#[derive(Default)]
pub struct Allocation {
    /// While guests compete, slots are dealt again as their ranks and lots change.
    next_deal: Option<Time>,
}

/// What is left as slots are dealt.
struct Rooms {
    machines: BTreeMap<NodeId, Room>,
    /// Of the CPUs that the owner allows the members who have a limit of their own.
    allowances: BTreeMap<NodeId, u32>,
    /// Of the CPUs that the others share on the peer's own machine.
    shared_cpus: u32,
}

/// What is left of a machine as slots are dealt.
struct Room {
    total: Amounts,
    lendable: Amounts,
    /// What is really unreserved, as opposed to not yet dealt.
    idle: Amounts,
}

/// The slots that one contract has yet to be dealt.
struct Demand<'a> {
    contract: &'a mut Contract,
    slots: u32,
    /// Slots that it has and that are not yet dealt to it again, by machine.
    held: BTreeMap<NodeId, u32>,
    takes_shared_cpus: bool,
}

/// One buyer's contracts: for each user, the CPUs dealt and the contracts that want more.
#[derive(Default)]
struct Party<'a> {
    users: BTreeMap<User, (u32, VecDeque<Demand<'a>>)>,
    unsatisfied: bool,
}

impl Allocation {
    /// Returns whether it has set the contracts' targets anew.
    pub fn deal_if_due(
        &mut self,
        context: &mut Context,
        contracts: &mut Contracts,
        machines: &Machines,
    ) -> bool {
        let is_outdated = contracts.take_outdated_targets();
        if !(is_due(&mut self.next_deal, context.now) || is_outdated) {
            return false;
        }
        let contended = deal(context, contracts, machines);
        self.next_deal = contended.then(|| context.now + context.stretched(REVIEW));
        true
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_deal
    }
}

/// Sets every contract's targets, and returns whether guests compete.
fn deal(context: &mut Context, contracts: &mut Contracts, machines: &Machines) -> bool {
    let rooms = machines.iter().map(|(id, machine)| {
        let book = machine.book();
        let idle = book.room(Holder::Owner);
        (id, Room { total: book.limit(Holder::Owner), lendable: book.limit(Holder::Guest), idle })
    });
    let lending = &context.lending;
    let allowance = |contract: &Contract| Some((contract.member, lending.allowance(contract.member)?));
    let mut rooms = Rooms {
        machines: rooms.collect(),
        allowances: contracts.iter().filter_map(allowance).collect(),
        shared_cpus: lending.terms.others.cpus.unwrap_or(u32::MAX),
    };
    let mut contracts: Vec<&mut Contract> = contracts.iter_mut().collect();
    contracts.sort_by_key(|contract| (Reverse(contract.order().priority), contract.request.oldest_job));
    let (mut firsts, mut copies) = (Parties::new(), Parties::new());
    let mut owner = Party::default();
    for contract in contracts {
        contract.slots.targets.clear();
        let (buyer, slots) = (contract.key.buyer, contract.demand(context));
        let Order { spare, gang, .. } = *contract.order();
        let is_guest = contract.holder == Holder::Guest;
        if slots > 0 && !is_guest && !spare && !gang {
            owner.add(contract, slots, false);
        } else if slots > 0 {
            let parties = if spare { &mut copies } else { &mut firsts };
            let takes_shared_cpus = is_guest && lending.shared_cpus(contract.member).is_some();
            parties.entry((buyer, is_guest)).or_default().add(contract, slots, takes_shared_cpus);
        }
    }
    while owner.take_slots(context.me, &mut rooms, u32::MAX).is_some() {}
    firsts.values_mut().for_each(|party| party.keep_gang_slots(context.me, &mut rooms));
    let later_gangs = set_later_gangs_aside(context, machines, &mut firsts);
    let contended = deal_among(context, firsts, &mut rooms);
    for mut demand in later_gangs {
        while demand.slots > 0 && demand.place(context.me, &mut rooms, u32::MAX) > 0 {}
    }
    deal_among(context, copies, &mut rooms);
    contended
}

/// By buyer, and by whether they are guests, as this node's clients are.
type Parties<'a> = BTreeMap<(NodeId, bool), Party<'a>>;

/// Takes out the waiting gangs that do not have the best lot, and returns them in the order of theirs.
fn set_later_gangs_aside<'a>(
    context: &Context,
    machines: &Machines,
    parties: &mut Parties<'a>,
) -> Vec<Demand<'a>> {
    let lot = |demand: &Demand| demand.contract.lot(context, machines).filter(|_| demand.slots > 0);
    let best = parties.values().flat_map(Party::demands).filter_map(lot).min();
    let mut later = Vec::new();
    for (_, queue) in
        parties.values_mut().flat_map(|party| party.users.values_mut()).filter(|_| best.is_some())
    {
        let behind: VecDeque<_>;
        (behind, *queue) = std::mem::take(queue).into_iter().partition(|demand| lot(demand) > best);
        later.extend(behind);
    }
    later.sort_by_cached_key(lot);
    later
}

fn deal_among(context: &mut Context, mut parties: Parties, rooms: &mut Rooms) -> bool {
    if let Some(mut owner) = parties.remove(&(context.me, false)) {
        while owner.take_slots(context.me, rooms, u32::MAX).is_some() {}
    }
    let several = parties.len() > 1;
    let mut claims: Vec<Claim> = parties
        .iter()
        .map(|(&(buyer, _), party)| Claim {
            rank: context.ledger.rank(buyer),
            cpus: party.cpus(),
            lot: context.rng.next_u64(),
        })
        .collect();
    let mut guests: Vec<Party> = parties.into_values().collect();
    let mut wanted = Amounts::default();
    guests.iter().flat_map(Party::demands).for_each(|demand| wanted.add(&demand.amounts()));
    let is_ample = rooms.machines.values().all(|room| room.total.least(&room.lendable).fits(&wanted) > 0)
        && wanted.cpus <= rooms.shared_cpus;
    let (mut lent, mut unsatisfied) = (false, false);
    while let Some(index) = negotiator::of(context.settings.negotiator).pick(&claims) {
        // Where no guest's slot can cost another one, the order of the picks makes no difference.
        let most = if is_ample || claims.len() == 1 { u32::MAX } else { 1 };
        if let Some(cpus) = guests[index].take_slots(context.me, rooms, most) {
            claims[index].cpus += cpus;
            lent = true;
        } else if rooms.machines.values().all(|room| room.total.cpus.min(room.lendable.cpus) == 0) {
            unsatisfied |=
                guests.iter().any(|guest| guest.unsatisfied || guest.demands().any(|its| its.slots > 0));
            break;
        } else {
            claims.swap_remove(index);
            unsatisfied |= guests.swap_remove(index).unsatisfied;
        }
    }
    several && lent && unsatisfied
}

impl<'a> Party<'a> {
    fn add(&mut self, contract: &'a mut Contract, slots: u32, takes_shared_cpus: bool) {
        let mut held = BTreeMap::new();
        for slots in contract.slots.all().chunk_by(|a, b| a.machine() == b.machine()) {
            *held.entry(slots[0].machine()).or_default() += slots.len() as u32;
        }
        let (_, queue) = self.users.entry(contract.order().user).or_default();
        queue.push_back(Demand { contract, slots, held, takes_shared_cpus });
    }

    fn demands(&self) -> impl Iterator<Item = &Demand<'a>> {
        self.users.values().flat_map(|(_, queue)| queue)
    }

    fn cpus(&self) -> u32 {
        self.users.values().map(|(cpus, _)| cpus).sum()
    }

    /// A gang could never complete its slots if those that it has went by each new lot.
    fn keep_gang_slots(&mut self, me: NodeId, rooms: &mut Rooms) {
        for (cpus, queue) in self.users.values_mut() {
            for demand in queue.iter_mut().filter(|demand| demand.contract.order().gang) {
                for _ in 0..demand.slots.min(demand.contract.slots.all().len() as u32) {
                    if demand.place(me, rooms, 1) > 0 {
                        *cpus += demand.contract.order().needs.cpus;
                    }
                }
            }
        }
    }

    /// Deals this buyer up to `most` slots, and returns their CPUs. A contract that does not fit is passed over.
    fn take_slots(&mut self, me: NodeId, rooms: &mut Rooms, most: u32) -> Option<u32> {
        let most = if self.users.len() > 1 { 1 } else { most };
        loop {
            let waiting = self.users.values_mut().filter(|(_, queue)| !queue.is_empty());
            let (cpus, queue) = waiting.min_by_key(|(cpus, _)| *cpus)?;
            let demand = queue.front_mut()?;
            if demand.slots > 0
                && let placed @ 1.. = demand.place(me, rooms, most)
            {
                let dealt = demand.contract.order().needs.cpus * placed;
                *cpus += dealt;
                return Some(dealt);
            }
            self.unsatisfied |= demand.slots > 0;
            queue.pop_front();
        }
    }
}

impl Demand<'_> {
    fn amounts(&self) -> Amounts {
        self.contract.order().needs.times(self.slots)
    }

    /// Prefers a machine where it has a suspended task, which resumes nowhere else; then one where it
    /// already has the slot, then one where nobody need give way, then the peer's own.
    /// Takes up to `most` slots there, for as long as that machine stays the best.
    fn place(&mut self, me: NodeId, rooms: &mut Rooms, most: u32) -> u32 {
        let Contract { request, holder, member, matches, slots, .. } = &mut *self.contract;
        let (needs, guest) = (&request.order.needs, *holder == Holder::Guest);
        let is_held = |id: &NodeId| self.held.get(id).is_some_and(|&held| held > 0);
        let slots_in = |cpus: u32| cpus / needs.cpus.max(1);
        let allowance = rooms.allowances.get_mut(member).filter(|_| guest);
        let allowed = allowance.as_deref().copied().map_or(u32::MAX, slots_in);
        let is_shared = |id: NodeId| self.takes_shared_cpus && id == me;
        let allowed_on = |id| if is_shared(id) { allowed.min(slots_in(rooms.shared_cpus)) } else { allowed };
        let best = rooms
            .machines
            .iter_mut()
            .filter(|(id, room)| matches.contains(**id) && allowed_on(**id) > 0 && room.total.fits(needs) > 0)
            .filter(|(_, room)| !guest || room.lendable.fits(needs) > 0)
            .max_by_key(|(id, room)| {
                (is_held(id) && slots.has_suspended(**id), is_held(id), room.idle.fits(needs) > 0, **id == me)
            });
        let Some((&id, room)) = best else { return 0 };
        let held = self.held.get_mut(&id).filter(|held| **held > 0);
        let mut count = most.min(self.slots).min(allowed_on(id));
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
        allowance
            .into_iter()
            .chain(is_shared(id).then_some(&mut rooms.shared_cpus))
            .for_each(|left| *left -= taken.cpus);
        match held {
            Some(held) => *held -= count,
            None => room.idle.subtract(&taken),
        }
        *slots.targets.entry(id).or_default() += count;
        self.slots -= count;
        count
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::message::trade::Request;

    use super::*;
    use crate::seller::fixtures::{Scene, key_of, node, request};

    /// The targets of the owner and of two guests on a machine of six CPUs, and whether another deal is due.
    fn targets(requests: [Request; 3]) -> ([u32; 3], bool) {
        let (mut scene, mut allocation) = (Scene::new(6), Allocation::default());
        (0..).zip(requests).for_each(|(buyer, request)| scene.ask(buyer, request));
        let Scene { context, contracts, machines } = &mut scene;
        assert!(allocation.deal_if_due(context, contracts, machines));
        assert!(!allocation.deal_if_due(context, contracts, machines));
        let target = |buyer| contracts.get(key_of(buyer)).unwrap().slots.target(node(0));
        ([0, 1, 2].map(target), allocation.next_deadline().is_some())
    }

    #[test]
    fn strangers_share_what_the_owner_leaves_and_are_dealt_again_only_if_they_compete() {
        assert_eq!(targets([request(2), request(9), request(9)]), ([2, 2, 2], true));
        assert_eq!(targets([request(2), request(3), request(1)]), ([2, 3, 1], false));
    }

    #[test]
    fn copies_get_only_what_nobody_else_wants_even_the_owners() {
        let mut copies = request(9);
        copies.order.spare = true;
        assert_eq!(targets([copies, request(3), request(2)]).0, [1, 3, 2]);
    }
}
