//! A libp2p behaviour that hands out each connection's raw streams, and drops none under load: an
//! inbound stream waits until it is taken, and the muxer bounds how many there can be.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::{Ready, ready};
use libp2p::core::transport::PortUse;
use libp2p::core::upgrade::{InboundUpgrade, ReadyUpgrade, UpgradeInfo};
use libp2p::core::{ConnectedPoint, Endpoint, Multiaddr};
use libp2p::swarm::handler::{
    ConnectionEvent, DialUpgradeError, FullyNegotiatedInbound, FullyNegotiatedOutbound,
};
use libp2p::swarm::{
    ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm, NetworkBehaviour,
    SubstreamProtocol, ToSwarm,
};
use libp2p::{PeerId, StreamProtocol};
use potluck_proto::limits;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};

use super::Stream;

pub const MESSAGES: StreamProtocol = StreamProtocol::new("/potluck/messages/1");
pub const FILES: StreamProtocol = StreamProtocol::new("/potluck/files/1");
pub const CONTROL: StreamProtocol = StreamProtocol::new("/potluck/control/1");
pub const RANKS: StreamProtocol = StreamProtocol::new("/potluck/ranks/1");
pub const VIEW: StreamProtocol = StreamProtocol::new("/potluck/view/1");

type Opened = oneshot::Sender<io::Result<Stream>>;

/// A new connection.
#[derive(Debug)]
pub struct Connection {
    pub id: ConnectionId,
    pub peer: PeerId,
    pub remote: Multiaddr,
    /// This node dialled it, from a port of its own rather than the one that it listens on.
    pub from_new_port: bool,
    pub opener: Opener,
    pub messages: oneshot::Receiver<Stream>,
    /// Those of ranks and views too.
    pub files: mpsc::UnboundedReceiver<(Stream, StreamProtocol)>,
    pub used: Used,
}

#[derive(Clone, Debug)]
pub struct Opener {
    wanted: mpsc::UnboundedSender<(StreamProtocol, Opened)>,
    pub is_relayed: bool,
}

impl Opener {
    pub async fn open(&self, protocol: StreamProtocol) -> io::Result<Stream> {
        let closed = || io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed");
        let (opened, stream) = oneshot::channel();
        self.wanted.send((protocol, opened)).map_err(|_| closed())?;
        stream.await.map_err(|_| closed())?
    }
}

/// Message streams are always open, so it is their traffic that keeps a connection from closing.
#[derive(Clone, Debug)]
pub struct Used {
    is_marked: Arc<AtomicBool>,
    opened: Instant,
}

impl Used {
    /// In a closed grid every connection begins with a word about the list, which is no reason to keep it.
    pub fn mark(&self, is_about_members: bool) {
        if !is_about_members || self.opened.elapsed().as_secs() >= limits::HANDSHAKE_SECONDS {
            self.is_marked.store(true, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Streams {
    new: VecDeque<Connection>,
}

impl Streams {
    fn handler(&mut self, id: ConnectionId, peer: PeerId, endpoint: ConnectedPoint) -> Handler {
        let (opener, wanted) = mpsc::unbounded_channel();
        let (messages_in, messages) = oneshot::channel();
        let (files_in, files) = mpsc::unbounded_channel();
        let used = Used { is_marked: Arc::default(), opened: Instant::now() };
        self.new.push_back(Connection {
            id,
            peer,
            remote: endpoint.get_remote_address().clone(),
            from_new_port: matches!(endpoint, ConnectedPoint::Dialer { port_use: PortUse::New, .. }),
            opener: Opener { wanted: opener, is_relayed: endpoint.is_relayed() },
            messages,
            files,
            used: used.clone(),
        });
        let mut idle_check = tokio::time::interval(Duration::from_secs(limits::IDLE_SECONDS));
        idle_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Handler { wanted, messages: Some(messages_in), files: files_in, used, used_lately: true, idle_check }
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Connection;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(
            id,
            peer,
            ConnectedPoint::Listener { local_addr: local.clone(), send_back_addr: remote.clone() },
        ))
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role_override: Endpoint,
        port_use: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(
            id,
            peer,
            ConnectedPoint::Dialer { address: address.clone(), role_override, port_use },
        ))
    }

    fn on_swarm_event(&mut self, _: FromSwarm) {}

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, event: Infallible) {
        match event {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Connection, Infallible>> {
        self.new
            .pop_front()
            .map_or(Poll::Pending, |connection| Poll::Ready(ToSwarm::GenerateEvent(connection)))
    }
}

pub struct Handler {
    wanted: mpsc::UnboundedReceiver<(StreamProtocol, Opened)>,
    /// A connection has one inbound message stream.
    messages: Option<oneshot::Sender<Stream>>,
    files: mpsc::UnboundedSender<(Stream, StreamProtocol)>,
    used: Used,
    /// Between the last two idle checks.
    used_lately: bool,
    idle_check: Interval,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Infallible;
    type InboundProtocol = AnyProtocol;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Opened;

    fn listen_protocol(&self) -> SubstreamProtocol<AnyProtocol> {
        SubstreamProtocol::new(AnyProtocol, ())
    }

    fn connection_keep_alive(&self) -> bool {
        self.used_lately || self.used.is_marked.load(Ordering::Relaxed)
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Opened, Infallible>> {
        while self.idle_check.poll_tick(cx).is_ready() {
            self.used_lately = self.used.is_marked.swap(false, Ordering::Relaxed);
        }
        match self.wanted.poll_recv(cx) {
            Poll::Ready(Some((protocol, opened))) => {
                Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest {
                    protocol: SubstreamProtocol::new(ReadyUpgrade::new(protocol), opened),
                })
            }
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<AnyProtocol, Self::OutboundProtocol, (), Opened>,
    ) {
        // A send fails only when whoever wanted the stream is gone, and then the stream is dropped.
        match event {
            ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound {
                protocol: (stream, protocol),
                ..
            }) => {
                if protocol != MESSAGES {
                    let _ = self.files.send((stream, protocol));
                } else if let Some(messages) = self.messages.take() {
                    let _ = messages.send(stream);
                }
            }
            ConnectionEvent::FullyNegotiatedOutbound(FullyNegotiatedOutbound {
                protocol: stream,
                info: opened,
            }) => {
                let _ = opened.send(Ok(Stream::new(stream)));
            }
            ConnectionEvent::DialUpgradeError(DialUpgradeError { info: opened, error }) => {
                let _ = opened.send(Err(io::Error::other(error)));
            }
            _ => {}
        }
    }
}

/// Accepts a stream of messages, of files, of a rank or of a view, and says which it is.
pub struct AnyProtocol;

impl UpgradeInfo for AnyProtocol {
    type Info = StreamProtocol;
    type InfoIter = [StreamProtocol; 5];

    fn protocol_info(&self) -> Self::InfoIter {
        [MESSAGES, FILES, RANKS, VIEW, CONTROL]
    }
}

impl InboundUpgrade<libp2p::Stream> for AnyProtocol {
    type Output = (Stream, StreamProtocol);
    type Error = Infallible;
    type Future = Ready<Result<Self::Output, Infallible>>;

    fn upgrade_inbound(self, stream: libp2p::Stream, protocol: StreamProtocol) -> Self::Future {
        ready(Ok((Stream::new(stream), protocol)))
    }
}
