//! Gets the output of running attempts for `logs --follow`: from a launcher here, or through the seller
//! and its worker. It changes nothing, and so stays outside the engine.

use std::collections::BTreeMap;

use futures::future::join_all;
use potluck_control::Bookmark;
use potluck_control::views::TailView;
use potluck_engine::Engine;
use potluck_engine::barter::RunningAttempt;
use potluck_network::Network;
use potluck_proto::message::tail::{Offsets, Printed, Subject, TailMessage};
use potluck_proto::{AttemptId, JobId, Message, NodeId, TaskNumber, limits};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::engine::ClockedEngine;
use super::host::Host;
use super::requester::Reply;

pub struct TailRequest {
    pub job: JobId,
    pub only: Option<TaskNumber>,
    pub bookmarks: BTreeMap<TaskNumber, Bookmark>,
    pub reply: Reply<Vec<TailView>>,
}

impl TailRequest {
    /// How far this very attempt has been read.
    fn offsets(&self, attempt: AttemptId) -> Option<Offsets> {
        let bookmark = self.bookmarks.get(&attempt.task)?;
        (bookmark.attempt == attempt.nonce).then_some(bookmark.offsets)
    }

    /// One for each task: the one that has been read so far, or else its earliest.
    fn attempts_to_follow(&self, running: impl Iterator<Item = RunningAttempt>) -> Vec<RunningAttempt> {
        let is_asked_for =
            |attempt: AttemptId| attempt.job == self.job && self.only.is_none_or(|task| task == attempt.task);
        let mut running: Vec<RunningAttempt> = running.filter(|it| is_asked_for(it.attempt)).collect();
        running.sort_by_key(|it| (it.attempt.task, self.offsets(it.attempt).is_none()));
        running.dedup_by_key(|it| it.attempt.task);
        running.truncate(limits::TAILED_TASKS);
        running
    }
}

pub struct Tails {
    me: NodeId,
    network: Option<Network>,
    /// Questions that other nodes have yet to answer.
    open: BTreeMap<u64, (NodeId, Sender<Printed>)>,
    last_question: u64,
}

impl Tails {
    pub fn new(me: NodeId, network: Option<Network>) -> Self {
        Self { me, network, open: BTreeMap::new(), last_question: 0 }
    }

    pub fn take_request(&mut self, engine: &ClockedEngine, host: &mut Host, request: TailRequest) {
        let mut tails = Vec::new();
        for RunningAttempt { attempt, seller, .. } in request.attempts_to_follow(engine.running_attempts()) {
            let (of, from) = (Subject::Attempt(attempt), request.offsets(attempt).unwrap_or_default());
            let answer = if seller == self.me {
                self.read_for(self.me, &engine.inner, host, of, from)
            } else {
                self.ask(seller, of, from)
            };
            tails.push(async move {
                TailView { task: attempt.task, attempt: attempt.nonce, printed: await_answer(answer).await }
            });
        }
        tokio::spawn(async move { request.reply.send(join_all(tails).await) });
    }

    pub fn take_message(
        &mut self,
        engine: &ClockedEngine,
        host: &mut Host,
        peer: NodeId,
        message: TailMessage,
    ) {
        match message {
            TailMessage::Ask { question, of, from } => {
                let Some(network) = self.network.clone() else { return };
                let answer = self.read_for(peer, &engine.inner, host, of, from);
                tokio::spawn(async move {
                    let printed = await_answer(answer).await;
                    network.send(peer, Message::Tail(TailMessage::Answer { question, printed }));
                });
            }
            TailMessage::Answer { question, printed } => self.take_answer(peer, question, printed),
        }
    }

    /// Only an attempt's buyer may read it, and a worker answers only its site's peer.
    fn read_for(
        &mut self,
        reader: NodeId,
        engine: &Engine,
        host: &mut Host,
        of: Subject,
        from: Offsets,
    ) -> Option<Receiver<Printed>> {
        match (of, engine) {
            (Subject::Attempt(attempt), Engine::Peer(peer)) => match peer.barter().run_of(reader, attempt)? {
                (machine, run) if machine == self.me => host.peek(run, from),
                (worker, run) => self.ask(worker, Subject::Run(run), from),
            },
            (Subject::Run(run), Engine::Worker(worker)) if worker.site().peer() == Some(reader) => {
                host.peek(run, from)
            }
            _ => None,
        }
    }

    fn ask(&mut self, node: NodeId, of: Subject, from: Offsets) -> Option<Receiver<Printed>> {
        let (question, answer) = self.open_question(node)?;
        self.network.as_ref()?.send(node, Message::Tail(TailMessage::Ask { question, of, from }));
        Some(answer)
    }

    fn open_question(&mut self, node: NodeId) -> Option<(u64, Receiver<Printed>)> {
        self.open.retain(|_, (_, asker)| !asker.is_closed());
        if self.open.len() >= limits::OPEN_TAILS {
            return None;
        }
        // A late answer to an earlier life's question must not be taken for this one's.
        let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        self.last_question = self.last_question.max(now) + 1;
        let (asker, answer) = oneshot::channel();
        self.open.insert(self.last_question, (node, asker));
        Some((self.last_question, answer))
    }

    fn take_answer(&mut self, peer: NodeId, question: u64, printed: Printed) {
        if printed.iter().all(|bytes| bytes.len() <= limits::TAIL_BYTES)
            && self.open.get(&question).is_some_and(|(asked, _)| *asked == peer)
            && let Some((_, asker)) = self.open.remove(&question)
        {
            let _ = asker.send(printed);
        }
    }
}

/// With no answer in time there is no news, and the reader asks again.
async fn await_answer(answer: Option<Receiver<Printed>>) -> Printed {
    let Some(answer) = answer else { return Printed::default() };
    tokio::time::timeout(limits::TAIL_PATIENCE, answer).await.ok().and_then(Result::ok).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: NodeId = NodeId([1; 32]);
    const SELLER: NodeId = NodeId([2; 32]);

    #[test]
    fn each_task_is_followed_in_the_attempt_that_has_been_read_so_far() {
        let running = |(job, task, nonce)| {
            let attempt = AttemptId { job: JobId(job), task, number: 1, nonce, seal: 0 };
            RunningAttempt { attempt, seller: SELLER, cpus: 1 }
        };
        let bookmarks = [(2, Bookmark { attempt: 21, offsets: [5, 0] })].into();
        let request = TailRequest { job: JobId(1), only: None, bookmarks, reply: Reply::channel().0 };
        let attempts = [(1, 1, 10), (1, 1, 11), (1, 2, 20), (1, 2, 21), (2, 3, 30)].map(running);
        let followed = request.attempts_to_follow(attempts.into_iter());
        assert_eq!(Vec::from_iter(followed.iter().map(|it| it.attempt.nonce)), [10, 21]);
    }

    #[test]
    fn only_the_node_that_was_asked_may_answer_and_within_the_limit() {
        let mut tails = Tails::new(ME, None);
        let (question, mut answer) = tails.open_question(SELLER).unwrap();
        let printed = |bytes: usize| -> Printed { [vec![0; bytes].into(), "".into()] };
        tails.take_answer(NodeId([3; 32]), question, printed(1));
        tails.take_answer(SELLER, question, printed(limits::TAIL_BYTES + 1));
        tails.take_answer(SELLER, question, printed(2));
        assert_eq!(answer.try_recv(), Ok(printed(2)));
    }

    #[test]
    fn a_reader_that_gives_up_makes_room_for_another_question() {
        let mut tails = Tails::new(ME, None);
        let mut open: Vec<_> =
            (0..limits::OPEN_TAILS).map(|_| tails.open_question(SELLER).unwrap()).collect();
        assert!(tails.open_question(SELLER).is_none());
        open.pop();
        assert!(tails.open_question(SELLER).is_some());
    }
}
