//! The gate's second half: it learns which member is behind a passing key, brings both sides' lists up to date, and
//! only then holds each against the other's list. So a node that has been away admits a member that it did not know.

use std::io;
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_members::Membership;
use potluck_proto::members::{Opening, Pass, Verdict};
use potluck_proto::{Key, NodeId, limits};
use tokio::sync::{Semaphore, mpsc};

use super::event::Event;
use super::failure::Failure;
use super::gate_streams::GateStreams;

/// What a node shows at the gate, besides the secret. The default is that of a lasting node in an open grid.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The gate merges peers' lists into it, and says so with [`Event::Members`].
    pub membership: Arc<Mutex<Membership>>,
    /// The key of the home that vouches for this node, if it lives for one command.
    pub home_key: Option<Key>,
}

pub struct MemberCheck {
    id: NodeId,
    credentials: Credentials,
    /// For each passing key, the member that vouched for its latest connection.
    behind: Mutex<LruCache<NodeId, NodeId>>,
    /// Bounds the memory that those who hold only the secret can make this node use.
    strangers: Semaphore,
    events: mpsc::Sender<Event>,
}

impl MemberCheck {
    pub fn new(id: NodeId, credentials: Credentials, events: mpsc::Sender<Event>) -> Self {
        let behind = Mutex::new(LruCache::new(2 * limits::CONNECTIONS as usize));
        Self { id, credentials, behind, strangers: Semaphore::new(limits::STRANGERS_LISTS), events }
    }

    pub fn events(&self) -> &mpsc::Sender<Event> {
        &self.events
    }

    pub fn member_behind(&self, peer: NodeId) -> NodeId {
        self.behind.lock().get(&peer).copied().unwrap_or(peer)
    }

    pub fn refusal(&self, peer: NodeId) -> Option<Failure> {
        match self.verdict(peer, self.member_behind(peer)) {
            Verdict::Admitted => None,
            verdict => Some(Failure::NoMember(peer, verdict)),
        }
    }

    fn verdict(&self, peer: NodeId, member: NodeId) -> Verdict {
        let membership = self.credentials.membership.lock();
        if membership.verdict(peer) == Verdict::Expelled {
            Verdict::Expelled
        } else {
            membership.verdict(member)
        }
    }

    /// For a peer whose release knows no lists.
    pub fn judge_older(&self, peer: NodeId) -> Result<(), Failure> {
        self.behind.lock().remove(&peer);
        self.refusal(peer).map_or(Ok(()), Err)
    }

    pub async fn compare(&self, peer: NodeId, streams: &mut GateStreams<'_>) -> Result<(), Failure> {
        let (member, ours, theirs) =
            self.converse(peer, streams).await.map_err(|error| Failure::of_io(&error))?;
        match (ours, theirs) {
            (Verdict::Admitted, Verdict::Admitted) if member == peer => _ = self.behind.lock().remove(&peer),
            (Verdict::Admitted, Verdict::Admitted) => _ = self.behind.lock().insert(peer, member),
            (Verdict::Admitted, theirs) => return Err(Failure::NoMemberAt(peer, theirs)),
            (ours, _) => return Err(Failure::NoMember(peer, ours)),
        }
        Ok(())
    }

    /// Returns the member behind the peer, this node's verdict on it, and its verdict on this node.
    async fn converse(
        &self,
        peer: NodeId,
        streams: &mut GateStreams<'_>,
    ) -> io::Result<(NodeId, Verdict, Verdict)> {
        let Credentials { membership, home_key } = &self.credentials;
        let mut challenge = [0; _];
        getrandom::fill(&mut challenge).map_err(io::Error::other)?;
        let digest = membership.lock().digest();
        let ours =
            Opening { digest, is_passing: home_key.is_some(), challenge: u128::from_le_bytes(challenge) };
        let theirs = streams.swap(&ours, limits::GATE_FRAME_BYTES).await?;

        let mut member = peer;
        if ours.is_passing || theirs.is_passing {
            let pass = home_key.as_ref().map(|key| Pass::new(key, self.id, peer, theirs.challenge));
            let pass = streams.swap(&pass, limits::GATE_FRAME_BYTES).await?;
            member = pass.and_then(|pass| pass.member(peer, self.id, ours.challenge)).unwrap_or(peer);
        }
        if ours.digest != theirs.digest {
            let _turn = match self.verdict(peer, member) {
                Verdict::Admitted => None,
                _ => self.strangers.acquire().await.ok(),
            };
            let bundle = membership.lock().bundle_for(member);
            if let Some(bundle) = streams.swap(&bundle, limits::MESSAGE_BYTES).await? {
                membership.lock().take(member, &bundle);
                let _ = self.events.send(Event::Members).await;
            }
        }
        let verdict = self.verdict(peer, member);
        let their_verdict = match ours.digest.or(theirs.digest) {
            Some(_) => streams.swap(&verdict, limits::GATE_FRAME_BYTES).await?,
            None => Verdict::Admitted,
        };
        Ok((member, verdict, their_verdict))
    }
}
