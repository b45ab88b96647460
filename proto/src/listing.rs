//! How a node describes itself to others.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::show_size;
use crate::{Favours, Feature, Features, NodeId, limits, printable};

/// The name under which GPUs are counted.
pub const GPUS: &str = "gpus";

/// The variables that tell libraries how many threads to start. They follow a task's CPUs, unless its user sets them.
pub const THREAD_VARIABLES: [&str; 11] = [
    "OMP_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
];

/// Quantities of a machine's resources: what it has, what it lends, or what a task needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amounts {
    pub cpus: u32,
    pub memory: u64,
    pub disk: u64,
    /// GPUs, licences and other things that tasks take turns on.
    pub counted: BTreeMap<String, u32>,
}

impl Amounts {
    pub fn cpus(cpus: u32) -> Self {
        Self { cpus, ..Self::default() }
    }

    pub fn count(&self, name: &str) -> u32 {
        self.counted.get(name).copied().unwrap_or(0)
    }

    /// How many times `needs` fits in these amounts. Needing nothing at all fits without end.
    pub fn fits(&self, needs: &Self) -> u32 {
        let counted = needs.counted.iter().map(|(name, count)| (self.count(name).into(), (*count).into()));
        [(self.cpus.into(), needs.cpus.into()), (self.memory, needs.memory), (self.disk, needs.disk)]
            .into_iter()
            .chain(counted)
            .filter_map(|(have, need): (u64, u64)| have.checked_div(need))
            .min()
            .map_or(u32::MAX, |times| times.try_into().unwrap_or(u32::MAX))
    }

    /// For each thing of which there is too little, what there is and what is needed, in words.
    pub fn shortfalls<'a>(&'a self, needs: &'a Self) -> impl Iterator<Item = (String, String)> + 'a {
        let cpus = (self.cpus < needs.cpus).then(|| (format!("{} cpus", self.cpus), needs.cpus.to_string()));
        let size =
            |has, needs, of| (has < needs).then(|| (format!("{} of {of}", show_size(has)), show_size(needs)));
        let counted = needs.counted.iter().filter(|(name, count)| self.count(name) < **count);
        let counted = counted
            .map(|(name, count)| (format!("{} {}", self.count(name), printable(name)), count.to_string()));
        [cpus, size(self.memory, needs.memory, "memory"), size(self.disk, needs.disk, "disk")]
            .into_iter()
            .flatten()
            .chain(counted)
    }

    pub fn times(&self, count: u32) -> Self {
        Self {
            cpus: self.cpus.saturating_mul(count),
            memory: self.memory.saturating_mul(count.into()),
            disk: self.disk.saturating_mul(count.into()),
            counted: self
                .counted
                .iter()
                .map(|(name, each)| (name.clone(), each.saturating_mul(count)))
                .collect(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory = self.memory.saturating_add(other.memory);
        self.disk = self.disk.saturating_add(other.disk);
        for (name, count) in &other.counted {
            let sum = self.count(name).saturating_add(*count);
            self.counted.insert(name.clone(), sum);
        }
    }

    /// The smaller of each quantity.
    pub fn least(&self, other: &Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory: self.memory.min(other.memory),
            disk: self.disk.min(other.disk),
            counted: self
                .counted
                .iter()
                .map(|(name, count)| (name.clone(), other.count(name).min(*count)))
                .collect(),
        }
    }

    pub fn less(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.subtract(other);
        rest
    }

    /// Each quantity stops at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory = self.memory.saturating_sub(other.memory);
        self.disk = self.disk.saturating_sub(other.disk);
        for (name, count) in &mut self.counted {
            *count = count.saturating_sub(other.count(name));
        }
    }
}

/// Who a node is and where to dial it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub id: NodeId,
    pub name: String,
    /// Multiaddrs, without the peer id.
    pub addresses: Vec<String>,
}

impl Card {
    pub fn is_within_limits(&self) -> bool {
        self.name.len() <= limits::NAME_BYTES
            && self.addresses.len() <= limits::ADDRESSES_PER_NODE
            && self.addresses.iter().all(|address| address.len() <= limits::ADDRESS_BYTES)
    }
}

/// One machine, as requirement expressions see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    /// For a worker, the name of its site's peer. `name = ...` matches either.
    pub site: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub arch: String,
    pub os: String,
    pub total: Amounts,
    /// What is neither reserved nor, for memory and disk, in use by other programs.
    pub free: Amounts,
    /// The most that guests may hold now. No CPUs here means that the machine lends nothing.
    pub lendable: Amounts,
    pub free_swap: u64,
    pub speed_mhz: u32,
    /// The built-in benchmark's result, or 0 before it has run.
    pub score: u32,
    /// From 0 to 100.
    pub load: u8,
    pub price: Favours,
    pub uptime: Duration,
    /// Attempts in a thousand that the machine, not the task, made fail.
    pub failures_per_thousand: u16,
    /// Whether a guest that asks for the network may use it.
    pub network: bool,
    pub refuses_probes: bool,
    /// The owner's terms call for the machine now, so its guests are suspended.
    pub yielding: bool,
}

/// A listing has the layout of release 0.1.0, whose nodes pass it on. So each feature rides as a free
/// counted thing with a count of zero, under this mark and its name. No configured name has the mark, and no
/// release shows or matches free counts. A released site's peer works them out afresh, and so rightly lists
/// its workers with no features.
const FEATURE_MARK: char = '\0';

impl Listing {
    /// What the machine can do for tasks, beyond what release 0.1.0 could.
    pub fn features(&self) -> Features {
        let names = self.free.counted.keys().filter_map(|name| name.strip_prefix(FEATURE_MARK));
        let features: Vec<Feature> = names.filter_map(|name| name.parse().ok()).collect();
        features.try_into().unwrap_or_default()
    }

    pub fn has_features(&self, wanted: &Features) -> bool {
        wanted.iter().all(|feature| self.has_feature(feature))
    }

    pub fn has_feature(&self, feature: &Feature) -> bool {
        self.free.counted.keys().any(|name| name.strip_prefix(FEATURE_MARK) == Some(feature.name()))
    }

    /// Call it once `free` is filled in.
    pub fn set_features(&mut self, features: &Features) {
        let free = &mut self.free.counted;
        free.retain(|name, _| !name.starts_with(FEATURE_MARK));
        // A free count is only a hint of whom to ask first, so one that is left out does little harm.
        while free.len() + features.iter().len() > limits::LABELS_PER_NODE {
            free.pop_last();
        }
        free.extend(features.iter().map(|feature| (format!("{FEATURE_MARK}{feature}"), 0)));
    }

    pub fn is_within_limits(&self) -> bool {
        let names = [&self.name, &self.arch, &self.os].into_iter().chain(&self.site);
        let amounts = [&self.total, &self.free, &self.lendable];
        let labels = self.labels.iter().flat_map(|(name, value)| [name, value]);
        names.map(String::len).all(|length| length <= limits::NAME_BYTES)
            && self.labels.len() <= limits::LABELS_PER_NODE
            && amounts.iter().all(|of| of.cpus <= limits::CPUS_PER_MACHINE)
            && amounts.iter().all(|of| of.counted.len() <= limits::LABELS_PER_NODE)
            && labels
                .chain(amounts.iter().flat_map(|of| of.counted.keys()))
                .all(|text| text.len() <= limits::LABEL_BYTES)
    }
}

/// A search's answer from one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub seller: Card,
    /// The site's machines that match, at least one.
    pub machines: Vec<Listing>,
    /// The nodes between buyer and seller that passed the query on. They share the finder's fee.
    pub finders: Vec<NodeId>,
    pub hops: u8,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_decides_how_many_fit() {
        let machine = Amounts { cpus: 8, memory: 100, disk: 0, counted: [(GPUS.into(), 2)].into() };
        assert_eq!(machine.fits(&Amounts::cpus(3)), 2);
        assert_eq!(machine.fits(&Amounts { memory: 30, ..Amounts::cpus(1) }), 3);
        assert_eq!(machine.fits(&Amounts { counted: [(GPUS.into(), 1)].into(), ..Amounts::cpus(1) }), 2);
        assert_eq!(machine.fits(&Amounts { counted: [("matlab".into(), 1)].into(), ..Amounts::cpus(1) }), 0);
        assert_eq!(machine.fits(&Amounts::default()), u32::MAX);
    }

    #[test]
    fn features_change_nothing_that_a_requirement_or_a_task_sees() {
        let amounts = Amounts { counted: [(GPUS.into(), 2)].into(), ..Amounts::cpus(8) };
        let plain = Listing { total: amounts.clone(), free: amounts.clone(), ..Listing::default() };
        let mut able = plain.clone();
        able.set_features(&Features::from_names(["views"]).unwrap());
        assert_eq!(able.features().to_string(), "the feature `views`");
        assert!(!able.has_features(&Features::built_in()));
        assert!(!"views".parse::<crate::Requirement>().unwrap().matches(&able));
        assert_eq!(able.free.fits(&amounts), 1);

        able.set_features(&Features::default());
        assert_eq!(able, plain);
    }

    #[test]
    fn a_listing_with_the_most_counted_things_has_room_for_its_features() {
        let counted = (0..limits::LABELS_PER_NODE).map(|number| (number.to_string(), 1)).collect();
        let mut listing = Listing { free: Amounts { counted, ..Amounts::cpus(1) }, ..Listing::default() };
        listing.set_features(&Features::built_in());
        assert!(listing.is_within_limits());
        assert_eq!(listing.features(), Features::built_in());
    }
}
