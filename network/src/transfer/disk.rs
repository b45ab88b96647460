//! Reads and writes files in pieces, without holding up the node's thread.

use std::io;

use potluck_proto::{Blob, limits};

pub fn is_large(blob: Blob) -> bool {
    blob.size > limits::SMALL_FILE_BYTES as u64
}

/// Starts disk work for `blob` at once: on another thread, unless the blob is small.
pub fn on_disk<T: Send + 'static, W: FnOnce() -> io::Result<T> + Send + 'static>(
    blob: Blob,
    work: W,
) -> impl Future<Output = io::Result<T>> {
    let started = if is_large(blob) { Err(tokio::task::spawn_blocking(work)) } else { Ok(work()) };
    async move {
        tokio::task::consume_budget().await;
        match started {
            Ok(done) => done,
            Err(running) => running.await?,
        }
    }
}

/// The lengths of the pieces that so many bytes move in.
pub fn pieces(bytes: u64) -> impl Iterator<Item = usize> {
    let piece = limits::TRANSFER_PIECE_BYTES;
    (0..bytes).step_by(piece).map(move |start| (bytes - start).min(piece as u64) as usize)
}
