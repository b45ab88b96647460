//! The task that owns the swarm. It passes the swarm's events to the part that each concerns, and the
//! parts' news to the node. No message passes through it.

mod peers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use libp2p::Multiaddr;
use libp2p::swarm::{ListenError, SwarmEvent};
use potluck_engine::discovery::{ServiceEvent, ServiceRequest};
use potluck_proto::{Card, NodeId, limits};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::address::{addresses_on, card_addresses};
use super::behaviour::{BehaviourEvent, Swarm};
use super::event::Event;
use super::failure::Failure;
use super::kademlia::KademliaEvent;
use super::listen::Listeners;
use super::reachability::Reachability;
use super::services::{Services, nameless_card};
use super::shared::Shared;
use super::task_event::TaskEvent;
use peers::{Change, Notice, Peers};

/// From the handle.
pub enum Command {
    /// The peer has a new outbox.
    Connect(NodeId),
    Reach(String),
    CloseBarred,
    Serve(ServiceRequest),
}

pub struct Manager {
    swarm: Swarm,
    listeners: Listeners,
    /// What the listeners last stood for.
    local_addresses: Vec<Multiaddr>,
    reachability: Reachability,
    shared: Arc<Shared>,
    services: Services,
    peers: Peers,
    task_events: mpsc::UnboundedReceiver<TaskEvent>,
    notices: VecDeque<Notice>,
}

impl Manager {
    pub fn new(mut swarm: Swarm, listeners: Listeners, shared: Arc<Shared>) -> Self {
        let (manager, task_events) = mpsc::unbounded_channel();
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
            services: Services::new(shared.serves),
            peers: Peers::new(shared.clone(), manager),
            shared,
            task_events,
            notices: VecDeque::new(),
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
                Some(event) = self.task_events.recv() => self.on_task_event(event),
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
                Some(()) = self.peers.reap_task() => {}
            }
            while let Some(change) = self.peers.poll_change() {
                self.on_change(change);
            }
        }
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Connect(peer) => self.peers.connect(peer),
            Command::Reach(address) => self.peers.reach(address),
            Command::Serve(request) => self.services.request(self.swarm.behaviour_mut(), request),
            Command::CloseBarred => self.peers.close_barred(),
        }
    }

    fn on_task_event(&mut self, event: TaskEvent) {
        match event {
            TaskEvent::Dial { address, peer, answer } => {
                self.peers.dial(&mut self.swarm, &self.listeners, address, peer, answer);
            }
            TaskEvent::Dialled { peer, failure } => self.peers.on_dialled(peer, failure),
            TaskEvent::Answer(event) => self.notices.push_back(Notice::Event(event)),
            TaskEvent::Greeted { peer, connection, hello, start } => {
                self.peers.on_greeted(peer, connection, hello, start);
            }
            TaskEvent::Ended { peer, connection, failure } => self.peers.on_ended(peer, connection, failure),
        }
    }

    fn on_change(&mut self, change: Change) {
        match change {
            Change::Notice(notice) => self.notices.push_back(notice),
            Change::Close(connection) => drop(self.swarm.close_connection(connection)),
            Change::MetServer(card) => {
                let event = self.services.met(self.swarm.behaviour_mut(), card);
                self.notify(event);
            }
            Change::Seen { by, dialled, at } => {
                self.reachability.met(&mut self.swarm, &self.listeners, by, dialled, at);
            }
            Change::NoDirectConnection(peer) => {
                self.reachability.lost(&mut self.swarm, peer);
                self.refresh_card();
            }
            Change::GivenUp { peer, was_connected } => {
                self.services.lost(self.swarm.behaviour_mut(), peer, was_connected);
            }
        }
    }

    fn on_swarm_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(BehaviourEvent::Streams(connection)) => {
                self.peers.on_connection(connection)
            }
            SwarmEvent::Behaviour(BehaviourEvent::Kademlia(KademliaEvent::Wants(peer, addresses))) => {
                // A query can do without a peer that has only just failed, and should not wait for it.
                let is_worth_dialling = |card: &Card| {
                    let mut book = self.shared.book.lock();
                    book.heard(card.id, addresses_on(card));
                    book.dial_at(card.id).is_none_or(|at| at <= Instant::now())
                };
                match nameless_card(peer, addresses).filter(is_worth_dialling) {
                    Some(card) => self.peers.connect(card.id),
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
                self.peers.on_dial_failed(connection_id, Failure::of_dial(&error));
            }
            SwarmEvent::IncomingConnectionError { send_back_addr, error, .. } => {
                let failure = match &error {
                    ListenError::Transport(error) => Failure::of_transport(error),
                    error => Failure::broken(error),
                };
                self.peers.log(&failure, format_args!("no connection with {send_back_addr}"));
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
}
