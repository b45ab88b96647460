//! The proof of the grid secret that opens every connection. Its layout is how builds that share no version
//! can still say so.

use std::ops::RangeInclusive;

use super::values::NodeId;

const TERMS_BYTES: usize = 10;

/// The sender's terms, and then a keyed hash.
pub type GateProof = [u8; TERMS_BYTES + blake3::OUT_LEN];

/// What one side of a connection says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateTerms {
    pub versions: RangeInclusive<u8>,
    /// Differs at each start, so that peers can tell a restart from a second connection.
    pub incarnation: u64,
    /// Whether it admits the other side. Only the hash covers this, so only a member can read it.
    pub admits: bool,
}

/// Makes and reads proofs. It is derived from the grid secret.
pub struct GateKey([u8; 32]);

impl GateKey {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(blake3::derive_key("potluck grid membership", secret))
    }

    pub fn prove(&self, sender: NodeId, receiver: NodeId, terms: &GateTerms) -> GateProof {
        let mut proof = [0; _];
        let (open, hash) = proof.split_at_mut(TERMS_BYTES);
        open[0] = *terms.versions.start();
        open[1] = *terms.versions.end();
        open[2..].copy_from_slice(&terms.incarnation.to_be_bytes());
        hash.copy_from_slice(self.hash(sender, receiver, open, terms.admits).as_bytes());
        proof
    }

    /// Nothing unless the proof was made with this key, by `sender` and for `receiver`.
    pub fn read(&self, sender: NodeId, receiver: NodeId, proof: &GateProof) -> Option<GateTerms> {
        let (open, hash) = proof.split_at(TERMS_BYTES);
        // `blake3::Hash` compares in constant time.
        let admits =
            [true, false].into_iter().find(|says| self.hash(sender, receiver, open, *says) == *hash)?;
        let incarnation = u64::from_be_bytes(std::array::from_fn(|index| open[2 + index]));
        Some(GateTerms { versions: open[0]..=open[1], incarnation, admits })
    }

    fn hash(&self, sender: NodeId, receiver: NodeId, open: &[u8], admits: bool) -> blake3::Hash {
        blake3::keyed_hash(&self.0, &[&sender.0[..], &receiver.0, open, &[admits.into()]].concat())
    }
}
