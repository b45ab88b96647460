//! The sending side: a peer gets only the files of the attempt that it names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::Ordering;

use futures::io::{BufWriter, WriteHalf};
use futures::{AsyncReadExt, AsyncWriteExt};
use potluck_proto::message::files::{
    ELSEWHERE, FOLLOWS, FileRequest, MISSING, Permission, REFUSED, Referral,
};
use potluck_proto::{AttemptId, Blob, JobId, NodeId, codec, limits, printable};
use tokio::sync::mpsc;

use super::context::Context;
use super::disk::{is_large, on_disk, pieces};
use super::window::{Slice, Window, await_confirmations};
use crate::connections::{Stream, frame};

pub async fn serve(
    context: &Context,
    reader: NodeId,
    stream: Stream,
    allowed: impl AsyncFnOnce(AttemptId) -> Vec<Blob>,
) {
    let _turn = context.state.answers.turn(reader, limits::ANSWERS_PER_PEER).await;
    let Err(error) = answer(context, reader, stream, allowed).await else { return };
    let cause = printable(&error.to_string());
    if error.kind() == io::ErrorKind::InvalidData {
        context.network.warn("request", format_args!("dropped a request for files: {cause}"));
    } else {
        // Peers give up on fetches in the normal course of things, and report those that fail.
        tracing::debug!("stopped sending files: {cause}");
    }
}

async fn answer(
    context: &Context,
    reader: NodeId,
    mut stream: Stream,
    allowed: impl AsyncFnOnce(AttemptId) -> Vec<Blob>,
) -> io::Result<()> {
    let request = frame::unless_stalled(frame::read(&mut stream, limits::FILE_REQUEST_BYTES)).await?;
    let request = parse(request)?;
    let allowed = match (request.pass, request.wanted.first()) {
        (Some(pass), Some(&(blob, _))) => {
            let permission = Permission { job: request.attempt.job, blob, holder: context.key.id(), reader };
            let is_honoured = context.state.spread.lock().honours(pass, &permission);
            if is_honoured {
                // It may still be on its way here.
                context.state.claims.until_unclaimed(blob).await;
            }
            let is_the_owners = context.network.holdings().has(pass.owner, blob.hash);
            Vec::from_iter((is_honoured && is_the_owners).then_some(blob))
        }
        _ => allowed(request.attempt).await,
    };

    let window = context.state.windows.get(reader, Window::new);
    let (confirmations, stream) = stream.split();
    let (unconfirmed, slices) = mpsc::unbounded_channel::<Slice>();
    let stream = BufWriter::with_capacity(limits::LINK_BUFFER_BYTES, stream);
    let sending = Answer { context, reader, stream, window: &window, unconfirmed }.give(request, allowed);
    futures::future::try_join(sending, await_confirmations(slices, confirmations)).await.map(drop)
}

fn refer(context: &Context, job: JobId, blob: Blob, reader: NodeId, tried: &[NodeId]) -> Option<Referral> {
    let can_be_dialled = !context.network.addresses_of(reader).is_empty();
    let holder = context.state.spread.lock().refer((job, blob), reader, can_be_dialled, tried)?;
    let signature = Permission { job, blob, holder, reader }.sign(&context.key);
    Some(Referral { holder, addresses: context.network.addresses_of(holder), signature })
}

async fn open(context: &Context, blob: Blob, offset: u64) -> Option<File> {
    let store = context.store.clone();
    let opened = on_disk(blob, move || {
        let mut file = store.open(blob.hash)?;
        match file.metadata()?.len() {
            size if size == blob.size => file.seek(SeekFrom::Start(offset)).map(|_| file),
            size => Err(io::Error::other(format!("it has {size} bytes and should have {}", blob.size))),
        }
    });
    let complain = |error: &io::Error| {
        let path = context.store.path(blob.hash);
        context.network.warn("unreadable", format!("cannot send {}: {error}", path.display()));
    };
    opened.await.inspect_err(complain).ok()
}

fn parse(request: Vec<u8>) -> io::Result<FileRequest> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let request: FileRequest = codec::decode_frozen(&request).map_err(|error| invalid(error.to_string()))?;
    if request.tried.len() > limits::DETOURS
        || request.wanted.iter().any(|(blob, offset)| *offset > blob.size)
    {
        return Err(invalid("it starts past a file's end, or names too many holders".into()));
    }
    Ok(request)
}

struct Answer<'a> {
    context: &'a Context,
    reader: NodeId,
    stream: BufWriter<WriteHalf<Stream>>,
    window: &'a Window,
    unconfirmed: mpsc::UnboundedSender<Slice<'a>>,
}

impl Answer<'_> {
    async fn give(mut self, request: FileRequest, allowed: Vec<Blob>) -> io::Result<()> {
        let FileRequest { attempt, wanted, mut tried, pass } = request;
        let mut allowed: HashSet<Blob> = allowed.into_iter().collect();
        let mut last_word = Vec::new();
        for (blob, offset) in wanted {
            let tried = std::mem::take(&mut tried);
            last_word = if !allowed.remove(&blob) {
                vec![REFUSED]
            } else if pass.is_none()
                && blob.size >= limits::SHARED_FILE_BYTES
                && let Some(referral) = refer(self.context, attempt.job, blob, self.reader, &tried)
            {
                [vec![ELSEWHERE], frame::of(&codec::encode_frozen(&referral).map_err(io::Error::other)?)]
                    .concat()
            } else if let Some(file) = open(self.context, blob, offset).await {
                self.context.network.holdings().note(self.reader, blob.hash);
                self.send(blob, offset, file).await?;
                continue;
            } else {
                vec![MISSING]
            };
            break;
        }
        frame::write(&mut self.stream, &last_word).await?;
        frame::unless_stalled(self.stream.close()).await
    }

    async fn send(&mut self, blob: Blob, offset: u64, mut file: File) -> io::Result<()> {
        frame::write(&mut self.stream, &[FOLLOWS]).await?;
        // Each piece is read while the one before is sent.
        let (mut ready, mut piece) = (Vec::new(), Vec::new());
        for length in pieces(blob.size - offset) {
            let next = on_disk(blob, move || {
                piece.resize(length, 0);
                file.read_exact(&mut piece).map(|()| (file, piece))
            });
            self.send_piece(blob, &ready).await?;
            piece = ready;
            (file, ready) = next.await?;
        }
        self.send_piece(blob, &ready).await
    }

    async fn send_piece(&mut self, blob: Blob, piece: &[u8]) -> io::Result<()> {
        for slice in piece.chunks(limits::SLICE_BYTES) {
            if is_large(blob) {
                let _ = self.unconfirmed.send(self.window.admit().await);
            }
            self.context.state.sent.fetch_add(slice.len() as u64, Ordering::Relaxed);
            frame::write(&mut self.stream, slice).await?;
            if is_large(blob) {
                frame::unless_stalled(self.stream.flush()).await?;
            }
        }
        Ok(())
    }
}
