//! A closed grid's admins. The first node founds it, and three visitors come and go. The first of those may be made
//! an admin, and goes on signing whatever it likes after it has been expelled.

use std::collections::BTreeSet;

use potluck_members::{MemberList, Membership};
use potluck_proto::members::Verdict;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::invariant::{Breaches, Invariant};
use crate::world::{Node, World};

pub(super) const VISITORS: usize = 3;
const FOUNDER: Node = Node(0);

/// With no visitors, the grid is open.
#[derive(Default)]
pub(super) struct Admins {
    pub visitors: Vec<Node>,
    /// What the founder has signed, all of which must hold in the end.
    admitted: BTreeSet<Node>,
    expelled: BTreeSet<Node>,
}

fn list(world: &World, node: Node) -> Option<&MemberList> {
    world.membership(node)?.list()
}

impl Admins {
    /// The last visitor is not on the list yet.
    pub fn close(world: &mut World, visitors: Vec<Node>) -> Self {
        let listed = world.nodes().filter(|node| Some(node) != visitors.last());
        let names = listed.clone().map(|node| (world.id(node), world.card(node).name.clone()));
        let list = MemberList::found(world.key(FOUNDER), 1, names.collect()).expect("the names are sound");
        world.nodes().for_each(|node| world.edit_membership(node, |_, _| ()));
        // Each of the others gets the list from a peer, as one of a fleet does.
        for node in listed {
            world.edit_membership(node, |membership, _| match node {
                FOUNDER => membership.adopt(list.clone()),
                _ => membership.configure(Some(list.founding().admin)),
            });
        }
        Self { visitors, ..Self::default() }
    }

    pub fn act(&mut self, world: &mut World) {
        let Some(&deputy) = self.visitors.first() else { return };
        let admin = if world.rng.random() { FOUNDER } else { deputy };
        let is_rogue = admin == deputy && self.expelled.contains(&deputy);
        let anyone = Node(world.rng.random_range(0..world.nodes().count()));
        let target =
            if is_rogue { anyone } else { *self.visitors.choose(&mut world.rng).expect("there are some") };
        let (id, choice) = (world.id(target), world.rng.random_range(0..4));
        let signed = world.edit_membership(admin, |membership, key| {
            let list = membership.list_mut()?;
            let outcome = match choice {
                0 if list.verdict(id) == Verdict::Unlisted => list.admit(key, id, "visitor".into(), None),
                1 | 2 => list.expel(key, id),
                _ => return None,
            };
            outcome.ok().map(|()| list.clone())
        });
        match (signed, choice) {
            (Some(list), 0) => {
                self.admitted.extend((admin == FOUNDER).then_some(target));
                world.edit_membership(target, |membership, _| *membership = Membership::of(list));
            }
            // It may only have found the member expelled already, by a change that will not stand.
            (Some(_), _) if admin == FOUNDER && target == deputy => _ = self.expelled.insert(target),
            (Some(_), _) => {}
            (None, _) => {
                let deputy = world.id(deputy);
                world.edit_membership(FOUNDER, |it, key| it.list_mut().map(|list| list.promote(key, deputy)));
            }
        }
    }

    /// The owners of frozen lists all choose the founder.
    pub fn choose(&self, world: &mut World) {
        let founder = world.id(FOUNDER);
        for node in world.nodes() {
            if list(world, node).is_some_and(MemberList::is_frozen) {
                world.edit_membership(node, |membership, _| membership.accept(founder));
            }
        }
    }

    pub fn check_guests(&self, world: &World, breaches: &mut Breaches) {
        for node in world.nodes().filter(|node| !self.visitors.is_empty() && world.spec(*node).site.is_none())
        {
            for buyer in world.processes(node).map(|(_, process)| world.node(process.launch.buyer)) {
                breaches.require(!world.has_cut_off(node, buyer), Invariant::NoExpelledGuest, || {
                    format!("n{} runs a task of n{}", node.0, buyer.0)
                });
            }
        }
    }

    pub fn check_lists(&self, world: &World, breaches: &mut Breaches) {
        let Some(founders) = list(world, FOUNDER) else { return };
        for node in world.nodes() {
            let verdict = founders.verdict(world.id(node));
            let is_right = match self.visitors.contains(&node) {
                false => verdict == Verdict::Admitted,
                true if self.expelled.contains(&node) => verdict == Verdict::Expelled,
                true => !self.admitted.contains(&node) || verdict != Verdict::Unlisted,
            };
            breaches.require(is_right, Invariant::ChangesHold, || format!("n{} is {verdict:?}", node.0));
            let agrees =
                list(world, node).is_some_and(|its| its.digest() == founders.digest() && !its.is_frozen());
            breaches.require(agrees || verdict != Verdict::Admitted, Invariant::ListsAgree, || {
                format!("n{} has another than n0", node.0)
            });
        }
    }
}
