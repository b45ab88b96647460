//! Passes a launcher's FUSE device to the node. The launcher keeps no copy, so the mount fails at once if the node dies.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use potluck_view::Owner;

use crate::launcher::descriptors;

/// The files' user and group.
type Ids = [[u8; 4]; 2];

/// The node waits for exactly one message, so dropping it unused sends one with no device.
pub struct Handover<'a>(Option<&'a UnixStream>);

impl<'a> Handover<'a> {
    pub fn to(node: &'a UnixStream) -> Self {
        Self(Some(node))
    }

    pub fn send(&mut self, device: OwnedFd, (user, group): (u32, u32)) -> io::Result<()> {
        self.write([user, group].map(u32::to_ne_bytes), Some(device.as_fd()))
    }

    fn write(&mut self, ids: Ids, device: Option<BorrowedFd>) -> io::Result<()> {
        self.0.take().map_or(Ok(()), |node| descriptors::send(node, ids.as_flattened(), device))
    }
}

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        let _ = self.write(Ids::default(), None);
    }
}

/// Nothing if the launcher could not mount. It then says why in its next outcome.
pub fn receive_mount(launcher: impl AsFd) -> io::Result<Option<(OwnedFd, Owner)>> {
    let mut ids = Ids::default();
    let device = descriptors::receive(launcher, ids.as_flattened_mut())?;
    let [user, group] = ids.map(u32::from_ne_bytes);
    Ok(device.map(|device| (device, Owner { user, group })))
}
