//! The receiving side: what to ask whom for, and when to ask again.

use std::collections::VecDeque;
use std::time::Duration;

use potluck_proto::message::files::{FileRequest, Pass, Referral};
use potluck_proto::{AttemptId, Blob, Card, NodeId, limits};
use tokio::time::Instant;

use super::claims::Claim;
use super::context::Context;
use super::disk::is_large;
use super::download::Download;
use super::error::{PeerFault, TransferError};

/// Tries in a row that bring nothing, after which a transfer that was under way has failed.
const RESUME_TRIES: u32 = 3;
/// Time for the network to see that the connection has gone, so that the next try dials.
const RESUME_PAUSE: Duration = Duration::from_millis(limits::LAST_WORDS_MILLIS / 2);
/// A referral ends a request, so one for large files names only the next few.
const LARGE_FILES_PER_REQUEST: usize = 64;

/// Whether a file that is in the store already need not be fetched.
#[derive(Clone, Copy)]
pub enum Reuse {
    Any,
    /// Only if this peer is known to have it.
    HeldBy(NodeId),
}

impl Reuse {
    pub fn allows(self, context: &Context, blob: Blob) -> bool {
        match self {
            Self::Any => true,
            Self::HeldBy(peer) => context.network.holdings().has(peer, blob.hash),
        }
    }

    fn peer(self) -> Option<NodeId> {
        if let Self::HeldBy(peer) = self { Some(peer) } else { None }
    }

    fn spares(self, context: &Context, blob: Blob) -> bool {
        self.allows(context, blob) && context.store.has(blob)
    }
}

pub async fn fetch(
    context: &Context,
    from: NodeId,
    attempt: AttemptId,
    blobs: Vec<Blob>,
    reuse: Reuse,
) -> Result<(), TransferError> {
    // Small files have turns and streams of their own, and so never wait behind large ones.
    let (large, small): (Vec<_>, _) = blobs.into_iter().partition(|blob| is_large(*blob));
    for (mut blobs, turns) in [(small, &context.state.small_fetches), (large, &context.state.large_fetches)] {
        loop {
            blobs = lacking(context, blobs, reuse).await;
            if blobs.is_empty() {
                break;
            }
            // The turn comes first, so that a fetch queued at a slow peer keeps no blob from others.
            let turn = turns.turn(from, limits::TRANSFERS_PER_PEER).await;
            let claims = claim(context, &blobs, reuse).await;
            if claims.is_empty() {
                drop(turn);
                for &blob in &blobs {
                    context.state.claims.until_unclaimed(blob).await;
                }
            } else {
                Fetch { context, from, attempt, claims, tried: Vec::new() }.run().await?;
            }
        }
    }
    Ok(())
}

async fn lacking(context: &Context, blobs: Vec<Blob>, reuse: Reuse) -> Vec<Blob> {
    let mut lacking = Vec::new();
    for blob in blobs {
        if !reuse.spares(context, blob) {
            lacking.push(blob);
        }
        tokio::task::consume_budget().await;
    }
    lacking
}

async fn claim<'a>(context: &'a Context, blobs: &[Blob], reuse: Reuse) -> VecDeque<Claim<'a>> {
    let mut claims = VecDeque::new();
    for &blob in blobs {
        if claims.len() < limits::FILES_PER_TASK {
            let mut claim = context.state.claims.claim(blob).filter(|_| !reuse.spares(context, blob));
            claim.iter_mut().for_each(|claim| claim.take_for(reuse.peer()));
            claims.extend(claim);
            tokio::task::consume_budget().await;
        }
    }
    // Each holds a descriptor.
    for claim in
        claims.iter_mut().filter(|it| it.blob.size >= limits::RESUMABLE_BYTES).take(limits::PARTIAL_FILES)
    {
        claim.resume(&context.store).await;
    }
    claims
}

struct Fetch<'a> {
    context: &'a Context,
    from: NodeId,
    attempt: AttemptId,
    claims: VecDeque<Claim<'a>>,
    /// The holders that have failed to send the first claim's blob.
    tried: Vec<NodeId>,
}

impl Fetch<'_> {
    async fn run(mut self) -> Result<(), TransferError> {
        let mut tries_left = 0;
        while !self.claims.is_empty() {
            let before = self.progress();
            match self.ask_owner().await {
                Ok(None) => {}
                Ok(Some(referral)) => self.take_detour(referral).await?,
                // The beginning may have been another's doing. It is gone, so this is said only once.
                Err(TransferError::Peer { fault: PeerFault::Mismatched(_), .. }) => {}
                Err(error @ TransferError::Peer { fault: PeerFault::Connection(_), .. }) => {
                    if self.progress() != before {
                        tries_left = RESUME_TRIES;
                    } else if tries_left <= 1 {
                        return Err(error);
                    } else {
                        tries_left -= 1;
                    }
                    tracing::debug!("{error}; resuming");
                    tokio::time::sleep(RESUME_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn progress(&self) -> (usize, Option<u64>) {
        (self.claims.len(), self.claims.front().map(Claim::arrived))
    }

    fn request(&self, count: usize, pass: Option<Pass>) -> FileRequest {
        let wanted = self.claims.iter().take(count).map(|claim| (claim.blob, claim.arrived())).collect();
        FileRequest { attempt: self.attempt, wanted, tried: self.tried.clone(), pass }
    }

    async fn ask_owner(&mut self) -> Result<Option<Referral>, TransferError> {
        let count = if is_large(self.claims[0].blob) { LARGE_FILES_PER_REQUEST } else { usize::MAX };
        let request = self.request(count, None);
        for (blob, _) in request.wanted.iter().filter(|(blob, _)| blob.size >= limits::SHARED_FILE_BYTES) {
            self.context.state.spread.lock().hold(self.from, self.attempt.job, *blob);
        }
        let mut download = Download::ask(self.context, self.from, &request, None).await?;
        for _ in &request.wanted {
            if let Some(referral) = download.next(&mut self.claims[0]).await? {
                return Ok(Some(referral));
            }
            self.advance();
        }
        Ok(None)
    }

    /// A holder's failure is no error: the owner is asked again, and told of it.
    async fn take_detour(
        &mut self,
        Referral { holder, addresses, signature }: Referral,
    ) -> Result<(), TransferError> {
        let blob = self.claims[0].blob;
        if self.tried.len() >= limits::DETOURS {
            return Err(TransferError::Peer { peer: self.from, fault: PeerFault::Missing(blob.hash) });
        }
        self.context.network.learn(Card { id: holder, name: String::new(), addresses });
        let request = self.request(1, Some(Pass { owner: self.from, signature }));
        let seconds = limits::STALL_SECONDS + blob.size / limits::SLOWEST_DETOUR_BYTES_PER_SECOND;
        let deadline = Instant::now().checked_add(Duration::from_secs(seconds));
        let fetched = async {
            Download::ask(self.context, holder, &request, deadline).await?.next(&mut self.claims[0]).await
        };
        match fetched.await {
            Ok(None) => self.advance(),
            Err(error @ TransferError::Disk { .. }) => return Err(error),
            failed => {
                tracing::debug!("node {holder} did not pass on file {}: {:?}", blob.hash, failed.err());
                self.tried.push(holder);
            }
        }
        Ok(())
    }

    fn advance(&mut self) {
        self.context.network.holdings().note(self.from, self.claims[0].blob.hash);
        self.claims.pop_front();
        self.tried.clear();
    }
}
