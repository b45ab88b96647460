//! The attempts at each seller, by order and by stage.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::trade::OrderId;
use potluck_proto::{AttemptId, JobId, NodeId};

use super::attempt::{Attempt, Stage};

/// How many attempts of one order are at one seller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub waiting: u32,
    pub retracting: u32,
    pub running: u32,
    pub suspended: u32,
    /// Of any of them.
    pub oldest_job: Option<JobId>,
}

#[derive(Default)]
pub struct Loads(BTreeMap<(NodeId, OrderId), ByStage>);

#[derive(Default)]
struct ByStage([BTreeSet<AttemptId>; Stage::Ended as usize + 1]);

impl ByStage {
    fn at(&self, stage: Stage) -> &BTreeSet<AttemptId> {
        &self.0[stage as usize]
    }

    fn load(&self) -> Load {
        let count = |stage| self.at(stage).len() as u32;
        let unended = &self.0[..Stage::Ended as usize];
        Load {
            waiting: count(Stage::Waiting),
            retracting: count(Stage::Retracting),
            running: count(Stage::Running),
            suspended: count(Stage::Suspended),
            oldest_job: unended.iter().filter_map(BTreeSet::first).map(|attempt| attempt.job).min(),
        }
    }
}

impl Loads {
    fn beside(&mut self, attempt: &Attempt) -> &mut ByStage {
        self.0.entry((attempt.seller, attempt.ticket.order)).or_default()
    }

    pub fn insert(&mut self, attempt: &Attempt) -> Load {
        let stages = self.beside(attempt);
        stages.0[attempt.stage as usize].insert(attempt.ticket.attempt);
        stages.load()
    }

    pub fn set_stage(&mut self, attempt: &mut Attempt, stage: Stage) -> Load {
        let stages = self.beside(attempt);
        stages.0[attempt.stage as usize].remove(&attempt.ticket.attempt);
        stages.0[stage as usize].insert(attempt.ticket.attempt);
        attempt.stage = stage;
        stages.load()
    }

    pub fn remove(&mut self, attempt: &Attempt) -> Load {
        let stages = self.beside(attempt);
        stages.0[attempt.stage as usize].remove(&attempt.ticket.attempt);
        stages.load()
    }

    pub fn at(&self, seller: NodeId) -> impl Iterator<Item = AttemptId> {
        let orders = self.0.range((seller, OrderId(0))..=(seller, OrderId(u64::MAX)));
        orders.flat_map(|(_, stages)| stages.0.iter().flatten().copied())
    }

    pub fn last_waiting(&self, seller: NodeId, order: OrderId) -> Option<AttemptId> {
        self.0.get(&(seller, order))?.at(Stage::Waiting).last().copied()
    }

    /// Empty entries are left until now, since most are soon filled again.
    pub fn tidy(&mut self) {
        self.0.retain(|_, stages| stages.0.iter().any(|attempts| !attempts.is_empty()));
    }
}
