//! Gathers from the driver's parts which other nodes this one knows, and what they are called.

use std::collections::BTreeMap;

use potluck_engine::barter::Barter;
use potluck_proto::members::Companion;
use potluck_proto::message::site::Launch;
use potluck_proto::message::trade::User;
use potluck_proto::settings::Workers;
use potluck_proto::{Card, NodeId, RunId};

use super::connections::Connections;
use super::engine::ClockedEngine;
use super::grid::Grid;
use super::members::Candidates;
use super::profile::Profile;

/// The other homes that have handed jobs to this node, each with its name and the user that stands for it.
pub type Clients = BTreeMap<NodeId, (String, User)>;

pub struct Acquaintances<'a> {
    pub profile: &'a Profile,
    pub engine: &'a ClockedEngine,
    pub grid: Option<&'a Grid>,
    pub connections: &'a Connections,
    pub clients: &'a Clients,
}

impl Acquaintances<'_> {
    /// Those that could be dialled. The ledger's others were passing keys.
    pub fn cards(&self) -> Vec<Card> {
        let known = self.engine.inner.as_peer().map(|peer| peer.discovery().known()).unwrap_or_default();
        let traded =
            self.engine.barter().into_iter().flat_map(Barter::accounts).map(|account| account.card.clone());
        known
            .into_iter()
            .map(|peer| peer.card)
            .chain(traded)
            .filter(|card| !card.addresses.is_empty())
            .collect()
    }

    /// Those that are connected, its clients, and those that its settings admit as workers or clients.
    pub fn companions(&self) -> Vec<Companion> {
        let connected = self.connections.members().map(|(id, card)| Companion {
            id,
            name: card.name.clone(),
            enforces: self.grid.map(|grid| grid.network.knows_lists(card.id)),
        });
        let config = &self.profile.config;
        let listed = [&config.barter.workers, &config.node.clients].into_iter().flat_map(|ids| match ids {
            Workers::Listed(ids) => Vec::from_iter(ids.iter().map(|id| (*id, String::new()))),
            Workers::Any => Vec::new(),
        });
        let apart = self.clients.iter().map(|(id, (name, _))| (*id, name.clone())).chain(listed);
        let all = connected.chain(apart.map(|(id, name)| Companion { id, name, enforces: None }));
        let is_listed = |id| self.grid.is_none_or(|grid| grid.members.list().admits(id));
        all.filter(|it| is_listed(it.id) && !config.grid.deny.contains(&it.id)).collect()
    }

    /// In a closed grid, its members by the names that they were admitted with.
    pub fn all(&self) -> Candidates {
        let (mut all, own) = (Candidates::default(), &self.profile.card);
        all.add(Companion { id: own.id, name: own.name.clone(), enforces: Some(true) }, None);
        let membership = self.grid.map(|grid| grid.members.list().lock().clone()).unwrap_or_default();
        for (id, member) in membership.list().into_iter().flat_map(|list| list.current()) {
            all.add(Companion { id, name: member.name.clone(), enforces: None }, None);
        }
        self.companions().into_iter().for_each(|companion| all.add(companion, None));
        self.cards().iter().for_each(|card| all.add_card(card));
        all.0.retain(|id, _| *id == own.id || membership.admits(*id));
        all
    }

    /// The member that a run is for, and its name, unless it is the owner's own.
    pub fn guest_of(&self, run: RunId, launch: &Launch) -> Option<(NodeId, String)> {
        let member = self.engine.barter().map_or(Some(launch.buyer), |barter| barter.guest_of(run));
        let member = member.filter(|_| launch.guest)?;
        let peer = if launch.buyer == self.profile.card.id { member } else { launch.buyer };
        Some((member, self.name_of(member, peer)))
    }

    /// `peer` is the key that the member has come under. It is asked for each guest, and so searches nothing.
    pub fn name_of(&self, member: NodeId, peer: NodeId) -> String {
        let listed = || Some(self.grid?.members.list().lock().list()?.get(member)?.name.clone());
        let of_client = || self.clients.get(&member).map(|(name, _)| name.clone());
        let connected = || self.connections.is_connected(peer).then(|| self.connections.name_of(peer));
        let traded = || Some(self.engine.barter()?.card(peer)?.name.clone());
        let name = listed().or_else(of_client).or_else(connected).or_else(traded);
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| member.to_string())
    }
}
