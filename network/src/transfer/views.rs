//! Carries a view's requests and answers. A stream takes one request at a time, and is kept for the next, which
//! spares a round trip. Each slice of a large answer is confirmed with one byte, so that messages do not wait
//! behind it.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::{AsyncReadExt, AsyncWriteExt};
use parking_lot::Mutex;
use potluck_proto::message::view::{Answer, ViewRequest};
use potluck_proto::{NodeId, codec, limits, printable};
use tokio::sync::mpsc;

use super::context::Context;
use super::window::{Slice, Window, await_confirmations};
use crate::connections::{Stream, frame};

/// The other side closes a stream after `STALL_SECONDS` of silence.
const KEPT_FOR: Duration = Duration::from_secs(limits::STALL_SECONDS / 2);
const REQUEST_BYTES: usize = limits::CHUNKS_PER_READ * (limits::PATH_BYTES + 64);

pub struct ViewStreams {
    context: Context,
    peer: NodeId,
    idle: Mutex<Vec<(Stream, Instant)>>,
}

impl ViewStreams {
    pub(super) fn new(context: Context, peer: NodeId) -> Self {
        Self { context, peer, idle: Mutex::default() }
    }

    pub async fn ask(&self, request: &ViewRequest) -> io::Result<Answer> {
        let request = codec::encode_for_peer(request).map_err(io::Error::other)?;
        let mut stream = match self.take_idle() {
            Some(stream) => stream,
            None => self.context.network.open_view(self.peer).await?,
        };
        // Those that are kept have most likely broken with this one.
        let answer = exchange(&mut stream, &request).await.inspect_err(|_| self.idle.lock().clear())?;
        self.context.state.received.fetch_add(answer.len() as u64, Ordering::Relaxed);
        self.idle.lock().push((stream, Instant::now()));
        codec::decode_from_peer(&answer).map_err(io::Error::other)
    }

    fn take_idle(&self) -> Option<Stream> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < KEPT_FOR);
        idle.pop().map(|(stream, _)| stream)
    }
}

async fn exchange(stream: &mut Stream, request: &[u8]) -> io::Result<Vec<u8>> {
    frame::write(stream, &frame::of(request)).await?;
    frame::unless_stalled(stream.flush()).await?;
    let mut length = [0; 4];
    frame::unless_stalled(stream.read_exact(&mut length)).await?;
    let length = u32::from_be_bytes(length) as usize;
    if length > limits::MESSAGE_BYTES {
        return Err(io::Error::other(codec::CodecError::Oversized(length)));
    }
    let mut answer = vec![0; length];
    for slice in answer.chunks_mut(limits::SLICE_BYTES) {
        frame::unless_stalled(stream.read_exact(slice)).await?;
        if length > limits::SLICE_BYTES {
            frame::write(stream, &[0]).await?;
        }
    }
    Ok(answer)
}

pub async fn serve<F: Future<Output = Answer>>(
    context: &Context,
    reader: NodeId,
    mut stream: Stream,
    mut answer: impl FnMut(ViewRequest) -> F,
) {
    // Held between answers, so that it remembers what the link can take.
    let window = context.state.windows.get(reader, Window::new);
    while let Ok(request) = frame::unless_stalled(frame::read(&mut stream, REQUEST_BYTES)).await {
        let request = match codec::decode_from_peer(&request) {
            Ok(request) => request,
            Err(cause) => {
                let cause = printable(&cause.to_string());
                return context
                    .network
                    .warn("view", format_args!("dropped a request for a project: {cause}"));
            }
        };
        let _turn = context.state.view_answers.turn(reader, limits::VIEW_ANSWERS_PER_PEER).await;
        let bytes = codec::encode_for_peer(&answer(request).await).or_else(|_| {
            codec::encode_for_peer(&Answer::Never(
                "a folder's names are too many to be sent; part them into folders".into(),
            ))
        });
        let Ok(bytes) = bytes else { return };
        context.state.sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        if send(&mut stream, &window, &bytes).await.is_err() {
            return;
        }
    }
}

async fn send(stream: &mut Stream, window: &Window, answer: &[u8]) -> io::Result<()> {
    if answer.len() <= limits::SLICE_BYTES {
        frame::write(stream, &frame::of(answer)).await?;
        return frame::unless_stalled(stream.flush()).await;
    }
    let (confirmations, mut stream) = stream.split();
    let (unconfirmed, slices) = mpsc::unbounded_channel::<Slice>();
    let sending = async move {
        frame::write(&mut stream, &(answer.len() as u32).to_be_bytes()).await?;
        for slice in answer.chunks(limits::SLICE_BYTES) {
            let _ = unconfirmed.send(window.admit().await);
            frame::write(&mut stream, slice).await?;
            frame::unless_stalled(stream.flush()).await?;
        }
        Ok(())
    };
    futures::future::try_join(sending, await_confirmations(slices, confirmations)).await.map(drop)
}
