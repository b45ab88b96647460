//! What goes to an interpreter, and what comes back.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::object::Object;

/// A message for an interpreter. Only that can tell what it means.
#[derive(Clone, Default)]
pub struct Call {
    /// At most [`Calls::BODY_BYTES`](super::Calls::BODY_BYTES).
    pub body: Vec<u8>,
    /// They are on the interpreter's machine before it gets the call.
    pub objects: Vec<Object>,
}

/// A program that answers calls. It speaks the frames of `potluck_proto::calls` on descriptor 7.
pub struct Interpreter {
    /// Its program and arguments.
    pub command: Vec<OsString>,
    /// Each process gets this before any other, as call 0.
    pub preparation: Call,
    /// Folders outside the project that it loads code from, each with whether that goes for all beneath it too.
    /// A call sees what has changed in them before it was submitted.
    pub code_folders: Vec<(PathBuf, bool)>,
}

/// What an interpreter has sent back. A host can send anything.
#[derive(Debug)]
pub struct Answer {
    /// As the interpreter parted it.
    pub parts: Vec<Vec<u8>>,
    /// Whether the call failed.
    pub has_raised: bool,
    /// What the machine calls itself.
    pub host: Arc<str>,
}

/// From [`Calls::wait`](super::Calls::wait). Each call gets one `Answered` or one `Failed`.
#[derive(Debug)]
#[non_exhaustive]
pub enum CallEvent {
    /// The call's files are in place. Call 0 is answered only if it has raised.
    Answered(u64, Answer),
    /// The call has no answer, or its files could not be delivered.
    Failed {
        /// The call.
        id: u64,
        /// What the machine calls itself.
        host: Arc<str>,
        /// A clause, such as `ended its interpreter, which got signal 11`.
        reason: String,
    },
    /// What a call wrote to its standard output or its standard error.
    Printed {
        /// Whether it was the latter.
        is_error: bool,
        /// Bytes that are not UTF-8 have been replaced.
        text: String,
    },
    /// Something for the user to know. Each is given once.
    Notice(String),
    /// No call can run any more, for this reason.
    Broken(String),
}
