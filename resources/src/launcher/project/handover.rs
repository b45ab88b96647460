//! Passes a launcher's FUSE device to the node. The launcher keeps no copy, so the mount fails at once if the node dies.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use potluck_view::Owner;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

/// The files' user and group.
type Ids = [[u8; 4]; 2];

/// The node waits for exactly one message, so dropping it unused sends one with no device.
pub struct Handover<'a>(Option<&'a UnixStream>);

impl<'a> Handover<'a> {
    pub fn to(node: &'a UnixStream) -> Self {
        Self(Some(node))
    }

    pub fn send(&mut self, device: OwnedFd, (user, group): (u32, u32)) -> io::Result<()> {
        let (mut space, devices) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [device.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&devices));
        self.write([user, group].map(u32::to_ne_bytes), &mut control)
    }

    fn write(&mut self, ids: Ids, control: &mut SendAncillaryBuffer) -> io::Result<()> {
        let Some(node) = self.0.take() else { return Ok(()) };
        Ok(rustix::net::sendmsg(node, &[IoSlice::new(ids.as_flattened())], control, SendFlags::NOSIGNAL)
            .map(drop)?)
    }
}

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        let _ = self.write(Ids::default(), &mut SendAncillaryBuffer::default());
    }
}

/// Nothing if the launcher could not mount. It then says why in its first outcome.
pub fn receive_mount(launcher: impl AsFd) -> io::Result<Option<(OwnedFd, Owner)>> {
    let (mut ids, mut space) = (Ids::default(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        launcher,
        &mut [IoSliceMut::new(ids.as_flattened_mut())],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let [user, group] = ids.map(u32::from_ne_bytes);
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut devices) => Some((devices.next()?, Owner { user, group })),
        _ => None,
    }))
}
