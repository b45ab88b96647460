//! Stands in for Kademlia and gossipsub: each gives the answer that it would converge on, and is charged
//! about the bytes that it would send.

use potluck_discovery::{Input, Position, ServiceEvent, ServiceRequest};
use potluck_proto::{codec, limits};

use crate::harness::{Grid, SECOND};

/// The peers that each node forwards gossip to.
const MESH: usize = 4;

impl Grid {
    pub fn start_services(&mut self, node: usize) {
        self.give(node, Input::Service(ServiceEvent::Started));
        // Joining, a node looks itself up, and so meets those closest to it.
        for other in self.closest(node, Position::of_node(self.id(node))) {
            if self.live_peers().contains(&node) {
                self.post(other, Input::Service(ServiceEvent::Met(self.nodes[node].card.clone())));
            }
        }
    }

    pub fn serve(&mut self, node: usize, request: ServiceRequest) {
        assert!(self.has_services, "no service was announced, yet {request:?}");
        match request {
            ServiceRequest::Locate(key) if self.is_kademlia_slow => {
                let far = self.closest(node, Position(!Position::of_key(key).0));
                let closest = far.iter().take(3).map(|other| self.nodes[*other].card.clone()).collect();
                self.schedule(
                    self.now + 5 * SECOND,
                    node,
                    Input::Service(ServiceEvent::Located { key, closest }),
                );
            }
            ServiceRequest::Locate(key) => {
                let found =
                    self.closest(node, Position::of_key(key)).into_iter().filter(|_| !self.is_kademlia_down);
                let closest: Vec<_> = found.map(|other| self.nodes[other].card.clone()).collect();
                self.bytes += (closest.len() * codec::encode(&closest).len()) as u64;
                self.post(node, Input::Service(ServiceEvent::Located { key, closest }));
            }
            ServiceRequest::Publish(listing) => {
                for other in self.within_reach(node) {
                    self.bytes += (MESH * codec::encode(&listing).len()) as u64;
                    let heard =
                        ServiceEvent::Heard { ticket: 0, from: self.id(node), listing: listing.clone() };
                    self.post(other, Input::Service(heard));
                }
            }
            ServiceRequest::Judge { .. } => {}
        }
    }

    fn closest(&self, node: usize, position: Position) -> Vec<usize> {
        let mut others = self.within_reach(node);
        others.sort_by_cached_key(|other| Position::of_node(self.id(*other)).distance(position));
        others.truncate(limits::CLOSEST_PEERS);
        others
    }

    fn within_reach(&self, node: usize) -> Vec<usize> {
        let is_near =
            |other: &usize| *other != node && self.island.contains(other) == self.island.contains(&node);
        self.live_peers().into_iter().filter(is_near).collect()
    }
}
