//! Finds out who is in a grid that is about to be closed. Workers, clients and leaves answer no search, so each node
//! that is known is asked for those that it deals with.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use potluck_control::members::CandidateView;
use potluck_network::Network;
use potluck_proto::members::{Companion, MembersMessage};
use potluck_proto::{Card, NodeId, Time, limits};

use crate::driver::requester::Reply;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Candidates(pub BTreeMap<NodeId, CandidateView>);

impl Candidates {
    /// What is known first stays.
    pub fn add(&mut self, Companion { id, name, enforces }: Companion, named_by: Option<&str>) {
        let named_by = named_by.map(Into::into);
        let new = || CandidateView { name: String::new(), id, admin: false, enforces, named_by };
        let known = self.0.entry(id).or_insert_with(new);
        known.enforces = known.enforces.or(enforces);
        if known.name.is_empty() && potluck_config::check_name(&name).is_ok() {
            known.name = name;
        }
    }

    pub fn add_card(&mut self, card: &Card) {
        self.add(Companion { id: card.id, name: card.name.clone(), enforces: None }, None);
    }

    pub fn names(&self) -> impl Iterator<Item = (NodeId, &str)> {
        self.0.values().map(|it| (it.id, it.name.as_str()))
    }
}

#[derive(Default)]
pub struct Census(Option<Round>);

struct Round {
    candidates: Candidates,
    unheard: BTreeSet<NodeId>,
    until: Time,
    reply: Reply<Result<Candidates>>,
}

impl Census {
    pub fn begin(
        &mut self,
        now: Time,
        network: &Network,
        me: NodeId,
        mut candidates: Candidates,
        found: Vec<Card>,
        reply: Reply<Result<Candidates>>,
    ) {
        if self.0.is_some() {
            return reply.send(Err(anyhow!("another command is closing the grid just now")));
        }
        found.iter().for_each(|card| candidates.add_card(card));
        candidates.0.retain(|id, _| *id == me || network.admits(*id));
        let asked = candidates.0.values().filter(|it| it.id != me && it.enforces != Some(false));
        let unheard = BTreeSet::from_iter(asked.map(|it| it.id));
        unheard.iter().for_each(|id| network.send(*id, MembersMessage::AskCompanions.into()));
        self.0 = Some(Round { candidates, unheard, until: now + PATIENCE, reply });
    }

    pub fn note_connection(&mut self, peer: NodeId, enforces: bool) {
        let Some(Round { candidates, unheard, .. }) = &mut self.0 else { return };
        candidates.0.entry(peer).and_modify(|it| it.enforces = Some(enforces));
        unheard.retain(|id| enforces || *id != peer);
    }

    pub fn note_loss(&mut self, peer: NodeId) {
        self.0.iter_mut().for_each(|round| _ = round.unheard.remove(&peer));
    }

    pub fn take_answer(&mut self, from: NodeId, companions: Vec<Companion>) {
        let Some(Round { candidates, unheard, .. }) = &mut self.0 else { return };
        if let Some(name) =
            candidates.0.get(&from).filter(|_| unheard.remove(&from)).map(|it| it.name.clone())
        {
            companions.into_iter().take(limits::MEMBERS).for_each(|it| candidates.add(it, Some(&name)));
        }
    }

    pub fn end_if_done(&mut self, now: Time) {
        if let Some(round) = self.0.take_if(|round| round.unheard.is_empty() || round.until <= now) {
            round.reply.send(Ok(round.candidates));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.as_ref().map(|round| round.until)
    }
}
