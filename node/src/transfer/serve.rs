//! The sending side: a peer gets only the files of the attempt that it names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::Ordering;

use futures::AsyncWriteExt;
use futures::io::BufWriter;
use potluck_proto::{AttemptId, Blob, codec, limits, printable};

use super::{FOLLOWS, MISSING, REFUSED, Request, Transfers, on_disk, pieces};
use crate::network::{Stream, frame};

impl Transfers {
    /// Answers the request on `stream`, with only those blobs that `allowed` gives for its attempt.
    /// The future is `Send` if `allowed` and its future are.
    pub async fn serve(&self, stream: Stream, allowed: impl AsyncFnOnce(AttemptId) -> Vec<Blob>) {
        let Err(error) = self.answer(stream, allowed).await else { return };
        let cause = printable(&error.to_string());
        if error.kind() == io::ErrorKind::InvalidData {
            self.network.warn("request", format_args!("dropped a request for files: {cause}"));
        } else {
            // Peers give up on fetches in the normal course of things, and report those that fail.
            tracing::debug!("stopped sending files: {cause}");
        }
    }

    async fn answer(
        &self,
        mut stream: Stream,
        allowed: impl AsyncFnOnce(AttemptId) -> Vec<Blob>,
    ) -> io::Result<()> {
        let request = frame::unless_stalled(frame::read(&mut stream, limits::MESSAGE_BYTES)).await?;
        let Request { attempt, blobs } = codec::decode_from_peer(&request)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        drop(request);
        let mut allowed: HashSet<Blob> = allowed(attempt).await.into_iter().collect();
        let mut stream = BufWriter::with_capacity(limits::LINK_BUFFER_BYTES, stream);
        for blob in blobs {
            let file =
                if allowed.remove(&blob) { self.open(blob).await.ok_or(MISSING) } else { Err(REFUSED) };
            frame::write(&mut stream, &[*file.as_ref().err().unwrap_or(&FOLLOWS)]).await?;
            let Ok(file) = file else { break };
            self.send(&mut stream, blob, file).await?;
        }
        frame::unless_stalled(stream.close()).await
    }

    async fn open(&self, blob: Blob) -> Option<File> {
        let store = self.store.clone();
        let opened = on_disk(blob, move || {
            let file = store.open(blob.hash)?;
            match file.metadata()?.len() {
                size if size == blob.size => Ok(file),
                size => Err(io::Error::other(format!("it has {size} bytes and should have {}", blob.size))),
            }
        });
        let complain = |error: &io::Error| {
            let path = self.store.path(blob.hash);
            self.network.warn("unreadable", format!("cannot send {}: {error}", path.display()));
        };
        opened.await.inspect_err(complain).ok()
    }

    async fn send(&self, stream: &mut BufWriter<Stream>, blob: Blob, mut file: File) -> io::Result<()> {
        // Each piece is read while the one before is sent.
        let mut ready = Vec::new();
        for length in pieces(blob) {
            let next = on_disk(blob, move || {
                let mut piece = vec![0; length];
                file.read_exact(&mut piece).map(|()| (file, piece))
            });
            frame::write(stream, &ready).await?;
            (file, ready) = next.await?;
            self.sent.fetch_add(length as u64, Ordering::Relaxed);
        }
        frame::write(stream, &ready).await
    }
}
