//! A simulated machine: what it is, its own clock, and how it starts, crashes and freezes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_engine::barter::{self, Origin};
use potluck_engine::discovery::Position;
use potluck_engine::{Engine, Input, Peer, Settings, Worker};
use potluck_proto::settings::{DiscoverySettings, Role};
use potluck_proto::{Amounts, Card, Key, Listing, NodeId, RunId, Time};
use rand::RngExt;

use super::{Disk, Event, Node, Process, World};

/// The most committed writes that a lying disk loses in a crash.
const LIES: usize = 30;
/// The time between two nodes' starts.
const STAGGER: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Spec {
    pub listing: Listing,
    pub settings: Settings,
    /// For a worker, its site's peer.
    pub site: Option<Node>,
    /// Seconds of work that one of its CPUs does in a second.
    pub speed: f64,
    /// Seconds that its clock counts in a second.
    pub clock_rate: f64,
}

impl Spec {
    /// A peer that lends all that it has.
    pub fn new(settings: &Settings, cpus: u32) -> Self {
        let total = Amounts { memory: u64::from(cpus.max(1)) << 32, disk: 1 << 40, ..Amounts::cpus(cpus) };
        let listing =
            Listing { arch: "x86_64".into(), os: "linux".into(), speed_mhz: 2400, ..Listing::default() };
        let mut spec = Self { listing, settings: settings.clone(), site: None, speed: 1.0, clock_rate: 1.0 };
        spec.settings.discovery.role = Role::Peer;
        spec.set_resources(total);
        spec
    }

    pub fn set_resources(&mut self, total: Amounts) {
        (self.listing.free, self.listing.lendable) = (total.clone(), total.clone());
        self.listing.total = total;
    }
}

/// Makes all upkeep this many times rarer. Where nothing is lost and nobody
/// crashes, upkeep changes next to nothing, yet it would be most of the events.
pub fn stretch(settings: &mut Settings, factor: u32) {
    let DiscoverySettings { heartbeat, register_period, lease, search_period, .. } = &mut settings.discovery;
    [heartbeat, register_period, lease, search_period].into_iter().for_each(|interval| *interval *= factor);
    settings.barter.stretch = factor;
}

pub(super) struct Machine {
    pub spec: Spec,
    pub card: Card,
    key: Key,
    /// In Kademlia's key space.
    pub place: u64,
    pub engine: Option<Engine>,
    pub life: u32,
    /// What has happened to it since it froze.
    pub frozen: Option<Vec<Event>>,
    /// Its engine has had input since it was last drained.
    pub has_news: bool,
    pub tick: Option<Time>,
    pub disk: Disk,
    pub committed_at: Time,
    pub processes: BTreeMap<RunId, Process>,
    pub connections: BTreeSet<Node>,
    /// Only nodes on the same side reach each other.
    pub side: u8,
    /// When its queue of messages will be empty.
    pub sending_until: Time,
    pub received: u64,
}

impl Machine {
    pub fn clock(&self, now: Time) -> Time {
        scaled(now, self.spec.clock_rate)
    }

    /// In the world's time.
    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.engine.as_ref()?.next_deadline()?;
        let rounding = Duration::from_micros(if self.spec.clock_rate == 1.0 { 0 } else { 3 });
        Some(scaled(due, 1.0 / self.spec.clock_rate) + rounding)
    }
}

fn scaled(time: Time, factor: f64) -> Time {
    if factor == 1.0 { time } else { Time::ZERO + (time - Time::ZERO).mul_f64(factor) }
}

impl Node {
    pub fn address(self) -> String {
        self.0.to_string()
    }
}

impl World {
    /// The node is not running yet.
    pub fn add(&mut self, mut spec: Spec) -> Node {
        let (node, key) = (Node(self.machines.len()), (self.make_key)(self.rng.random()));
        spec.listing.name = format!("n{}", node.0);
        self.places.insert(key.id(), node);
        self.machines.push(Machine {
            card: Card { id: key.id(), name: spec.listing.name.clone(), addresses: vec![node.address()] },
            place: Position::of_node(key.id()).0,
            spec,
            key,
            engine: None,
            life: 0,
            frozen: None,
            has_news: false,
            tick: None,
            disk: Disk::new(self.disks_lie),
            committed_at: Time::ZERO,
            processes: BTreeMap::new(),
            connections: BTreeSet::new(),
            side: 0,
            sending_until: Time::ZERO,
            received: 0,
        });
        node
    }

    /// Starts these peers one after another, through two contact nodes, and lets them link up.
    pub fn join(&mut self, specs: impl IntoIterator<Item = Spec>) -> Vec<Node> {
        let peers: Vec<Node> = specs.into_iter().map(|spec| self.add(spec)).collect();
        let mut contact = Spec::new(&self.spec(peers[0]).settings, 0);
        (contact.settings.discovery.role, contact.settings.discovery.contacts) = (Role::Contact, Vec::new());
        let contacts = [self.add(contact.clone()), self.add(contact)];
        contacts.into_iter().for_each(|contact| self.start(contact));
        // Of links that are made at the same instant, a node would keep those to the highest ids.
        let jitter = std::mem::replace(&mut self.links.jitter, self.links.latency);
        for &peer in &peers {
            self.machines[peer.0].spec.settings.discovery.contacts = contacts.map(Node::address).into();
            self.start(peer);
            self.run_for(STAGGER);
        }
        self.run_for(Duration::from_secs(1));
        // The first to come were given few neighbours or none. Any change of settings makes a node ask again.
        for &peer in &peers {
            self.reconfigure(peer, |settings| settings.discovery.contacts.reverse());
            self.run_for(STAGGER);
        }
        self.run_for(Duration::from_secs(3));
        self.links.jitter = jitter;
        peers
    }

    pub fn start(&mut self, node: Node) {
        let (seed, machine) = (self.rng.random(), &mut self.machines[node.0]);
        let (now, Machine { spec, card, key, disk, engine, .. }) = (machine.clock(self.now), machine);
        *engine = Some(match spec.site {
            Some(site) => Engine::Worker(Worker::new(now, site.address(), disk.paused).into()),
            None => {
                let accounts = disk.accounts.values().cloned().collect();
                let origin =
                    Origin { book: 1, accounts, paused: disk.paused, networked: true, ..Origin::default() };
                let (settings, peers) = (spec.settings.clone(), disk.peers.clone());
                Engine::Peer(Peer::new(now, key.clone(), card.clone(), settings, origin, peers, seed).into())
            }
        });
        self.describe(node, |_| ());
        if self.has_services {
            self.start_services(node);
        }
        self.take_up_open_jobs(node);
    }

    /// Its tasks die with it, its uncommitted records are lost, and its connections close.
    pub fn kill(&mut self, node: Node) {
        let machine = &mut self.machines[node.0];
        (machine.engine, machine.frozen, machine.tick) = (None, None, None);
        machine.life += 1;
        machine.processes.clear();
        if self.disks_lie {
            machine.disk.lose_last(self.rng.random_range(1..=LIES));
        }
        for other in self.machines[node.0].connections.clone() {
            self.hang_up(node, other);
        }
    }

    /// Its tasks run on, and nobody is told.
    pub fn freeze(&mut self, node: Node) {
        self.machines[node.0].frozen.get_or_insert_default();
    }

    pub fn thaw(&mut self, node: Node) {
        for event in self.machines[node.0].frozen.take().unwrap_or_default() {
            self.happen(node, event);
        }
        self.drain(node);
    }

    pub fn describe(&mut self, node: Node, change: impl FnOnce(&mut Listing)) {
        let listing = &mut self.machines[node.0].spec.listing;
        change(listing);
        let listing = Box::new(listing.clone());
        self.input(node, barter::Input::Machine(listing));
    }

    pub fn reconfigure(&mut self, node: Node, change: impl FnOnce(&mut Settings)) {
        let settings = &mut self.machines[node.0].spec.settings;
        change(settings);
        let settings = Box::new(settings.clone());
        self.input(node, Input::Reconfigure(settings));
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (0..self.machines.len()).map(Node)
    }

    pub fn id(&self, node: Node) -> NodeId {
        self.machines[node.0].card.id
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.places[&id]
    }

    pub fn spec(&self, node: Node) -> &Spec {
        &self.machines[node.0].spec
    }

    /// Nothing while the node is down.
    pub fn engine(&self, node: Node) -> Option<&Engine> {
        self.machines[node.0].engine.as_ref()
    }

    pub fn is_frozen(&self, node: Node) -> bool {
        self.machines[node.0].frozen.is_some()
    }

    pub fn disk(&self, node: Node) -> &Disk {
        &self.machines[node.0].disk
    }

    /// How many messages have come to it.
    pub fn received(&self, node: Node) -> u64 {
        self.machines[node.0].received
    }
}
