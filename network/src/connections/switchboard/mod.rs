//! The task that owns the swarm. It starts dials and links, chooses the connection that each peer is
//! served over, and says when a peer has come or gone. No message passes through it.

mod links;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use libp2p::Multiaddr;
use libp2p::swarm::{ConnectionId, ListenError, SwarmEvent};
use potluck_engine::discovery::{ServiceEvent, ServiceRequest};
use potluck_proto::{Card, NodeId, limits};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::dial::Dialler;
use super::failure::Failure;
use super::kademlia::KademliaEvent;
use super::link::Hello;
use super::listen::Listeners;
use super::outbox::Outbox;
use super::reachability::Reachability;
use super::services::{Services, nameless_card};
use super::transport::{BehaviourEvent, Swarm};
use super::{Event, Shared, addresses_on, card_addresses};
use links::Peer;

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

pub struct Switchboard {
    swarm: Swarm,
    listeners: Listeners,
    /// What the listeners last stood for.
    local_addresses: Vec<Multiaddr>,
    reachability: Reachability,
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
    pub fn new(mut swarm: Swarm, listeners: Listeners, shared: Arc<Shared>) -> Self {
        let (reporter, reports) = mpsc::unbounded_channel();
        let local_addresses = listeners.addresses();
        // A relay must name some address in its answer, though its clients use the one that they dialled.
        if let Some(address) = local_addresses.first() {
            swarm.add_external_address(address.clone());
        }
        Self {
            swarm,
            local_addresses,
            reachability: Reachability::new(),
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
                _ = interface_check.tick() => {
                    self.reachability.review(&mut self.swarm);
                    self.refresh_addresses();
                }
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
                // A query can do without a peer that has only just failed, and should not wait for it.
                let is_worth_dialling = |card: &Card| {
                    let mut book = self.shared.book.lock();
                    book.heard(card.id, addresses_on(card));
                    book.dial_at(card.id).is_none_or(|at| at <= Instant::now())
                };
                match nameless_card(peer, addresses).filter(is_worth_dialling) {
                    Some(card) => self.connect(card.id),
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
            SwarmEvent::Behaviour(BehaviourEvent::Autonat(event)) => {
                self.reachability.on_autonat(&mut self.swarm, event);
                self.refresh_card();
            }
            SwarmEvent::Behaviour(BehaviourEvent::HolePunching(event)) => tracing::debug!("{event:?}"),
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
            SwarmEvent::NewListenAddr { listener_id, .. } => {
                self.reachability.on_listening(listener_id);
                self.refresh_addresses();
            }
            SwarmEvent::ExpiredListenAddr { .. } => self.refresh_addresses(),
            SwarmEvent::ListenerError { error, .. } => {
                let warning = format_args!("cannot accept connections: {}", Failure::of_io(&error));
                self.shared.warnings.warn(self.shared.id, "listener", warning);
            }
            SwarmEvent::ListenerClosed { listener_id, reason, .. } => {
                tracing::debug!("a listener closed: {reason:?}");
                self.reachability.on_closed(&mut self.swarm, listener_id);
                self.refresh_card();
            }
            _ => {}
        }
    }

    fn notify(&mut self, event: Option<ServiceEvent>) {
        self.notices.extend(event.map(|event| Notice::Event(Event::Service(event))));
    }

    fn refresh_addresses(&mut self) {
        let before = std::mem::replace(&mut self.local_addresses, self.listeners.addresses());
        self.refresh_card();
        if before.iter().any(|address| !self.local_addresses.contains(address)) {
            self.shared.news.send_modify(|news| news.moves += 1);
        }
    }

    fn refresh_card(&mut self) {
        let addresses = card_addresses(&self.local_addresses, &self.reachability.addresses());
        if std::mem::replace(&mut self.shared.card.lock().addresses, addresses.clone()) != addresses {
            self.shared.news.send_modify(|_| {});
            self.notices.push_back(Notice::Event(Event::Addresses(addresses)));
        }
    }

    /// Only a refusal needs the owner's eye: peers come and go all the time.
    fn log(&self, failure: &Failure, context: std::fmt::Arguments) {
        if let Failure::Twin { node, .. } = failure
            && self.shared.twins.lock().notice(*node)
        {
            self.shared.news.send_modify(|_| {});
        }
        match failure.refused_peer() {
            Some(peer) => self.shared.warnings.warn(peer, "refused", format_args!("{context}: {failure}")),
            None => tracing::debug!("{context}: {failure}"),
        }
    }
}
