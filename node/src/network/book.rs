//! Where peers can be dialled. What a peer said itself is kept apart from what others said of it,
//! so that hearsay can never push out an address that works.

use std::collections::HashSet;

use hashlink::LruCache;
use libp2p::Multiaddr;
use potluck_proto::{NodeId, limits};

use super::address::{is_loopback, is_quic};

pub struct AddressBook {
    met: LruCache<NodeId, Met>,
    heard: LruCache<NodeId, Vec<Multiaddr>>,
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
        }
    }
}

impl AddressBook {
    pub fn met(&mut self, peer: NodeId, dialled: Option<Multiaddr>, own: Vec<Multiaddr>) {
        let dialled = dialled.or_else(|| self.met.remove(&peer)?.dialled);
        self.met.insert(peer, Met { dialled, own });
        self.heard.remove(&peer);
    }

    /// Older hearsay stays behind the new while there is room: either may be the stale one.
    pub fn heard(&mut self, peer: NodeId, addresses: Vec<Multiaddr>) {
        let older = self.heard.remove(&peer).unwrap_or_default();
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
