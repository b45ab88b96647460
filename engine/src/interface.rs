//! What a driver tells the engine, and what the engine asks of it.

use potluck_barter::{self as barter, FetchPurpose, Record};
use potluck_discovery::{Remembered, Search, SearchReport, ServiceEvent, ServiceRequest};
use potluck_proto::message::probe::ProbeAnswer;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::settings::{BarterSettings, DiscoverySettings};
use potluck_proto::{AttemptId, Blob, Card, Message, NodeId, Offer, RunId};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub barter: BarterSettings,
    pub discovery: DiscoverySettings,
}

/// Names a search that the driver started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindId(pub u32);

pub enum Input {
    Tick,
    Message {
        from: NodeId,
        message: Message,
    },
    Connected(Card),
    /// The last connection closed, or a dial failed.
    Lost(NodeId),
    Reached {
        address: String,
        peer: NodeId,
    },
    Unreached {
        address: String,
    },
    /// This node's own card changed.
    Introduce(Card),
    Find {
        id: FindId,
        search: Search,
    },
    StopFind(FindId),
    /// The driver has taken up an offer that one of its own searches found.
    Bought(Box<Offer>),
    Reconfigure(Box<Settings>),
    Service(ServiceEvent),
    /// The machine, runs, files and the disk. Jobs go through [`crate::Engine::jobs_mut`].
    Barter(barter::Input),
}

impl From<barter::Input> for Input {
    fn from(input: barter::Input) -> Self {
        Self::Barter(input)
    }
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: NodeId,
        message: Message,
    },
    /// Dial whoever is at this address, and answer with `Reached` or `Unreached`.
    Reach(String),
    /// Addresses for later messages.
    Learn(Card),
    Found {
        id: FindId,
        offer: Offer,
    },
    FindEnded {
        id: FindId,
        report: SearchReport,
    },
    Probed {
        seller: NodeId,
        answer: ProbeAnswer,
    },
    /// Replaces the stored peer list.
    Remember(Vec<Remembered>),
    Service(ServiceRequest),
    /// Answered, exactly once, by `Exited`.
    Start {
        run: RunId,
        launch: Box<Launch>,
    },
    /// May start the moment that `after` ends, in its place. It counts as started only from `NextStarted`.
    LineUp {
        after: RunId,
        run: RunId,
        launch: Box<Launch>,
    },
    Steer {
        run: RunId,
        wish: Wish,
    },
    /// Get these blobs into the file store, and answer with `Fetched`.
    Fetch {
        errand: FetchPurpose,
        from: NodeId,
        attempt: AttemptId,
        blobs: Vec<Blob>,
    },
    /// Commit these records, all or none and after all earlier ones, and answer with `Durable`.
    Append {
        sequence: u64,
        records: Vec<Record>,
    },
    /// Its writes are numbered with the appends, and answered by the same `Durable`.
    Jobs(potluck_jobs::ForDriver),
}

/// Barter's requests of the driver. Its other outputs are for discovery, and come back as the error.
impl TryFrom<barter::Output> for Output {
    type Error = barter::ForDiscovery;

    fn try_from(output: barter::Output) -> Result<Self, barter::ForDiscovery> {
        Ok(match output {
            barter::Output::Send { to, message } => Self::Send { to, message },
            barter::Output::Learn(card) => Self::Learn(card),
            barter::Output::Probed { seller, answer } => Self::Probed { seller, answer },
            barter::Output::Start { run, launch } => Self::Start { run, launch },
            barter::Output::LineUp { after, run, launch } => Self::LineUp { after, run, launch },
            barter::Output::Steer { run, wish } => Self::Steer { run, wish },
            barter::Output::Fetch { errand, from, attempt, blobs } => {
                Self::Fetch { errand, from, attempt, blobs }
            }
            barter::Output::Append { sequence, records } => Self::Append { sequence, records },
            barter::Output::Discovery(request) => return Err(request),
        })
    }
}
