//! Reading the output of an attempt that still runs. The reader asks again and again, and says how far
//! it has come, so nothing is sent or remembered while nobody reads.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, RunId};

/// How many bytes of stdout and of stderr the reader has.
pub type Offsets = [u64; 2];
/// What follows in stdout and in stderr, up to [`crate::limits::TAIL_BYTES`] of each.
pub type Printed = [BString; 2];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TailMessage {
    Ask {
        question: u64,
        of: Subject,
        from: Offsets,
    },
    /// Empty if the attempt does not run there for the asker.
    Answer {
        question: u64,
        printed: Printed,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// As a buyer asks its seller.
    Attempt(AttemptId),
    /// As a site's peer asks its worker.
    Run(RunId),
}
