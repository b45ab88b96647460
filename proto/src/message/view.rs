//! What a host asks of a buyer that shares a project with it, on a stream of its own. Each request gets one
//! answer. These are their own frozen forms: a later release adds variants at the end, behind a feature.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::v1::{self, Freeze};
use crate::{Hash, JobId, Key, NodeId, Signature};

/// Stands for one version of one file. Only its buyer can work it out, so nobody can guess it.
pub type Version = [u8; 16];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewRequest {
    pub buyer: v1::NodeId,
    /// One that the asker is running.
    pub attempt: v1::AttemptId,
    pub ask: Ask,
}

/// Paths are absolute and tidy, and the empty one is the root.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// The folder's entries, and up to `ahead` more of the folders beneath it.
    List {
        path: BString,
        ahead: u32,
    },
    /// Each is a path and a chunk's number. Unless the host will `insist`, it may be sent to another host.
    Read {
        chunks: Vec<(BString, u64)>,
        insist: bool,
    },
    /// Of another host, for chunks that it holds.
    Borrow {
        chunks: Vec<(Version, u64)>,
        pass: v1::Signature,
    },
    /// The chunks that tasks have read from the host's cache.
    Note(Vec<(BString, u64)>),
    /// A job of calls has many snapshots, so its hosts name theirs by [`ViewTerms::taken`].
    ListAt {
        taken: i64,
        path: BString,
        ahead: u32,
    },
    ReadAt {
        taken: i64,
        chunks: Vec<(BString, u64)>,
        insist: bool,
    },
}

impl Ask {
    /// The same question about that snapshot.
    pub fn at(self, taken: i64) -> Self {
        match self {
            Self::List { path, ahead } => Self::ListAt { taken, path, ahead },
            Self::Read { chunks, insist } => Self::ReadAt { taken, chunks, insist },
            other => other,
        }
    }

    /// The snapshot that it names, if any.
    pub fn taken(&self) -> Option<i64> {
        if let Self::ListAt { taken, .. } | Self::ReadAt { taken, .. } = self { Some(*taken) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// Parents come before their children, and the folder that was asked for is first.
    Listings(Vec<(BString, Vec<Entry>)>),
    /// One for each that was asked for.
    Chunks(Vec<Chunk>),
    Noted,
    /// Asking again may help, as after the buyer's restart.
    NotNow(String),
    /// The task cannot succeed on any host.
    Never(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chunk {
    Plain(BString),
    Deflated(BString),
    /// That host was sent the bytes that have this hash.
    Elsewhere {
        holder: v1::NodeId,
        addresses: Vec<String>,
        pass: v1::Signature,
        hash: [u8; 32],
    },
    /// Why not, with the file's name.
    Unreadable(String),
    /// The file is this output of an earlier task. A host that did not make it must insist.
    OfOutput(v1::Blob),
}

/// A folder's entries are sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: BString,
    pub kind: EntryKind,
    pub mode: u32,
    pub times: EntryTimes,
    pub is_software: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EntryKind {
    File { size: u64, version: Version },
    Folder,
    Link(BString),
}

/// In nanoseconds since 1970. Tools such as `uv` go by all three to tell what they must build again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryTimes {
    pub modified: i64,
    pub changed: i64,
    pub created: Option<i64>,
}

/// A buyer's leave for one host to take a job's chunks from another.
pub struct ChunkPass {
    pub job: JobId,
    pub reader: NodeId,
}

impl ChunkPass {
    const PURPOSE: &'static str = "potluck view pass";

    pub fn sign(&self, buyer: &Key) -> Signature {
        buyer.sign(Self::PURPOSE, &(self.job.freeze(), self.reader.freeze()))
    }

    pub fn is_signed(&self, buyer: NodeId, signature: Signature) -> bool {
        signature.is_by(buyer, Self::PURPOSE, &(self.job.freeze(), self.reader.freeze()))
    }
}

/// What a task in a shared project needs to know of it. Paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewTerms {
    /// When the job was submitted, in nanoseconds since 1970. With the job's id, it names the view.
    pub taken: i64,
    /// The task's working folder.
    pub folder: BString,
    /// What the task does in these comes back.
    pub project: Vec<BString>,
    /// What it does in these is dropped, even within the others.
    pub software: Vec<BString>,
    pub user_home: BString,
}

impl Freeze for std::sync::Arc<ViewTerms> {
    type Frozen = Self;

    fn freeze(&self) -> Self {
        self.clone()
    }

    fn thaw(frozen: Self) -> Result<Self, v1::ThawError> {
        Ok(frozen)
    }
}

pub fn chunk_hash(bytes: &[u8]) -> [u8; 32] {
    Hash::of(bytes).0
}
