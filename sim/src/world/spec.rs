//! What a machine is like before it starts.

use potluck_engine::Settings;
use potluck_proto::settings::{DiscoverySettings, Role};
use potluck_proto::{Amounts, Listing};

use super::node::Node;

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
