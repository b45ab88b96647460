//! A node's key, and the signatures that it puts on listings, contracts and receipts.

use std::fmt;
use std::sync::Arc;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::{NodeId, codec};

#[derive(Clone)]
pub struct Key {
    signing: Arc<SigningKey>,
    sealing: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature([[u8; 32]; 2]);

impl Key {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        let sealing = blake3::derive_key("potluck attempt seal", &seed);
        Self { signing: Arc::new(SigningKey::from_bytes(&seed)), sealing }
    }

    pub fn seed(&self) -> [u8; 32] {
        self.signing.to_bytes()
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.signing.verifying_key().to_bytes())
    }

    /// `purpose` keeps a signature on one kind of statement from passing for another.
    pub fn sign(&self, purpose: &str, statement: &impl Serialize) -> Signature {
        let signature = self.signing.sign(&codec::encode(&(purpose, statement)));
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
    pub fn is_by(&self, signer: NodeId, purpose: &str, statement: &impl Serialize) -> bool {
        let signature = ed25519_dalek::Signature::from_components(self.0[0], self.0[1]);
        VerifyingKey::from_bytes(&signer.0)
            .is_ok_and(|key| key.verify_strict(&codec::encode(&(purpose, statement)), &signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_binds_signer_purpose_and_statement() {
        let (ada, bob) = (Key::from_seed([1; 32]), Key::from_seed([2; 32]));
        let signature = ada.sign("receipt", &5u64);
        assert!(signature.is_by(ada.id(), "receipt", &5u64));
        assert!(!signature.is_by(bob.id(), "receipt", &5u64));
        assert!(!signature.is_by(ada.id(), "contract", &5u64));
        assert!(!signature.is_by(ada.id(), "receipt", &6u64));
    }
}
