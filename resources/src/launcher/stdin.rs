//! Feeds a task its stdin. That is a pipe, as in a shell, and never the stored file, which a guest must not hold.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};

use potluck_proto::Blob;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use super::paths::cannot;
use crate::blobs::BlobStore;
use crate::sandbox::Identity;

/// The most that Linux lets a user ask for by default.
const PIPE_BYTES: usize = 1 << 20;

pub struct Feeding(JoinHandle<io::Result<u64>>);

impl Feeding {
    /// Also gives the end that the task reads.
    pub fn start(blobs: &BlobStore, blob: Blob, identity: Identity) -> io::Result<(Self, OwnedFd)> {
        let mut content =
            blobs.open_checked(blob.hash).map_err(cannot("read a task's stdin from", blobs.folder()))?;
        let (task_end, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
        identity.give_open(&task_end)?;
        // A smaller pipe is only slower.
        let _ = fcntl_setpipe_size(&pipe, PIPE_BYTES.min(blob.size.try_into().unwrap_or(usize::MAX)));
        let feed = move || io::copy(&mut content, &mut File::from(pipe));
        Ok((Self(thread::Builder::new().spawn(feed)?), task_end))
    }

    /// Call it once the task's end is closed. It fails if the task saw an end that was not its stdin's.
    pub fn finish(self) -> io::Result<()> {
        match self.0.join().map_err(|_| io::Error::other("the thread that feeds a task has failed"))? {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }
}
