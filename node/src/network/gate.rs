//! The proof of the grid secret, which every connection gives before the swarm sees it.
//!
//! Each side opens a stream and sends its protocol version and a keyed hash of both ids, its own
//! first. The transport has authenticated those ids, so a proof is useless to anyone else. The hash
//! also covers whether the sender admits the receiver, which only a member can thus read. Both
//! sides do the same, so it does not matter who dialled.

use std::io;
use std::task::Poll;

use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::PeerId;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use parking_lot::Mutex;
use potluck_proto::NodeId;
use potluck_proto::codec::PROTOCOL_VERSION;

use super::Admission;
use super::address::node_id;
use super::failure::Failure;

/// The version, then the hash.
type Proof = [u8; 1 + blake3::OUT_LEN];

pub struct Gate {
    id: NodeId,
    key: [u8; 32],
    admission: Mutex<Admission>,
}

impl Gate {
    pub fn new(id: NodeId, secret: &[u8; 32], admission: Admission) -> Self {
        Self {
            id,
            key: blake3::derive_key("potluck grid membership", secret),
            admission: Mutex::new(admission),
        }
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
        if peer == self.id {
            return Err(Failure::ThisNode);
        }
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

    fn proof(&self, peer: NodeId, admitted: bool) -> Proof {
        let mut proof = [PROTOCOL_VERSION; _];
        proof[1..].copy_from_slice(self.hash(self.id, peer, admitted).as_bytes());
        proof
    }

    fn judge(&self, peer: NodeId, admitted: bool, [version, hash @ ..]: Proof) -> Result<(), Failure> {
        // `blake3::Hash` compares in constant time.
        let says = |welcome| self.hash(peer, self.id, welcome) == hash;
        if !says(true) && !says(false) {
            Err(Failure::WrongSecret(peer))
        } else if version != PROTOCOL_VERSION {
            Err(Failure::Version(peer, version))
        } else if !admitted {
            Err(Failure::Barred(peer))
        } else if says(false) {
            Err(Failure::BarredBy(peer))
        } else {
            Ok(())
        }
    }

    fn hash(&self, sender: NodeId, receiver: NodeId, admitted: bool) -> blake3::Hash {
        blake3::keyed_hash(&self.key, &[&sender.0[..], &receiver.0, &[admitted.into()]].concat())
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
        Gate::new(id, &[7; 32], Admission::default())
    }

    #[test]
    fn a_proof_cannot_be_reflected_or_passed_on() {
        let proof = gate(ADA).proof(BOB, true);
        assert_eq!(gate(BOB).judge(ADA, true, proof), Ok(()));
        assert_eq!(gate(ADA).judge(BOB, true, proof), Err(Failure::WrongSecret(BOB)));
        assert_eq!(gate(BOB).judge(EVE, true, proof), Err(Failure::WrongSecret(EVE)));
    }

    #[test]
    fn another_version_is_told_from_a_wrong_secret() {
        let mut proof = gate(ADA).proof(BOB, true);
        proof[0] += 1;
        assert_eq!(gate(BOB).judge(ADA, true, proof), Err(Failure::Version(ADA, PROTOCOL_VERSION + 1)));
    }
}
