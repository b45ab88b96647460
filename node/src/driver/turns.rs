//! Joins each turn's launcher to its caller: at home they share one socket, and otherwise each has a socket to
//! its node. Between the nodes runs the same kind of stream as a rank has.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use potluck_control::calls::Arrival;
use potluck_engine::Engine;
use potluck_engine::barter::Barter;
use potluck_network::{Network, Stream};
use potluck_proto::calls::Turn;
use potluck_proto::message::connection::RankGreeting;
use potluck_proto::message::site::Launch;
use potluck_proto::{AttemptId, NodeId};
use tokio_util::compat::Compat;

use super::ranks::{next_hop, open};
use super::requester::{Reply, Requester};
use crate::calls::CallJobs;

const BUFFER_BYTES: usize = 128 << 10;

/// Asks for a socket to the caller, if the attempt is a turn that this node has sent out.
pub struct Admission {
    pub attempt: AttemptId,
    pub reply: Reply<Option<UnixStream>>,
}

pub struct Turns {
    pub me: NodeId,
    pub network: Option<Network>,
    pub jobs: Arc<CallJobs>,
    pub driver: Requester<Admission>,
}

impl Turns {
    /// Returns the launcher's end of its socket.
    pub fn connect(&self, engine: &Engine, launch: &Launch, turn: &Turn) -> io::Result<OwnedFd> {
        let &Launch { buyer, attempt, .. } = launch;
        let Some((peer, network)) = next_hop(engine, self.me, buyer).zip(self.network.clone()) else {
            return self.announce(attempt, turn).map(OwnedFd::from);
        };
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(async move {
            match open(&network, peer, RankGreeting { buyer, attempt, has_network: false }).await {
                Ok(stream) => carry(ours, stream).await,
                Err(error) => tracing::warn!(%peer, "a turn cannot reach its caller: {error}"),
            }
        });
        Ok(theirs.into())
    }

    pub fn admit(&self, barter: Option<&Barter>, Admission { attempt, reply }: Admission) {
        let turn = barter.and_then(|barter| barter.turn(attempt));
        reply.send(turn.and_then(|turn| self.announce(attempt, turn).ok()));
    }

    fn announce(&self, attempt: AttemptId, turn: &Turn) -> io::Result<UnixStream> {
        let (ours, callers) = UnixStream::pair()?;
        self.jobs.announce(attempt.job, Arrival { task: attempt.task, generation: turn.generation }, callers);
        Ok(ours)
    }
}

/// Each side learns from its own end when the other has gone.
pub async fn carry(socket: UnixStream, mut stream: Compat<Stream>) {
    if let Ok(mut socket) =
        socket.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(socket))
    {
        let _ =
            tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut stream, BUFFER_BYTES, BUFFER_BYTES)
                .await;
    }
}
