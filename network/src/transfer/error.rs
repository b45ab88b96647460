//! Why files did not arrive.

use std::io;
use std::path::PathBuf;

use potluck_proto::{Hash, NodeId};

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("cannot get files from node {peer}: {fault}")]
    Peer { peer: NodeId, fault: PeerFault },
    #[error("cannot store a file in {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub enum PeerFault {
    #[error("{0}")]
    Connection(#[from] io::Error),
    #[error("it refused file {0}, which it does not count as part of this task")]
    Refused(Hash),
    #[error("it no longer has file {0}")]
    Missing(Hash),
    #[error("what it sent for file {0} does not match that hash")]
    Corrupt(Hash),
    #[error("the rest of file {0} does not fit the part that came earlier")]
    Mismatched(Hash),
}
