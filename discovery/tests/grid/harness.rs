//! A grid of `Discovery` machines on a virtual clock, joined by links with latency, loss and repeats.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_discovery::{Aim, Discovery, Input, Output, Remembered, Search, SearchId, SearchReport};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::{IndexMessage, Splits};
use potluck_proto::settings::{DiscoverySettings, Method, Role};
use potluck_proto::{Amounts, Card, Favours, Key, Listing, NodeId, Offer, Time, codec};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);

pub struct Grid {
    pub now: Time,
    pub nodes: Vec<Node>,
    pub rng: ChaCha8Rng,
    /// Each message takes from this long to three times as long.
    pub latency: Duration,
    pub loss: f64,
    pub repeats: f64,
    /// These nodes can reach only each other.
    pub island: BTreeSet<usize>,
    /// These nodes cannot be dialled by one that has not learnt their present card.
    moved: BTreeSet<usize>,
    /// Whether nodes that start from now on have Kademlia and gossipsub.
    pub has_services: bool,
    /// Whether Kademlia finds nobody.
    pub is_kademlia_down: bool,
    /// Its walks time out, far from their keys.
    pub is_kademlia_slow: bool,
    pub messages: u64,
    pub bytes: u64,
    /// How often a node sent to one whose address it had not been told.
    pub blind_sends: u64,
    places: BTreeMap<NodeId, usize>,
    events: BTreeMap<(Time, u64), (usize, Input)>,
    serial: u64,
}

pub struct Node {
    pub key: Key,
    pub card: Card,
    pub settings: DiscoverySettings,
    pub listing: Listing,
    pub discovery: Option<Discovery>,
    /// It keeps its connections open but does nothing.
    pub frozen: bool,
    pub remembered: Vec<Remembered>,
    pub offers: BTreeMap<SearchId, Vec<Offer>>,
    pub reports: BTreeMap<SearchId, SearchReport>,
    pub queries_received: u64,
    /// What the pages that it was sent said of their cells.
    pub splits_seen: Splits,
    book: BTreeSet<NodeId>,
    learnt: Vec<Card>,
    connected: BTreeSet<usize>,
    tick_at: Option<Time>,
}

/// Node 7 is called `n7`, and that is also its address.
pub fn name(node: usize) -> String {
    format!("n{node}")
}

pub fn place(card: &Card) -> usize {
    card.name[1..].parse().unwrap()
}

pub fn peer(contacts: &[usize]) -> DiscoverySettings {
    DiscoverySettings {
        contacts: contacts.iter().copied().map(name).collect(),
        ..DiscoverySettings::default()
    }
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
        Self {
            now: Time::ZERO,
            nodes: Vec::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            latency: MILLISECOND,
            loss: 0.0,
            repeats: 0.0,
            island: BTreeSet::new(),
            moved: BTreeSet::new(),
            has_services: false,
            is_kademlia_down: false,
            is_kademlia_slow: false,
            messages: 0,
            bytes: 0,
            blind_sends: 0,
            places: BTreeMap::new(),
            events: BTreeMap::new(),
            serial: 0,
        }
    }

    /// `size` peers that joined through node 0, which is one of them.
    pub fn settled(seed: u64, size: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self::new(seed);
        grid.join(size, settings);
        grid
    }

    /// The same, with Kademlia and gossipsub.
    pub fn served(seed: u64, size: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self { has_services: true, ..Self::new(seed) };
        grid.join(size, settings);
        grid.run(SECOND);
        grid
    }

    /// Each node's only neighbours are the one before it and the one after.
    pub fn chain(length: usize, settings: &DiscoverySettings) -> Self {
        let mut grid = Self::new(1);
        for node in 0..length {
            let contacts = vec![name(node.saturating_sub(1))];
            grid.launch(DiscoverySettings {
                contacts,
                neighbours: 1,
                serve_contacts: false,
                ..settings.clone()
            });
        }
        grid.run(SECOND);
        grid
    }

    pub fn join(&mut self, count: usize, settings: &DiscoverySettings) {
        for _ in 0..count {
            self.launch(DiscoverySettings { contacts: vec![name(0)], ..settings.clone() });
            self.run(10 * MILLISECOND);
        }
        self.run(2 * SECOND);
    }

    /// Adds a node that is not running yet.
    pub fn add(&mut self, settings: DiscoverySettings) -> usize {
        let node = self.nodes.len();
        let key = Key::from_seed(self.rng.random());
        let addresses =
            ["tcp/7450", "udp/7450/quic-v1"].map(|port| format!("/dns/{}.grid.test/{port}", name(node)));
        let amounts = Amounts { memory: 8 << 30, disk: 100 << 30, ..Amounts::cpus(4) };
        self.places.insert(key.id(), node);
        self.nodes.push(Node {
            card: Card { id: key.id(), name: name(node), addresses: addresses.into() },
            listing: Listing {
                name: name(node),
                arch: "x86_64".into(),
                os: "linux".into(),
                total: amounts.clone(),
                free: amounts.clone(),
                lendable: amounts,
                speed_mhz: 2400,
                price: Favours::ONE,
                ..Listing::default()
            },
            key,
            settings,
            discovery: None,
            frozen: false,
            remembered: Vec::new(),
            offers: BTreeMap::new(),
            reports: BTreeMap::new(),
            queries_received: 0,
            splits_seen: Splits::default(),
            book: BTreeSet::new(),
            learnt: Vec::new(),
            connected: BTreeSet::new(),
            tick_at: None,
        });
        node
    }

    pub fn start(&mut self, node: usize) {
        let Node { key, card, settings, remembered, discovery, .. } = &mut self.nodes[node];
        let seed = self.rng.random();
        *discovery = Some(Discovery::new(
            self.now,
            key.clone(),
            card.clone(),
            settings.clone(),
            seed,
            remembered.clone(),
        ));
        self.describe(node, |_| ());
        if self.has_services {
            self.start_services(node);
        }
    }

    pub fn launch(&mut self, settings: DiscoverySettings) -> usize {
        let node = self.add(settings);
        self.start(node);
        node
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].discovery = None;
        self.nodes[node].book.clear();
        for other in std::mem::take(&mut self.nodes[node].connected) {
            self.nodes[other].connected.remove(&node);
            self.post(other, Input::Lost(self.id(node)));
        }
    }

    pub fn describe(&mut self, node: usize, change: impl FnOnce(&mut Listing)) {
        change(&mut self.nodes[node].listing);
        self.give(node, Input::Describe(vec![self.nodes[node].listing.clone()]));
    }

    /// Puts a node behind a NAT: the only way to it is an address that it does not know yet.
    pub fn hide(&mut self, node: usize) {
        self.nodes[node].card.addresses.push(format!("/dns/relay.grid.test/tcp/{node}"));
        self.moved.insert(node);
    }

    pub fn announce(&mut self, node: usize) {
        self.give(node, Input::Introduce(self.nodes[node].card.clone()));
    }

    pub fn label(&mut self, node: usize, label: &str) {
        self.describe(node, |listing| drop(listing.labels.insert(label.into(), "yes".into())));
    }

    pub fn id(&self, node: usize) -> NodeId {
        self.nodes[node].card.id
    }

    pub fn discovery(&self, node: usize) -> &Discovery {
        self.nodes[node].discovery.as_ref().unwrap()
    }

    pub fn neighbours(&self, node: usize) -> BTreeSet<usize> {
        self.discovery(node).neighbours().iter().map(place).collect()
    }

    /// The nodes that a search should be able to find.
    pub fn live_peers(&self) -> BTreeSet<usize> {
        let is_live =
            |node: &Node| node.discovery.is_some() && !node.frozen && node.settings.role == Role::Peer;
        (0..self.nodes.len()).filter(|node| is_live(&self.nodes[*node])).collect()
    }

    pub fn begin(&mut self, node: usize, search: Search) -> SearchId {
        self.serial += 1;
        let id = SearchId(self.serial);
        self.give(node, Input::Search { id, search });
        id
    }

    pub fn offers(&self, node: usize, search: SearchId) -> &[Offer] {
        self.nodes[node].offers.get(&search).map_or(&[], Vec::as_slice)
    }

    pub fn sellers(&self, node: usize, search: SearchId) -> BTreeSet<usize> {
        self.offers(node, search).iter().map(|offer| place(&offer.seller)).collect()
    }

    /// Runs a search for everyone to its end.
    pub fn census(&mut self, node: usize, search: Search) -> (BTreeSet<usize>, SearchReport) {
        let id = self.begin(node, search);
        assert!(
            self.run_until(30 * SECOND, |grid| grid.nodes[node].reports.contains_key(&id)),
            "it never ended"
        );
        let sellers = self.sellers(node, id);
        assert_eq!(sellers.len(), self.offers(node, id).len(), "a seller was listed twice");
        (sellers, self.nodes[node].reports[&id].clone())
    }

    pub fn find(&mut self, node: usize, requirement: &str) -> BTreeSet<usize> {
        self.census(node, search(Aim::Everyone, requirement)).0
    }

    #[track_caller]
    pub fn assert_whole(&mut self) {
        let everyone = self.live_peers();
        for node in [everyone.first(), everyone.last()].into_iter().flatten() {
            assert_eq!(self.find(*node, ""), everyone, "from node {node}");
        }
        assert_eq!(self.blind_sends, 0);
    }

    pub fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether the condition came true in time.
    pub fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        while !condition(self) {
            let Some(event) = self.events.first_entry().filter(|event| event.key().0 <= end) else {
                self.now = end;
                return false;
            };
            let ((time, _), (node, input)) = event.remove_entry();
            self.now = time;
            if !matches!(input, Input::Tick) || self.nodes[node].tick_at.take_if(|at| *at == time).is_some() {
                self.give(node, input);
            }
        }
        true
    }

    /// Runs a search for everyone, and checks that no other method had to stand in.
    #[track_caller]
    pub fn find_by(&mut self, method: Method, node: usize, requirement: &str) -> BTreeSet<usize> {
        let (found, report) = self.census(node, by(method, Aim::Everyone, requirement));
        assert_eq!(report.method, method, "{report:?}");
        found
    }

    /// Gives a node a message, and returns what it does in answer without carrying any of it out.
    pub fn probe(&mut self, node: usize, from: NodeId, message: DiscoveryMessage) -> Vec<Output> {
        self.probe_with(node, Input::Message { from, message })
    }

    pub fn probe_with(&mut self, node: usize, input: Input) -> Vec<Output> {
        let discovery = self.nodes[node].discovery.as_mut().unwrap();
        discovery.handle(self.now, input);
        std::iter::from_fn(|| discovery.poll_output()).collect()
    }

    pub fn give(&mut self, node: usize, input: Input) {
        let Node {
            discovery: Some(discovery),
            frozen: false,
            tick_at,
            book,
            queries_received,
            splits_seen,
            ..
        } = &mut self.nodes[node]
        else {
            return;
        };
        match &input {
            Input::Message { from, message } => {
                book.insert(*from);
                *queries_received += u64::from(matches!(message, DiscoveryMessage::Query(_)));
                if let DiscoveryMessage::Index(message) = message
                    && let IndexMessage::Page(page) = &**message
                {
                    splits_seen.divided |= page.splits.divided;
                    splits_seen.sharded |= page.splits.sharded;
                }
            }
            Input::Reached { peer, .. } => drop(book.insert(*peer)),
            _ => {}
        }
        discovery.handle(self.now, input);
        let outputs: Vec<Output> = std::iter::from_fn(|| discovery.poll_output()).collect();
        let deadline = discovery.next_deadline().map(|deadline| deadline.max(self.now));
        if let Some(deadline) = deadline.filter(|deadline| tick_at.is_none_or(|at| *deadline < at)) {
            *tick_at = Some(deadline);
            self.schedule(deadline, node, Input::Tick);
        }
        outputs.into_iter().for_each(|output| self.carry_out(node, output));
    }

    fn carry_out(&mut self, node: usize, output: Output) {
        match output {
            Output::Send { to, message } => self.send(node, to, message),
            Output::Reach(address) => {
                let target = self.nodes.iter().position(|other| other.card.name == address);
                match target.filter(|target| self.connect(node, *target)) {
                    Some(target) => self.post(node, Input::Reached { address, peer: self.id(target) }),
                    None => self.post(node, Input::Unreached { address }),
                }
            }
            Output::Learn(card) => {
                self.nodes[node].book.insert(card.id);
                if !self.moved.is_empty() {
                    self.nodes[node].learnt.push(card);
                }
            }
            Output::Found { search, offer } => self.nodes[node].offers.entry(search).or_default().push(offer),
            Output::Finished { search, report } => drop(self.nodes[node].reports.insert(search, report)),
            Output::Remember(peers) => self.nodes[node].remembered = peers,
            Output::Service(request) => self.serve(node, request),
        }
    }

    fn send(&mut self, node: usize, to: NodeId, message: DiscoveryMessage) {
        assert_ne!(to, self.id(node), "a node sent itself {message:?}");
        self.messages += 1;
        self.bytes += codec::encode(&message).len() as u64;
        self.blind_sends += u64::from(!self.nodes[node].book.contains(&to));
        let Some(target) = self.places.get(&to).copied().filter(|target| self.connect(node, *target)) else {
            return self.post(node, Input::Lost(to));
        };
        let input = Input::Message { from: self.id(node), message };
        if self.rng.random_bool(self.repeats) {
            self.post(target, input.clone());
        }
        if !self.rng.random_bool(self.loss) {
            self.post(target, input);
        }
    }

    fn connect(&mut self, node: usize, target: usize) -> bool {
        let Node { connected, learnt, .. } = &self.nodes[node];
        let has_address = !self.moved.contains(&target)
            || connected.contains(&target)
            || learnt.contains(&self.nodes[target].card);
        let is_up = has_address
            && self.nodes[target].discovery.is_some()
            && self.island.contains(&node) == self.island.contains(&target);
        if is_up && node != target {
            self.nodes[node].connected.insert(target);
            self.nodes[target].connected.insert(node);
        }
        is_up
    }

    pub fn post(&mut self, node: usize, input: Input) {
        let time = self.now + self.latency.mul_f64(self.rng.random_range(1.0..3.0));
        self.schedule(time, node, input);
    }

    pub fn schedule(&mut self, time: Time, node: usize, input: Input) {
        self.serial += 1;
        self.events.insert((time, self.serial), (node, input));
    }
}
