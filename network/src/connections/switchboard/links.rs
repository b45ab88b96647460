//! Each peer's connections: making them, choosing among them, and saying when a peer has come or gone.

use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use potluck_proto::{NodeId, limits};
use tokio::task::AbortHandle;

use super::{Answer, Notice, Start, Switchboard};
use crate::connections::failure::Failure;
use crate::connections::link::{self, Hello};
use crate::connections::outbox::Route;
use crate::connections::streams::{Connection, Opener};
use crate::connections::twins::Claimant;
use crate::connections::{Event, address, addresses_on};

#[derive(Default)]
pub struct Peer {
    /// Oldest first.
    links: Vec<Link>,
    pub dialling: bool,
    /// Set from `Connected` until `Lost`.
    incarnation: Option<u64>,
}

pub struct Link {
    pub id: ConnectionId,
    opener: Opener,
    task: AbortHandle,
    greeted: bool,
    dialled: Option<Multiaddr>,
}

impl Switchboard {
    pub(super) fn connect(&mut self, id: NodeId) {
        let peer = self.peers.entry(id).or_default();
        if !self.shared.gate.admits(id) {
            self.settle(id, Failure::Barred(id));
        } else if peer.incarnation.is_none() && !peer.dialling {
            peer.dialling = true;
            self.tasks.spawn(self.dialler.clone().connect(id));
        }
    }

    pub(super) fn dial(&mut self, address: Multiaddr, wanted: Option<NodeId>, answer: Answer) {
        let connected = self.peers.iter().find(|(id, peer)| {
            let will_do = |link: &Link| match wanted {
                Some(wanted) => wanted == **id && (!link.opener.is_relayed || address::is_relayed(&address)),
                None => link.dialled.as_ref() == Some(&address),
            };
            peer.links.iter().any(|link| link.greeted && will_do(link))
        });
        if let Some((id, _)) = connected {
            let _ = answer.send(Ok(*id));
            return;
        }
        // From the listening port, two nodes that dial each other at once would share one TCP
        // connection, with each taking itself for the dialler. QUIC has no such trouble, and each
        // further port of its own costs megabytes of buffers.
        let new_port = !address::is_quic(&address) || !self.listeners.can_dial(&address);
        let options = match wanted {
            Some(peer) => {
                let options = DialOpts::peer_id(address::peer_id(peer))
                    .condition(PeerCondition::Always)
                    .addresses(vec![address.clone()]);
                if new_port { options.allocate_new_port() } else { options }.build()
            }
            None => {
                let options = DialOpts::unknown_peer_id().address(address.clone());
                if new_port { options.allocate_new_port() } else { options }.build()
            }
        };
        let connection = options.connection_id();
        match self.swarm.dial(options) {
            Ok(()) => drop(self.dials.insert(connection, (address, answer))),
            Err(error) => drop(answer.send(Err(Failure::of_dial(&error)))),
        }
    }

    pub(super) fn on_connection(&mut self, connection: Connection) {
        // The gate lets no other kind of id through.
        let Some(peer) = address::node_id(connection.peer) else { return };
        let (id, opener) = (connection.id, connection.opener.clone());
        // AutoNAT has dialled back, and learnt all that it wanted.
        if connection.from_new_port && !self.dials.contains_key(&id) {
            self.swarm.close_connection(id);
            return;
        }
        let task =
            self.tasks.spawn(link::run(self.shared.clone(), peer, connection, self.dialler.reports.clone()));
        let links = &mut self.peers.entry(peer).or_default().links;
        links.push(Link { id, opener, task, greeted: false, dialled: None });
        let (unwanted, failure) = if !self.shared.gate.admits(peer) {
            (id, Failure::Barred(peer))
        } else if links.len() > limits::CONNECTIONS_PER_PEER {
            (links[0].id, Failure::Broken("newer ones replaced it".into()))
        } else {
            return;
        };
        self.close_links(peer, &failure, |link| link.id == unwanted);
        self.settle(peer, failure);
    }

    pub(super) fn on_greeted(&mut self, id: NodeId, connection: ConnectionId, hello: Hello, start: Start) {
        // A link that is not started ends itself.
        if !self.vet(id, &hello) {
            return;
        }
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let Some(link) = peer.links.iter_mut().find(|link| link.id == connection) else { return };
        let (dialled, answer) = self.dials.remove(&connection).unzip();
        link.greeted = true;
        link.dialled = link.dialled.take().or(dialled.clone());
        // A relayed address that is tried first would keep a direct one from ever being tried.
        let dialled = dialled.filter(|address| !address::is_relayed(address));
        let addresses = addresses_on(&hello.card);
        let has_moved = self.shared.book.lock().own(id) != addresses;
        self.shared.book.lock().met(id, dialled.clone(), addresses);

        let known = peer.incarnation.replace(hello.incarnation);
        let is_new = known != Some(hello.incarnation);
        if is_new {
            if known.is_some() {
                let failure = Failure::Broken("the other node restarted".into());
                self.close_links(id, &failure, |link| link.greeted && link.id != connection);
                self.notices.push_back(Notice::Event(Event::Lost(id)));
            }
            self.notices.push_back(Notice::Event(Event::Connected(hello.card.clone())));
        }
        if hello.serves && (is_new || has_moved) {
            let event = self.services.met(self.swarm.behaviour_mut(), hello.card);
            self.notify(event);
        }
        if let Some((dialled, seen_at)) = dialled.zip(hello.seen_at) {
            self.reachability.met(&mut self.swarm, &self.listeners, id, dialled, seen_at);
        }
        self.route(id);
        self.notices.push_back(Notice::Start(start, self.shared.outboxes.open(id)));
        if let Some(answer) = answer {
            let _ = answer.send(Ok(id));
        }
    }

    /// Looks out for two nodes with one key, and says whether the hello's connection may stay.
    fn vet(&mut self, id: NodeId, hello: &Hello) -> bool {
        if hello.has_twin {
            self.log(
                &Failure::Twin { node: self.shared.id, is_own: true },
                format_args!("node {id} reports"),
            );
        }
        let connected = self.peers.get(&id).and_then(|peer| peer.incarnation);
        let claimant = self.shared.twins.lock().judge(id, hello.incarnation, connected);
        let failure = Failure::Twin { node: id, is_own: false };
        if claimant != Claimant::Sole {
            self.log(&failure, format_args!("keeping only the first of two connections"));
        }
        claimant != Claimant::Younger
    }

    /// Says whether there were any.
    pub(super) fn close_links(
        &mut self,
        id: NodeId,
        failure: &Failure,
        unwanted: impl Fn(&Link) -> bool,
    ) -> bool {
        let Some(peer) = self.peers.get_mut(&id) else { return false };
        let before = peer.links.len();
        for link in peer.links.extract_if(.., |link| unwanted(link)) {
            link.task.abort();
            self.swarm.close_connection(link.id);
            if let Some((_, answer)) = self.dials.remove(&link.id) {
                let _ = answer.send(Err(failure.clone()));
            }
        }
        let any = peer.links.len() < before;
        if any && peer.links.iter().all(|link| link.opener.is_relayed) {
            self.reachability.lost(&mut self.swarm, id);
            self.refresh_card();
        }
        any
    }

    /// Serves the peer over its newest connection, the likeliest to be alive, and through a relay only
    /// if it has no other. Says whether it has one.
    fn route(&self, peer: NodeId) -> bool {
        let links = self.peers.get(&peer).into_iter().flat_map(|peer| &peer.links);
        let newest = links.filter(|link| link.greeted).max_by_key(|link| !link.opener.is_relayed);
        if let Some(link) = newest {
            self.shared.outboxes.open(peer).route.send_replace(Route::Over(link.id, link.opener.clone()));
        }
        newest.is_some()
    }

    /// After a link or a dial has ended: carries on over what is left, dials again, or gives up.
    pub(super) fn settle(&mut self, id: NodeId, failure: Failure) {
        if self.route(id) {
            return;
        }
        let peer = self.peers.entry(id).or_default();
        let outbox = self.shared.outboxes.get(id);
        let was_connected = peer.incarnation.take().is_some();
        let hopeful = peer.dialling || !peer.links.is_empty();
        if was_connected || (outbox.is_some() && !hopeful) {
            self.notices.push_back(Notice::Event(Event::Lost(id)));
        }
        let unsent = was_connected
            && self.shared.gate.admits(id)
            && outbox.as_ref().is_some_and(|outbox| outbox.has_frames());
        match outbox {
            Some(outbox) if unsent || (hopeful && !was_connected) => {
                outbox.route.send_replace(Route::Dialling);
            }
            _ => self.shared.outboxes.close(id, failure),
        }
        if unsent {
            self.connect(id);
        } else if !hopeful {
            self.peers.remove(&id);
            self.services.lost(self.swarm.behaviour_mut(), id, was_connected);
        }
    }
}
