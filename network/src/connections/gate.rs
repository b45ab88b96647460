//! The proof of the grid secret, which every connection gives before the swarm sees it.
//!
//! Each side opens a stream and sends its terms, which are the protocol versions that it speaks and its
//! incarnation, and a keyed hash of them and of both ids, its own first. The transport has authenticated
//! those ids, so a proof is useless to anyone else. The hash also covers whether the sender admits the
//! receiver, which only a member can thus read. Both sides do the same, so it does not matter who dialled.
//!
//! The two sides go on in the newest version that both speak.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeInclusive;
use std::task::Poll;

use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use hashlink::LruCache;
use libp2p::PeerId;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use parking_lot::Mutex;
use potluck_proto::v1::{Freeze, GateKey, GateProof, GateTerms};
use potluck_proto::{NodeId, limits};

use super::failure::Failure;
use super::peer_id::node_id;
use super::settings::Admission;

pub struct Gate {
    id: NodeId,
    key: GateKey,
    versions: RangeInclusive<u8>,
    incarnation: u64,
    admission: Mutex<Admission>,
    /// For each peer, the version of its latest connection.
    agreed: Mutex<LruCache<NodeId, u8>>,
}

impl Gate {
    pub fn new(id: NodeId, secret: &[u8; 32], versions: RangeInclusive<u8>, admission: Admission) -> Self {
        Self {
            id,
            key: GateKey::new(secret),
            versions,
            incarnation: RandomState::new().hash_one(()),
            admission: Mutex::new(admission),
            agreed: Mutex::new(LruCache::new(limits::CONNECTIONS as usize)),
        }
    }

    /// Differs at each start, so that peers can tell a restart from a second connection.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// The version to speak with a peer that has just passed.
    pub fn agreed_version(&self, peer: NodeId) -> u8 {
        self.agreed.lock().get(&peer).copied().unwrap_or(*self.versions.start())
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

    fn proof(&self, peer: NodeId, admits: bool) -> GateProof {
        let terms = GateTerms { versions: self.versions.clone(), incarnation: self.incarnation, admits };
        self.key.prove(self.id.freeze(), peer.freeze(), &terms)
    }

    fn judge(&self, peer: NodeId, admitted: bool, proof: GateProof) -> Result<(), Failure> {
        let theirs =
            self.key.read(peer.freeze(), self.id.freeze(), &proof).ok_or(Failure::WrongSecret(peer))?;
        let (their_newest, our_newest) = (*theirs.versions.end(), *self.versions.end());
        let version = their_newest.min(our_newest);
        if peer == self.id && theirs.incarnation == self.incarnation {
            Err(Failure::ThisNode)
        } else if peer == self.id {
            Err(Failure::DuplicateKey { node: peer, is_own: true })
        } else if !theirs.versions.contains(&version) || !self.versions.contains(&version) {
            Err(Failure::Version { peer, theirs: their_newest, ours: our_newest })
        } else if !admitted {
            Err(Failure::Barred(peer))
        } else if !theirs.admits {
            Err(Failure::BarredBy(peer))
        } else {
            self.agreed.lock().insert(peer, version);
            Ok(())
        }
    }
}

async fn swap(
    muxer: &mut StreamMuxerBox,
    ours: GateProof,
) -> io::Result<(SubstreamBox, SubstreamBox, GateProof)> {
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

    #[test]
    fn a_peer_that_comes_back_with_another_release_is_spoken_to_in_that_one() {
        let speaking = |id, versions| Gate::new(id, &[7; 32], versions, Admission::default());
        let ada = speaking(ADA, 1..=2);
        for (versions, agreed) in [(1..=1, 1), (1..=3, 2), (1..=1, 1)] {
            assert_eq!(ada.judge(BOB, true, speaking(BOB, versions).proof(ADA, true)), Ok(()));
            assert_eq!(ada.agreed_version(BOB), agreed);
        }
    }
}
