//! The frames of a connection's stream of messages: a hello, and then messages and asides.

use std::ops::RangeInclusive;

use crate::codec::{self, CodecError, PROTOCOL_VERSION};
use crate::message::connection::{Aside, Hello};
use crate::v1::Freeze;
use crate::{Features, Message};

/// From this version on, a hello names the sender's features. Every other frame is as in version 1.
const NAMES_FEATURES: u8 = 2;

/// From this version on, the gate goes on to [compare lists of members](crate::members::Opening).
pub const COMPARES_LISTS: u8 = 3;

/// The versions of the protocol that this build speaks. Two nodes use the newest that they share.
pub const VERSIONS: RangeInclusive<u8> = PROTOCOL_VERSION..=COMPARES_LISTS;

/// Leads an aside. No version is zero.
const ASIDE: u8 = 0;

/// The first frame, for a peer with which `version` was agreed.
pub fn encode_hello(hello: &Hello, features: &Features, version: u8) -> Result<Vec<u8>, CodecError> {
    if version < NAMES_FEATURES {
        return codec::encode_frozen(hello);
    }
    Ok(codec::encode(&(NAMES_FEATURES, hello.freeze(), features)))
}

/// The first frame, and the features that it names.
pub fn decode_hello(bytes: &[u8]) -> Result<(Hello, Features), CodecError> {
    let [NAMES_FEATURES, named @ ..] = bytes else {
        return Ok((codec::decode_frozen(bytes)?, Features::default()));
    };
    let (hello, features) = codec::decode_untrusted(named)?;
    Ok((Hello::thaw(hello)?, features))
}

/// Any frame after the hello. Each stands alone, so one that does not decode can be skipped.
#[derive(Debug, PartialEq)]
pub enum Frame {
    Message(Message),
    Aside(Aside),
}

impl Frame {
    pub fn encode(&self) -> Result<Vec<u8>, CodecError> {
        match self {
            Self::Message(message) => codec::encode_frozen(message),
            Self::Aside(aside) => Ok([&[ASIDE], &codec::encode_frozen(aside)?[..]].concat()),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        match bytes {
            [ASIDE, aside @ ..] => codec::decode_frozen(aside).map(Self::Aside),
            message => codec::decode_frozen(message).map(Self::Message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Card, NodeId};

    #[test]
    fn a_hello_names_features_only_where_the_agreed_version_has_them() {
        let card = Card { id: NodeId([1; 32]), name: "ada".into(), addresses: Vec::new() };
        let hello = Hello { card, incarnation: 7, serves: true, seen_at: None, has_duplicate_key: false };
        let features = Features::from_names(["signed-terms", "from-a-later-release"]).unwrap();

        let released = encode_hello(&hello, &features, 1).unwrap();
        assert_eq!(released, codec::encode_frozen(&hello).unwrap());
        assert_eq!(decode_hello(&released).unwrap(), (hello.clone(), Features::default()));

        let named = encode_hello(&hello, &features, *VERSIONS.end()).unwrap();
        assert_eq!(decode_hello(&named).unwrap(), (hello, features));
    }
}
