//! The task that a launcher has been given ahead, to start without waiting for the node.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use potluck_proto::{codec, limits};

use super::orders::{Launch, Order, Space, Update};

#[derive(Default)]
pub struct NextTask {
    lined_up: Option<(Box<Launch>, Space)>,
    /// The running task has been suspended or stopped, so the slot may no longer be this launcher's.
    is_disturbed: bool,
    /// The running task was lined up, and the node does not know yet that it has started.
    is_unacknowledged: bool,
}

impl NextTask {
    /// Returns the order if it is for the running task.
    pub fn screen(&mut self, order: Order) -> Option<Order> {
        match order {
            Order::Acknowledge => self.is_unacknowledged = false,
            _ if self.is_unacknowledged => {}
            Order::LineUp { launch, ceiling } => self.lined_up = Some((launch, ceiling)),
            order => {
                self.is_disturbed |= !matches!(order, Order::Peek(_));
                return Some(order);
            }
        }
        None
    }

    /// Gives it back once the running task turns out not to be short, as another slot may be free sooner.
    pub fn decline_if_late(&mut self, node: &mut UnixStream, elapsed: Duration) -> io::Result<()> {
        let is_late = self.is_disturbed || elapsed >= limits::LINE_UP_WAIT;
        self.lined_up.take_if(|_| is_late).map_or(Ok(()), |_| codec::write_frame(node, &Update::Declined))
    }

    pub fn next_check(&self, elapsed: Duration) -> Duration {
        self.lined_up.as_ref().map_or(Duration::MAX, |_| limits::LINE_UP_WAIT.saturating_sub(elapsed))
    }

    /// The running task has ended. Returns the one to start now, if there is one and it `may_start`.
    pub fn take(&mut self, may_start: impl FnOnce() -> bool) -> Option<(Box<Launch>, Space)> {
        let Self { lined_up, is_disturbed, .. } = std::mem::take(self);
        let next = lined_up.filter(|_| !is_disturbed && may_start());
        self.is_unacknowledged = next.is_some();
        next
    }
}
