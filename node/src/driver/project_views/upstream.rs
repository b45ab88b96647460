//! Carries a view's questions to its buyer, from the threads that serve its mounts.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use potluck_network::transfer::{Transfers, ViewStreams};
use potluck_proto::message::view::{Answer, Ask, ViewRequest};
use potluck_proto::v1::Freeze;
use potluck_proto::{AttemptId, Card, JobId, NodeId, TaskNumber};
use potluck_view::{Patience, Upstream};
use tokio::runtime::Handle;

use crate::projects::{Host, Projects};

const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// A buyer could name other holders without end.
const HOLDERS: usize = 64;

/// For a job of this very node's.
pub struct Own {
    pub projects: Arc<Projects>,
    pub job: JobId,
    /// Any that has this view.
    pub task: TaskNumber,
    pub name: String,
}

impl Upstream for Own {
    fn ask(&self, _: Option<(NodeId, Vec<String>)>, ask: Ask, _: &Patience) -> Result<Answer, String> {
        Ok(self.projects.answer(self.job, self.task, &Host { name: self.name.clone(), remote: None }, ask))
    }
}

/// For a job of calls, which has more than one snapshot.
pub struct AtSnapshot {
    pub taken: i64,
    pub upstream: Box<dyn Upstream>,
}

impl Upstream for AtSnapshot {
    fn ask(
        &self,
        holder: Option<(NodeId, Vec<String>)>,
        ask: Ask,
        patience: &Patience,
    ) -> Result<Answer, String> {
        self.upstream.ask(holder, ask.at(self.taken), patience)
    }
}

/// Those of one job on this machine. Any of them gives the right to read.
#[derive(Clone, Default)]
pub struct RunningAttempts(Arc<Mutex<VecDeque<AttemptId>>>);

impl RunningAttempts {
    pub fn add(&self, attempt: AttemptId) {
        self.0.lock().push_front(attempt);
    }

    pub fn remove(&self, attempt: AttemptId) {
        self.0.lock().retain(|other| *other != attempt);
    }

    /// Each in turn, since the buyer may have withdrawn some.
    fn next(&self) -> Option<AttemptId> {
        let mut attempts = self.0.lock();
        attempts.pop_front().inspect(|first| attempts.push_back(*first))
    }
}

pub struct Remote {
    runtime: Handle,
    transfers: Transfers,
    buyer: NodeId,
    /// The buyer, or the peer that asks it for this worker.
    asked: NodeId,
    attempts: RunningAttempts,
    streams: Mutex<HashMap<NodeId, Arc<ViewStreams>>>,
}

impl Remote {
    pub fn new(transfers: Transfers, buyer: NodeId, asked: NodeId, attempts: RunningAttempts) -> Self {
        Self { runtime: Handle::current(), transfers, buyer, asked, attempts, streams: Mutex::default() }
    }

    fn streams_to(&self, holder: Option<(NodeId, Vec<String>)>) -> Option<Arc<ViewStreams>> {
        let (mut all, peer) =
            (self.streams.lock(), holder.as_ref().map_or(self.asked, |(holder, _)| *holder));
        if let Some((id, addresses)) = holder.filter(|_| !all.contains_key(&peer)) {
            (all.len() < HOLDERS)
                .then(|| self.transfers.network().learn(Card { id, name: String::new(), addresses }))?;
        }
        Some(all.entry(peer).or_insert_with(|| self.transfers.view_streams(peer).into()).clone())
    }
}

impl Upstream for Remote {
    fn ask(
        &self,
        holder: Option<(NodeId, Vec<String>)>,
        ask: Ask,
        patience: &Patience,
    ) -> Result<Answer, String> {
        let attempt = self.attempts.next().ok_or("none of the job's tasks runs here")?;
        let streams = self.streams_to(holder).ok_or("too many hosts were named")?;
        let request = ViewRequest { buyer: self.buyer.freeze(), attempt: attempt.freeze(), ask };
        let (sender, answer) = mpsc::channel();
        let asking = self.runtime.spawn(async move { _ = sender.send(streams.ask(&request).await) });
        loop {
            match answer.recv_timeout(LOOK_PERIOD) {
                Ok(answer) => return answer.map_err(|error| error.to_string()),
                Err(RecvTimeoutError::Timeout) if !patience.is_over() => {}
                Err(_) => {
                    asking.abort();
                    return Err("it did not answer".into());
                }
            }
        }
    }
}
