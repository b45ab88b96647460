//! The node's connections to its peers, on libp2p: messages in order, and streams for files.
//!
//! [`Network`] is a handle that never blocks. One task, the manager, owns the swarm; each connection's
//! traffic has a task of its own, so that a slow peer holds up no other.

pub mod address;
mod behaviour;
mod book;
mod dial;
mod duplicate_keys;
mod event;
mod failure;
pub mod frame;
mod gate;
mod gate_streams;
mod gossip;
mod holdings;
mod kademlia;
mod listen;
mod manager;
mod member_check;
mod newcomer;
mod outbox;
mod peer_id;
mod queued;
mod reachability;
mod services;
mod settings;
mod shared;
mod stream;
mod streams;
mod task_event;
mod traffic;
mod transport;
mod unproved;
mod warnings;
mod writer;

#[cfg(test)]
pub(crate) mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use futures::future::join_all;
use libp2p::Multiaddr;
use parking_lot::Mutex;
use potluck_engine::discovery::ServiceRequest;
use potluck_proto::frame::{COMPARES_LISTS, Frame};
use potluck_proto::message::connection::Aside;
use potluck_proto::{Card, Message, NodeId, codec, limits};
pub use stream::Stream;
use tokio::sync::{mpsc, watch};

use address::{addresses_on, card_addresses};
pub use event::Event;
pub use failure::REFUSED_BY_LIST;
use gate::Gate;
use holdings::Holdings;
use listen::Listeners;
use manager::{Command, Manager};
pub use member_check::Credentials;
use member_check::MemberCheck;
pub use newcomer::redeem;
use outbox::{Outbox, Outboxes, Route};
pub use settings::{Admission, NetworkError, NetworkSettings};
use shared::Shared;
use warnings::Warnings;

/// The network runs until the last clone of its handle is dropped.
#[derive(Clone)]
pub struct Network {
    shared: Arc<Shared>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Network {
    /// Returns once the node listens and knows its addresses.
    pub async fn start(settings: NetworkSettings) -> Result<(Self, mpsc::Receiver<Event>), NetworkError> {
        Self::start_with(settings, Credentials::default()).await
    }

    /// The same, for a node that may have a list of members or a passing key.
    pub async fn start_with(
        settings: NetworkSettings,
        credentials: Credentials,
    ) -> Result<(Self, mpsc::Receiver<Event>), NetworkError> {
        let NetworkSettings { key, name, secret, listen, advertise, admission, serves, relays, versions } =
            settings;
        if name.len() > limits::NAME_BYTES {
            return Err(NetworkError::LongName(name.len()));
        }
        let id = key.id();
        let (events, receiver) = mpsc::channel(limits::NETWORK_EVENTS);
        let members = MemberCheck::new(id, credentials, events.clone());
        let gate = Arc::new(Gate::new(id, &secret, versions, admission, members));
        let mut swarm = transport::swarm(&key, gate.clone(), serves, relays);
        let listeners = Listeners::open(&mut swarm, &listen, &advertise).await?;
        let shared = Arc::new(Shared {
            id,
            card: Mutex::new(Card { id, name, addresses: card_addresses(&listeners.addresses(), &[]) }),
            news: watch::Sender::default(),
            duplicate_keys: Mutex::default(),
            serves,
            gate,
            book: Mutex::default(),
            holdings: Holdings::default(),
            outboxes: Outboxes::default(),
            warnings: Warnings::default(),
            events,
        });
        let (commands, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Manager::new(swarm, listeners, shared.clone()).run(inbox));
        Ok((Self { shared, commands }, receiver))
    }

    /// Multiaddrs without the peer id, the most useful first.
    pub fn addresses(&self) -> Vec<String> {
        self.shared.card.lock().addresses.clone()
    }

    /// Dials if need be. Messages to one peer keep their order; one that cannot be delivered is dropped.
    /// So is one that needs a feature which the peer did not name, unless it can do without.
    pub fn send(&self, to: NodeId, message: Message) {
        let queued = if to == self.shared.id {
            let looped = self.shared.events.try_send(Event::Message { from: to, message });
            looped.map_err(|error| io::Error::other(error.to_string()))
        } else {
            codec::encode_frozen(&message).map_err(io::Error::other).and_then(|payload| {
                let needing = message.feature().map(|feature| (feature, message));
                self.with_outbox(to, |outbox| outbox.push_needing(needing, &payload))?
            })
        };
        if let Err(cause) = queued {
            self.shared.warnings.warn(to, "unsent", format_args!("dropped a message for {to}: {cause}"));
        }
    }

    /// Sends small files, in order with the messages. The peer gets them as [`Event::Parcel`].
    pub(crate) fn send_parcel(&self, to: NodeId, files: Vec<BString>) -> io::Result<()> {
        let payload = Frame::Aside(Aside::SmallInputs(files)).encode().map_err(io::Error::other)?;
        self.with_outbox(to, |outbox| outbox.push(&payload))?
    }

    /// Whether the peer is connected, and only through a relay.
    pub fn is_relayed(&self, peer: NodeId) -> bool {
        let outbox = self.shared.outboxes.get(peer);
        outbox.is_some_and(
            |outbox| matches!(&*outbox.route.borrow(), Route::Over(_, opener) if opener.is_relayed),
        )
    }

    /// Where a peer has said that it can be dialled.
    pub fn addresses_of(&self, peer: NodeId) -> Vec<String> {
        self.shared.book.lock().own(peer).iter().map(Multiaddr::to_string).collect()
    }

    /// What the owner should put right.
    pub fn warnings(&self) -> Vec<String> {
        self.shared.duplicate_keys.lock().warnings(self.shared.id)
    }

    /// Connects to whoever is at `address`, and answers with [`Event::Reached`] or [`Event::Unreached`].
    pub fn reach(&self, address: String) {
        self.command(Command::Reach(address));
    }

    /// Notes where a peer is said to be.
    pub fn learn(&self, card: Card) {
        if card.id != self.shared.id && card.is_within_limits() {
            self.shared.book.lock().heard(card.id, addresses_on(&card));
        }
    }

    /// Passes a request to Kademlia or gossipsub.
    pub fn serve(&self, request: ServiceRequest) {
        self.command(Command::Serve(request));
    }

    /// Replaces the admission lists, and closes the connections that they bar.
    pub fn admit(&self, admission: Admission) {
        self.shared.gate.set_admission(admission);
        self.close_barred();
    }

    /// Call it when the list of members has changed.
    pub fn close_barred(&self) {
        self.command(Command::CloseBarred);
    }

    pub fn admits(&self, peer: NodeId) -> bool {
        self.shared.gate.refusal(peer).is_none()
    }

    /// The member that has vouched for a passing key, or else the peer itself.
    pub fn member_behind(&self, peer: NodeId) -> NodeId {
        self.shared.gate.members.member_behind(peer)
    }

    /// Whether the release of a connected peer knows lists of members.
    pub fn knows_lists(&self, peer: NodeId) -> bool {
        self.shared.gate.agreed_version(peer) >= COMPARES_LISTS
    }

    /// Waits, for a few seconds at most, until peers have read all that was sent to them.
    pub async fn flush(&self) {
        let confirmed = join_all(self.shared.outboxes.ask_to_confirm());
        let _ = tokio::time::timeout(Duration::from_secs(limits::FLUSH_SECONDS), confirmed).await;
    }

    /// Opens a stream that `peer` gets as [`Event::Files`], dialling if need be.
    pub async fn open_files(&self, peer: NodeId) -> io::Result<Stream> {
        let outbox = self.with_outbox(peer, Arc::clone)?;
        outbox.opener().await?.open(streams::FILES).await
    }

    /// The same, for [`Event::Client`].
    pub async fn open_control(&self, peer: NodeId) -> io::Result<Stream> {
        self.with_outbox(peer, Arc::clone)?.opener().await?.open(streams::CONTROL).await
    }

    /// The same, for [`Event::Rank`].
    pub async fn open_rank(&self, peer: NodeId) -> io::Result<Stream> {
        self.with_outbox(peer, Arc::clone)?.opener().await?.open(streams::RANKS).await
    }

    /// The same, for [`Event::View`].
    pub(crate) async fn open_view(&self, peer: NodeId) -> io::Result<Stream> {
        self.with_outbox(peer, Arc::clone)?.opener().await?.open(streams::VIEW).await
    }

    pub(crate) fn holdings(&self) -> &Holdings {
        &self.shared.holdings
    }

    /// Logs a fault that a peer could repeat at will, at most once a minute for each `topic`.
    pub(crate) fn warn(&self, topic: &'static str, warning: impl std::fmt::Display) {
        self.shared.warnings.warn(self.shared.id, topic, warning);
    }

    fn with_outbox<T>(&self, peer: NodeId, action: impl FnOnce(&Arc<Outbox>) -> T) -> io::Result<T> {
        self.shared.outboxes.with(peer, || self.command(Command::Connect(peer)), action)
    }

    fn command(&self, command: Command) {
        // The manager outlives every handle, unless the runtime is shutting down.
        let _ = self.commands.send(command);
    }
}
