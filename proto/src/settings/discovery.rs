//! How a node joins the grid and searches it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Peer,
    /// Only introduces others, and takes no part in search.
    Contact,
    /// Only buys: it searches through its neighbours, is handed out to nobody and receives no searches.
    Leaf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Auto,
    Flood,
    Index,
    Gossip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evolution {
    None,
    #[default]
    Plum,
    Wave,
    Undertow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DiscoverySettings {
    pub role: Role,
    /// `host:port` or multiaddrs. Only the driver knows how to read them.
    pub contacts: Vec<String>,
    pub serve_contacts: bool,
    /// K: how many contact nodes to register at.
    pub register_with: usize,
    /// V: how many neighbours to choose.
    pub neighbours: usize,
    pub method: Method,
    /// `None` picks one by the grid's size, and widens it as needed.
    pub ttl: Option<u8>,
    pub evolution: Evolution,
    /// Queries travel only from a node to the V that it chose, drawn afresh at each registration, as in
    /// the model of Mastroianni et al. Some nodes may then be out of reach, so this is for simulations.
    pub directed: bool,
    /// How often to register again, and to trade the oldest neighbour for a random one.
    pub register_period: Duration,
    /// How often to check on each chosen neighbour.
    pub heartbeat: Duration,
    /// How often a standing search is renewed.
    pub search_period: Duration,
    /// How long gossip and the index keep a listing. It is renewed well before then.
    pub lease: Duration,
    /// The largest grid in which listings are gossiped.
    pub gossip_limit: usize,
    pub shape: IndexShape,
    /// How many peers hold each cell of the index.
    pub replicas: usize,
    /// The listings, or the subscriptions, that a cell holds before it splits.
    pub cell_capacity: usize,
    pub tuning: EvolutionSettings,
}

/// How the index cuts its space. A grid must agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexShape {
    /// The parts that each dimension is cut in at the start.
    pub f_min: u8,
    /// An overloaded cell halves in every dimension, at most `f_max - f_min` times.
    pub f_max: u8,
}

impl IndexShape {
    pub fn is_within_limits(self) -> bool {
        (1..=limits::INDEX_CUTS).contains(&self.f_min)
            && (self.f_min..=self.f_min + limits::INDEX_DIVISIONS).contains(&self.f_max)
    }
}

impl Default for IndexShape {
    fn default() -> Self {
        Self { f_min: 3, f_max: 5 }
    }
}

/// The parameters of Padala and Frank's peer list.
#[derive(Clone, Debug, PartialEq)]
pub struct EvolutionSettings {
    /// A peer's rating is `(successes + success_bias) / (trials + trial_bias)`.
    pub success_bias: f64,
    pub trial_bias: f64,
    /// The time between two steps of evolution.
    pub query_period: Duration,
    /// How many of its best peers PLUM asks for theirs.
    pub n_to_query: usize,
    /// How many peers a node names when it is asked.
    pub n_to_return: usize,
    /// The weight of another node's counts.
    pub hearsay_penalty: f64,
    /// The share of its own counts that a node gives up for them.
    pub hearsay_factor: f64,
    pub max_peers: usize,
    /// All counts lose `decay_fraction` in each `decay_period`.
    pub decay_period: Duration,
    pub decay_fraction: f64,
    /// How many peers a steered query is forwarded to.
    pub n_to_attempt: usize,
    /// How many of those are random neighbours, whatever their rating.
    pub random_links: usize,
    /// Whether a node that matches a steered query also forwards it.
    pub also_forward: bool,
    /// Whether the last `n_to_remember` nodes on the way to a seller join the peer list.
    pub remember_path: bool,
    pub n_to_remember: usize,
    /// Whether sellers answer this node's jobs directly, not along the query's path.
    pub direct_offers: bool,
}

impl Default for EvolutionSettings {
    fn default() -> Self {
        Self {
            // A query visits dozens of nodes and makes about one sale, so a typical rating is small.
            success_bias: 0.02,
            trial_bias: 2.0,
            query_period: Duration::from_secs(60),
            n_to_query: 2,
            n_to_return: 4,
            hearsay_penalty: 0.1,
            hearsay_factor: 0.1,
            max_peers: 64,
            decay_period: Duration::from_secs(60),
            decay_fraction: 0.02,
            n_to_attempt: 4,
            random_links: 1,
            also_forward: true,
            remember_path: true,
            n_to_remember: 1,
            direct_offers: false,
        }
    }
}

impl Default for DiscoverySettings {
    fn default() -> Self {
        Self {
            role: Role::default(),
            contacts: Vec::new(),
            serve_contacts: true,
            register_with: 2,
            neighbours: 4,
            method: Method::default(),
            ttl: None,
            evolution: Evolution::default(),
            directed: false,
            register_period: Duration::from_secs(30),
            heartbeat: Duration::from_secs(10),
            search_period: Duration::from_secs(15),
            lease: Duration::from_secs(600),
            gossip_limit: 100,
            shape: IndexShape::default(),
            replicas: 3,
            cell_capacity: 256,
            tuning: EvolutionSettings::default(),
        }
    }
}
