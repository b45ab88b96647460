//! Joins each rank's socket to its job's hub: directly at home, over a stream from another node, and
//! from a worker by way of its site's peer.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use potluck_engine::{Engine, barter};
use potluck_proto::{AttemptId, NodeId, RunId, Seat, codec, limits};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy, sink};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::{Driver, Remote};
use crate::ranks::{Hub, News, Rank};
use potluck_network::{Network, Stream, frame};

/// Opens a rank's stream. The attempt's seal is known only where the rank was sent, and so admits it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub buyer: NodeId,
    pub attempt: AttemptId,
    pub has_network: bool,
}

impl Driver {
    /// Returns the rank's end of its socket.
    pub(super) fn connect_rank(&self, run: RunId, greeting: Greeting) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = BufReader::new(tokio::net::UnixStream::from_std(ours)?);
        let next = match self.engine() {
            Engine::Peer(_) => Some(greeting.buyer).filter(|buyer| *buyer != self.parts.card.id),
            Engine::Worker(worker) => worker.site().peer(),
        };
        let next = next.zip(self.parts.grid.as_ref().map(|grid| grid.network.clone()));
        let remote = self.parts.remote.clone();
        tokio::spawn(async move {
            // A rank that never speaks needs no stream, and does not depend on one.
            if socket.fill_buf().await.is_ok_and(<[u8]>::is_empty) {
                return;
            }
            let has_hung_up = if let Some((peer, network)) = next {
                match open(&network, peer, greeting).await {
                    Ok(stream) => carry(&mut socket, stream).await,
                    Err(error) => {
                        tracing::warn!(%peer, "a rank cannot reach its job: {error}");
                        false
                    }
                }
            } else {
                let (near, far) = tokio::io::duplex(limits::LINK_BUFFER_BYTES);
                tokio::join!(carry(&mut socket, near), serve(&remote, greeting, far)).0
            };
            if !has_hung_up {
                // With its socket still open, the rank ends as one that was lost, not one that failed.
                remote.tell(move |driver| driver.parts.pool.stop(run));
                let _ = copy(&mut socket, &mut sink()).await;
            }
        });
        Ok(theirs)
    }

    pub(super) fn take_rank_stream(&self, from: NodeId, mut stream: Stream) {
        let Some(network) = self.parts.grid.as_ref().map(|grid| grid.network.clone()) else { return };
        let (me, remote) = (self.parts.card.id, self.parts.remote.clone());
        tokio::spawn(async move {
            let greeting = frame::unless_stalled(frame::read(&mut stream, limits::HELLO_BYTES)).await.ok()?;
            let greeting @ Greeting { buyer, attempt, .. } = codec::decode_from_peer(&greeting).ok()?;
            if buyer == me {
                return serve(&remote, greeting, stream.compat()).await;
            }
            let run = remote.pose(move |driver| driver.barter()?.run_of(buyer, attempt));
            run.await.ok()?.filter(|(machine, _)| *machine == from)?;
            let mut onward = open(&network, buyer, greeting).await.ok()?;
            tokio::io::copy_bidirectional(&mut stream.compat(), &mut onward).await.ok().map(drop)
        });
    }

    fn admit_rank(&mut self, attempt: AttemptId) -> Option<(Seat, Arc<Hub>)> {
        let seat = self.barter()?.seat(attempt)?.clone();
        let hub = self.hubs.entry((attempt.job, seat.run)).or_insert_with(|| Hub::new(&seat).into()).clone();
        Some((seat, hub))
    }

    pub(super) fn close_idle_hubs(&mut self) {
        let Some(barter) = self.parts.engine.as_peer().map(|peer| peer.barter()) else { return };
        let idle = self.hubs.extract_if(.., |&(job, run), _| !barter.is_under_way(job, run));
        idle.for_each(|(_, hub)| hub.closed.cancel());
    }
}

async fn open(network: &Network, peer: NodeId, greeting: Greeting) -> io::Result<Compat<Stream>> {
    let greeting = codec::encode_for_peer(&greeting).map_err(io::Error::other)?;
    let mut stream = network.open_rank(peer).await?;
    frame::write(&mut stream, &frame::of(&greeting)).await?;
    Ok(stream.compat())
}

async fn serve(
    remote: &Remote,
    greeting: Greeting,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<()> {
    let Greeting { attempt, has_network, .. } = greeting;
    let (seat, hub) = remote.pose(move |driver| driver.admit_rank(attempt)).await.ok()??;
    let tell = |news| {
        remote.tell(move |driver| match news {
            News::Mpi => driver.handle(barter::Input::Mpi { attempt, has_network }),
            News::Abort(code) => driver.handle(barter::Input::Abort { attempt, code }),
        });
    };
    hub.serve(Rank { seat, has_network, tell }, stream).await;
    Some(())
}

/// Runs until the hub's side ends. Returns whether the rank had ended its own by then.
async fn carry(socket: impl AsyncRead + AsyncWrite, hub: impl AsyncRead + AsyncWrite) -> bool {
    let ((mut from_rank, mut to_rank), (mut from_hub, mut to_hub)) =
        (tokio::io::split(socket), tokio::io::split(hub));
    let mut has_hung_up = false;
    let requests = async {
        has_hung_up = copy(&mut from_rank, &mut to_hub).await.is_ok();
        let _ = to_hub.shutdown().await;
        std::future::pending().await
    };
    let answers = async {
        // A rank that takes no more answers may have requests still on their way.
        if copy(&mut from_hub, &mut to_rank).await.is_err() {
            let _ = copy(&mut from_hub, &mut sink()).await;
        }
    };
    tokio::select! {
        () = requests => {}
        () = answers => {}
    }
    has_hung_up
}
