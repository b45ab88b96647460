//! The two streams on which the sides of a new connection talk before any swarm has it.

use std::io;
use std::task::Poll;

use futures::future::{poll_fn, try_join};
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use potluck_proto::codec;
use potluck_proto::v1::GateProof;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame;

pub struct GateStreams<'a> {
    muxer: &'a mut StreamMuxerBox,
    outbound: SubstreamBox,
    inbound: SubstreamBox,
}

impl<'a> GateStreams<'a> {
    /// Each stream begins with its sender's proof.
    pub async fn open(muxer: &'a mut StreamMuxerBox, ours: GateProof) -> io::Result<(Self, GateProof)> {
        let mut outbound = poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await?;
        driving(muxer, outbound.write_all(&ours)).await?;
        let mut inbound = poll_fn(|cx| muxer.poll_inbound_unpin(cx)).await?;
        let mut theirs = [0; _];
        driving(muxer, inbound.read_exact(&mut theirs)).await?;
        Ok((Self { muxer, outbound, inbound }, theirs))
    }

    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        driving(self.muxer, self.outbound.write_all(&framed(value)?)).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<T> {
        decoded(&driving(self.muxer, frame::read(&mut self.inbound, limit)).await?)
    }

    /// Both at once, as two long frames would otherwise wait for each other.
    pub async fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T, limit: usize) -> io::Result<T> {
        let ours = framed(ours)?;
        let both = try_join(self.outbound.write_all(&ours), frame::read(&mut self.inbound, limit));
        decoded(&driving(self.muxer, both).await?.1)
    }

    /// A side closes its stream once it has read all of the other's. Hanging up before that would leave the
    /// peer with a reset in place of the reason.
    pub async fn close(mut self, will_hang_up: bool) {
        let farewell = async {
            self.outbound.close().await?;
            if will_hang_up { self.inbound.read(&mut [0]).await } else { Ok(0) }
        };
        let _ = driving(self.muxer, farewell).await;
    }
}

fn framed(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(frame::of(&codec::encode_for_peer(value).map_err(io::Error::other)?))
}

fn decoded<T: DeserializeOwned>(payload: &[u8]) -> io::Result<T> {
    codec::decode_from_peer(payload).map_err(io::Error::other)
}

/// A muxer moves its streams' bytes only while it is polled, and no swarm polls this one yet.
async fn driving<T>(muxer: &mut StreamMuxerBox, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let mut step = std::pin::pin!(step);
    poll_fn(|cx| {
        let moved = muxer.poll_unpin(cx);
        match (step.as_mut().poll(cx), moved) {
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (progress, _) => progress,
        }
    })
    .await
}
