//! Real swarms on loopback. Each test runs its nodes on its own thread, and reads their log.

mod delivery;
mod dialling;
mod features;
mod overload;
mod refusals;
mod streams;

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::{Card, Key, Message, NodeId};
use tokio::sync::mpsc;

use super::{Admission, Event, Network, NetworkSettings};

pub const BOTH: &str = "127.0.0.1:0";
pub const TCP: &str = "/ip4/127.0.0.1/tcp/0";
pub const QUIC: &str = "/ip4/127.0.0.1/udp/0/quic-v1";

pub struct Node {
    pub id: NodeId,
    pub key: Key,
    pub network: Network,
    pub events: mpsc::Receiver<Event>,
}

pub fn settings(seed: u8, listen: &[&str]) -> NetworkSettings {
    NetworkSettings {
        key: Key::from_seed([seed; 32]),
        name: format!("node-{seed}"),
        secret: [7; 32],
        listen: listen.iter().map(ToString::to_string).collect(),
        advertise: Vec::new(),
        admission: Admission::default(),
        serves: false,
        relays: true,
        versions: 1..=1,
    }
}

impl Node {
    pub async fn listening(seed: u8, address: &str) -> Self {
        Self::start(settings(seed, &[address])).await
    }

    async fn start(settings: NetworkSettings) -> Self {
        let _ = tracing_subscriber::fmt().with_writer(|| ThreadLog).with_ansi(false).try_init();
        let key = settings.key.clone();
        let (network, events) = Network::start(settings).await.unwrap();
        Self { id: key.id(), key, network, events }
    }

    pub fn card(&self) -> Card {
        self.network.shared.card.lock().clone()
    }

    fn address(&self) -> String {
        self.network.addresses().remove(0)
    }

    pub fn port(&self) -> u16 {
        super::address::port(&self.address().parse().unwrap()).unwrap()
    }

    fn send(&self, to: NodeId, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            self.network.send(to, numbered(number));
        }
    }

    async fn event(&mut self) -> Event {
        soon(self.events.recv()).await.unwrap()
    }

    async fn expect_connected(&mut self) -> Card {
        match self.event().await {
            Event::Connected(card) => card,
            other => panic!("expected a connection, got {other:?}"),
        }
    }

    async fn expect_lost(&mut self, peer: NodeId) {
        let event = self.event().await;
        assert!(matches!(event, Event::Lost(lost) if lost == peer), "expected a loss, got {event:?}");
    }

    /// Passes over connections and answers, but not over a loss.
    async fn expect(&mut self, peer: NodeId, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            loop {
                match self.event().await {
                    Event::Message { from, message } => {
                        break assert_eq!((from, message), (peer, numbered(number)));
                    }
                    Event::Connected(_) | Event::Reached { .. } => {}
                    other => panic!("expected message {number}, got {other:?}"),
                }
            }
        }
    }

    async fn reach(&mut self, wanted: &str) -> Result<NodeId, String> {
        self.network.reach(wanted.into());
        loop {
            match self.event().await {
                Event::Reached { address, peer } if address == wanted => return Ok(peer),
                Event::Unreached { address, cause } if address == wanted => return Err(cause),
                _ => {}
            }
        }
    }
}

fn numbered(number: u64) -> Message {
    Message::Trade(TradeMessage::Poll { round: number })
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("nothing happened for a minute")
}

pub async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

struct ThreadLog;

impl Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How many warnings hold all of `words`.
pub fn warnings(words: &[&str]) -> usize {
    let matches = |line: &&str| line.contains("WARN") && words.iter().all(|word| line.contains(word));
    LOG.with_borrow(|log| log.lines().filter(matches).count())
}
