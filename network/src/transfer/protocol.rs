//! What the two ends of a stream for files say.
//!
//! The side that wants files opens a stream and writes one request. For each blob, in order, the
//! other side writes one byte that says whether it follows, and then its bytes. Each slice of a large
//! blob is confirmed with one byte back.

use potluck_proto::{AttemptId, Blob, NodeId};
use serde::{Deserialize, Serialize};

use super::spread::Pass;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub attempt: AttemptId,
    /// Each blob, and how much of it has already arrived.
    pub wanted: Vec<(Blob, u64)>,
    /// The holders that were named for the first blob, and failed.
    pub tried: Vec<NodeId>,
    /// Shown to a holder, which knows nothing of the attempt.
    pub pass: Option<Pass>,
}

pub const FOLLOWS: u8 = 0;
pub const REFUSED: u8 = 1;
pub const MISSING: u8 = 2;
/// A frame with a referral follows.
pub const ELSEWHERE: u8 = 3;
