//! The receiving side: a blob enters the store only if it has the size and hash that were asked for.

use std::io::{self, Write};
use std::sync::atomic::Ordering;

use futures::io::BufReader;
use futures::{AsyncReadExt, AsyncWriteExt};
use potluck_proto::{AttemptId, Blob, NodeId, codec, limits};

use super::claims::Claim;
use super::{FOLLOWS, MISSING, PeerFault, REFUSED, Request, TransferError, Transfers, on_disk, pieces};
use crate::network::{Stream, frame};

impl Transfers {
    /// Returns once all of `blobs` are in the store. A blob that another fetch is bringing is waited
    /// for, and fetched here only if that one fails or is dropped.
    pub async fn fetch(
        &self,
        from: NodeId,
        attempt: AttemptId,
        mut blobs: Vec<Blob>,
    ) -> Result<(), TransferError> {
        loop {
            blobs = self.lacking(blobs).await;
            if blobs.is_empty() {
                return Ok(());
            }
            // The turn comes first, so that a fetch queued at a slow peer keeps no blob from others.
            let turn = self.claims.turn_with(from).await;
            let mut claims = Vec::new();
            for &blob in &blobs {
                if claims.len() < limits::FILES_PER_TASK {
                    claims.extend(self.claims.claim(blob).filter(|_| !self.store.has(blob)));
                    tokio::task::consume_budget().await;
                }
            }
            if claims.is_empty() {
                drop(turn);
                for &blob in &blobs {
                    self.claims.until_unclaimed(blob).await;
                }
            } else {
                self.download(from, attempt, claims).await?;
            }
        }
    }

    async fn lacking(&self, blobs: Vec<Blob>) -> Vec<Blob> {
        let mut lacking = Vec::new();
        for blob in blobs {
            if !self.store.has(blob) {
                lacking.push(blob);
            }
            tokio::task::consume_budget().await;
        }
        lacking
    }

    async fn download(
        &self,
        peer: NodeId,
        attempt: AttemptId,
        claims: Vec<Claim<'_>>,
    ) -> Result<(), TransferError> {
        let request = Request { attempt, blobs: claims.iter().map(|claim| claim.blob).collect() };
        let asked = async {
            let request = codec::encode_for_peer(&request).map_err(io::Error::other)?;
            let mut stream = self.network.open_files(peer).await?;
            frame::write(&mut stream, &frame::of(&request)).await?;
            frame::unless_stalled(stream.flush()).await?;
            Ok(BufReader::with_capacity(limits::LINK_BUFFER_BYTES, stream))
        };
        let mut stream = asked.await.map_err(|fault| TransferError::Peer { peer, fault })?;
        for claim in claims {
            self.receive(peer, &mut stream, claim.blob).await?;
        }
        Ok(())
    }

    async fn receive(
        &self,
        peer: NodeId,
        stream: &mut BufReader<Stream>,
        blob: Blob,
    ) -> Result<(), TransferError> {
        let theirs = |fault| TransferError::Peer { peer, fault };
        let ours = |cause| TransferError::Disk { path: self.store.folder().into(), cause };
        match read(stream, 1).await.map_err(theirs)?[0] {
            FOLLOWS => {}
            REFUSED => return Err(theirs(PeerFault::Refused(blob.hash))),
            MISSING => return Err(theirs(PeerFault::Missing(blob.hash))),
            _ => return Err(theirs(PeerFault::Corrupt(blob.hash))),
        }
        let store = self.store.clone();
        let mut writer = on_disk(blob, move || store.writer()).await.map_err(ours)?;
        // Each piece is written while the next is read.
        let mut arrived = Vec::new();
        for length in pieces(blob) {
            let written = on_disk(blob, move || writer.write_all(&arrived).map(|()| writer));
            arrived = read(stream, length).await.map_err(theirs)?;
            self.received.fetch_add(length as u64, Ordering::Relaxed);
            writer = written.await.map_err(ours)?;
        }
        let stored = on_disk(blob, move || {
            writer.write_all(&arrived)?;
            (writer.blob() == blob).then(|| writer.finish()).transpose()
        });
        stored.await.map_err(ours)?.map(drop).ok_or_else(|| theirs(PeerFault::Corrupt(blob.hash)))
    }
}

async fn read(stream: &mut BufReader<Stream>, length: usize) -> Result<Vec<u8>, PeerFault> {
    let mut bytes = vec![0; length];
    let mut filled = 0;
    while filled < length {
        match frame::unless_stalled(stream.read(&mut bytes[filled..])).await? {
            0 => {
                return Err(
                    io::Error::new(io::ErrorKind::UnexpectedEof, "it stopped sending part-way").into()
                );
            }
            count => filled += count,
        }
    }
    Ok(bytes)
}
