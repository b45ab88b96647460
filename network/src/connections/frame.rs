//! Frames on a stream between peers: a big-endian 32-bit length, then that many bytes.

use std::io;
use std::time::Duration;

use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use potluck_proto::limits;

/// `payload` is within `limits::MESSAGE_BYTES`, as all that the codec encodes for a peer is.
pub fn append(frames: &mut Vec<u8>, payload: &[u8]) {
    frames.extend((payload.len() as u32).to_be_bytes());
    frames.extend(payload);
}

pub fn of(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    append(&mut frame, payload);
    frame
}

/// A length over `limit` is `InvalidData`. Memory is taken as bytes arrive, not as they are claimed.
pub async fn read(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).await?;
    let length = u32::from_be_bytes(length) as usize;
    if length > limit {
        let cause = format!("the message is {length} bytes, over the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    let mut payload = Vec::new();
    while payload.len() < length {
        let filled = payload.len();
        payload.resize(length.min(filled + limits::LINK_BUFFER_BYTES), 0);
        stream.read_exact(&mut payload[filled..]).await?;
    }
    Ok(payload)
}

/// Fails if the peer stops taking bytes, however long the whole takes.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    for piece in bytes.chunks(limits::LINK_BUFFER_BYTES) {
        unless_stalled(stream.write_all(piece)).await?;
    }
    Ok(())
}

pub async fn unless_stalled<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(Duration::from_secs(limits::STALL_SECONDS), step)
        .await
        .unwrap_or_else(|_| Err(stalled()))
}

pub fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("nothing moved for {} s", limits::STALL_SECONDS))
}
