//! Shorthand for scenarios in a [`World`] whose nodes run discovery alone. Nodes go by their numbers.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use potluck_engine::discovery::{Aim, Discovery, Input, Output, Search, SearchId, SearchReport};
use potluck_engine::{FindId, Settings};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::settings::{DiscoverySettings, Method, Role};
use potluck_proto::{Amounts, Card, Favours, Listing, NodeId, Offer};
use potluck_sim::world::{Node, Notice, Spec, World};

use crate::older::Older;
use crate::tally::Tally;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);

pub struct Grid {
    pub world: World,
    tally: Rc<RefCell<Tally>>,
    offers: BTreeMap<(usize, SearchId), Vec<Offer>>,
    reports: BTreeMap<(usize, SearchId), SearchReport>,
    searches: u64,
    older: Older,
}

pub fn name(node: usize) -> String {
    format!("n{node}")
}

pub fn address(node: usize) -> String {
    Node(node).address()
}

pub fn place(card: &Card) -> usize {
    card.name[1..].parse().unwrap()
}

pub fn peer(contacts: &[usize]) -> DiscoverySettings {
    let contacts = contacts.iter().copied().map(address).collect();
    DiscoverySettings { contacts, ..DiscoverySettings::default() }
}

pub fn with_role(role: Role, contacts: &[usize]) -> DiscoverySettings {
    DiscoverySettings { role, ..peer(contacts) }
}

pub fn search(aim: Aim, requirement: &str) -> Search {
    let requirement = (!requirement.is_empty()).then(|| requirement.parse().unwrap());
    Search { requirement, method: None, ttl: None, aim }
}

pub fn by(method: Method, aim: Aim, requirement: &str) -> Search {
    Search { method: Some(method), ..search(aim, requirement) }
}

impl Grid {
    pub fn new(seed: u64) -> Self {
        let (mut world, tally) = (World::new(seed), Rc::<RefCell<Tally>>::default());
        (world.discovery_alone, world.walks) = (true, false);
        // Only a disk that takes time keeps the peer list.
        world.commit_time = MILLISECOND;
        let counter = tally.clone();
        world.observer = Some(Box::new(move |node, observed| counter.borrow_mut().count(node, observed)));
        let mut grid = Self {
            world,
            tally,
            offers: BTreeMap::new(),
            reports: BTreeMap::new(),
            searches: 0,
            older: Older::default(),
        };
        grid.set_latency(MILLISECOND);
        grid
    }

    /// `size` peers that joined through node 0, which is one of them.
    pub fn settled(seed: u64, size: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self::new(seed);
        grid.join(size, settings);
        grid
    }

    /// The same, with Kademlia and gossipsub.
    pub fn served(seed: u64, size: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self::new(seed);
        grid.join_served(size, settings);
        grid
    }

    /// Each node's only neighbours are the one before it and the one after.
    pub fn chain(length: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self::new(1);
        let settings = DiscoverySettings { neighbours: 1, serve_contacts: false, ..settings.clone() };
        for node in 0..length {
            let contacts = vec![address(node.saturating_sub(1))];
            grid.launch(DiscoverySettings { contacts, ..settings.clone() });
        }
        grid.run(SECOND);
        grid
    }

    pub fn join(&mut self, count: usize, settings: &DiscoverySettings) {
        for _ in 0..count {
            self.launch(DiscoverySettings { contacts: vec![address(0)], ..settings.clone() });
            self.run(10 * MILLISECOND);
        }
        self.run(2 * SECOND);
    }

    pub fn join_served(&mut self, count: usize, settings: &DiscoverySettings) {
        self.world.has_services = true;
        self.join(count, settings);
        self.run(SECOND);
    }

    /// Adds a node that is not running yet.
    pub fn add(&mut self, discovery: DiscoverySettings) -> usize {
        let mut spec = Spec::new(&Settings::default(), 4);
        spec.set_resources(Amounts { memory: 8 << 30, disk: 100 << 30, ..Amounts::cpus(4) });
        (spec.settings.discovery, spec.listing.price) = (discovery, Favours::ONE);
        let node = self.world.add(spec);
        // As long as a real node's, since bytes are counted.
        let ports = ["tcp/7450", "udp/7450/quic-v1"];
        self.world.set_addresses(node, ports.map(|port| format!("/dns/n{}.grid.test/{port}", node.0)).into());
        self.tally.borrow_mut().add_node(self.world.id(node));
        node.0
    }

    pub fn start(&mut self, node: usize) {
        self.world.start(Node(node));
    }

    pub fn launch(&mut self, settings: DiscoverySettings) -> usize {
        let node = self.add(settings);
        self.start(node);
        node
    }

    /// Starts a node that the others take for one of a release that knows only the index's spatial layout.
    pub fn launch_older(&mut self, settings: DiscoverySettings) -> usize {
        let node = self.add(settings);
        self.older.add(&mut self.world, Node(node));
        self.start(node);
        node
    }

    pub fn kill(&mut self, node: usize) {
        self.world.kill(Node(node));
        self.tally.borrow_mut().note_crash(node);
    }

    pub fn freeze(&mut self, node: usize) {
        self.world.freeze(Node(node));
    }

    pub fn thaw(&mut self, node: usize) {
        self.world.thaw(Node(node));
    }

    /// Each message takes from this long to three times as long.
    pub fn set_latency(&mut self, latency: Duration) {
        (self.world.links.latency, self.world.links.jitter) = (latency, 2 * latency);
    }

    /// These nodes can reach only each other.
    pub fn cut_off(&mut self, nodes: impl IntoIterator<Item = usize>) {
        nodes.into_iter().for_each(|node| self.world.set_side(Node(node), 1));
    }

    pub fn heal(&mut self) {
        self.world.nodes().for_each(|node| self.world.set_side(node, 0));
    }

    /// Puts a node behind a NAT: the only way to it is an address that it does not know yet.
    pub fn hide(&mut self, node: usize) {
        self.world.put_behind_nat(Node(node), format!("/dns/relay.grid.test/tcp/{node}"));
    }

    pub fn announce(&mut self, node: usize) {
        self.give(node, Input::Introduce(self.world.card(Node(node)).clone()));
    }

    pub fn describe(&mut self, node: usize, change: impl FnOnce(&mut Listing)) {
        self.world.describe(Node(node), change);
    }

    pub fn label(&mut self, node: usize, label: &str) {
        self.describe(node, |listing| drop(listing.labels.insert(label.into(), "yes".into())));
    }

    pub fn id(&self, node: usize) -> NodeId {
        self.world.id(Node(node))
    }

    pub fn listing(&self, node: usize) -> &Listing {
        &self.world.spec(Node(node)).listing
    }

    pub fn tally(&self) -> Ref<'_, Tally> {
        self.tally.borrow()
    }

    pub fn discovery(&self, node: usize) -> &Discovery {
        self.world.discovery(Node(node)).unwrap()
    }

    pub fn neighbours(&self, node: usize) -> BTreeSet<usize> {
        self.discovery(node).neighbours().iter().map(place).collect()
    }

    /// The nodes that a search should be able to find.
    pub fn live_peers(&self) -> BTreeSet<usize> {
        let world = &self.world;
        let awake = world.nodes().filter(|node| world.discovery(*node).is_some() && !world.is_frozen(*node));
        let peers = awake.filter(|node| world.spec(*node).settings.discovery.role == Role::Peer);
        peers.map(|node| node.0).collect()
    }

    pub fn begin(&mut self, node: usize, search: Search) -> SearchId {
        self.searches += 1;
        let id = SearchId(self.searches);
        self.give(node, Input::Search { id, search });
        id
    }

    pub fn offers(&self, node: usize, search: SearchId) -> &[Offer] {
        self.offers.get(&(node, search)).map_or(&[], Vec::as_slice)
    }

    pub fn sellers(&self, node: usize, search: SearchId) -> BTreeSet<usize> {
        self.offers(node, search).iter().map(|offer| place(&offer.seller)).collect()
    }

    pub fn has_ended(&self, node: usize, search: SearchId) -> bool {
        self.reports.contains_key(&(node, search))
    }

    /// Runs a search for everyone to its end.
    pub fn complete(&mut self, node: usize, search: Search) -> (BTreeSet<usize>, SearchReport) {
        let id = self.begin(node, search);
        assert!(self.run_until(30 * SECOND, |grid| grid.has_ended(node, id)), "it never ended");
        let sellers = self.sellers(node, id);
        assert_eq!(sellers.len(), self.offers(node, id).len(), "a seller was listed twice");
        (sellers, self.reports[&(node, id)].clone())
    }

    pub fn find(&mut self, node: usize, requirement: &str) -> BTreeSet<usize> {
        self.complete(node, search(Aim::Everyone, requirement)).0
    }

    /// Runs a search for everyone, and checks that no other method had to stand in.
    #[track_caller]
    pub fn find_by(&mut self, method: Method, node: usize, requirement: &str) -> BTreeSet<usize> {
        let (found, report) = self.complete(node, by(method, Aim::Everyone, requirement));
        assert_eq!(report.method, method, "{report:?}");
        found
    }

    #[track_caller]
    pub fn assert_whole(&mut self) {
        let everyone = self.live_peers();
        for node in [everyone.first(), everyone.last()].into_iter().flatten() {
            assert_eq!(self.find(*node, ""), everyone, "from node {node}");
        }
        assert_eq!(self.tally().blind_sends, 0);
    }

    pub fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether the condition came true in time.
    pub fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.world.now() + limit;
        self.read_notices();
        while !condition(self) {
            if !self.world.step(end) {
                return false;
            }
            self.read_notices();
        }
        true
    }

    pub fn give(&mut self, node: usize, input: Input) {
        self.world.with_discovery(Node(node), |discovery, now| discovery.handle(now, input));
        self.read_notices();
    }

    /// Gives a node a message, and returns what it does in answer without carrying any of it out.
    pub fn probe(&mut self, node: usize, from: NodeId, message: DiscoveryMessage) -> Vec<Output> {
        self.probe_with(node, Input::Message { from, message })
    }

    pub fn probe_with(&mut self, node: usize, input: Input) -> Vec<Output> {
        let outputs = self.world.with_discovery(Node(node), |discovery, now| {
            discovery.handle(now, input);
            std::iter::from_fn(|| discovery.poll_output()).collect()
        });
        outputs.expect("the node is running")
    }

    fn read_notices(&mut self) {
        for (Node(node), notice) in self.world.take_notices() {
            match notice {
                Notice::Found { id: FindId(id), offer } => {
                    self.offers.entry((node, SearchId(id.into()))).or_default().push(*offer);
                }
                Notice::FindEnded { id: FindId(id), report } => {
                    self.reports.insert((node, SearchId(id.into())), report);
                }
                _ => {}
            }
        }
    }
}
