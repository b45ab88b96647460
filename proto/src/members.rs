//! What the members of a closed grid sign and send. These types are their own frozen forms.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Hash, Key, NodeId, RunId, Signature, codec};

/// Names one list. Every signature in the list covers it, so that no change passes from one list to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founding {
    /// The first admin.
    pub admin: NodeId,
    /// In microseconds since 1970, by that admin's clock.
    pub at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Act {
    /// An invitation is known by its public key.
    Admit {
        member: NodeId,
        name: String,
        invitation: Option<NodeId>,
    },
    Promote(NodeId),
    /// Of the member's own changes only those in `keeps` stand, whenever the others claim to have been made.
    Expel {
        member: NodeId,
        keeps: BTreeSet<Hash>,
    },
}

/// One admin's act.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub author: NodeId,
    pub act: Act,
    signature: Signature,
}

impl Change {
    const PURPOSE: &'static str = "potluck member change";

    pub fn new(author: &Key, founding: Founding, act: Act) -> Self {
        Self { author: author.id(), signature: author.sign(Self::PURPOSE, &(founding, &act)), act }
    }

    pub fn is_signed(&self, founding: Founding) -> bool {
        self.signature.is_by(self.author, Self::PURPOSE, &(founding, &self.act))
    }

    pub fn hash(&self) -> Hash {
        Hash::of(&codec::encode(&(self.author, &self.act)))
    }
}

/// Some or all of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    pub founding: Founding,
    /// In the order in which the sender took them.
    pub changes: Vec<Change>,
    /// What froze the sender's list, if it is frozen.
    pub disputed: Vec<Change>,
    pub is_whole: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MembersMessage {
    /// `digest` is that of the sender's whole list.
    Offer {
        digest: Hash,
        bundle: Bundle,
    },
    /// Answers the offer that had the digest `yours`. `mine` is that of the sender's list now.
    Taken {
        yours: Hash,
        was_whole: bool,
        mine: Option<Hash>,
    },
    /// To an admin, from the member that a newcomer has dialled.
    Redeem(Redemption),
    Redeemed {
        newcomer: NodeId,
        answer: Answer,
    },
    /// From a member who is closing the grid, and must not leave out the nodes that no search finds.
    AskCompanions,
    Companions(Vec<Companion>),
    /// From a site's peer to its worker, ahead of a start whose buyer is not the member that the task is for.
    Guest {
        run: RunId,
        member: NodeId,
        name: String,
    },
}

/// A worker, a client or another node that the sender deals with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Companion {
    pub id: NodeId,
    pub name: String,
    /// Whether its release can enforce a list, if it is connected.
    pub enforces: Option<bool>,
}

/// A newcomer's request. It is signed by the key in the token, of which the admin has only the public half.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redemption {
    pub admin: NodeId,
    pub invitation: NodeId,
    pub newcomer: NodeId,
    pub name: String,
    signature: Signature,
}

impl Redemption {
    const PURPOSE: &'static str = "potluck redemption";

    pub fn new(invitation: &Key, admin: NodeId, newcomer: NodeId, name: String) -> Self {
        let signature = invitation.sign(Self::PURPOSE, &(admin, newcomer, &name));
        Self { admin, invitation: invitation.id(), newcomer, name, signature }
    }

    pub fn is_signed(&self) -> bool {
        self.signature.is_by(self.invitation, Self::PURPOSE, &(self.admin, self.newcomer, &self.name))
    }
}

/// The texts are for the newcomer's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Welcome(Box<Welcome>),
    Refused(String),
    /// The admin has not been heard. Another member may reach it.
    Unreached(String),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub secret: [u8; 32],
    pub list: Bundle,
    /// The expulsions that the admin's owner has chosen in disputes.
    pub upheld: BTreeSet<Hash>,
    signature: Signature,
}

impl Welcome {
    const PURPOSE: &'static str = "potluck welcome";

    pub fn new(
        admin: &Key,
        newcomer: NodeId,
        secret: [u8; 32],
        list: Bundle,
        upheld: BTreeSet<Hash>,
    ) -> Self {
        let signature = admin.sign(Self::PURPOSE, &(newcomer, secret, &list, &upheld));
        Self { secret, list, upheld, signature }
    }

    pub fn is_signed(&self, admin: NodeId, newcomer: NodeId) -> bool {
        self.signature.is_by(admin, Self::PURPOSE, &(newcomer, self.secret, &self.list, &self.upheld))
    }
}

impl std::fmt::Debug for Welcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Welcome").field("list", &self.list).finish_non_exhaustive()
    }
}

/// What each side of a connection says once both have proved the secret. Then they swap, in this order: an
/// `Option<Pass>`, if either is passing; an `Option<Bundle>`, if the digests differ; and a [`Verdict`], if either has a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub digest: Option<Hash>,
    /// Whether it lives for one command, and a member vouches for it.
    pub is_passing: bool,
    pub challenge: u128,
}

/// A member's word for a passing key. It answers the receiver's challenge, and so serves for one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    member: NodeId,
    signature: Signature,
}

impl Pass {
    const PURPOSE: &'static str = "potluck passing key";

    pub fn new(member: &Key, passing: NodeId, receiver: NodeId, challenge: u128) -> Self {
        Self { member: member.id(), signature: member.sign(Self::PURPOSE, &(passing, receiver, challenge)) }
    }

    /// The member, if it signed this for just that connection.
    pub fn member(&self, passing: NodeId, receiver: NodeId, challenge: u128) -> Option<NodeId> {
        self.signature
            .is_by(self.member, Self::PURPOSE, &(passing, receiver, challenge))
            .then_some(self.member)
    }
}

/// What a node's list says of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Admitted,
    Unlisted,
    Expelled,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_is_of_no_use_to_another_key_or_on_another_connection() {
        let [member, passing, receiver, other] = [1, 2, 3, 4].map(|seed| Key::from_seed([seed; 32]));
        let pass = Pass::new(&member, passing.id(), receiver.id(), 7);
        assert_eq!(pass.member(passing.id(), receiver.id(), 7), Some(member.id()));
        assert_eq!(pass.member(other.id(), receiver.id(), 7), None);
        assert_eq!(pass.member(passing.id(), other.id(), 7), None);
        assert_eq!(pass.member(passing.id(), receiver.id(), 8), None);
    }

    #[test]
    fn a_carrier_cannot_put_its_own_key_or_name_in_a_redemption() {
        let [invitation, admin, newcomer, other] = [1, 2, 3, 4].map(|seed| Key::from_seed([seed; 32]));
        let sent = Redemption::new(&invitation, admin.id(), newcomer.id(), "bob".into());
        assert!(sent.is_signed());
        assert!(!Redemption { newcomer: other.id(), ..sent.clone() }.is_signed());
        assert!(!Redemption { name: "eve".into(), ..sent }.is_signed());
    }
}
