//! How a node joins the grid and searches it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
        }
    }
}
