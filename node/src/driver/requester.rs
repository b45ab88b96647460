//! Carries typed requests from other threads and tasks to the driver, and its answers back.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

const STOPPING: &str = "the node is stopping";

pub struct Reply<T>(oneshot::Sender<T>);

impl<T> Reply<T> {
    /// The asker may have left.
    pub fn send(self, answer: T) {
        let _ = self.0.send(answer);
    }
}

pub struct Envelope<R> {
    pub request: R,
    /// For a question, to be sent once the engine's outputs have been carried out. The asker waits for it, and so
    /// can count on the journal having every record that led to the answer.
    pub carried_out: Option<Reply<()>>,
}

/// Sends one kind of request. All kinds share one queue, and so keep their order.
pub struct Requester<R>(Arc<dyn Fn(Envelope<R>) + Send + Sync>);

impl<R> Clone for Requester<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Send + 'static> Requester<R> {
    pub fn new(queue: mpsc::UnboundedSender<Envelope<R>>) -> Self {
        Self(Arc::new(move |envelope| drop(queue.send(envelope))))
    }

    /// A requester for the kind of request that the variant `wrap` holds.
    pub fn of_kind<K: 'static>(&self, wrap: fn(K) -> R) -> Requester<K> {
        let send = self.0.clone();
        Requester(Arc::new(move |Envelope { request, carried_out }| {
            send(Envelope { request: wrap(request), carried_out });
        }))
    }

    /// Does nothing once the node has stopped.
    pub fn tell(&self, request: R) {
        (self.0)(Envelope { request, carried_out: None });
    }

    pub async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> R) -> Result<T> {
        let (carried_out, answer) = self.post(request);
        carried_out.await.context(STOPPING)?;
        answer.await.context(STOPPING)
    }

    /// For threads other than the driver's.
    pub fn ask_blocking<T>(&self, request: impl FnOnce(Reply<T>) -> R) -> Result<T> {
        let (carried_out, answer) = self.post(request);
        carried_out.blocking_recv().context(STOPPING)?;
        answer.blocking_recv().context(STOPPING)
    }

    fn post<T>(&self, request: impl FnOnce(Reply<T>) -> R) -> (oneshot::Receiver<()>, oneshot::Receiver<T>) {
        let (reply, answer) = oneshot::channel();
        let (done, carried_out) = oneshot::channel();
        (self.0)(Envelope { request: request(Reply(reply)), carried_out: Some(Reply(done)) });
        (carried_out, answer)
    }
}

#[cfg(test)]
impl<T> Reply<T> {
    pub fn channel() -> (Self, oneshot::Receiver<T>) {
        let (reply, answer) = oneshot::channel();
        (Self(reply), answer)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_answer_waits_until_the_outputs_have_been_carried_out() {
        let (queue, mut inbox) = mpsc::unbounded_channel();
        let requester = Requester::new(queue).of_kind(Some);
        let mut asking = Box::pin(requester.ask(|reply: Reply<u8>| reply));
        assert!((&mut asking).now_or_never().is_none());

        let Envelope { request, carried_out } = inbox.try_recv().unwrap();
        request.unwrap().send(7);
        assert!((&mut asking).now_or_never().is_none());
        carried_out.unwrap().send(());
        assert_eq!(asking.now_or_never().unwrap().unwrap(), 7);
    }

    #[test]
    fn a_question_to_a_stopped_driver_fails_at_once() {
        let (queue, _) = mpsc::unbounded_channel();
        let answer = Requester::new(queue).ask_blocking(|reply: Reply<u8>| reply);
        assert_eq!(answer.unwrap_err().to_string(), STOPPING);
    }
}
