//! Builds the swarm: TCP and QUIC, both behind the gate, and the behaviours that run on them.

use std::sync::Arc;
use std::time::Duration;

use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::Boxed;
use libp2p::core::transport::timeout::{TransportTimeout, TransportTimeoutError};
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::swarm::NetworkBehaviour;
use libp2p::{PeerId, Transport, gossipsub, noise, quic, tcp, yamux};
use potluck_proto::{Key, limits};

use super::failure::Failure;
use super::gate::Gate;
use super::kademlia::Kademlia;
use super::services;
use super::streams::Streams;

pub type Swarm = libp2p::Swarm<Behaviour>;

#[derive(NetworkBehaviour)]
pub struct Behaviour {
    limits: connection_limits::Behaviour,
    streams: Streams,
    pub kademlia: Kademlia,
    pub gossip: gossipsub::Behaviour,
}

pub fn swarm(key: &Key, gate: Arc<Gate>, serves: bool) -> Swarm {
    let keypair = Keypair::ed25519_from_bytes(key.seed()).expect("any 32 bytes are an Ed25519 seed");
    let bounds = ConnectionLimits::default()
        .with_max_established(Some(limits::CONNECTIONS))
        .with_max_pending_incoming(Some(limits::UNPROVED_CONNECTIONS));
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(bounds),
        streams: Streams::default(),
        kademlia: services::kademlia(keypair.public().to_peer_id(), serves),
        gossip: services::gossipsub(serves),
    };
    let config = libp2p::swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(Duration::from_secs(limits::IDLE_SECONDS))
        // Saves a round trip on each stream.
        .with_substream_upgrade_protocol_override(Version::V1Lazy);
    Swarm::new(transport(&keypair, gate), behaviour, keypair.public().to_peer_id(), config)
}

/// Every error that comes out of it is a [`Failure`] inside an `io::Error`.
fn transport(keypair: &Keypair, gate: Arc<Gate>) -> Boxed<(PeerId, StreamMuxerBox)> {
    let handshake = Duration::from_secs(limits::HANDSHAKE_SECONDS);
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
        .upgrade(Version::V1)
        .authenticate(noise::Config::new(keypair).expect("an Ed25519 key can always sign"))
        .multiplex(yamux::Config::default())
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .map_err(|error| {
            let upgrade_failed = |error| Failure::broken(&error);
            error.either(
                |error| error.either(|error| Failure::of_io(&error), upgrade_failed),
                |error| Failure::broken(&error),
            )
        });

    let mut config = quic::Config::new(keypair);
    config.handshake_timeout = handshake;
    config.max_stream_data = limits::QUIC_STREAM_BYTES;
    config.max_connection_data = limits::QUIC_CONNECTION_BYTES;
    let quic = quic::tokio::Transport::new(config)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .map_err(|error| match error {
            quic::Error::HandshakeTimedOut => Failure::TimedOut,
            quic::Error::Io(error) => Failure::of_io(&error),
            error => Failure::broken(&error),
        });

    let gated = tcp.or_transport(quic).map_err(|error| error.into_inner()).and_then(
        move |connection, _| async move {
            let (peer, mut muxer) = connection.into_inner();
            gate.pass(peer, &mut muxer).await.map(|()| (peer, muxer))
        },
    );
    TransportTimeout::new(gated, handshake)
        .map_err(|error| match error {
            TransportTimeoutError::Other(error) => error.into_inner(),
            TransportTimeoutError::Timeout | TransportTimeoutError::TimerError(_) => Failure::TimedOut,
        })
        .boxed()
}
