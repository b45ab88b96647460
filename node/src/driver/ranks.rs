//! Joins each rank's socket to its job's hub: directly at home, over a stream from another node, and
//! from a worker by way of its site's peer.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use potluck_engine::{Engine, barter};
use potluck_network::{Network, Stream, frame};
use potluck_proto::message::connection::RankGreeting;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{AttemptId, JobId, NodeId, RunId, Seat, codec, limits};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy, sink};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::engine::ClockedEngine;
use super::host::Host;
use super::requester::{Reply, Requester};
use super::turns::{self, Admission};
use crate::ranks::{Hub, News, Rank};

/// From the tasks that carry ranks' streams.
pub enum RankRequest {
    /// Asks for the seat and the hub of a rank that this node has sent out.
    Admit(AttemptId, Reply<Option<(Seat, Arc<Hub>)>>),
    /// Asks which machine of this site runs the attempt.
    Locate {
        buyer: NodeId,
        attempt: AttemptId,
        reply: Reply<Option<NodeId>>,
    },
    News {
        attempt: AttemptId,
        has_network: bool,
        news: News,
    },
    /// The rank has lost its way to the hub.
    CutOff(RunId),
}

pub struct Ranks {
    me: NodeId,
    network: Option<Network>,
    driver: Requester<RankRequest>,
    /// By job and run.
    hubs: BTreeMap<(JobId, u64), Arc<Hub>>,
}

impl Ranks {
    pub fn new(me: NodeId, network: Option<Network>, driver: Requester<RankRequest>) -> Self {
        Self { me, network, driver, hubs: BTreeMap::new() }
    }

    /// Returns the rank's end of its socket, or nothing for a task that is no rank.
    pub fn connect(&self, engine: &Engine, run: RunId, launch: &Launch) -> io::Result<Option<OwnedFd>> {
        if launch.task.seat.is_none() {
            return Ok(None);
        }
        let has_network = launch.network || !launch.guest;
        let greeting = RankGreeting { buyer: launch.buyer, attempt: launch.attempt, has_network };
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = BufReader::new(tokio::net::UnixStream::from_std(ours)?);
        let next = next_hop(engine, self.me, greeting.buyer).zip(self.network.clone());
        let driver = self.driver.clone();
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
                tokio::join!(carry(&mut socket, near), serve(&driver, greeting, far)).0
            };
            if !has_hung_up {
                // With its socket still open, the rank ends as one that was lost, not one that failed.
                driver.tell(RankRequest::CutOff(run));
                let _ = copy(&mut socket, &mut sink()).await;
            }
        });
        Ok(Some(theirs.into()))
    }

    /// It may be a turn's, which `turns` then admits.
    pub fn take_stream(&self, from: NodeId, mut stream: Stream, turns: Requester<Admission>) {
        let Some(network) = self.network.clone() else { return };
        let (me, driver) = (self.me, self.driver.clone());
        tokio::spawn(async move {
            let greeting = frame::unless_stalled(frame::read(&mut stream, limits::HELLO_BYTES)).await.ok()?;
            let greeting @ RankGreeting { buyer, attempt, .. } = codec::decode_frozen(&greeting).ok()?;
            if buyer == me {
                return match turns.ask(|reply| Admission { attempt, reply }).await.ok()? {
                    Some(caller) => {
                        turns::carry(caller, stream.compat()).await;
                        Some(())
                    }
                    None => serve(&driver, greeting, stream.compat()).await,
                };
            }
            let machine = driver.ask(|reply| RankRequest::Locate { buyer, attempt, reply }).await.ok()?;
            machine.filter(|machine| *machine == from)?;
            let mut onward = open(&network, buyer, greeting).await.ok()?;
            tokio::io::copy_bidirectional(&mut stream.compat(), &mut onward).await.ok().map(drop)
        });
    }

    pub fn take_request(&mut self, engine: &mut ClockedEngine, host: &mut Host, request: RankRequest) {
        match request {
            RankRequest::Admit(attempt, reply) => {
                let seat = engine.barter().and_then(|barter| barter.seat(attempt));
                reply.send(seat.map(|seat| (seat.clone(), self.hub(attempt.job, seat))));
            }
            RankRequest::Locate { buyer, attempt, reply } => {
                let run = engine.barter().and_then(|barter| barter.run_of(buyer, attempt));
                reply.send(run.map(|(machine, _)| machine));
            }
            RankRequest::News { attempt, has_network, news } => engine.handle(match news {
                News::Mpi => barter::Input::Mpi { attempt, has_network },
                News::Abort(code) => barter::Input::Abort { attempt, code },
                News::Unread(rank) => barter::Input::Unread { job: attempt.job, rank },
            }),
            RankRequest::CutOff(run) => host.steer(run, Wish::Stop),
        }
    }

    fn hub(&mut self, job: JobId, seat: &Seat) -> Arc<Hub> {
        self.hubs.entry((job, seat.run)).or_insert_with(|| Hub::new(seat).into()).clone()
    }

    pub fn close_idle_hubs(&mut self, is_under_way: impl Fn(JobId, u64) -> bool) {
        for (_, hub) in self.hubs.extract_if(.., |&(job, run), _| !is_under_way(job, run)) {
            hub.closed.cancel();
        }
    }
}

/// The node that a stream to the buyer goes to, unless that is this one.
pub fn next_hop(engine: &Engine, me: NodeId, buyer: NodeId) -> Option<NodeId> {
    match engine {
        Engine::Peer(_) => Some(buyer).filter(|buyer| *buyer != me),
        Engine::Worker(worker) => worker.site().peer(),
    }
}

pub async fn open(network: &Network, peer: NodeId, greeting: RankGreeting) -> io::Result<Compat<Stream>> {
    let greeting = codec::encode_frozen(&greeting).map_err(io::Error::other)?;
    let mut stream = network.open_rank(peer).await?;
    frame::write(&mut stream, &frame::of(&greeting)).await?;
    Ok(stream.compat())
}

async fn serve(
    driver: &Requester<RankRequest>,
    greeting: RankGreeting,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<()> {
    let RankGreeting { attempt, has_network, .. } = greeting;
    let (seat, hub) = driver.ask(|reply| RankRequest::Admit(attempt, reply)).await.ok()??;
    let tell = |news| driver.tell(RankRequest::News { attempt, has_network, news });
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

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(run: u64, rank: u32) -> Seat {
        Seat { run, rank, ranks: 2, copy: 0, copies: 1, master_address: String::new(), master_port: 0 }
    }

    #[test]
    fn the_ranks_of_one_run_share_a_hub_that_closes_with_the_run() {
        let driver = Requester::new(tokio::sync::mpsc::unbounded_channel().0);
        let mut ranks = Ranks::new(NodeId([1; 32]), None, driver);
        let [first, second, rerun] =
            [seat(1, 0), seat(1, 1), seat(2, 0)].map(|seat| ranks.hub(JobId(1), &seat));
        assert!(Arc::ptr_eq(&first, &second));

        ranks.close_idle_hubs(|_, run| run == 2);
        assert!(first.closed.is_cancelled() && !rerun.closed.is_cancelled());
    }
}
