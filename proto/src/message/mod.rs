//! What peers say to each other. The transport ties each message to its sender's key; any message
//! may be lost, repeated or late.

pub mod connection;
pub mod detailed;
pub mod discovery;
pub mod files;
pub mod index;
pub mod probe;
pub mod site;
pub mod tail;
pub mod terms;
pub mod trade;
pub mod view;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::detailed::FrozenDetails;
use crate::Feature;
use crate::checkpoint::{CheckpointMessage, FrozenCheckpointMessage};
use crate::members::MembersMessage;
use crate::v1::{self, Freeze, ThawError};

pub use discovery::DiscoveryMessage;
pub use site::SiteMessage;
pub use tail::TailMessage;
pub use terms::SignedRequest;
pub use trade::TradeMessage;

/// It is encoded and decoded only by way of its frozen form.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Discovery(DiscoveryMessage),
    Trade(TradeMessage),
    Site(SiteMessage),
    Tail(TailMessage),
    SignedRequest(Box<SignedRequest>),
    Checkpoint(CheckpointMessage),
    Members(Box<MembersMessage>),
    /// From a buyer, after a request: the gang of this order holds at least so many slots, here and elsewhere.
    Gathering {
        order: trade::OrderId,
        held: u32,
    },
}

impl Message {
    /// What a peer must have named to be sent this message. Those of release 0.1.0 need nothing.
    pub fn feature(&self) -> Option<Feature> {
        match self {
            Self::Discovery(_) | Self::Tail(_) => None,
            Self::Trade(_) | Self::Site(_) => detailed::feature(self),
            Self::SignedRequest(_) => Some(Feature::SIGNED_TERMS),
            Self::Checkpoint(_) => Some(Feature::CHECKPOINTS),
            Self::Members(_) => Some(Feature::MEMBERS),
            Self::Gathering { .. } => Some(Feature::GATHERING),
        }
    }

    /// What to send in its place to a peer that lacks its feature, if anything will do.
    pub fn without_feature(self) -> Option<Self> {
        detailed::without_details(self)
    }
}

/// A message as it travels. The first four kinds are those of release 0.1.0, and later ones go at the end.
#[derive(Serialize, Deserialize)]
pub enum FrozenMessage {
    Discovery(v1::DiscoveryMessage),
    Trade(v1::TradeMessage),
    Site(v1::SiteMessage),
    Tail(v1::TailMessage),
    SignedRequest(Box<SignedRequest>),
    DetailedTrade(v1::TradeMessage, FrozenDetails),
    DetailedSite(v1::SiteMessage, FrozenDetails),
    Checkpoint(FrozenCheckpointMessage),
    Members(Box<MembersMessage>),
    Gathering { order: u64, held: u32 },
}

impl Freeze for Message {
    type Frozen = FrozenMessage;

    fn freeze(&self) -> FrozenMessage {
        match self {
            Self::Discovery(message) => FrozenMessage::Discovery(message.freeze()),
            Self::Trade(message) => match FrozenDetails::of(self) {
                None => FrozenMessage::Trade(message.freeze()),
                Some(details) => FrozenMessage::DetailedTrade(message.freeze(), details),
            },
            Self::Site(message) => match FrozenDetails::of(self) {
                None => FrozenMessage::Site(message.freeze()),
                Some(details) => FrozenMessage::DetailedSite(message.freeze(), details),
            },
            Self::Tail(message) => FrozenMessage::Tail(message.freeze()),
            Self::SignedRequest(request) => FrozenMessage::SignedRequest(request.clone()),
            Self::Checkpoint(message) => FrozenMessage::Checkpoint(message.freeze()),
            Self::Members(message) => FrozenMessage::Members(message.clone()),
            &Self::Gathering { order, held } => FrozenMessage::Gathering { order: order.0, held },
        }
    }

    fn thaw(frozen: FrozenMessage) -> Result<Self, ThawError> {
        match frozen {
            FrozenMessage::Discovery(message) => Freeze::thaw(message).map(Self::Discovery),
            FrozenMessage::Trade(message) => Freeze::thaw(message).map(Self::Trade),
            FrozenMessage::Site(message) => Freeze::thaw(message).map(Self::Site),
            FrozenMessage::Tail(message) => Freeze::thaw(message).map(Self::Tail),
            FrozenMessage::SignedRequest(request) => Ok(Self::SignedRequest(request)),
            FrozenMessage::Checkpoint(message) => Freeze::thaw(message).map(Self::Checkpoint),
            FrozenMessage::Members(message) => Ok(Self::Members(message)),
            FrozenMessage::Gathering { order, held } => {
                Ok(Self::Gathering { order: trade::OrderId(order), held })
            }
            FrozenMessage::DetailedTrade(message, details) => {
                details.add_to(Self::Trade(Freeze::thaw(message)?))
            }
            FrozenMessage::DetailedSite(message, details) => {
                details.add_to(Self::Site(Freeze::thaw(message)?))
            }
        }
    }
}

impl From<MembersMessage> for Message {
    fn from(message: MembersMessage) -> Self {
        Self::Members(Box::new(message))
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.freeze().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::thaw(FrozenMessage::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
