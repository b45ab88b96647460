//! The list that a node enforces, if its owner has accepted one, and the lists that others have proposed.

use std::collections::BTreeSet;

use potluck_proto::members::{Bundle, Verdict};
use potluck_proto::{Hash, NodeId, limits};
use serde::{Deserialize, Serialize};

use crate::MemberList;

/// The default is that of an open grid. What it stores is its own frozen form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    list: Option<MemberList>,
    /// An admin whom the owner has accepted, and whose list has yet to come.
    awaited: Option<NodeId>,
    /// The same from the settings.
    #[serde(skip)]
    configured: Option<NodeId>,
    /// The latest is last.
    #[serde(skip)]
    proposed: Vec<MemberList>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Acceptance {
    /// That admin's list is now in force.
    Adopted,
    /// That admin's side of a dispute now stands.
    Upheld,
    Awaited,
    /// It is an admin of the list in force already.
    Unchanged,
    /// The list is frozen, and that admin is no side of the dispute.
    NoDisputant,
    /// It founded the list in force, and has been expelled from it.
    ExpelledFounder,
}

impl Membership {
    pub fn of(list: MemberList) -> Self {
        Self { list: Some(list), ..Self::default() }
    }

    pub fn list(&self) -> Option<&MemberList> {
        self.list.as_ref()
    }

    pub fn list_mut(&mut self) -> Option<&mut MemberList> {
        self.list.as_mut()
    }

    /// Those whose admins are members, as far as this node knows.
    pub fn proposed(&self) -> impl Iterator<Item = &MemberList> {
        self.proposed.iter().filter(|list| self.admits(list.founding().admin))
    }

    /// The accepted admin whose list has not been heard of.
    pub fn awaited(&self) -> Option<NodeId> {
        let founder = self.list().map(|list| list.founding().admin);
        self.configured.filter(|admin| Some(*admin) != founder).or(self.awaited)
    }

    /// The admin that the settings name.
    pub fn configured(&self) -> Option<NodeId> {
        self.configured
    }

    pub fn digest(&self) -> Option<Hash> {
        self.list().map(MemberList::digest)
    }

    pub fn verdict(&self, id: NodeId) -> Verdict {
        self.list().map_or(Verdict::Admitted, |list| list.verdict(id))
    }

    pub fn admits(&self, id: NodeId) -> bool {
        self.verdict(id) == Verdict::Admitted
    }

    pub fn bundle_for(&self, id: NodeId) -> Option<Bundle> {
        self.list()?.bundle_for(id)
    }

    /// Enforces this list from now on.
    pub fn adopt(&mut self, list: MemberList) {
        self.proposed.clear();
        (self.list, self.awaited) = (Some(list), None);
    }

    pub fn configure(&mut self, admin: Option<NodeId>) {
        self.configured = admin;
        self.adopt_awaited();
    }

    /// The owner's word that this key is an admin.
    pub fn accept(&mut self, admin: NodeId) -> Acceptance {
        let is_proposer = self.proposed.iter().any(|list| list.founding().admin == admin);
        match self.list.as_mut().filter(|_| !is_proposer) {
            Some(list) if list.disputants().contains(&admin) => {
                list.uphold(admin);
                Acceptance::Upheld
            }
            Some(list) if list.is_admin(admin) && list.is_frozen() => Acceptance::NoDisputant,
            Some(list) if list.is_admin(admin) => {
                self.awaited = None;
                Acceptance::Unchanged
            }
            Some(list) if list.founding().admin == admin => Acceptance::ExpelledFounder,
            _ => {
                self.awaited = Some(admin);
                if self.adopt_awaited() { Acceptance::Adopted } else { Acceptance::Awaited }
            }
        }
    }

    fn adopt_awaited(&mut self) -> bool {
        let of_admin = self.proposed.iter().filter(|list| Some(list.founding().admin) == self.awaited());
        let latest = of_admin.max_by_key(|list| list.founding().at).cloned();
        latest.map(|list| self.adopt(list)).is_some()
    }

    /// Takes in what the member or stranger `from` has sent. Each change bears a signature, so anyone may bring it.
    pub fn take(&mut self, from: NodeId, bundle: &Bundle) {
        let founding = bundle.founding;
        if let Some(known) =
            self.list.iter_mut().chain(&mut self.proposed).find(|it| it.founding() == founding)
        {
            return known.merge(bundle);
        }
        let in_force = self.list().map(MemberList::founding);
        let is_later = in_force.is_none_or(|it| founding.at > it.at);
        // An admin's earlier list would bring back those whom it has expelled.
        let is_accepted = self.awaited() == Some(founding.admin)
            && (is_later || in_force.is_some_and(|it| it.admin != founding.admin));
        if !(bundle.is_whole && (is_accepted || is_later && self.admits(from))) {
            return;
        }
        let Some(list) = MemberList::from_bundle(bundle, BTreeSet::new()) else { return };
        if is_accepted {
            return self.adopt(list);
        }
        self.proposed.retain(|it| it.founding().admin != founding.admin || it.founding().at > founding.at);
        if self.proposed.iter().all(|it| it.founding().admin != founding.admin) {
            self.proposed.drain(..self.proposed.len().saturating_sub(limits::PROPOSED_LISTS - 1));
            self.proposed.push(list);
        }
    }
}
