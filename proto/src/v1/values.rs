//! Ids, money, paths, requirements and descriptions of machines.

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize, Serializer};

use super::freeze::{Freeze, ThawError};
use crate::frozen;
use crate::message::trade;

/// Declares frozen newtypes. In text, such as JSON, each reads as its live type does.
macro_rules! newtypes {
    ($($name:ident($inner:ty) = $live:ty;)+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        pub struct $name(pub $inner);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                type Live = $live;
                if serializer.is_human_readable() {
                    Live { 0: self.0 }.serialize(serializer)
                } else {
                    self.0.serialize(serializer)
                }
            }
        }

        impl Freeze for $live {
            type Frozen = $name;

            fn freeze(&self) -> $name {
                let Self(inner) = *self;
                $name(inner)
            }

            fn thaw($name(inner): $name) -> Result<Self, ThawError> {
                Ok(Self(inner))
            }
        }
    )+};
}

newtypes! {
    NodeId([u8; 32]) = crate::NodeId;
    Hash([u8; 32]) = crate::Hash;
    Signature([[u8; 32]; 2]) = crate::Signature;
    JobId(u64) = crate::JobId;
    RunId(u64) = crate::RunId;
    OrderId(u64) = trade::OrderId;
    Favours(u64) = crate::Favours;
}

/// Unchecked until it is thawed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RelativePath(pub BString);

impl Freeze for crate::RelativePath {
    type Frozen = RelativePath;

    fn freeze(&self) -> RelativePath {
        RelativePath(self.as_bytes().into())
    }

    fn thaw(RelativePath(path): RelativePath) -> Result<Self, ThawError> {
        Ok(path.try_into()?)
    }
}

/// The text that was written, unchecked until it is thawed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement(pub String);

impl Freeze for crate::Requirement {
    type Frozen = Requirement;

    fn freeze(&self) -> Requirement {
        Requirement(self.to_string())
    }

    fn thaw(Requirement(text): Requirement) -> Result<Self, ThawError> {
        Ok(text.parse().map_err(Box::new)?)
    }
}

frozen! {
    struct AttemptId = crate::AttemptId {
        job: JobId,
        task: u64,
        number: u32,
        nonce: u32,
        seal: u64,
    }

    struct Amounts = crate::Amounts {
        cpus: u32,
        memory: u64,
        disk: u64,
        counted: BTreeMap<String, u32>,
    }

    struct Card = crate::Card {
        id: NodeId,
        name: String,
        addresses: Vec<String>,
    }

    struct Listing = crate::Listing {
        name: String,
        site: Option<String>,
        labels: BTreeMap<String, String>,
        arch: String,
        os: String,
        total: Amounts,
        free: Amounts,
        lendable: Amounts,
        free_swap: u64,
        speed_mhz: u32,
        score: u32,
        load: u8,
        price: Favours,
        uptime: Duration,
        failures_per_thousand: u16,
        network: bool,
        refuses_probes: bool,
        yielding: bool,
    }

    struct Site = crate::message::discovery::Site {
        card: Card,
        machines: Vec<Listing>,
        run: u32,
        serial: u64,
    }

    struct SignedSite = crate::message::discovery::SignedSite {
        site: Site,
        signature: Signature,
    }

    /// Also the whole of a gossiped message.
    struct Leased = crate::message::discovery::Leased {
        site: SignedSite,
        lease: Duration,
    }
}
