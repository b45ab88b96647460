//! The `[barter]` section, and who may join this node's site.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Favours, NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SchedulerKind {
    None,
    NonPreemptive,
    #[default]
    Preemptive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NegotiatorKind {
    None,
    Random,
    #[default]
    Favours,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccountantKind {
    Perfect,
    Time,
    #[default]
    RelativePower,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Workers {
    /// Any holder of the grid secret.
    Any,
    Listed(BTreeSet<NodeId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BarterSettings {
    pub scheduler: SchedulerKind,
    pub negotiator: NegotiatorKind,
    pub accountant: AccountantKind,
    /// Exceptions to `accountant`, by peer id or name.
    pub accountants: BTreeMap<String, AccountantKind>,
    pub price: Favours,
    pub max_price: Favours,
    pub workers: Workers,
    /// Makes heartbeats, reviews and leases this many times as long. Every node must have the same, so
    /// this is for simulations, where weeks of heartbeats would take far longer than the trade itself.
    pub stretch: u32,
}

impl Default for BarterSettings {
    fn default() -> Self {
        Self {
            scheduler: SchedulerKind::default(),
            negotiator: NegotiatorKind::default(),
            accountant: AccountantKind::default(),
            accountants: BTreeMap::new(),
            price: Favours::ONE,
            max_price: Favours::ONE + Favours::ONE,
            workers: Workers::Listed(BTreeSet::new()),
            stretch: 1,
        }
    }
}
