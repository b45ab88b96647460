//! The engine on the real clock.

use potluck_engine::barter::{Barter, RunningAttempt, WorkerStanding};
use potluck_engine::jobs::Jobs;
use potluck_engine::{Engine, Input};
use potluck_proto::{Card, NodeId, Time};
use potluck_store::Clock;
use tokio::time::Instant;

pub struct ClockedEngine {
    pub inner: Engine,
    pub clock: Clock,
}

impl ClockedEngine {
    pub fn handle(&mut self, input: impl Into<Input>) {
        self.inner.handle(self.clock.now(), input);
    }

    pub fn jobs_mut(&mut self) -> &mut Jobs {
        self.inner.jobs_mut(self.clock.now())
    }

    /// Takes in a jump of the wall clock, or a sleep of the machine.
    pub fn follow_wall_clock(&mut self) {
        self.clock.follow_wall_clock();
        let epoch = self.clock.epoch();
        self.jobs_mut().set_epoch(epoch);
    }

    /// Its own, or `another` on the same clock if that is sooner.
    pub fn next_deadline(&self, another: Option<Time>) -> Option<Instant> {
        Time::earliest([self.inner.next_deadline(), another])
            .map(|deadline| self.clock.instant(deadline).into())
    }

    /// A worker has none.
    pub fn barter(&self) -> Option<&Barter> {
        self.inner.as_peer().map(|peer| peer.barter())
    }

    pub fn running_attempts(&self) -> impl Iterator<Item = RunningAttempt> {
        self.barter().into_iter().flat_map(Barter::running_attempts)
    }

    pub fn neighbours(&self) -> Vec<Card> {
        self.inner.as_peer().map(|peer| peer.discovery().neighbours()).unwrap_or_default()
    }

    /// A peer has none.
    /// For a worker that has joined its site.
    pub fn site_peer(&self) -> Option<NodeId> {
        if let Engine::Worker(worker) = &self.inner { worker.site().peer() } else { None }
    }

    pub fn worker_standing(&self) -> Option<WorkerStanding> {
        match &self.inner {
            Engine::Worker(worker) => Some(worker.site().standing()),
            Engine::Peer(_) => None,
        }
    }
}
