//! What a caller and its node tell each other of a job of calls. The calls themselves pass the node by.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use bstr::BString;
use potluck_project::Sharing;
use potluck_proto::{JobTerms, NodeId, TaskNumber};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallsOpening {
    pub name: String,
    /// Absolute. Interpreters work in it, and their files are delivered to it.
    pub folder: BString,
    /// The time limit is for each call.
    pub terms: JobTerms,
    /// All that an interpreter starts with. It is never written to disk.
    pub environment: Vec<(BString, BString)>,
    pub umask: u32,
    /// With none, interpreters run on this machine alone, in the real folder.
    pub sharing: Option<Box<Sharing>>,
    /// The only members that may host it, beside this node's own site.
    pub hosts: Option<Vec<NodeId>>,
}

/// How the caller and its project stand at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    /// Higher than the last one's.
    pub number: u64,
    /// Interpreters that were started under another number are not used again.
    pub interpreter: u64,
    /// Starts one.
    pub command: Vec<BString>,
}

/// A turn has started. It comes with the socket that leads to its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub task: TaskNumber,
    pub generation: u64,
}

impl Arrival {
    /// It never waits. So short a message goes whole or not at all.
    pub fn send(self, connection: impl AsFd, socket: impl AsFd) -> io::Result<()> {
        let (mut space, sockets) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        let numbers = [self.task, self.generation].map(u64::to_le_bytes);
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        Ok(rustix::net::sendmsg(connection, &[IoSlice::new(numbers.as_flattened())], &mut control, flags)
            .map(drop)?)
    }

    /// It never waits either. There is no socket if this process has run out of descriptors.
    pub fn receive(connection: impl AsFd) -> io::Result<(Self, Option<OwnedFd>)> {
        let (mut numbers, mut space) =
            ([[0; 8]; 2], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (parts, flags) = (
            &mut [IoSliceMut::new(numbers.as_flattened_mut())],
            RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT,
        );
        if rustix::net::recvmsg(connection, parts, &mut control, flags)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        let [task, generation] = numbers.map(u64::from_le_bytes);
        Ok((Self { task, generation }, socket))
    }
}
