//! Gets the output of running attempts for `logs --follow`: from a launcher here, or through the seller
//! and its worker. It changes nothing, and so stays outside the engine.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use potluck_engine::Engine;
use potluck_engine::barter::{Barter, RunningAttempt};
use potluck_proto::message::tail::{Offsets, Printed, Subject, TailMessage};
use potluck_proto::{JobId, Message, NodeId, TaskNumber, limits};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::{Driver, Remote};
use crate::control::Bookmark;
use crate::control::views::TailView;

/// Questions that other nodes have yet to answer.
#[derive(Default)]
pub struct Tails {
    open: BTreeMap<u64, (NodeId, Sender<Printed>)>,
    last: u64,
}

/// With no answer in time there is no news, and the reader asks again.
async fn await_answer(answer: Option<Receiver<Printed>>) -> Printed {
    let Some(answer) = answer else { return Printed::default() };
    tokio::time::timeout(limits::TAIL_PATIENCE, answer).await.ok().and_then(Result::ok).unwrap_or_default()
}

impl Remote {
    /// Blocks until the nodes that run the job's tasks have answered, or taken too long.
    pub fn tail(
        &self,
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    ) -> Result<Vec<TailView>> {
        let (send, views) = oneshot::channel();
        self.tell(move |driver| {
            let mut tails = Vec::new();
            for RunningAttempt { attempt, seller, .. } in driver.attempts_to_follow(job, only, &bookmarks) {
                let bookmark = bookmarks.get(&attempt.task).filter(|mark| mark.attempt == attempt.nonce);
                let from = bookmark.map(|bookmark| bookmark.offsets).unwrap_or_default();
                let answer = await_answer(driver.ask_for_output(seller, Subject::Attempt(attempt), from));
                tails.push(async move {
                    TailView { task: attempt.task, attempt: attempt.nonce, printed: answer.await }
                });
            }
            tokio::spawn(async move { send.send(join_all(tails).await) });
        });
        Ok(views.blocking_recv()?)
    }
}

impl Driver {
    /// One for each task: the one that has been read so far, or else its earliest.
    fn attempts_to_follow(
        &self,
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: &BTreeMap<TaskNumber, Bookmark>,
    ) -> Vec<RunningAttempt> {
        let running = self.barter().into_iter().flat_map(Barter::running_attempts);
        let mut running: Vec<RunningAttempt> = running
            .filter(|it| it.attempt.job == job && only.is_none_or(|task| task == it.attempt.task))
            .collect();
        running.sort_by_key(|RunningAttempt { attempt, .. }| {
            (attempt.task, bookmarks.get(&attempt.task).is_none_or(|mark| mark.attempt != attempt.nonce))
        });
        running.dedup_by_key(|it| it.attempt.task);
        running.truncate(limits::TAILED_TASKS);
        running
    }

    fn ask_for_output(&mut self, node: NodeId, of: Subject, from: Offsets) -> Option<Receiver<Printed>> {
        if node == self.parts.card.id {
            return self.output_for(node, of, from);
        }
        self.tails.open.retain(|_, (_, asker)| !asker.is_closed());
        if self.tails.open.len() >= limits::OPEN_TAILS {
            return None;
        }
        // A late answer to an earlier life's question must not be taken for this one's.
        self.tails.last = self.tails.last.max(jiff::Timestamp::now().as_microsecond().unsigned_abs()) + 1;
        let (question, (asker, answer)) = (self.tails.last, oneshot::channel());
        self.tails.open.insert(question, (node, asker));
        self.on_network(|network| network.send(node, Message::Tail(TailMessage::Ask { question, of, from })));
        Some(answer)
    }

    /// Only an attempt's buyer may read it, and a worker answers only its site's peer.
    fn output_for(&mut self, reader: NodeId, of: Subject, from: Offsets) -> Option<Receiver<Printed>> {
        match (of, &self.parts.engine) {
            (Subject::Attempt(attempt), Engine::Peer(peer)) => match peer.barter().run_of(reader, attempt)? {
                (machine, run) if machine == self.parts.card.id => self.parts.pool.peek(run, from),
                (worker, run) => self.ask_for_output(worker, Subject::Run(run), from),
            },
            (Subject::Run(run), Engine::Worker(worker)) if worker.site().peer() == Some(reader) => {
                self.parts.pool.peek(run, from)
            }
            _ => None,
        }
    }

    pub(super) fn take_tail(&mut self, peer: NodeId, message: TailMessage) {
        match message {
            TailMessage::Ask { question, of, from } => {
                let (answer, remote) = (self.output_for(peer, of, from), self.parts.remote.clone());
                tokio::spawn(async move {
                    let answer =
                        Message::Tail(TailMessage::Answer { question, printed: await_answer(answer).await });
                    remote.tell(move |driver| driver.on_network(|network| network.send(peer, answer)));
                });
            }
            TailMessage::Answer { question, printed } => {
                if printed.iter().all(|bytes| bytes.len() <= limits::TAIL_BYTES)
                    && self.tails.open.get(&question).is_some_and(|(asked, _)| *asked == peer)
                    && let Some((_, asker)) = self.tails.open.remove(&question)
                {
                    let _ = asker.send(printed);
                }
            }
        }
    }
}
