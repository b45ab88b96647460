//! What the owner lends to whom, and which member is behind each buyer.

use std::collections::BTreeMap;

use potluck_proto::message::trade::User;
use potluck_proto::{NodeId, Time, limits};

/// What differs for one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberTerms {
    /// The most that it may hold in the whole site.
    pub cpus: Option<u32>,
    pub network: Option<bool>,
}

/// This machine's listing offers the most that any member may have, and these terms share that out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LendingTerms {
    pub members: BTreeMap<NodeId, MemberTerms>,
    /// What the members with no term of their own get on this machine, all together.
    pub others: MemberTerms,
}

#[derive(Default)]
pub struct Lending {
    pub terms: LendingTerms,
    /// The member behind each connected passing key, and behind each client's user.
    passing: BTreeMap<NodeId, NodeId>,
    clients: BTreeMap<User, NodeId>,
    /// After an eviction, the most CPUs that a member may hold, and until when.
    held_back: BTreeMap<NodeId, (u32, Time)>,
}

impl Lending {
    pub fn note_passing(&mut self, key: NodeId, member: NodeId) {
        self.passing.insert(key, member);
    }

    pub fn lose_connection(&mut self, key: NodeId) {
        self.passing.remove(&key);
    }

    pub fn note_client(&mut self, user: User, member: NodeId) {
        self.clients.insert(user, member);
    }

    pub fn member_behind(&self, buyer: NodeId) -> NodeId {
        self.passing.get(&buyer).copied().unwrap_or(buyer)
    }

    pub fn client(&self, user: User) -> Option<NodeId> {
        self.clients.get(&user).copied()
    }

    pub fn hold_back(&mut self, now: Time, member: NodeId, cpus: u32) {
        let cpus = self.held_back.get(&member).map_or(cpus, |(before, _)| cpus.min(*before));
        self.held_back.insert(member, (cpus, now + limits::EVICTION_PAUSE));
    }

    /// Returns whether any member may have more from now on.
    pub fn end_pauses(&mut self, now: Time) -> bool {
        self.held_back.extract_if(.., |_, (_, until)| *until <= now).count() > 0
    }

    fn of(&self, member: NodeId) -> MemberTerms {
        self.terms.members.get(&member).copied().unwrap_or_default()
    }

    /// The most CPUs that the member may hold in the site just now.
    pub fn allowance(&self, member: NodeId) -> Option<u32> {
        self.of(member).cpus.into_iter().chain(self.held_back.get(&member).map(|(cpus, _)| *cpus)).min()
    }

    /// The CPUs of this machine that the member shares with the others, unless it has a term of its own.
    pub fn shared_cpus(&self, member: NodeId) -> Option<u32> {
        self.terms.others.cpus.filter(|_| self.of(member).cpus.is_none())
    }

    /// The most that the terms ever give the member on a machine, which `is_own` or else a worker.
    pub fn most_cpus(&self, member: NodeId, is_own: bool) -> u32 {
        self.of(member).cpus.or(self.terms.others.cpus.filter(|_| is_own)).unwrap_or(u32::MAX)
    }

    /// On a machine whose listing offers it.
    pub fn allows_network(&self, member: NodeId, is_own: bool) -> bool {
        self.of(member).network.or(self.terms.others.network.filter(|_| is_own)).unwrap_or(true)
    }
}
