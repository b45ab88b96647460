//! A statement that is signed as the bytes that travel, so that it can grow and still be checked.

use std::io::{self, Read};

use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{self, CodecError};
use crate::v1::{self, Freeze};
use crate::{Key, NodeId, Signature, limits};

/// Keeps a statement's bytes beside their signature, and checks them before it decodes them.
///
/// A statement grows only at its end, by fields whose empty value encodes as a zero byte: an `Option`, a
/// list, a flag or an integer. An earlier reader skips such a field, and a later one finds it empty. So a
/// field that a reader must not ignore goes with a required [`Feature`](crate::Feature).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    bytes: BString,
    signature: v1::Signature,
}

#[derive(Debug, thiserror::Error)]
pub enum SignedError {
    #[error("it is not signed by the sender, or was altered")]
    Forged,
    #[error(transparent)]
    Malformed(#[from] CodecError),
}

impl Signed {
    pub fn new(key: &Key, purpose: &str, statement: &impl Serialize) -> Self {
        let bytes = BString::from(codec::encode(statement));
        Self { signature: key.sign(purpose, &bytes).freeze(), bytes }
    }

    pub fn open<T: DeserializeOwned>(&self, signer: NodeId, purpose: &str) -> Result<T, SignedError> {
        if !self.bears(Signature(self.signature.0), signer, purpose) {
            return Err(SignedError::Forged);
        }
        let absent_fields = io::repeat(0).take(limits::ADDED_FIELDS);
        Ok(codec::decode_beginning(self.bytes.as_slice().chain(absent_fields))?)
    }

    /// A second party's signature on the same bytes.
    pub fn countersign(&self, key: &Key, purpose: &str) -> Signature {
        key.sign(purpose, &self.bytes)
    }

    pub fn bears(&self, signature: Signature, signer: NodeId, purpose: &str) -> bool {
        signature.is_by(signer, purpose, &self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Earlier {
        price: u64,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later {
        price: u64,
        grace: Option<u64>,
    }

    fn keys() -> (Key, Key) {
        (Key::from_seed([1; 32]), Key::from_seed([2; 32]))
    }

    fn sent(signed: &Signed) -> Signed {
        codec::decode_from_peer(&codec::encode_for_peer(signed).unwrap()).unwrap()
    }

    #[test]
    fn a_statement_with_an_added_field_verifies_at_a_reader_that_does_not_know_it() {
        let (ada, bob) = keys();
        let later = Later { price: 7, grace: Some(30) };
        let signed = Signed::new(&ada, "terms", &later);
        let at_bob = sent(&signed);
        assert_eq!(at_bob.open::<Earlier>(ada.id(), "terms").unwrap(), Earlier { price: 7 });
        assert!(signed.bears(at_bob.countersign(&bob, "accepted"), bob.id(), "accepted"));
        assert_eq!(sent(&at_bob).open::<Later>(ada.id(), "terms").unwrap(), later, "passed on whole");

        // A signature on the value cannot do this: its reader encodes only what it knows.
        assert!(!ada.sign("terms", &later).is_by(ada.id(), "terms", &Earlier { price: 7 }));
    }

    #[test]
    fn a_later_reader_finds_an_added_field_empty() {
        let (ada, _) = keys();
        let signed = sent(&Signed::new(&ada, "terms", &Earlier { price: 7 }));
        assert_eq!(signed.open::<Later>(ada.id(), "terms").unwrap(), Later { price: 7, grace: None });
    }

    #[test]
    fn every_byte_is_covered_also_those_that_the_reader_skips() {
        let (ada, bob) = keys();
        let signed = Signed::new(&ada, "terms", &Later { price: 7, grace: Some(30) });
        let is_forged = |signed: &Signed, signer: &Key, purpose| {
            matches!(signed.open::<Earlier>(signer.id(), purpose), Err(SignedError::Forged))
        };
        for at in 0..signed.bytes.len() {
            let mut altered = signed.clone();
            altered.bytes[at] ^= 1;
            assert!(is_forged(&altered, &ada, "terms"), "byte {at}");
        }
        assert!(is_forged(&signed, &bob, "terms"));
        assert!(is_forged(&signed, &ada, "receipt"));
    }
}
