//! A node's key, and the signatures that it puts on listings, contracts and receipts.

use std::fmt;
use std::sync::Arc;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::{NodeId, codec};

#[derive(Clone)]
pub struct Key {
    seed: [u8; 32],
    /// `None` for a stand-in.
    signing: Option<Arc<SigningKey>>,
    sealing: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(pub(crate) [[u8; 32]; 2]);

/// How a stand-in's id ends. Finding a real key that ends so takes 2^128 tries, so no connection can be
/// made under such an id, and what is said in its name is worth no more than a throwaway key's word.
const STAND_IN: [u8; 16] = *b"a simulated node";

impl Key {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self { signing: Some(Arc::new(SigningKey::from_bytes(&seed))), ..Self::stand_in(seed) }
    }

    /// A key for a simulated node. It signs with a plain hash, as Ed25519 would take most of a simulation's time.
    pub fn stand_in(seed: [u8; 32]) -> Self {
        Self { seed, signing: None, sealing: blake3::derive_key("potluck attempt seal", &seed) }
    }

    pub fn seed(&self) -> [u8; 32] {
        self.seed
    }

    pub fn id(&self) -> NodeId {
        NodeId(match &self.signing {
            Some(signing) => signing.verifying_key().to_bytes(),
            None => {
                std::array::from_fn(|index| if index < 16 { self.seed[index] } else { STAND_IN[index - 16] })
            }
        })
    }

    /// `purpose` keeps a signature on one kind of statement from passing for another.
    pub fn sign(&self, purpose: &str, statement: &impl Serialize) -> Signature {
        let bytes = codec::encode(&(purpose, statement));
        let Some(signing) = &self.signing else { return Signature::of_stand_in(self.id(), &bytes) };
        let signature = signing.sign(&bytes);
        Signature([*signature.r_bytes(), *signature.s_bytes()])
    }

    /// A short tag that only this key's holder can make or check.
    pub fn seal(&self, statement: &impl Serialize) -> u64 {
        let mut tag = [0; 8];
        tag.copy_from_slice(&blake3::keyed_hash(&self.sealing, &codec::encode(statement)).as_bytes()[..8]);
        u64::from_le_bytes(tag)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({:?})", self.id())
    }
}

impl Signature {
    fn of_stand_in(signer: NodeId, bytes: &[u8]) -> Self {
        Self([signer.0, blake3::hash(bytes).into()])
    }

    pub fn is_by(&self, signer: NodeId, purpose: &str, statement: &impl Serialize) -> bool {
        let bytes = codec::encode(&(purpose, statement));
        if signer.0.ends_with(&STAND_IN) {
            return *self == Self::of_stand_in(signer, &bytes);
        }
        let signature = ed25519_dalek::Signature::from_components(self.0[0], self.0[1]);
        VerifyingKey::from_bytes(&signer.0).is_ok_and(|key| key.verify_strict(&bytes, &signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_binds_signer_purpose_and_statement() {
        for make in [Key::from_seed, Key::stand_in] {
            let (ada, bob) = (make([1; 32]), make([2; 32]));
            let signature = ada.sign("receipt", &5u64);
            assert!(signature.is_by(ada.id(), "receipt", &5u64));
            assert!(!signature.is_by(bob.id(), "receipt", &5u64));
            assert!(!signature.is_by(ada.id(), "contract", &5u64));
            assert!(!signature.is_by(ada.id(), "receipt", &6u64));
        }
    }

    #[test]
    fn a_plain_hash_never_passes_for_a_real_nodes_signature() {
        let ada = Key::from_seed([1; 32]).id();
        let forged = Signature::of_stand_in(ada, &codec::encode(&("receipt", 5u64)));
        assert!(!forged.is_by(ada, "receipt", &5u64));
    }
}
