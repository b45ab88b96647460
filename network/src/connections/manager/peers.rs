//! Each peer's connections: making them, choosing among them, and saying when a peer has come or gone.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use potluck_proto::message::connection::Hello;
use potluck_proto::{Card, NodeId, limits};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::connections::address::{self, addresses_on};
use crate::connections::behaviour::Swarm;
use crate::connections::dial::Dialler;
use crate::connections::duplicate_keys::Claimant;
use crate::connections::event::Event;
use crate::connections::failure::Failure;
use crate::connections::listen::Listeners;
use crate::connections::outbox::{Outbox, Route};
use crate::connections::peer_id::{node_id, peer_id};
use crate::connections::shared::Shared;
use crate::connections::streams::{Connection, Opener};
use crate::connections::task_event::{Answer, Start, TaskEvent};
use crate::connections::traffic;

/// A connection starts through the same queue as events, so that its messages follow `Connected`.
pub enum Notice {
    Event(Event),
    Start(Start, Arc<Outbox>),
}

/// What the rest of the network must act on, in order.
pub enum Change {
    Notice(Notice),
    Close(ConnectionId),
    /// A peer that answers Kademlia queries is new, or has moved.
    MetServer(Card),
    /// A peer that this node dialled directly has said where the connection came from.
    Seen {
        by: NodeId,
        dialled: Multiaddr,
        at: IpAddr,
    },
    NoDirectConnection(NodeId),
    GivenUp {
        peer: NodeId,
        was_connected: bool,
    },
}

pub struct Peers {
    shared: Arc<Shared>,
    dialler: Dialler,
    peers: HashMap<NodeId, Peer>,
    dials: HashMap<ConnectionId, (Multiaddr, Answer)>,
    tasks: JoinSet<()>,
    changes: VecDeque<Change>,
}

#[derive(Default)]
struct Peer {
    /// Oldest first.
    connections: Vec<OpenConnection>,
    dialling: bool,
    /// Set from `Connected` until `Lost`.
    incarnation: Option<u64>,
}

struct OpenConnection {
    id: ConnectionId,
    opener: Opener,
    task: AbortHandle,
    greeted: bool,
    dialled: Option<Multiaddr>,
}

impl Peers {
    pub fn new(shared: Arc<Shared>, manager: mpsc::UnboundedSender<TaskEvent>) -> Self {
        Self {
            dialler: Dialler { shared: shared.clone(), manager },
            shared,
            peers: HashMap::new(),
            dials: HashMap::new(),
            tasks: JoinSet::new(),
            changes: VecDeque::new(),
        }
    }

    pub fn poll_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub async fn reap_task(&mut self) -> Option<()> {
        self.tasks.join_next().await.map(drop)
    }

    pub fn reach(&mut self, address: String) {
        self.tasks.spawn(self.dialler.clone().reach(address));
    }

    pub fn connect(&mut self, id: NodeId) {
        let peer = self.peers.entry(id).or_default();
        if let Some(refusal) = self.shared.gate.refusal(id) {
            self.settle(id, refusal);
        } else if peer.incarnation.is_none() && !peer.dialling {
            peer.dialling = true;
            self.tasks.spawn(self.dialler.clone().connect(id));
        }
    }

    pub fn dial(
        &mut self,
        swarm: &mut Swarm,
        listeners: &Listeners,
        address: Multiaddr,
        wanted: Option<NodeId>,
        answer: Answer,
    ) {
        let connected = self.peers.iter().find(|(id, peer)| {
            let will_do = |open: &OpenConnection| match wanted {
                Some(wanted) => wanted == **id && (!open.opener.is_relayed || address::is_relayed(&address)),
                None => open.dialled.as_ref() == Some(&address),
            };
            peer.connections.iter().any(|open| open.greeted && will_do(open))
        });
        if let Some((id, _)) = connected {
            let _ = answer.send(Ok(*id));
            return;
        }
        // From the listening port, two nodes that dial each other at once would share one TCP
        // connection, with each taking itself for the dialler. QUIC has no such trouble, and each
        // further port of its own costs megabytes of buffers.
        let new_port = !address::is_quic(&address) || !listeners.can_dial(&address);
        let options = match wanted {
            Some(peer) => {
                let options = DialOpts::peer_id(peer_id(peer))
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
        match swarm.dial(options) {
            Ok(()) => drop(self.dials.insert(connection, (address, answer))),
            Err(error) => drop(answer.send(Err(Failure::of_dial(&error)))),
        }
    }

    pub fn on_dial_failed(&mut self, connection: ConnectionId, failure: Failure) {
        if let Some((address, answer)) = self.dials.remove(&connection) {
            self.log(&failure, format_args!("cannot connect to {address}"));
            let _ = answer.send(Err(failure));
        }
    }

    /// One of the peer's addresses has worked, or all have failed.
    pub fn on_dialled(&mut self, peer: NodeId, failure: Option<Failure>) {
        self.peers.entry(peer).or_default().dialling = false;
        self.settle(peer, failure.unwrap_or_else(|| Failure::Broken("it closed at once".into())));
    }

    pub fn on_connection(&mut self, connection: Connection) {
        // The gate lets no other kind of id through.
        let Some(peer) = node_id(connection.peer) else { return };
        let (id, opener) = (connection.id, connection.opener.clone());
        // AutoNAT has dialled back, and learnt all that it wanted.
        if connection.from_new_port && !self.dials.contains_key(&id) {
            self.changes.push_back(Change::Close(id));
            return;
        }
        let task = self.tasks.spawn(traffic::run(
            self.shared.clone(),
            peer,
            connection,
            self.dialler.manager.clone(),
        ));
        let connections = &mut self.peers.entry(peer).or_default().connections;
        connections.push(OpenConnection { id, opener, task, greeted: false, dialled: None });
        let (unwanted, failure) = if let Some(refusal) = self.shared.gate.refusal(peer) {
            (id, refusal)
        } else if connections.len() > limits::CONNECTIONS_PER_PEER {
            (connections[0].id, Failure::Broken("newer ones replaced it".into()))
        } else {
            return;
        };
        self.close(peer, &failure, |open| open.id == unwanted);
        self.settle(peer, failure);
    }

    pub fn on_greeted(&mut self, id: NodeId, connection: ConnectionId, hello: Hello, start: Start) {
        // A connection that is not started ends itself.
        if !self.vet(id, &hello) {
            return;
        }
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let Some(open) = peer.connections.iter_mut().find(|open| open.id == connection) else { return };
        let (dialled, answer) = self.dials.remove(&connection).unzip();
        open.greeted = true;
        open.dialled = open.dialled.take().or(dialled.clone());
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
                self.close(id, &failure, |open| open.greeted && open.id != connection);
                self.notify(Notice::Event(Event::Lost(id)));
            }
            self.notify(Notice::Event(Event::Connected(hello.card.clone())));
        }
        if hello.serves && (is_new || has_moved) {
            self.changes.push_back(Change::MetServer(hello.card));
        }
        if let Some((dialled, seen_at)) = dialled.zip(hello.seen_at) {
            self.changes.push_back(Change::Seen { by: id, dialled, at: seen_at });
        }
        self.route(id);
        self.notify(Notice::Start(start, self.shared.outboxes.open(id)));
        if let Some(answer) = answer {
            let _ = answer.send(Ok(id));
        }
    }

    pub fn on_ended(&mut self, peer: NodeId, connection: ConnectionId, failure: Failure) {
        self.log(&failure, format_args!("the connection to node {peer} ended"));
        if self.close(peer, &failure, |open| open.id == connection) {
            self.settle(peer, failure);
        }
    }

    pub fn close_barred(&mut self) {
        let barred: Vec<_> =
            self.peers.keys().filter_map(|peer| Some((*peer, self.shared.gate.refusal(*peer)?))).collect();
        for (peer, refusal) in barred {
            self.close(peer, &refusal, |_| true);
            self.settle(peer, refusal);
        }
    }

    /// Looks out for two nodes with one key, and says whether the hello's connection may stay.
    fn vet(&mut self, id: NodeId, hello: &Hello) -> bool {
        if hello.has_duplicate_key {
            self.log(
                &Failure::DuplicateKey { node: self.shared.id, is_own: true },
                format_args!("node {id} reports"),
            );
        }
        let connected = self.peers.get(&id).and_then(|peer| peer.incarnation);
        let claimant = self.shared.duplicate_keys.lock().judge(id, hello.incarnation, connected);
        let failure = Failure::DuplicateKey { node: id, is_own: false };
        if claimant != Claimant::Sole {
            self.log(&failure, format_args!("keeping only the first of two connections"));
        }
        claimant != Claimant::Later
    }

    /// Says whether there were any.
    fn close(&mut self, id: NodeId, failure: &Failure, unwanted: impl Fn(&OpenConnection) -> bool) -> bool {
        let Some(peer) = self.peers.get_mut(&id) else { return false };
        let before = peer.connections.len();
        for open in peer.connections.extract_if(.., |open| unwanted(open)) {
            open.task.abort();
            self.changes.push_back(Change::Close(open.id));
            if let Some((_, answer)) = self.dials.remove(&open.id) {
                let _ = answer.send(Err(failure.clone()));
            }
        }
        let any = peer.connections.len() < before;
        if any && peer.connections.iter().all(|open| open.opener.is_relayed) {
            self.changes.push_back(Change::NoDirectConnection(id));
        }
        any
    }

    /// Serves the peer over its newest connection, the likeliest to be alive, and through a relay only
    /// if it has no other. Says whether it has one.
    fn route(&self, peer: NodeId) -> bool {
        let connections = self.peers.get(&peer).into_iter().flat_map(|peer| &peer.connections);
        let newest = connections.filter(|open| open.greeted).max_by_key(|open| !open.opener.is_relayed);
        if let Some(open) = newest {
            self.shared.outboxes.open(peer).route.send_replace(Route::Over(open.id, open.opener.clone()));
        }
        newest.is_some()
    }

    /// After a connection or a dial has ended: carries on over what is left, dials again, or gives up.
    fn settle(&mut self, id: NodeId, failure: Failure) {
        if self.route(id) {
            return;
        }
        let peer = self.peers.entry(id).or_default();
        let outbox = self.shared.outboxes.get(id);
        let was_connected = peer.incarnation.take().is_some();
        let hopeful = peer.dialling || !peer.connections.is_empty();
        if was_connected || (outbox.is_some() && !hopeful) {
            self.notify(Notice::Event(Event::Lost(id)));
        }
        let unsent = was_connected
            && self.shared.gate.refusal(id).is_none()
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
            self.changes.push_back(Change::GivenUp { peer: id, was_connected });
        }
    }

    fn notify(&mut self, notice: Notice) {
        self.changes.push_back(Change::Notice(notice));
    }

    /// Only a refusal needs the owner's eye: peers come and go all the time.
    pub fn log(&self, failure: &Failure, context: std::fmt::Arguments) {
        if let Failure::DuplicateKey { node, .. } = failure
            && self.shared.duplicate_keys.lock().notice(*node)
        {
            self.shared.news.send_modify(|_| {});
        }
        match failure.refused_peer() {
            Some(peer) => self.shared.warnings.warn(peer, "refused", format_args!("{context}: {failure}")),
            None => tracing::debug!("{context}: {failure}"),
        }
    }
}
