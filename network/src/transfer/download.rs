//! One request to one peer. A blob enters the store only if it has the size and hash that were asked for.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::io::BufReader;
use futures::{AsyncReadExt, AsyncWriteExt};
use potluck_proto::message::files::{ELSEWHERE, FOLLOWS, FileRequest, MISSING, REFUSED, Referral};
use potluck_proto::{Blob, NodeId, codec, limits};
use tokio::time::{Instant, timeout_at};

use super::claims::Claim;
use super::context::Context;
use super::disk::{is_large, on_disk, pieces};
use super::error::{PeerFault, TransferError};
use crate::connections::{Stream, frame};

pub struct Download<'a> {
    context: &'a Context,
    peer: NodeId,
    stream: BufReader<Stream>,
    /// A peer that is given one may take until then to start, and must be done by then.
    deadline: Option<Instant>,
}

impl<'a> Download<'a> {
    pub async fn ask(
        context: &'a Context,
        peer: NodeId,
        request: &FileRequest,
        deadline: Option<Instant>,
    ) -> Result<Self, TransferError> {
        let asked = async {
            let request = codec::encode_frozen(request).map_err(io::Error::other)?;
            let mut stream = context.network.open_files(peer).await?;
            frame::write(&mut stream, &frame::of(&request)).await?;
            frame::unless_stalled(stream.flush()).await?;
            Ok(BufReader::with_capacity(limits::LINK_BUFFER_BYTES, stream))
        };
        let stream = asked.await.map_err(|fault| TransferError::Peer { peer, fault })?;
        Ok(Self { context, peer, stream, deadline })
    }

    /// Stores the next blob, unless the peer says where else to get it.
    pub async fn next(&mut self, claim: &mut Claim<'_>) -> Result<Option<Referral>, TransferError> {
        let (mut answer, hash) = ([0], claim.blob.hash);
        let patience = self.deadline.unwrap_or_else(stall_deadline);
        let fault = match self.read_some(&mut answer, patience).await.map(|_| answer[0]) {
            Ok(FOLLOWS) => return self.receive(claim).await.map(|()| None),
            Ok(ELSEWHERE) => match self.referral().await {
                Ok(referral) => return Ok(Some(referral)),
                Err(error) => error.into(),
            },
            Ok(REFUSED) => PeerFault::Refused(hash),
            Ok(MISSING) => PeerFault::Missing(hash),
            Ok(_) => PeerFault::Corrupt(hash),
            Err(error) => error.into(),
        };
        Err(TransferError::Peer { peer: self.peer, fault })
    }

    async fn referral(&mut self) -> io::Result<Referral> {
        let referral = frame::unless_stalled(frame::read(&mut self.stream, limits::HELLO_BYTES)).await?;
        codec::decode_frozen(&referral).map_err(io::Error::other)
    }

    async fn receive(&mut self, claim: &mut Claim<'_>) -> Result<(), TransferError> {
        let (blob, offset, peer, context) = (claim.blob, claim.arrived(), self.peer, self.context);
        let ours = |cause| TransferError::Disk { path: context.store.folder().into(), cause };
        let (store, beginning) = (context.store.clone(), claim.beginning.take());
        let mut writer =
            on_disk(blob, move || beginning.map_or_else(|| store.writer(), Ok)).await.map_err(ours)?;
        // Each piece is written while the next is read.
        let (mut arrived, mut piece) = (Vec::new(), Vec::new());
        for length in pieces(blob.size - offset) {
            let written = on_disk(blob, move || writer.write_all(&arrived).map(|()| (writer, arrived)));
            piece.resize(length, 0);
            let read = self.read_piece(blob, &mut piece).await;
            arrived = piece;
            (writer, piece) = written.await.map_err(ours)?;
            if let Err(error) = read {
                claim.beginning = Some(writer);
                return Err(TransferError::Peer { peer, fault: error.into() });
            }
            context.state.received.fetch_add(length as u64, Ordering::Relaxed);
        }
        let stored = on_disk(blob, move || {
            writer.write_all(&arrived)?;
            (writer.blob() == blob).then(|| writer.finish()).transpose()
        });
        match stored.await.map_err(ours)? {
            Some(_) => Ok(()),
            None if offset > 0 => Err(TransferError::Peer { peer, fault: PeerFault::Mismatched(blob.hash) }),
            None => Err(TransferError::Peer { peer, fault: PeerFault::Corrupt(blob.hash) }),
        }
    }

    async fn read_piece(&mut self, blob: Blob, piece: &mut [u8]) -> io::Result<()> {
        let (length, mut filled, mut confirmed) = (piece.len(), 0, 0);
        while filled < length {
            let patience =
                self.deadline.map_or_else(stall_deadline, |deadline| deadline.min(stall_deadline()));
            filled += self.read_some(&mut piece[filled..], patience).await?;
            let slices = if filled < length {
                filled / limits::SLICE_BYTES
            } else {
                length.div_ceil(limits::SLICE_BYTES)
            };
            if is_large(blob) && slices > confirmed {
                // If the sender has gone, what it has written is still worth reading.
                let _ = frame::write(&mut self.stream, &vec![0; slices - confirmed]).await;
                confirmed = slices;
            }
        }
        Ok(())
    }

    async fn read_some(&mut self, bytes: &mut [u8], patience: Instant) -> io::Result<usize> {
        match timeout_at(patience, self.stream.read(bytes)).await.map_err(|_| frame::stalled())?? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it stopped sending part-way")),
            count => Ok(count),
        }
    }
}

fn stall_deadline() -> Instant {
    Instant::now() + Duration::from_secs(limits::STALL_SECONDS)
}
