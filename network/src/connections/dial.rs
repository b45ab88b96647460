//! Finds, among a peer's addresses, one that works: each gets a head start on the next, so that a
//! dead one costs little and a good one is usually the only connection made.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use libp2p::Multiaddr;
use potluck_proto::{NodeId, limits};
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, sleep_until, timeout};

use super::address;
use super::event::Event;
use super::failure::Failure;
use super::shared::Shared;
use super::task_event::TaskEvent;

#[derive(Clone)]
pub struct Dialler {
    pub shared: Arc<Shared>,
    pub manager: mpsc::UnboundedSender<TaskEvent>,
}

impl Dialler {
    /// Connects to whoever is at a written address.
    pub async fn reach(self, address: String) {
        let reached = async {
            let written = address::parse(&address)?;
            match self.race(written.addresses, written.peer).await {
                Err(Failure::ThisNode) if written.peer.is_none_or(|peer| peer == self.shared.id) => {
                    Ok(self.shared.id)
                }
                other => other,
            }
        };
        let event = match reached.await {
            Ok(peer) => Event::Reached { address, peer },
            Err(failure) => Event::Unreached { address, cause: failure.to_string() },
        };
        let _ = self.manager.send(TaskEvent::Answer(event));
    }

    /// Connects to a peer at the addresses in the book.
    pub async fn connect(self, peer: NodeId) {
        let dial_at = self.shared.book.lock().dial_at(peer);
        if let Some(dial_at) = dial_at {
            sleep_until(dial_at).await;
        }
        let mut failure = Some(Failure::NoAddress);
        let mut tried = Vec::new();
        // A second round takes in what was learned during the first.
        for _ in 0..2 {
            let mut untried = self.shared.book.lock().addresses(peer);
            untried.retain(|address| !tried.contains(address));
            if failure.is_some() && !untried.is_empty() {
                tried.clone_from(&untried);
                failure = self.race(untried, Some(peer)).await.err();
            }
        }
        if failure.is_some() {
            self.shared.book.lock().failed(peer);
        }
        let _ = self.manager.send(TaskEvent::Dialled { peer, failure });
    }

    async fn race(&self, addresses: Vec<Multiaddr>, peer: Option<NodeId>) -> Result<NodeId, Failure> {
        stagger(addresses, peer, |address| async move {
            let resolved = address::resolve(&address).await?;
            stagger(resolved, peer, |address| self.dial(address, peer)).await
        })
        .await
    }

    async fn dial(&self, address: Multiaddr, peer: Option<NodeId>) -> Result<NodeId, Failure> {
        if let Some((relay, at)) = address::split_relay(&address) {
            self.connect_to_relay(relay, at).await.map_err(|failure| Failure::Relay(failure.to_string()))?;
        } else if let Some(socket) = address::socket(&address).filter(|_| address::is_quic(&address))
            && is_udp_port_closed(socket).await
        {
            return Err(Failure::Refused);
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.manager.send(TaskEvent::Dial { address, peer, answer });
        answered.await.map_err(|error| Failure::broken(&error))?
    }

    /// The address that suited the relayed node may not suit this one, so the relay's others are tried too.
    fn connect_to_relay(&self, relay: NodeId, at: Multiaddr) -> BoxFuture<'_, Result<NodeId, Failure>> {
        let mut addresses = self.shared.book.lock().addresses(relay);
        addresses.retain(|address| *address != at && !address::is_relayed(address));
        addresses.insert(0, at);
        Box::pin(async move {
            if relay == self.shared.id {
                Err(Failure::ThisNode)
            } else {
                self.race(addresses, Some(relay)).await
            }
        })
    }
}

/// Starts on the next address when one fails or has had its head start. Of several failures, a
/// node's own answer says the most, and after that the first.
async fn stagger<F: Future<Output = Result<NodeId, Failure>>>(
    addresses: Vec<Multiaddr>,
    peer: Option<NodeId>,
    dial: impl Fn(Multiaddr) -> F,
) -> Result<NodeId, Failure> {
    let mut waiting = addresses.into_iter().peekable();
    let mut dials = FuturesUnordered::new();
    let mut cause = None;
    loop {
        let started = waiting.next();
        let to_quic = started.as_ref().is_some_and(|started| !address::is_quic(started))
            && waiting.peek().is_some_and(address::is_quic);
        let head_start = if to_quic { limits::QUIC_FALLBACK_MILLIS } else { limits::DIAL_STAGGER_MILLIS };
        dials.extend(started.map(&dial));
        let failure = tokio::select! {
            ended = dials.next() => match ended {
                Some(Ok(peer)) => return Ok(peer),
                Some(Err(failure)) => failure,
                None => return Err(cause.unwrap_or(Failure::NoAddress)),
            },
            () = sleep(Duration::from_millis(head_start)), if waiting.peek().is_some() => continue,
        };
        // The node that was wanted would say the same at its other addresses.
        match failure.refused_peer() {
            Some(refused) if peer.is_none_or(|peer| peer == refused) => return Err(failure),
            None if failure == Failure::ThisNode && peer.is_none() => return Err(failure),
            Some(stranger) => cause.get_or_insert(Failure::OtherNode(stranger)),
            None => cause.get_or_insert(failure),
        };
    }
}

/// QUIC ignores a host's word that a port is closed, and waits out its whole timeout. Asking first
/// makes a node that is down as quick to tell as it is over TCP.
async fn is_udp_port_closed(target: SocketAddr) -> bool {
    let probe = async {
        let any =
            if target.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(target).await?;
        socket.send(&[0]).await?;
        socket.recv(&mut [0]).await
    };
    let answer = timeout(Duration::from_millis(limits::UDP_REFUSAL_MILLIS), probe).await;
    matches!(answer, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
}
