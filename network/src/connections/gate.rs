//! The proof of the grid secret, which every connection gives before the swarm sees it.
//!
//! Each side opens a stream and sends its terms, which are the protocol versions that it speaks and its
//! incarnation, and a keyed hash of them and of both ids, its own first. The transport has authenticated
//! those ids, so a proof is useless to anyone else. The hash also covers whether the sender admits the
//! receiver, which only a member can thus read. Both sides do the same, so it does not matter who dialled.
//!
//! The two sides go on in the newest version that both speak. From version 3 they then compare their lists of members.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use hashlink::LruCache;
use libp2p::PeerId;
use libp2p::core::muxing::StreamMuxerBox;
use parking_lot::Mutex;
use potluck_proto::frame::COMPARES_LISTS;
use potluck_proto::v1::{Freeze, GateKey, GateProof, GateTerms};
use potluck_proto::{NodeId, limits};

use super::failure::Failure;
use super::gate_streams::GateStreams;
use super::member_check::MemberCheck;
use super::newcomer;
use super::peer_id::node_id;
use super::settings::Admission;

pub struct Gate {
    id: NodeId,
    key: GateKey,
    versions: RangeInclusive<u8>,
    incarnation: u64,
    admission: Mutex<Admission>,
    pub members: MemberCheck,
    /// For each peer, the version of its latest connection.
    agreed: Mutex<LruCache<NodeId, u8>>,
}

impl Gate {
    pub fn new(
        id: NodeId,
        secret: &[u8; 32],
        versions: RangeInclusive<u8>,
        admission: Admission,
        members: MemberCheck,
    ) -> Self {
        Self {
            id,
            key: GateKey::new(secret),
            versions,
            incarnation: RandomState::new().hash_one(()),
            admission: Mutex::new(admission),
            members,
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

    /// Why this node keeps the peer out, if it does.
    pub fn refusal(&self, peer: NodeId) -> Option<Failure> {
        if self.admission.lock().admits(peer) {
            self.members.refusal(peer)
        } else {
            Some(Failure::Barred(peer))
        }
    }

    pub fn set_admission(&self, admission: Admission) {
        *self.admission.lock() = admission;
    }

    pub async fn pass(&self, peer: PeerId, muxer: &mut StreamMuxerBox) -> Result<(), Failure> {
        let peer =
            node_id(peer).ok_or_else(|| Failure::Broken("the other side is not a Potluck node".into()))?;
        let admitted = self.admission.lock().admits(peer);
        let (mut streams, theirs) = GateStreams::open(muxer, self.proof(peer, admitted))
            .await
            .map_err(|error| Failure::of_io(&error))?;
        let verdict = match self.judge(peer, admitted, theirs) {
            Ok(()) if self.agreed_version(peer) >= COMPARES_LISTS => {
                self.members.compare(peer, &mut streams).await
            }
            Ok(()) => self.members.judge_older(peer),
            Err(Failure::WrongSecret(_)) if newcomer::is_one(peer, self.id, &theirs) => {
                Err(newcomer::serve(peer, &mut streams, self.members.events()).await)
            }
            refusal => refusal,
        };
        streams.close(verdict.is_err()).await;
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

#[cfg(test)]
mod tests {
    use super::*;

    const ADA: NodeId = NodeId([1; 32]);
    const BOB: NodeId = NodeId([2; 32]);
    const EVE: NodeId = NodeId([3; 32]);

    fn gate(id: NodeId) -> Gate {
        speaking(id, 1..=1)
    }

    fn speaking(id: NodeId, versions: RangeInclusive<u8>) -> Gate {
        let members = MemberCheck::new(id, Default::default(), tokio::sync::mpsc::channel(1).0);
        Gate::new(id, &[7; 32], versions, Admission::default(), members)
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
        let ada = speaking(ADA, 1..=2);
        for (versions, agreed) in [(1..=1, 1), (1..=3, 2), (1..=1, 1)] {
            assert_eq!(ada.judge(BOB, true, speaking(BOB, versions).proof(ADA, true)), Ok(()));
            assert_eq!(ada.agreed_version(BOB), agreed);
        }
    }
}
