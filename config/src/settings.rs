//! The typed settings, and their defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use potluck_proto::settings::{BarterSettings, DiscoverySettings, Workers};
use potluck_proto::{NodeId, limits};

use crate::{Hours, Origin};

pub const DEFAULT_LISTEN: &str = "0.0.0.0:7450";
pub const DEFAULT_HTTP_LISTEN: &str = "127.0.0.1:7451";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub node: NodeConfig,
    pub grid: GridConfig,
    pub resources: ResourcesConfig,
    pub lend: LendConfig,
    pub barter: BarterSettings,
    pub discovery: DiscoverySettings,
    pub http: HttpConfig,
    pub storage: StorageConfig,
    pub origins: Origins,
}

/// Where each `section.key` that is not at its default was set. Two configs are equal wherever that was.
#[derive(Clone, Debug, Default)]
pub struct Origins(pub BTreeMap<String, Origin>);

impl PartialEq for Origins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    /// `None` means the host name.
    pub name: Option<String>,
    /// `host:port` or multiaddrs, as is `advertise`.
    pub listen: Vec<String>,
    pub advertise: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// A Unix group that may also submit here.
    pub users: Option<String>,
    /// The other homes that may hand jobs to this node.
    pub clients: Workers,
    /// The node that this home's jobs go to, by name or id.
    pub via: Option<String>,
}

impl Default for NodeConfig {
    fn default() -> Self {
        let listen = vec![DEFAULT_LISTEN.into()];
        Self {
            name: None,
            listen,
            advertise: Vec::new(),
            labels: BTreeMap::new(),
            users: None,
            clients: Workers::Listed(BTreeSet::new()),
            via: None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct GridConfig {
    /// Without one, the node opens no peer port.
    pub secret: Option<[u8; 32]>,
    /// The file that `secret` came from, joined to the home.
    pub secret_file: Option<PathBuf>,
    /// Empty admits every holder of the secret.
    pub allow: BTreeSet<NodeId>,
    pub deny: BTreeSet<NodeId>,
    /// The key whose list of members the node accepts without being asked.
    pub admin: Option<NodeId>,
}

impl fmt::Debug for GridConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GridConfig")
            .field("secret", &self.secret.map(|_| "hidden"))
            .field("secret_file", &self.secret_file)
            .field("allow", &self.allow)
            .field("deny", &self.deny)
            .field("admin", &self.admin)
            .finish()
    }
}

/// `None` means what the machine, or its cgroup, has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourcesConfig {
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// GPUs are here too, under [`potluck_proto::GPUS`]. No count is zero.
    pub counted: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LendConfig {
    pub cpus: Share,
    pub memory: Share,
    pub disk: Share,
    /// Absolute folders that guests may read.
    pub software: Vec<PathBuf>,
    pub on_battery: bool,
    pub network: bool,
    pub when: When,
    /// Whether guests run in the sandbox.
    pub isolate: bool,
    /// Whether peers' probe commands run here.
    pub probes: bool,
    /// The longest that a guest may take to save its checkpoint.
    pub max_grace: Duration,
    /// Other terms for some members, by name or id.
    pub members: BTreeMap<String, MemberConfig>,
}

/// `None` leaves the member with what `[lend]` gives everyone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberConfig {
    pub cpus: Option<Share>,
    pub network: Option<bool>,
}

impl Default for LendConfig {
    fn default() -> Self {
        Self {
            cpus: Share::Percent(100),
            memory: Share::Percent(50),
            disk: Share::Percent(50),
            software: Vec::new(),
            on_battery: false,
            network: false,
            when: When::Always,
            isolate: true,
            probes: true,
            max_grace: limits::HOSTS_GRACE,
            members: BTreeMap::new(),
        }
    }
}

/// The part of a resource that guests may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// From 0 to 100.
    Percent(u8),
    /// CPUs or bytes.
    Amount(u64),
}

impl Share {
    /// Rounds down and never exceeds `whole`, since a share is the owner's limit.
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Percent(percent) => (u128::from(whole) * u128::from(percent.min(100)) / 100) as u64,
            Self::Amount(amount) => amount.min(whole),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    Idle,
    Hours(Hours),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageConfig {
    /// `None` goes by the size of the disk.
    pub cache: Option<u64>,
    /// The bytes of results that `--cache` keeps.
    pub results: u64,
    /// `None` keeps ended jobs until `forget`.
    pub keep_jobs: Option<Duration>,
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self {
            cache: None,
            results: limits::RESULT_CACHE_BYTES,
            keep_jobs: Some(Duration::from_secs(limits::JOB_DAYS * 24 * 3600)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpConfig {
    /// `host:port`. `None` is off.
    pub listen: Option<String>,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: Some(DEFAULT_HTTP_LISTEN.into()) }
    }
}
