//! The socket of one turn. It sends objects a piece at a time, so that it holds no copy of one.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use potluck_proto::calls::{Inbox, Kind, Outbox};
use potluck_proto::limits;

use super::object::Object;
use super::poller::Poller;

pub struct Link {
    socket: UnixStream,
    token: u64,
    poller: Arc<Poller>,
    pub inbox: Inbox,
    outbox: Outbox,
    /// What must follow the outbox.
    later: VecDeque<Outgoing>,
    awaits_room: bool,
}

enum Outgoing {
    Frame(Kind, u64, Vec<u8>),
    /// With how much of it has been sent.
    Object(Object, usize),
}

impl Link {
    pub fn new(socket: OwnedFd, token: u64, poller: Arc<Poller>) -> io::Result<Self> {
        let socket = UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        poller.add(&socket, token)?;
        let (inbox, outbox, later, awaits_room) = Default::default();
        Ok(Self { socket, token, poller, inbox, outbox, later, awaits_room })
    }

    /// Returns whether it is still open.
    pub fn fill(&mut self) -> bool {
        self.inbox.fill(&self.socket).unwrap_or(false)
    }

    pub fn send(&mut self, kind: Kind, id: u64, body: &[u8]) {
        match self.later.is_empty() {
            true => self.outbox.push(kind, id, body),
            false => self.later.push_back(Outgoing::Frame(kind, id, body.into())),
        }
    }

    pub fn send_object(&mut self, object: Object) {
        self.later.push_back(Outgoing::Object(object, 0));
    }

    pub fn is_sending_objects(&self) -> bool {
        !self.later.is_empty()
    }

    pub fn drop_unsent_objects(&mut self) {
        self.later.clear();
    }

    /// A socket that fails here reads as closed too, so that is where it is noticed.
    pub fn flush(&mut self) {
        while self.outbox.flush(&self.socket).is_ok() && self.outbox.is_empty() {
            match self.later.pop_front() {
                None => break,
                Some(Outgoing::Frame(kind, id, body)) => self.outbox.push(kind, id, &body),
                Some(Outgoing::Object(object, sent)) => {
                    let end = object.bytes().len().min(sent + limits::CALL_FRAME_BYTES);
                    let is_last = end == object.bytes().len();
                    self.outbox.push(
                        if is_last { Kind::LastPiece } else { Kind::Piece },
                        object.id(),
                        &object.bytes()[sent..end],
                    );
                    if !is_last {
                        self.later.push_front(Outgoing::Object(object, end));
                    }
                }
            }
        }
        if self.awaits_room == self.outbox.is_empty() {
            self.awaits_room = !self.awaits_room;
            let _ = self.poller.await_room(&self.socket, self.token, self.awaits_room);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.poller.close(&self.socket);
    }
}
