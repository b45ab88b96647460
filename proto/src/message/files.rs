//! What the two ends of a stream for files say.
//!
//! The side that wants files opens a stream and writes one request. For each blob, in order, the
//! other side writes one byte that says whether it follows, and then its bytes. Each slice of a large
//! blob is confirmed with one byte back.

use crate::v1::Freeze;
use crate::{AttemptId, Blob, JobId, Key, NodeId, Signature};

/// The file's content follows.
pub const FOLLOWS: u8 = 0;
pub const REFUSED: u8 = 1;
pub const MISSING: u8 = 2;
/// A frame with a [`Referral`] follows.
pub const ELSEWHERE: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileRequest {
    pub attempt: AttemptId,
    /// Each blob, and how much of it has already arrived.
    pub wanted: Vec<(Blob, u64)>,
    /// The holders that were named for the first blob, and failed.
    pub tried: Vec<NodeId>,
    /// Shown to a holder, which knows nothing of the attempt.
    pub pass: Option<Pass>,
}

/// Where to get a blob instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Referral {
    pub holder: NodeId,
    pub addresses: Vec<String>,
    pub signature: Signature,
}

/// The signature of a job's owner on a [`Permission`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub owner: NodeId,
    pub signature: Signature,
}

/// Lets one seller of a job fetch one of its inputs from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub job: JobId,
    pub blob: Blob,
    pub holder: NodeId,
    pub reader: NodeId,
}

impl Permission {
    const PURPOSE: &'static str = "potluck file pass";

    pub fn sign(&self, key: &Key) -> Signature {
        key.sign(Self::PURPOSE, &self.freeze())
    }

    pub fn is_given_by(&self, pass: Pass) -> bool {
        pass.signature.is_by(pass.owner, Self::PURPOSE, &self.freeze())
    }
}
