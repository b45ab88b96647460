//! The node's side of a launcher that runs turns.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use potluck_view::Mount;
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::objects::ObjectFolder;
use crate::launcher::descriptors;
use crate::launcher::orders::TurnParts;
use crate::launcher::project::receive_mount;

/// Orders are read through a buffer, which would lose a descriptor, so those have a socket of their own.
pub struct TurnFeed {
    socket: UnixStream,
    _objects: Arc<ObjectFolder>,
}

impl TurnFeed {
    /// Also returns the launcher's end.
    pub fn new(objects: Arc<ObjectFolder>) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self { socket: UnixStream::from_std(ours)?, _objects: objects }, theirs.into()))
    }

    /// Follows the order to start. If the turn has another view than the last, this serves that too.
    pub async fn hand_over(
        &self,
        TurnParts { channel, view }: TurnParts,
        mount: Option<&mut Mount>,
    ) -> io::Result<()> {
        let change = view.zip(mount).filter(|(view, mount)| !Arc::ptr_eq(view, mount.view()));
        descriptors::send(&self.socket, &[change.is_some().into()], Some(channel.as_fd()))?;
        drop(channel);
        let Some((view, mount)) = change else { return Ok(()) };
        let mounted = self.socket.async_io(Interest::READABLE, || receive_mount(&self.socket)).await?;
        mounted.map_or(Ok(()), |(device, owner)| mount.serve_next(view, device, owner))
    }
}
