//! Builds the swarm: TCP, QUIC and relayed connections, all behind the gate, and the behaviours that run on them.

use std::sync::Arc;
use std::time::Duration;

use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::timeout::{TransportTimeout, TransportTimeoutError};
use libp2p::core::transport::{Boxed, OptionalTransport};
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::{PeerId, Transport, dcutr, noise, quic, relay, tcp, yamux};
use potluck_proto::{Key, limits};

use super::behaviour::{Behaviour, Swarm};
use super::failure::Failure;
use super::gate::Gate;
use super::queued::Queued;
use super::streams::Streams;
use super::unproved::UnprovedLimit;
use super::{reachability, services};

const HANDSHAKE: Duration = Duration::from_secs(limits::HANDSHAKE_SECONDS);

pub fn swarm(key: &Key, gate: Arc<Gate>, serves: bool, relays: bool) -> Swarm {
    let keypair = keypair(key);
    let id = keypair.public().to_peer_id();
    let (circuits, relayed) = relay::client::new(id);
    let bounds = ConnectionLimits::default()
        .with_max_established(Some(limits::CONNECTIONS))
        .with_max_pending_incoming(Some(limits::UNPROVED_CONNECTIONS));
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(bounds),
        unproved: UnprovedLimit::default(),
        streams: Streams::default(),
        kademlia: services::kademlia(id, serves),
        gossip: services::gossipsub(serves),
        autonat: reachability::autonat(id),
        relay: reachability::relay(id, relays),
        relayed,
        hole_punching: dcutr::Behaviour::new(id),
    };
    let config = libp2p::swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(Duration::from_secs(limits::STREAMLESS_SECONDS))
        // Saves a round trip on each stream.
        .with_substream_upgrade_protocol_override(Version::V1Lazy);
    Swarm::new(gated(ungated(&keypair, Some(circuits)), gate), behaviour, id, config)
}

fn keypair(key: &Key) -> Keypair {
    Keypair::ed25519_from_bytes(key.seed()).expect("any 32 bytes are an Ed25519 seed")
}

/// Every error that comes out of it is a [`Failure`] inside an `io::Error`.
type Connections = Boxed<(PeerId, StreamMuxerBox)>;

/// For a newcomer, which can pass no gate and use no relay.
pub fn direct(key: &Key) -> Connections {
    ungated(&keypair(key), None)
}

fn ungated(keypair: &Keypair, circuits: Option<relay::client::Transport>) -> Connections {
    let circuits = circuits.map(|circuits| Queued::new(circuits, limits::CIRCUIT_DIALS));
    let circuits = circuits.map_or_else(OptionalTransport::none, OptionalTransport::some).map_err(|error| {
        match Failure::broken(&error) {
            Failure::Broken(cause) => Failure::Relay(cause),
            other => other,
        }
    });
    let tcp =
        tcp::tokio::Transport::new(tcp::Config::new().nodelay(true)).map_err(|error| Failure::of_io(&error));
    let mut multiplexer = yamux::Config::default();
    multiplexer.set_max_num_streams(limits::STREAMS_PER_CONNECTION as usize);
    let streamed = circuits
        .or_transport(tcp)
        .upgrade(Version::V1)
        .authenticate(noise::Config::new(keypair).expect("an Ed25519 key can always sign"))
        .multiplex(multiplexer)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .map_err(|error| {
            let upgrade_failed = |error| Failure::broken(&error);
            error.either(
                |error| error.either(|error| error.into_inner(), upgrade_failed),
                |error| Failure::broken(&error),
            )
        });

    let mut config = quic::Config::new(keypair);
    config.handshake_timeout = HANDSHAKE;
    config.max_concurrent_stream_limit = limits::STREAMS_PER_CONNECTION;
    config.max_stream_data = limits::QUIC_STREAM_BYTES;
    config.max_connection_data = limits::QUIC_CONNECTION_BYTES;
    let quic = quic::tokio::Transport::new(config)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .map_err(|error| match error {
            quic::Error::HandshakeTimedOut => Failure::TimedOut,
            quic::Error::Io(error) => Failure::of_io(&error),
            error => Failure::broken(&error),
        });

    streamed
        .or_transport(quic)
        .map(|connection, _| connection.into_inner())
        .map_err(|error| error.into_inner())
        .boxed()
}

fn gated(connections: Connections, gate: Arc<Gate>) -> Connections {
    let gated = connections.map_err(|error| Failure::of_io(&error)).and_then(
        move |(peer, mut muxer), _| async move { gate.pass(peer, &mut muxer).await.map(|()| (peer, muxer)) },
    );
    TransportTimeout::new(gated, HANDSHAKE)
        .map_err(|error| match error {
            TransportTimeoutError::Other(error) => error.into_inner(),
            TransportTimeoutError::Timeout | TransportTimeoutError::TimerError(_) => Failure::TimedOut,
        })
        .boxed()
}
