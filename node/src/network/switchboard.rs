//! The task that owns the swarm. It starts dials and links, chooses the connection that each peer is
//! served over, and says when a peer has come or gone. No message passes through it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use libp2p::Multiaddr;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, ListenError, SwarmEvent};
use potluck_engine::discovery::{ServiceEvent, ServiceRequest};
use potluck_proto::{NodeId, limits};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::MissedTickBehavior;

use super::dial::Dialler;
use super::failure::Failure;
use super::kademlia::KademliaEvent;
use super::link::{self, Hello};
use super::listen::Listeners;
use super::outbox::{Outbox, Route};
use super::services::{Services, nameless_card};
use super::streams::{Connection, Opener};
use super::transport::{BehaviourEvent, Swarm};
use super::{Event, Shared, address, addresses_on};

/// From the handle.
pub enum Command {
    /// The peer has a new outbox.
    Connect(NodeId),
    Reach(String),
    CloseBarred,
    Serve(ServiceRequest),
}

type Answer = oneshot::Sender<Result<NodeId, Failure>>;
type Start = oneshot::Sender<Arc<Outbox>>;

/// From the switchboard's own tasks, each of which has at most a few under way.
pub enum Report {
    /// Asks for a connection to one address, and is answered after the hello.
    Dial {
        address: Multiaddr,
        peer: Option<NodeId>,
        answer: Answer,
    },
    Dialled {
        peer: NodeId,
        failure: Option<Failure>,
    },
    Answer(Event),
    Greeted {
        peer: NodeId,
        connection: ConnectionId,
        hello: Hello,
        start: Start,
    },
    Ended {
        peer: NodeId,
        connection: ConnectionId,
        failure: Failure,
    },
}

/// A link starts through the same queue as events, so that its messages follow `Connected`.
enum Notice {
    Event(Event),
    Start(Start, Arc<Outbox>),
}

#[derive(Default)]
struct Peer {
    /// Oldest first.
    links: Vec<Link>,
    dialling: bool,
    /// Set from `Connected` until `Lost`.
    incarnation: Option<u64>,
}

struct Link {
    id: ConnectionId,
    opener: Opener,
    task: AbortHandle,
    greeted: bool,
    dialled: Option<Multiaddr>,
}

pub struct Switchboard {
    swarm: Swarm,
    listeners: Listeners,
    shared: Arc<Shared>,
    dialler: Dialler,
    services: Services,
    reports: mpsc::UnboundedReceiver<Report>,
    peers: HashMap<NodeId, Peer>,
    dials: HashMap<ConnectionId, (Multiaddr, Answer)>,
    notices: VecDeque<Notice>,
    tasks: JoinSet<()>,
}

impl Switchboard {
    pub fn new(swarm: Swarm, listeners: Listeners, shared: Arc<Shared>) -> Self {
        let (reporter, reports) = mpsc::unbounded_channel();
        Self {
            swarm,
            listeners,
            dialler: Dialler { shared: shared.clone(), reports: reporter },
            services: Services::new(shared.serves),
            shared,
            reports,
            peers: HashMap::new(),
            dials: HashMap::new(),
            notices: VecDeque::new(),
            tasks: JoinSet::new(),
        }
    }

    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let events = self.shared.events.clone();
        let mut interface_check = tokio::time::interval(Duration::from_secs(limits::INTERFACE_CHECK_SECONDS));
        interface_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => self.on_command(command),
                    None => return,
                },
                Some(report) = self.reports.recv() => self.on_report(report),
                event = self.swarm.select_next_some(), if self.notices.len() < limits::NETWORK_EVENTS => {
                    self.on_swarm_event(event);
                }
                room = events.reserve(), if !self.notices.is_empty() => match (self.notices.pop_front(), room) {
                    (Some(Notice::Event(event)), Ok(room)) => room.send(event),
                    (Some(Notice::Start(start, outbox)), _) => drop(start.send(outbox)),
                    _ => {}
                },
                _ = interface_check.tick() => self.refresh_addresses(),
                Some(_) = self.tasks.join_next() => {}
            }
        }
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Connect(peer) => self.connect(peer),
            Command::Reach(address) => drop(self.tasks.spawn(self.dialler.clone().reach(address))),
            Command::Serve(request) => self.services.request(self.swarm.behaviour_mut(), request),
            Command::CloseBarred => {
                let barred: Vec<_> =
                    self.peers.keys().copied().filter(|peer| !self.shared.gate.admits(*peer)).collect();
                for peer in barred {
                    self.close_links(peer, &Failure::Barred(peer), |_| true);
                    self.settle(peer, Failure::Barred(peer));
                }
            }
        }
    }

    fn on_report(&mut self, report: Report) {
        match report {
            Report::Dial { address, peer, answer } => self.dial(address, peer, answer),
            Report::Dialled { peer, failure } => {
                self.peers.entry(peer).or_default().dialling = false;
                self.settle(peer, failure.unwrap_or_else(|| Failure::Broken("it closed at once".into())));
            }
            Report::Answer(event) => self.notices.push_back(Notice::Event(event)),
            Report::Greeted { peer, connection, hello, start } => {
                self.on_greeted(peer, connection, hello, start)
            }
            Report::Ended { peer, connection, failure } => {
                self.log(&failure, format_args!("the connection to node {peer} ended"));
                if self.close_links(peer, &failure, |link| link.id == connection) {
                    self.settle(peer, failure);
                }
            }
        }
    }

    fn on_swarm_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(BehaviourEvent::Streams(connection)) => self.on_connection(connection),
            SwarmEvent::Behaviour(BehaviourEvent::Kademlia(KademliaEvent::Wants(peer, addresses))) => {
                match nameless_card(peer, addresses) {
                    Some(card) => {
                        self.shared.book.lock().heard(card.id, addresses_on(&card));
                        self.connect(card.id);
                    }
                    None => self.swarm.behaviour_mut().kademlia.give_up_on(peer),
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Kademlia(KademliaEvent::Inner(event))) => {
                let event = self.services.on_kademlia(*event);
                self.notify(event);
            }
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(event)) => {
                let event = self.services.on_gossip(self.swarm.behaviour_mut(), event);
                self.notify(event);
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                if let Some((address, answer)) = self.dials.remove(&connection_id) {
                    let failure = Failure::of_dial(&error);
                    self.log(&failure, format_args!("cannot connect to {address}"));
                    let _ = answer.send(Err(failure));
                }
            }
            SwarmEvent::IncomingConnectionError { send_back_addr, error, .. } => {
                let failure = match &error {
                    ListenError::Transport(error) => Failure::of_transport(error),
                    error => Failure::broken(error),
                };
                self.log(&failure, format_args!("no connection with {send_back_addr}"));
            }
            SwarmEvent::NewListenAddr { .. } | SwarmEvent::ExpiredListenAddr { .. } => {
                self.refresh_addresses()
            }
            SwarmEvent::ListenerError { error, .. }
            | SwarmEvent::ListenerClosed { reason: Err(error), .. } => {
                let warning = format_args!("cannot accept connections: {}", Failure::of_io(&error));
                self.shared.warnings.warn(self.shared.id, "listener", warning);
            }
            _ => {}
        }
    }

    fn notify(&mut self, event: Option<ServiceEvent>) {
        self.notices.extend(event.map(|event| Notice::Event(Event::Service(event))));
    }

    fn refresh_addresses(&mut self) {
        let addresses = self.listeners.addresses();
        if std::mem::replace(&mut self.shared.card.lock().addresses, addresses.clone()) != addresses {
            self.notices.push_back(Notice::Event(Event::Addresses(addresses)));
        }
    }

    /// Only a refusal needs the owner's eye: peers come and go all the time.
    fn log(&self, failure: &Failure, context: std::fmt::Arguments) {
        match failure.refused_peer() {
            Some(peer) => self.shared.warnings.warn(peer, "refused", format_args!("{context}: {failure}")),
            None => tracing::debug!("{context}: {failure}"),
        }
    }

    fn connect(&mut self, id: NodeId) {
        let peer = self.peers.entry(id).or_default();
        if !self.shared.gate.admits(id) {
            self.settle(id, Failure::Barred(id));
        } else if peer.incarnation.is_none() && !peer.dialling {
            peer.dialling = true;
            self.tasks.spawn(self.dialler.clone().connect(id));
        }
    }

    fn dial(&mut self, address: Multiaddr, wanted: Option<NodeId>, answer: Answer) {
        let connected = self.peers.iter().find(|(id, peer)| {
            let will_do = |link: &Link| match wanted {
                Some(wanted) => wanted == **id,
                None => link.dialled.as_ref() == Some(&address),
            };
            peer.links.iter().any(|link| link.greeted && will_do(link))
        });
        if let Some((id, _)) = connected {
            let _ = answer.send(Ok(*id));
            return;
        }
        // From the listening port, two nodes that dial each other at once would share one TCP
        // connection, with each taking itself for the dialler.
        let options = match wanted {
            Some(peer) => DialOpts::peer_id(address::peer_id(peer))
                .condition(PeerCondition::Always)
                .addresses(vec![address.clone()])
                .allocate_new_port()
                .build(),
            None => DialOpts::unknown_peer_id().address(address.clone()).allocate_new_port().build(),
        };
        let connection = options.connection_id();
        match self.swarm.dial(options) {
            Ok(()) => drop(self.dials.insert(connection, (address, answer))),
            Err(error) => drop(answer.send(Err(Failure::of_dial(&error)))),
        }
    }

    fn on_connection(&mut self, connection: Connection) {
        // The gate lets no other kind of id through.
        let Some(peer) = address::node_id(connection.peer) else { return };
        let (id, opener) = (connection.id, connection.opener.clone());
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

    fn on_greeted(&mut self, id: NodeId, connection: ConnectionId, hello: Hello, start: Start) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let Some(link) = peer.links.iter_mut().find(|link| link.id == connection) else { return };
        let (dialled, answer) = self.dials.remove(&connection).unzip();
        link.greeted = true;
        link.dialled.clone_from(&dialled);
        self.shared.book.lock().met(id, dialled, addresses_on(&hello.card));

        let known = peer.incarnation.replace(hello.incarnation);
        if known != Some(hello.incarnation) {
            if known.is_some() {
                let failure = Failure::Broken("the other node restarted".into());
                self.close_links(id, &failure, |link| link.greeted && link.id != connection);
                self.notices.push_back(Notice::Event(Event::Lost(id)));
            }
            self.notices.push_back(Notice::Event(Event::Connected(hello.card.clone())));
            if hello.serves {
                let event = self.services.met(self.swarm.behaviour_mut(), hello.card);
                self.notify(event);
            }
        }
        self.route(id);
        self.notices.push_back(Notice::Start(start, self.shared.outboxes.open(id)));
        if let Some(answer) = answer {
            let _ = answer.send(Ok(id));
        }
    }

    /// Says whether there were any.
    fn close_links(&mut self, peer: NodeId, failure: &Failure, unwanted: impl Fn(&Link) -> bool) -> bool {
        let Some(peer) = self.peers.get_mut(&peer) else { return false };
        let before = peer.links.len();
        for link in peer.links.extract_if(.., |link| unwanted(link)) {
            link.task.abort();
            self.swarm.close_connection(link.id);
            if let Some((_, answer)) = self.dials.remove(&link.id) {
                let _ = answer.send(Err(failure.clone()));
            }
        }
        peer.links.len() < before
    }

    /// Serves the peer over its newest connection, the likeliest to be alive. Says whether it has one.
    fn route(&self, peer: NodeId) -> bool {
        let newest = self.peers.get(&peer).and_then(|peer| peer.links.iter().rfind(|link| link.greeted));
        if let Some(link) = newest {
            self.shared.outboxes.open(peer).route.send_replace(Route::Over(link.id, link.opener.clone()));
        }
        newest.is_some()
    }

    /// After a link or a dial has ended: carries on over what is left, dials again, or gives up.
    fn settle(&mut self, id: NodeId, failure: Failure) {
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
