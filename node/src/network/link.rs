//! One connection's traffic. Each side opens one stream, and writes its hello and then its messages.
//!
//! An empty frame asks the reader to confirm, with one byte back on the same stream, that it has
//! read this far. That serves to flush, to keep order across connections, and to notice a dead peer.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::io::BufReader;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::Stream;
use libp2p::swarm::ConnectionId;
use potluck_proto::{Card, NodeId, codec, limits, printable};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::failure::Failure;
use super::outbox::{Batch, Outbox, Route};
use super::streams::{Connection, MESSAGES, Opener, Used};
use super::switchboard::Report;
use super::{Event, Shared, frame};

const FLUSH: Duration = Duration::from_secs(limits::FLUSH_SECONDS);

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub card: Card,
    pub incarnation: u64,
    /// Whether it answers Kademlia queries.
    pub serves: bool,
}

pub fn new_incarnation() -> u64 {
    RandomState::new().hash_one(())
}

/// Runs until the connection is of no more use, and reports why.
pub async fn run(
    shared: Arc<Shared>,
    peer: NodeId,
    connection: Connection,
    reports: mpsc::UnboundedSender<Report>,
) {
    let Connection { id, opener, messages, files, used, .. } = connection;
    let link = Link { shared, peer, id, opener, used };
    let Err(failure) = link.serve(messages, files, &reports).await;
    let _ = reports.send(Report::Ended { peer, connection: id, failure });
}

type Ended<E> = Result<std::convert::Infallible, E>;

struct Link {
    shared: Arc<Shared>,
    peer: NodeId,
    id: ConnectionId,
    opener: Opener,
    used: Used,
}

impl Link {
    async fn serve(
        &self,
        inbound: oneshot::Receiver<Stream>,
        files: mpsc::UnboundedReceiver<Stream>,
        reports: &mpsc::UnboundedSender<Report>,
    ) -> Ended<Failure> {
        let greeting = futures::future::try_join(self.say_hello(), self.hear_hello(inbound));
        let (outbound, (inbound, hello)) = timeout(Duration::from_secs(limits::HANDSHAKE_SECONDS), greeting)
            .await
            .map_err(|_| Failure::TimedOut)??;
        let (start, started) = oneshot::channel();
        let _ = reports.send(Report::Greeted { peer: self.peer, connection: self.id, hello, start });
        let outbox = started.await.map_err(|error| Failure::broken(&error))?;

        let writing = async {
            let Err(error) = tokio::select! {
                ended = self.write(outbound, &outbox) => ended,
                ended = self.hand_over_files(files) => ended,
            };
            // The reader may still hold the peer's last words.
            sleep(Duration::from_millis(limits::LAST_WORDS_MILLIS)).await;
            error
        };
        let error = tokio::select! {
            biased;
            Err(error) = self.read(inbound) => error,
            error = writing => error,
        };
        Err(Failure::of_io(&error))
    }

    async fn say_hello(&self) -> Result<Stream, Failure> {
        let hello = Hello {
            card: self.shared.card.lock().clone(),
            incarnation: self.shared.incarnation,
            serves: self.shared.serves,
        };
        let hello = codec::encode_for_peer(&hello).map_err(|error| Failure::broken(&error))?;
        let said = async {
            let mut stream = self.opener.open(MESSAGES).await?;
            stream.ignore_for_keep_alive();
            stream.write_all(&frame::of(&hello)).await?;
            stream.flush().await.map(|()| stream)
        };
        said.await.map_err(|error| Failure::of_io(&error))
    }

    async fn hear_hello(
        &self,
        inbound: oneshot::Receiver<Stream>,
    ) -> Result<(BufReader<Stream>, Hello), Failure> {
        let bad = |cause: String| Failure::BadHello(self.peer, printable(&cause));
        let mut stream = inbound.await.map_err(|_| Failure::Broken("the other node closed it".into()))?;
        stream.ignore_for_keep_alive();
        let mut stream = BufReader::with_capacity(limits::LINK_BUFFER_BYTES, stream);
        let payload =
            frame::read(&mut stream, limits::HELLO_BYTES).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => bad(error.to_string()),
                _ => Failure::of_io(&error),
            })?;
        let hello: Hello = codec::decode_from_peer(&payload).map_err(|error| bad(error.to_string()))?;
        if hello.card.id != self.peer {
            Err(bad(format!("its card is that of node {}", hello.card.id)))
        } else if !hello.card.is_within_limits() {
            Err(bad("its name or addresses are over the limits".into()))
        } else {
            Ok((stream, hello))
        }
    }

    async fn read(&self, mut stream: BufReader<Stream>) -> Ended<io::Error> {
        let from = self.peer;
        loop {
            let payload = frame::read(&mut stream, limits::MESSAGE_BYTES).await.inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    let warning = format_args!("closed the connection to node {from}: {error}");
                    self.shared.warnings.warn(from, "oversized", warning);
                }
            })?;
            self.used.mark();
            if payload.is_empty() {
                // If the peer has gone, what it wrote after this is still worth reading.
                let _ = frame::write(&mut stream, &[0]).await;
            } else {
                match codec::decode_message(&payload) {
                    Ok(message) => self.deliver(Event::Message { from, message }).await,
                    Err(error) => {
                        let topic = if matches!(error, codec::CodecError::Version(_)) {
                            "version"
                        } else {
                            "malformed"
                        };
                        let cause = printable(&error.to_string());
                        self.shared.warnings.warn(
                            from,
                            topic,
                            format_args!("dropped a message from node {from}: {cause}"),
                        );
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn hand_over_files(&self, mut files: mpsc::UnboundedReceiver<Stream>) -> Ended<io::Error> {
        while let Some(stream) = files.recv().await {
            self.deliver(Event::Files { from: self.peer, stream }).await;
        }
        Err(io::Error::other("it was closed"))
    }

    async fn deliver(&self, event: Event) {
        // A node that has stopped taking events may still be flushing, so the link goes on.
        let _ = self.shared.events.send(event).await;
    }

    /// Writes the peer's outbox whenever this is the connection that the peer is served over.
    async fn write(&self, stream: Stream, outbox: &Outbox) -> Ended<io::Error> {
        let mut writer = Writer { stream, asked: VecDeque::new(), unasked_since: None };
        let mut route = outbox.route.subscribe();
        loop {
            self.until_chosen(&mut route, true).await;
            let _turn = outbox.turn.lock().await;
            let overdue = async {
                self.until_chosen(&mut outbox.route.subscribe(), false).await;
                sleep(FLUSH).await;
            };
            tokio::select! {
                written = self.take_turn(&mut writer, outbox, &mut route) => written?,
                () = overdue => return Err(io::Error::other("a newer one replaced it")),
            }
        }
    }

    async fn take_turn(
        &self,
        writer: &mut Writer,
        outbox: &Outbox,
        route: &mut watch::Receiver<Route>,
    ) -> io::Result<()> {
        loop {
            let ask_at =
                writer.unasked_since.map(|since| since + Duration::from_secs(limits::CONFIRM_SECONDS));
            tokio::select! {
                biased;
                () = self.until_chosen(route, false) => break,
                confirmed = writer.confirmation() => confirmed?,
                () = at(ask_at) => writer.ask(Vec::new()).await?,
                batch = outbox.take() => {
                    self.used.mark();
                    writer.write(batch).await?;
                }
            }
        }
        writer.ask(Vec::new()).await?;
        while !writer.asked.is_empty() {
            writer.confirmation().await?;
        }
        Ok(())
    }

    async fn until_chosen(&self, route: &mut watch::Receiver<Route>, chosen: bool) {
        // The outbox, which holds the sender, outlives the wait.
        let _ = route.wait_for(|route| route.is_over(self.id) == chosen).await;
    }
}

struct Writer {
    stream: Stream,
    /// Requests to confirm that have no answer yet: when each is overdue, and who waits for it.
    asked: VecDeque<(Instant, Vec<oneshot::Sender<()>>)>,
    /// When the first frame after the last such request was written.
    unasked_since: Option<Instant>,
}

impl Writer {
    async fn write(&mut self, Batch { frames, waiters }: Batch) -> io::Result<()> {
        if !frames.is_empty() {
            self.unasked_since.get_or_insert_with(Instant::now);
            frame::write(&mut self.stream, &frames).await?;
        }
        if waiters.is_empty() { Ok(()) } else { self.ask(waiters).await }
    }

    async fn ask(&mut self, waiters: Vec<oneshot::Sender<()>>) -> io::Result<()> {
        if self.unasked_since.take().is_some() {
            frame::write(&mut self.stream, &frame::of(&[])).await?;
            self.asked.push_back((Instant::now() + Duration::from_secs(limits::STALL_SECONDS), waiters));
        } else if let Some((_, waiting)) = self.asked.back_mut() {
            waiting.extend(waiters);
        }
        Ok(())
    }

    /// Waits for the oldest request's answer, or for the stream to break. Safe to cancel.
    async fn confirmation(&mut self) -> io::Result<()> {
        let overdue = self.asked.front().map(|(overdue, _)| *overdue);
        let mut answer = [0];
        tokio::select! {
            biased;
            read = self.stream.read_exact(&mut answer) => read?,
            () = at(overdue) => return Err(frame::stalled()),
        }
        self.asked
            .pop_front()
            .map(drop)
            .ok_or_else(|| io::Error::other("the peer confirmed without being asked"))
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
