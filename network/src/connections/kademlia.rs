//! libp2p's Kademlia, with its dials handed to the manager. That resolves names, tries addresses in a
//! sensible order, and never dials a peer twice at once.

use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::kad::{self, store::MemoryStore};
use libp2p::swarm::behaviour::DialFailure;
use libp2p::swarm::{
    ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
    THandlerOutEvent, ToSwarm,
};
use libp2p::{Multiaddr, PeerId};

pub struct Kademlia(pub kad::Behaviour<MemoryStore>);

#[derive(Debug)]
pub enum KademliaEvent {
    Wants(PeerId, Vec<Multiaddr>),
    Inner(Box<kad::Event>),
}

impl Kademlia {
    /// Lets the queries that wait for a connection to this peer go on without it.
    pub fn give_up_on(&mut self, peer: PeerId) {
        let connection_id = ConnectionId::new_unchecked(0);
        let failure = DialFailure { peer_id: Some(peer), error: &DialError::NoAddresses, connection_id };
        self.0.on_swarm_event(FromSwarm::DialFailure(failure));
    }
}

impl NetworkBehaviour for Kademlia {
    type ConnectionHandler = THandler<kad::Behaviour<MemoryStore>>;
    type ToSwarm = KademliaEvent;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.0.handle_established_inbound_connection(id, peer, local, remote)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.0.handle_established_outbound_connection(id, peer, address, role, port)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        // One address failing says nothing of the peer's others.
        if !matches!(event, FromSwarm::DialFailure(_)) {
            self.0.on_swarm_event(event);
        }
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, event: THandlerOutEvent<Self>) {
        self.0.on_connection_handler_event(peer, id, event);
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<ToSwarm<KademliaEvent, THandlerInEvent<Self>>> {
        self.0.poll(context).map(|action| match action {
            ToSwarm::Dial { opts } if let Some(peer) = opts.get_peer_id() => {
                let known = self.0.handle_pending_outbound_connection(
                    opts.connection_id(),
                    Some(peer),
                    &[],
                    Endpoint::Dialer,
                );
                ToSwarm::GenerateEvent(KademliaEvent::Wants(peer, known.unwrap_or_default()))
            }
            other => other.map_out(|event| KademliaEvent::Inner(event.into())),
        })
    }
}
