//! A job that a *client* has handed to another member's node. These types are their own frozen forms.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::message::trade::User;
use crate::v1::{self, Freeze};
use crate::{Ending, Key, NodeId, Signature};

/// Ends the reason of an attempt that needed a file which only its job's client has.
pub const AWAITED: &str = "has yet to come from the machine that the job was submitted on";
/// The users that stand for clients. No Unix user may have one of these ids.
pub const CLIENT_USERS: std::ops::Range<u32> = 0xf000_0000..0xf100_0000;

/// The first frame of a client's stream. The answer is a `Reply<()>`, and the control socket's frames follow.
#[derive(Serialize, Deserialize)]
pub struct ClientGreeting {
    home: v1::NodeId,
    pub name: String,
    /// Its kind of processor.
    pub arch: String,
    signature: v1::Signature,
}

impl ClientGreeting {
    const PURPOSE: &'static str = "potluck client";

    /// A command's own node may have a passing key, `carrier`, so the home's key vouches for that.
    pub fn new(home: &Key, name: String, carrier: NodeId, server: NodeId) -> Self {
        let signature = home.sign(Self::PURPOSE, &(carrier.freeze(), server.freeze())).freeze();
        Self { home: home.id().freeze(), name, arch: std::env::consts::ARCH.into(), signature }
    }

    /// The client's id, if it signed this for a stream between those two.
    pub fn client(&self, carrier: NodeId, server: NodeId) -> Option<NodeId> {
        let (home, signature) = (NodeId::thaw(self.home).ok()?, Signature::thaw(self.signature).ok()?);
        signature.is_by(home, Self::PURPOSE, &(carrier.freeze(), server.freeze())).then_some(home)
    }
}

/// A part of a shared project that its snapshot does not hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Want {
    Folder(BString),
    Chunk(BString, u64),
}

impl User {
    pub fn is_client(self) -> bool {
        matches!(self, Self::Other(id) if CLIENT_USERS.contains(&id))
    }
}

impl Ending {
    /// The reason, if the attempt ended for want of such a file.
    pub fn awaited(&self) -> Option<&str> {
        let (Self::OverLimit(reason) | Self::BadOutput(reason) | Self::HostFault(reason)) = self else {
            return None;
        };
        reason.contains(AWAITED).then_some(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_of_no_use_to_another_carrier_or_at_another_server() {
        let [home, carrier, server, other] = [1, 2, 3, 4].map(|seed| Key::from_seed([seed; 32]));
        let greeting = ClientGreeting::new(&home, "laptop".into(), carrier.id(), server.id());
        assert_eq!(greeting.client(carrier.id(), server.id()), Some(home.id()));
        assert_eq!(greeting.client(other.id(), server.id()), None);
        assert_eq!(greeting.client(carrier.id(), other.id()), None);
    }
}
