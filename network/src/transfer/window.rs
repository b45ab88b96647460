//! Keeps large files from queueing up in front of messages.
//!
//! Left alone, TCP fills every buffer on the way, which on a slow link holds seconds' worth. So only
//! so many slices may be on their way to a peer: more while they arrive as fast as on an idle link, and
//! fewer once they start to wait.

use std::io;
use std::time::{Duration, Instant};

use futures::{AsyncRead, AsyncReadExt};
use parking_lot::Mutex;
use potluck_proto::limits;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::connections::frame;

const FIRST_SIZE: usize = 2;

pub struct Window {
    room: Semaphore,
    state: Mutex<State>,
}

struct State {
    size: usize,
    quickest: Duration,
    /// Every second late slice shrinks the window, which thus halves in a round trip.
    owes_shrink: bool,
}

pub struct Slice<'a> {
    window: &'a Window,
    room: SemaphorePermit<'a>,
    sent: Instant,
}

impl Window {
    pub fn new() -> Self {
        let state = State { size: FIRST_SIZE, quickest: Duration::MAX, owes_shrink: false };
        Self { room: Semaphore::new(FIRST_SIZE), state: Mutex::new(state) }
    }

    pub async fn admit(&self) -> Slice<'_> {
        let room = self.room.acquire().await.expect("the semaphore is never closed");
        Slice { window: self, room, sent: Instant::now() }
    }
}

/// The reader sends one byte for each slice.
pub async fn await_confirmations(
    mut slices: UnboundedReceiver<Slice<'_>>,
    mut confirmations: impl AsyncRead + Unpin,
) -> io::Result<()> {
    while let Some(slice) = slices.recv().await {
        frame::unless_stalled(confirmations.read_exact(&mut [0])).await?;
        slice.confirm();
    }
    Ok(())
}

impl Slice<'_> {
    fn confirm(self) {
        let (mut state, took) = (self.window.state.lock(), self.sent.elapsed());
        state.quickest = state.quickest.min(took);
        // A long path has more jitter.
        if took <= state.quickest * 5 / 4 + Duration::from_millis(limits::TRANSFER_QUEUE_MILLIS) {
            if state.size < limits::SLICES_IN_FLIGHT {
                state.size += 1;
                self.window.room.add_permits(1);
            }
        } else {
            state.owes_shrink = !state.owes_shrink;
            if !state.owes_shrink && state.size > 1 {
                state.size -= 1;
                self.room.forget();
            }
        }
    }
}
