//! Answers a peer's questions about shared projects: as their buyer, as a site's peer that asks the buyer for a
//! worker, or as a host that passes chunks on.

use std::sync::Arc;

use parking_lot::Mutex;
use potluck_network::Stream;
use potluck_network::transfer::{Transfers, ViewStreams};
use potluck_proto::message::view::{Answer, Ask, ChunkPass, ViewRequest};
use potluck_proto::v1::Freeze;
use potluck_proto::{AttemptId, NodeId, Signature};
use tokio::task::spawn_blocking;

use super::ProjectRequest;
use crate::driver::requester::Requester;
use crate::projects::{Host, Projects};

/// For one stream.
pub struct Server {
    pub me: NodeId,
    pub reader: NodeId,
    pub projects: Arc<Projects>,
    pub transfers: Transfers,
    pub driver: Requester<ProjectRequest>,
    /// To the buyer that a worker last asked about.
    pub onwards: Mutex<Option<(NodeId, Arc<ViewStreams>)>>,
}

impl Server {
    pub async fn serve(self, stream: Stream) {
        let server = &self;
        let answer = move |request| async move {
            server
                .answer(request)
                .await
                .unwrap_or_else(|| Answer::NotNow("it does not know of the task".into()))
        };
        self.transfers.serve_view(self.reader, stream, answer).await;
    }

    /// Nothing for a peer that has no right to an answer, which may be because this node has just restarted.
    async fn answer(&self, mut request: ViewRequest) -> Option<Answer> {
        let reader = self.reader;
        let (buyer, attempt) =
            (NodeId::thaw(request.buyer).ok()?, AttemptId::thaw(request.attempt.clone()).ok()?);
        if let Ask::Borrow { chunks, pass } = request.ask {
            let job = attempt.job;
            let lender =
                self.driver.ask(|reply| ProjectRequest::Lender { buyer, job, reply }).await.ok()??;
            let pass = Signature::thaw(pass).ok()?;
            return spawn_blocking(move || {
                ChunkPass { job, reader }.is_signed(buyer, pass).then(|| lender.lend(&chunks))
            })
            .await
            .ok()?;
        }
        let name = self
            .driver
            .ask(|reply| ProjectRequest::MayRead { reader, buyer, attempt, reply })
            .await
            .ok()??;
        if buyer == self.me {
            let (projects, host) = (
                self.projects.clone(),
                Host { name, remote: Some((reader, self.transfers.network().clone())) },
            );
            return spawn_blocking(move || projects.answer(attempt.job, attempt.task, &host, request.ask))
                .await
                .ok();
        }
        // A pass would be this peer's, and of no use to the worker.
        if let Ask::Read { insist, .. } | Ask::ReadAt { insist, .. } = &mut request.ask {
            *insist = true;
        }
        Some(
            self.streams_to(buyer)
                .ask(&request)
                .await
                .unwrap_or_else(|error| Answer::NotNow(error.to_string())),
        )
    }

    fn streams_to(&self, buyer: NodeId) -> Arc<ViewStreams> {
        let mut onwards = self.onwards.lock();
        onwards.take_if(|(last, _)| *last != buyer);
        onwards.get_or_insert_with(|| (buyer, self.transfers.view_streams(buyer).into())).1.clone()
    }
}
