//! Calls: messages to a warm interpreter, which need no task each.
//!
//! A task of a job of calls is a *turn*: a stretch of time in which one interpreter holds a slot and answers
//! calls. The turn's stream joins the caller to the launcher, and a socket joins that to the interpreter. Both
//! carry [`Frame`]s. The three may be of different releases, so a later one only adds kinds, behind a feature.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{Task, limits};

/// The call that prepares an interpreter for all the others.
pub const PREPARATION: u64 = 0;
/// Names the folder in which an interpreter finds each object, under its id in decimal.
pub const OBJECTS_VARIABLE: &str = "POTLUCK_OBJECTS";

/// A kind, an id and the length of the body, all little-endian.
const HEADER_BYTES: usize = 1 + 8 + 4;
const FIRST_BUFFER_BYTES: usize = 32 << 10;

/// What makes a task a turn. It is its own frozen form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// Turns of one buyer that have the same number may follow each other in one process.
    pub interpreter: u64,
    /// Counts the snapshots that the caller has asked for.
    pub generation: u64,
    /// Its absolute working folder. With no view, it runs only as its owner, in the real one.
    pub folder: BString,
}

impl Task {
    pub fn turn(&self) -> Option<&Turn> {
        self.details.as_ref()?.turn.as_ref()
    }
}

/// A turn's standard output begins with this, which tells its result from that of another attempt.
pub fn turn_heading(token: u64) -> String {
    format!("turn {token}: ")
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)+) => {
        /// The numbers are part of the protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($(#[$doc])* $name = $number,)+ }

        impl Kind {
            fn from_number(number: u8) -> Option<Self> {
                match number { $($number => Some(Self::$name),)+ _ => None }
            }
        }
    };
}

kinds! {
    /// To the launcher, with the token for its [`turn_heading`]. To the interpreter, when its files have been renewed.
    Begin = 1,
    /// To the launcher, and from there to the interpreter once the call before it is done.
    Call = 2,
    /// More of an object on its way out, or of a part of an answer on its way back.
    Piece = 3,
    /// The same, and that is the end of it.
    LastPiece = 4,
    /// No call needs this object any more.
    Forget = 5,
    /// Asks for the calls that have not started.
    Recall = 6,
    /// The turn is to end once its calls are done.
    End = 7,
    /// The launcher's first, with a [`Hello`].
    Hello = 8,
    /// The interpreter has started.
    Ready = 9,
    /// Every interpreter of the job on that machine can now read this object.
    Stored = 10,
    /// This call has not started, and will not.
    Returned = 11,
    /// The host has suspended the turn. Its running call may go on later, and it takes no other.
    Suspended = 12,
    /// What the interpreter wrote to the descriptor of that number.
    Printed = 13,
    /// Ends a call's answer. The interpreter's has one byte, which is 1 if the call raised; the launcher's has a [`Done`].
    Done = 14,
    /// Why the oldest unanswered call has ended the interpreter.
    Failed = 15,
    /// Something that the caller's user should hear once.
    Remark = 16,
    /// No call that is still unanswered has started. The interpreter stays warm while the stream stays open.
    Ended = 17,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub host: String,
    /// Turns with the same number have the same objects.
    pub objects: u64,
    /// Whether its interpreter has answered the [`PREPARATION`].
    pub is_prepared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    pub has_raised: bool,
    /// The turn ends here, and its result has the call's files.
    pub has_files: bool,
    pub took: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub id: u64,
    /// At most [`limits::CALL_FRAME_BYTES`].
    pub body: &'a [u8],
}

/// Collects the frames of a socket that does not block.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    /// Reads once, and returns false at the end of the stream. Take all frames before the next call.
    pub fn fill(&mut self, mut socket: impl Read) -> io::Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end >= self.bytes.len() / 2 {
            let most = 2 * (HEADER_BYTES + limits::CALL_FRAME_BYTES);
            self.bytes.resize((2 * self.bytes.len()).clamp(FIRST_BUFFER_BYTES, most), 0);
        }
        match socket.read(&mut self.bytes[self.end..]) {
            Ok(length) => {
                self.end += length;
                Ok(length > 0)
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Nothing until a frame is whole.
    pub fn take(&mut self) -> io::Result<Option<Frame<'_>>> {
        let Some((header, rest)) = self.bytes[self.start..self.end].split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let id = u64::from_le_bytes(std::array::from_fn(|index| header[1 + index]));
        let length = u32::from_le_bytes(std::array::from_fn(|index| header[9 + index])) as usize;
        let kind = Kind::from_number(header[0]).filter(|_| length <= limits::CALL_FRAME_BYTES);
        let kind = kind.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "it sent a malformed frame"))?;
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.start += HEADER_BYTES + length;
        Ok(Some(Frame { kind, id, body }))
    }
}

/// Holds frames until a socket that does not block takes them.
#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub fn push(&mut self, kind: Kind, id: u64, body: &[u8]) {
        if self.sent > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        self.bytes.push(kind as u8);
        self.bytes.extend_from_slice(&id.to_le_bytes());
        self.bytes.extend_from_slice(&(body.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(body);
    }

    /// The bytes that wait.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self, mut socket: impl Write) -> io::Result<()> {
        while !self.is_empty() {
            match socket.write(&self.bytes[self.sent..]) {
                Ok(length) => self.sent += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn frames_read_back_however_the_stream_is_cut() {
        let bodies =
            [vec![], vec![7; limits::CALL_FRAME_BYTES], vec![1, 2, 3], vec![9; limits::CALL_FRAME_BYTES]];
        let (mut outbox, mut stream) = (Outbox::default(), Vec::new());
        (0..).zip(&bodies).for_each(|(id, body)| outbox.push(Kind::Piece, id, body));
        outbox.flush(&mut stream).unwrap();
        for step in [5, 13, 4096, usize::MAX as u64] {
            let (mut inbox, mut rest, mut read) = (Inbox::default(), &stream[..], Vec::new());
            while inbox.fill((&mut rest).take(step)).unwrap() {
                while let Some(frame) = inbox.take().unwrap() {
                    assert_eq!((frame.kind, frame.id), (Kind::Piece, read.len() as u64));
                    read.push(frame.body.to_vec());
                }
            }
            assert!(read == bodies, "{step}");
        }
    }

    #[test]
    fn an_unknown_kind_or_an_oversized_body_is_refused_at_its_header() {
        for header in [[0; HEADER_BYTES], [Kind::Call as u8; HEADER_BYTES]] {
            let mut inbox = Inbox::default();
            inbox.fill(&header[..]).unwrap();
            assert_eq!(inbox.take().unwrap_err().kind(), ErrorKind::InvalidData);
        }
    }

    #[test]
    fn frames_and_their_bodies_have_the_bytes_of_release_0_1_2() {
        let (mut outbox, mut stream) = (Outbox::default(), Vec::new());
        let hello = Hello { host: "ada".into(), objects: 5, is_prepared: true };
        let done = Done { has_raised: true, has_files: false, took: Duration::new(2, 3) };
        outbox.push(Kind::Hello, 0, &codec::encode_for_peer(&hello).unwrap());
        outbox.push(Kind::Done, 258, &codec::encode_for_peer(&done).unwrap());
        outbox.flush(&mut stream).unwrap();
        let expected = b"\x08\0\0\0\0\0\0\0\0\x07\0\0\0\x01\x03ada\x05\x01\x0e\x02\x01\0\0\0\0\0\0\x05\0\0\0\x01\x01\0\x02\x03";
        assert_eq!(stream, expected);
    }
}
