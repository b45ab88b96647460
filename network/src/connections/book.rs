//! Where peers can be dialled. What a peer said itself is kept apart from what others said of it,
//! so that hearsay can never push out an address that works.

use std::collections::HashSet;
use std::time::Duration;

use hashlink::LruCache;
use libp2p::Multiaddr;
use potluck_proto::{NodeId, limits};
use tokio::time::Instant;

use super::address::{is_loopback, is_quic};

pub struct AddressBook {
    met: LruCache<NodeId, Met>,
    heard: LruCache<NodeId, Vec<Multiaddr>>,
    /// How many dials in a row have failed, and when the last did.
    failed: LruCache<NodeId, (u32, Instant)>,
}

struct Met {
    /// The last address that a dial succeeded at. It may be on no card, as with a forwarded port.
    dialled: Option<Multiaddr>,
    own: Vec<Multiaddr>,
}

impl Default for AddressBook {
    fn default() -> Self {
        Self {
            met: LruCache::new(limits::ADDRESS_BOOK_PEERS),
            heard: LruCache::new(limits::ADDRESS_BOOK_PEERS),
            failed: LruCache::new(limits::ADDRESS_BOOK_PEERS),
        }
    }
}

impl AddressBook {
    pub fn met(&mut self, peer: NodeId, dialled: Option<Multiaddr>, own: Vec<Multiaddr>) {
        let dialled = dialled.or_else(|| self.met.remove(&peer)?.dialled);
        self.met.insert(peer, Met { dialled, own });
        self.heard.remove(&peer);
        self.failed.remove(&peer);
    }

    /// What the peer last said itself.
    pub fn own(&self, peer: NodeId) -> &[Multiaddr] {
        self.met.peek(&peer).map_or(&[], |met| &met.own)
    }

    pub fn failed(&mut self, peer: NodeId) {
        let failures = self.failed.get(&peer).map_or(0, |(failures, _)| *failures);
        self.failed.insert(peer, (failures.saturating_add(1), Instant::now()));
    }

    /// The pause doubles with each failure after the first, which may be a node that restarts.
    pub fn dial_at(&self, peer: NodeId) -> Option<Instant> {
        let (failures, at) = self.failed.peek(&peer)?;
        let pause = Duration::from_millis(limits::REDIAL_MILLIS)
            .saturating_mul(2u32.saturating_pow(failures.checked_sub(2)?));
        Some(*at + pause.min(Duration::from_millis(limits::SLOWEST_REDIAL_MILLIS)))
    }

    /// Older hearsay stays behind the new while there is room: either may be the stale one.
    pub fn heard(&mut self, peer: NodeId, addresses: Vec<Multiaddr>) {
        let older = self.heard.remove(&peer).unwrap_or_default();
        if addresses.iter().any(|address| !older.contains(address) && !self.own(peer).contains(address)) {
            self.failed.remove(&peer);
        }
        let mut addresses = distinct(addresses.iter().chain(&older));
        addresses.truncate(limits::ADDRESSES_PER_NODE);
        self.heard.insert(peer, addresses);
    }

    /// In the order to dial them: hearsay last, and on each side of that line TCP before QUIC. A
    /// loopback address most likely means another machine's, so it waits unless it has worked.
    pub fn addresses(&mut self, peer: NodeId) -> Vec<Multiaddr> {
        let (dialled, own) =
            self.met.get(&peer).map_or((None, &[][..]), |met| (met.dialled.as_ref(), &met.own));
        let mut addresses =
            distinct(dialled.into_iter().chain(own).chain(self.heard.get(&peer).into_iter().flatten()));
        addresses.sort_by_key(|address| {
            let worked = Some(address) == dialled;
            (!worked && !own.contains(address), !worked && is_loopback(address), is_quic(address))
        });
        addresses
    }
}

fn distinct<'a>(addresses: impl Iterator<Item = &'a Multiaddr>) -> Vec<Multiaddr> {
    let mut seen = HashSet::new();
    addresses.filter(|address| seen.insert(*address)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: usize) -> Multiaddr {
        format!("/ip4/127.0.0.1/tcp/{port}").parse().unwrap()
    }

    #[test]
    fn loopback_goes_after_a_peers_other_addresses_unless_it_has_worked() {
        let (mut book, ada) = (AddressBook::default(), NodeId([1; 32]));
        let [quic, tcp] = ["/ip4/192.0.2.1/udp/1/quic-v1", "/ip4/192.0.2.1/tcp/1"]
            .map(|text| text.parse::<Multiaddr>().unwrap());
        let card = vec![at(1), quic.clone(), tcp.clone()];
        book.met(ada, None, card.clone());
        assert_eq!(book.addresses(ada), [tcp.clone(), quic.clone(), at(1)]);
        book.met(ada, Some(at(1)), card);
        assert_eq!(book.addresses(ada), [at(1), tcp, quic]);
    }

    #[test]
    fn failed_dials_are_spaced_out_until_there_is_a_new_address() {
        let (mut book, ada) = (AddressBook::default(), NodeId([1; 32]));
        book.heard(ada, vec![at(1)]);
        let pauses = [(); 40].map(|()| {
            book.failed(ada);
            book.heard(ada, vec![at(1)]);
            book.dial_at(ada).map_or(0, |at| (at - book.failed.peek(&ada).unwrap().1).as_millis())
        });
        assert_eq!((&pauses[..5], pauses[39]), (&[0, 125, 250, 500, 500][..], 500));
        book.heard(ada, vec![at(2)]);
        assert_eq!(book.dial_at(ada), None);
    }

    #[test]
    fn hearsay_is_bounded_and_displaces_nothing_that_works() {
        let (mut book, ada) = (AddressBook::default(), NodeId([255; 32]));
        book.met(ada, Some(at(1)), vec![at(2), at(1)]);
        for port in 2..100 {
            book.heard(ada, vec![at(port), at(1)]);
        }
        assert_eq!(book.addresses(ada)[..3], [at(1), at(2), at(99)]);
        assert!(book.addresses(ada).len() <= 2 + limits::ADDRESSES_PER_NODE);

        for stranger in 0..=limits::ADDRESS_BOOK_PEERS {
            book.heard(NodeId(*blake3::hash(&stranger.to_le_bytes()).as_bytes()), vec![at(3)]);
        }
        assert_eq!(book.heard.len(), limits::ADDRESS_BOOK_PEERS);
        assert_eq!(book.addresses(ada), [at(1), at(2)]);
    }
}
