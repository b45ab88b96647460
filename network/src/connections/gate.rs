//! The proof of the grid secret, which every connection gives before the swarm sees it.
//!
//! Each side opens a stream and sends its terms, which are the protocol versions that it speaks and its
//! incarnation, and a keyed hash of them and of both ids, its own first. The transport has authenticated
//! those ids, so a proof is useless to anyone else. The hash also covers whether the sender admits the
//! receiver, which only a member can thus read. Both sides do the same, so it does not matter who dialled.
//!
//! This layout must never change: it is how builds that share no version can still say so.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeInclusive;
use std::task::Poll;

use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::PeerId;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use parking_lot::Mutex;
use potluck_proto::NodeId;

use super::failure::Failure;
use super::peer_id::node_id;
use super::settings::Admission;

/// The oldest version, the newest, and the incarnation.
type Terms = [u8; TERMS];
const TERMS: usize = 10;
/// The terms, then the hash.
type Proof = [u8; TERMS + blake3::OUT_LEN];

pub struct Gate {
    id: NodeId,
    key: [u8; 32],
    versions: RangeInclusive<u8>,
    incarnation: u64,
    admission: Mutex<Admission>,
}

impl Gate {
    pub fn new(id: NodeId, secret: &[u8; 32], versions: RangeInclusive<u8>, admission: Admission) -> Self {
        Self {
            id,
            key: blake3::derive_key("potluck grid membership", secret),
            versions,
            incarnation: RandomState::new().hash_one(()),
            admission: Mutex::new(admission),
        }
    }

    /// Differs at each start, so that peers can tell a restart from a second connection.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    pub fn admits(&self, peer: NodeId) -> bool {
        self.admission.lock().admits(peer)
    }

    pub fn set_admission(&self, admission: Admission) {
        *self.admission.lock() = admission;
    }

    pub async fn pass(&self, peer: PeerId, muxer: &mut StreamMuxerBox) -> Result<(), Failure> {
        let peer =
            node_id(peer).ok_or_else(|| Failure::Broken("the other side is not a Potluck node".into()))?;
        let admitted = self.admits(peer);
        let (mut outbound, mut inbound, theirs) =
            swap(muxer, self.proof(peer, admitted)).await.map_err(|error| Failure::of_io(&error))?;
        let verdict = self.judge(peer, admitted, theirs);
        let farewell = async {
            outbound.close().await?;
            // A side closes its stream once it has read the other's proof. Hanging up before
            // that would leave the peer with a reset in place of the reason.
            if verdict.is_err() { inbound.read(&mut [0]).await } else { Ok(0) }
        };
        let _ = driving(muxer, farewell).await;
        verdict
    }

    fn terms(&self) -> Terms {
        let mut terms = [*self.versions.start(); _];
        terms[1] = *self.versions.end();
        terms[2..].copy_from_slice(&self.incarnation.to_be_bytes());
        terms
    }

    fn proof(&self, peer: NodeId, admitted: bool) -> Proof {
        let (mut proof, terms) = ([0; _], self.terms());
        proof[..TERMS].copy_from_slice(&terms);
        proof[TERMS..].copy_from_slice(self.hash(self.id, peer, &terms, admitted).as_bytes());
        proof
    }

    fn judge(&self, peer: NodeId, admitted: bool, proof: Proof) -> Result<(), Failure> {
        let (terms, hash) = proof.split_at(TERMS);
        let (oldest, newest) = (terms[0], terms[1]);
        // `blake3::Hash` compares in constant time.
        let says = |welcome| self.hash(peer, self.id, terms, welcome) == *hash;
        if !says(true) && !says(false) {
            Err(Failure::WrongSecret(peer))
        } else if peer == self.id {
            Err(if terms == self.terms() {
                Failure::ThisNode
            } else {
                Failure::DuplicateKey { node: peer, is_own: true }
            })
        } else if newest < *self.versions.start() || oldest > *self.versions.end() {
            Err(Failure::Version { peer, theirs: newest, ours: *self.versions.end() })
        } else if !admitted {
            Err(Failure::Barred(peer))
        } else if says(false) {
            Err(Failure::BarredBy(peer))
        } else {
            Ok(())
        }
    }

    fn hash(&self, sender: NodeId, receiver: NodeId, terms: &[u8], admitted: bool) -> blake3::Hash {
        blake3::keyed_hash(&self.key, &[&sender.0[..], &receiver.0, terms, &[admitted.into()]].concat())
    }
}

async fn swap(muxer: &mut StreamMuxerBox, ours: Proof) -> io::Result<(SubstreamBox, SubstreamBox, Proof)> {
    let mut outbound = poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await?;
    driving(muxer, outbound.write_all(&ours)).await?;
    let mut inbound = poll_fn(|cx| muxer.poll_inbound_unpin(cx)).await?;
    let mut theirs = [0; _];
    driving(muxer, inbound.read_exact(&mut theirs)).await?;
    Ok((outbound, inbound, theirs))
}

/// A muxer moves its streams' bytes only while it is polled, and no swarm polls this one yet.
async fn driving<T>(muxer: &mut StreamMuxerBox, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let mut step = std::pin::pin!(step);
    poll_fn(|cx| {
        let moved = muxer.poll_unpin(cx);
        match (step.as_mut().poll(cx), moved) {
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (progress, _) => progress,
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADA: NodeId = NodeId([1; 32]);
    const BOB: NodeId = NodeId([2; 32]);
    const EVE: NodeId = NodeId([3; 32]);

    fn gate(id: NodeId) -> Gate {
        Gate::new(id, &[7; 32], 1..=1, Admission::default())
    }

    #[test]
    fn a_proof_cannot_be_reflected_or_passed_on() {
        let proof = gate(ADA).proof(BOB, true);
        assert_eq!(gate(BOB).judge(ADA, true, proof), Ok(()));
        assert_eq!(gate(ADA).judge(BOB, true, proof), Err(Failure::WrongSecret(BOB)));
        assert_eq!(gate(BOB).judge(EVE, true, proof), Err(Failure::WrongSecret(EVE)));
    }
}
