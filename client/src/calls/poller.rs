//! Waits for any of a job's sockets, or for another thread.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;

const ALARM: u64 = u64::MAX;

pub struct Poller {
    sockets: OwnedFd,
    alarm: OwnedFd,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let poller = Self { sockets: epoll::create(CreateFlags::CLOEXEC)?, alarm };
        poller.add(&poller.alarm, ALARM).map(|()| poller)
    }

    pub fn add(&self, socket: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.sockets, socket, EventData::new_u64(token), EventFlags::IN)?)
    }

    pub fn await_room(&self, socket: impl AsFd, token: u64, awaits: bool) -> io::Result<()> {
        let flags = if awaits { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.sockets, socket, EventData::new_u64(token), flags)?)
    }

    /// A forked child may have a copy of the socket, so closing it is not enough for either end.
    pub fn close(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.sockets, &socket);
        let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// The tokens of the sockets that are ready.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<u64>> {
        let timeout = timeout.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let mut events = [MaybeUninit::uninit(); 64];
        let mut tokens = match epoll::wait(&self.sockets, &mut events, timeout.as_ref()) {
            Ok((ready, _)) => Vec::from_iter(ready.iter().map(|event| event.data.u64())),
            Err(Errno::INTR) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        if tokens.extract_if(.., |token| *token == ALARM).count() > 0 {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
        Ok(tokens)
    }
}
