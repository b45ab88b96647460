//! A stream that may be used again after an error.
//!
//! A stream's protocol is agreed during its first read. If the peer refuses it or resets the stream, libp2p's own
//! stream panics at any later use, such as the other half of a copy in both directions.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{AsyncRead, AsyncWrite};

#[derive(Debug)]
pub struct Stream {
    inner: libp2p::Stream,
    /// Once it has read anything, the protocol is agreed.
    is_agreed: bool,
    has_failed: bool,
}

impl Stream {
    pub(super) fn new(inner: libp2p::Stream) -> Self {
        Self { inner, is_agreed: false, has_failed: false }
    }

    pub(super) fn ignore_for_keep_alive(&mut self) {
        self.inner.ignore_for_keep_alive();
    }

    fn guarded<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut libp2p::Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.has_failed {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::NotConnected,
                "the peer did not take the stream",
            )));
        }
        poll(Pin::new(&mut self.inner))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = std::task::ready!(self.guarded(|inner| inner.poll_read(cx, bytes)));
        self.has_failed = read.is_err() && !self.is_agreed;
        self.is_agreed |= read.is_ok();
        Poll::Ready(read)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.guarded(|inner| inner.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.guarded(|inner| inner.poll_flush(cx))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.guarded(|inner| inner.poll_close(cx))
    }
}
