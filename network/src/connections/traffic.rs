//! One connection's traffic. Each side opens one stream, and writes its hello and then its messages.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use futures::AsyncWriteExt;
use futures::io::BufReader;
use libp2p::StreamProtocol;
use libp2p::swarm::ConnectionId;
use potluck_proto::frame::{Frame, decode_hello, encode_hello};
use potluck_proto::message::connection::{Aside, Hello};
use potluck_proto::{Feature, Features, Message, NodeId, codec, limits, printable};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::event::Event;
use super::failure::Failure;
use super::outbox::{Batch, Outbox, Route};
use super::shared::{News, Shared};
use super::streams::{CONTROL, Connection, MESSAGES, Opener, RANKS, Used, VIEW};
use super::task_event::TaskEvent;
use super::writer::Writer;
use super::{address, frame};

const FLUSH: Duration = Duration::from_secs(limits::FLUSH_SECONDS);

/// Runs until the connection is of no more use, and reports why.
pub async fn run(
    shared: Arc<Shared>,
    peer: NodeId,
    connection: Connection,
    manager: mpsc::UnboundedSender<TaskEvent>,
) {
    let Connection { id, opener, messages, files, used, remote, .. } = connection;
    let seen_at = address::socket(&remote).filter(|_| !opener.is_relayed).map(|socket| socket.ip());
    let traffic = Traffic { shared, peer, id, opener, used, seen_at, manager };
    let Err(failure) = traffic.serve(messages, files).await;
    let _ = traffic.manager.send(TaskEvent::Ended { peer, connection: id, failure });
}

type Ended<E> = Result<std::convert::Infallible, E>;

struct Traffic {
    shared: Arc<Shared>,
    peer: NodeId,
    id: ConnectionId,
    opener: Opener,
    used: Used,
    seen_at: Option<IpAddr>,
    manager: mpsc::UnboundedSender<TaskEvent>,
}

struct WriteHalf {
    writer: Writer,
    news: watch::Receiver<News>,
    moves: u64,
    /// What the peer named in its hello.
    features: Features,
}

enum Upkeep {
    AskToConfirm,
    RepeatHello,
}

impl WriteHalf {
    /// Safe to cancel.
    async fn next_upkeep(&mut self) -> io::Result<Upkeep> {
        tokio::select! {
            biased;
            due = self.writer.until_time_to_ask() => due.map(|()| Upkeep::AskToConfirm),
            Ok(()) = self.news.changed() => Ok(Upkeep::RepeatHello),
        }
    }
}

impl Traffic {
    async fn serve(
        &self,
        inbound: oneshot::Receiver<Stream>,
        files: mpsc::UnboundedReceiver<(Stream, StreamProtocol)>,
    ) -> Ended<Failure> {
        let news = self.shared.news.subscribe();
        let moves = news.borrow().moves;
        let greeting = futures::future::try_join(self.say_hello(), self.hear_hello(inbound));
        let (outbound, (inbound, hello, features)) =
            timeout(Duration::from_secs(limits::HANDSHAKE_SECONDS), greeting)
                .await
                .map_err(|_| Failure::TimedOut)??;
        let outbox = self.report(hello).await?;
        let half = WriteHalf { writer: Writer::new(outbound), news, moves, features };

        let writing = async {
            let Err(error) = tokio::select! {
                ended = self.write(half, &outbox) => ended,
                ended = self.hand_over_files(files) => ended,
            };
            // The reader may still hold the peer's last words.
            sleep(Duration::from_millis(limits::LAST_WORDS_MILLIS)).await;
            error
        };
        let error = tokio::select! {
            biased;
            Err(error) = self.read(inbound, &outbox) => error,
            error = writing => error,
        };
        Err(Failure::of_io(&error))
    }

    /// Returns once the manager has taken the hello in.
    async fn report(&self, hello: Hello) -> Result<Arc<Outbox>, Failure> {
        let bad = |cause: String| Failure::BadHello(self.peer, cause);
        if hello.card.id != self.peer {
            return Err(bad(format!("its card is that of node {}", hello.card.id)));
        } else if !hello.card.is_within_limits() {
            return Err(bad("its name or addresses are over the limits".into()));
        }
        let (start, started) = oneshot::channel();
        let _ = self.manager.send(TaskEvent::Greeted { peer: self.peer, connection: self.id, hello, start });
        let outbox = started.await;
        if outbox.is_err() {
            // This node's own hello tells the peer why.
            sleep(Duration::from_millis(limits::LAST_WORDS_MILLIS)).await;
        }
        outbox.map_err(|_| Failure::Broken("this node turned it away".into()))
    }

    fn hello(&self) -> Hello {
        let mut card = self.shared.card.lock().clone();
        if !self.seen_at.is_some_and(|ip| ip.is_loopback()) {
            card.addresses.retain(|text| !text.parse().is_ok_and(|address| address::is_loopback(&address)));
        }
        Hello {
            card,
            incarnation: self.shared.gate.incarnation(),
            serves: self.shared.serves,
            seen_at: self.seen_at,
            has_duplicate_key: self.shared.duplicate_keys.lock().is_duplicated(self.peer),
        }
    }

    async fn say_hello(&self) -> Result<Stream, Failure> {
        let version = self.shared.gate.agreed_version(self.peer);
        let hello = encode_hello(&self.hello(), &Features::built_in(), version)
            .map_err(|error| Failure::broken(&error))?;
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
    ) -> Result<(BufReader<Stream>, Hello, Features), Failure> {
        let bad = |cause: String| Failure::BadHello(self.peer, printable(&cause));
        let mut stream = inbound.await.map_err(|_| Failure::Broken("the other node closed it".into()))?;
        stream.ignore_for_keep_alive();
        let mut stream = BufReader::with_capacity(limits::LINK_BUFFER_BYTES, stream);
        let payload =
            frame::read(&mut stream, limits::HELLO_BYTES).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => bad(error.to_string()),
                _ => Failure::of_io(&error),
            })?;
        let (hello, features) = decode_hello(&payload).map_err(|error| bad(error.to_string()))?;
        Ok((stream, hello, features))
    }

    async fn read(&self, mut stream: BufReader<Stream>, outbox: &Outbox) -> Ended<io::Error> {
        let from = self.peer;
        loop {
            let payload = frame::read(&mut stream, limits::MESSAGE_BYTES).await.inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    let warning = format_args!("closed the connection to node {from}: {error}");
                    self.shared.warnings.warn(from, "oversized", warning);
                }
            })?;
            if payload.is_empty() {
                // If the peer has gone, what it wrote after this is still worth reading.
                let _ = frame::write(&mut stream, &[0]).await;
            } else {
                self.take(payload).await?;
            }
            outbox.pace().await;
        }
    }

    async fn take(&self, payload: Vec<u8>) -> io::Result<()> {
        let from = self.peer;
        let event = match Frame::decode(&payload) {
            Ok(Frame::Message(message)) => Ok(Event::Message { from, message }),
            Ok(Frame::Aside(Aside::SmallInputs(files))) => {
                let hashes =
                    files.iter().take(limits::PARCEL_FILES).map(|file| potluck_proto::Hash::of(file));
                hashes.for_each(|hash| self.shared.holdings.note(from, hash));
                Ok(Event::Parcel(files))
            }
            Ok(Frame::Aside(Aside::Hello(hello))) => {
                return self.report(hello).await.map(drop).map_err(io::Error::other);
            }
            Err(error) => Err(error),
        };
        drop(payload);
        self.used.mark(matches!(event, Ok(Event::Message { message: Message::Members(_), .. })));
        match event {
            Ok(event) => self.deliver(event).await,
            Err(error) => {
                let topic =
                    if matches!(error, codec::CodecError::Version(_)) { "version" } else { "malformed" };
                let cause = printable(&error.to_string());
                self.shared.warnings.warn(
                    from,
                    topic,
                    format_args!("dropped a message from node {from}: {cause}"),
                );
            }
        }
        Ok(())
    }

    async fn hand_over_files(
        &self,
        mut files: mpsc::UnboundedReceiver<(Stream, StreamProtocol)>,
    ) -> Ended<io::Error> {
        while let Some((stream, protocol)) = files.recv().await {
            let from = self.peer;
            let event = match protocol {
                _ if protocol == RANKS => Event::Rank { from, stream },
                _ if protocol == CONTROL => Event::Client { from, stream },
                _ if protocol == VIEW => Event::View { from, stream },
                _ => Event::Files { from, stream },
            };
            self.deliver(event).await;
        }
        Err(io::Error::other("it was closed"))
    }

    async fn deliver(&self, event: Event) {
        // A node that has stopped taking events may still be flushing, so the connection goes on.
        let _ = self.shared.events.send(event).await;
    }

    /// Writes the peer's outbox whenever this is the connection that the peer is served over.
    async fn write(&self, mut half: WriteHalf, outbox: &Outbox) -> Ended<io::Error> {
        let mut route = outbox.route.subscribe();
        loop {
            tokio::select! {
                biased;
                () = self.until_chosen(&mut route, true) => {}
                upkeep = half.next_upkeep() => {
                    self.keep_up(&mut half, upkeep?).await?;
                    continue;
                }
            }
            let _turn = outbox.turn.lock().await;
            let overdue = async {
                self.until_chosen(&mut outbox.route.subscribe(), false).await;
                sleep(FLUSH).await;
            };
            tokio::select! {
                written = self.take_turn(&mut half, outbox, &mut route) => written?,
                () = overdue => return Err(io::Error::other("a newer one replaced it")),
            }
        }
    }

    async fn take_turn(
        &self,
        half: &mut WriteHalf,
        outbox: &Outbox,
        route: &mut watch::Receiver<Route>,
    ) -> io::Result<()> {
        let features = half.features.clone();
        loop {
            tokio::select! {
                biased;
                () = self.until_chosen(route, false) => return half.writer.drain().await,
                upkeep = half.next_upkeep() => self.keep_up(half, upkeep?).await?,
                (batch, lacking) = outbox.take(&features) => {
                    // These two are sent before it is known whether the peer could act on them.
                    if let Some(feature) = lacking.filter(|feature| ![Feature::MEMBERS, Feature::GATHERING].contains(feature)) {
                        let to = self.peer;
                        let warning = format_args!("dropped a message for {to}: it lacks the feature `{feature}`");
                        self.shared.warnings.warn(to, "feature", warning);
                    }
                    self.used.mark(batch.is_about_members);
                    half.writer.write(batch).await?;
                }
            }
        }
    }

    async fn keep_up(&self, half: &mut WriteHalf, upkeep: Upkeep) -> io::Result<()> {
        if let Upkeep::AskToConfirm = upkeep {
            return half.writer.ask(Vec::new()).await;
        }
        let hello = Frame::Aside(Aside::Hello(self.hello())).encode().map_err(io::Error::other)?;
        let frames = frame::of(&hello);
        half.writer.write(Batch { frames, ..Batch::default() }).await?;
        let moves = half.news.borrow().moves;
        if std::mem::replace(&mut half.moves, moves) == moves {
            Ok(())
        } else {
            half.writer.challenge().await
        }
    }

    async fn until_chosen(&self, route: &mut watch::Receiver<Route>, chosen: bool) {
        // The outbox, which holds the sender, outlives the wait.
        let _ = route.wait_for(|route| route.is_over(self.id) == chosen).await;
    }
}
