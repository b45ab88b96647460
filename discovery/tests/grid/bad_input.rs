//! What a faulty peer sends is dropped or clamped.

use std::sync::Arc;
use std::time::Duration;

use potluck_discovery::{Aim, Output};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Hit, Link, Manner, Query, Register, SignedSite, Site, Welcome};
use potluck_proto::{Card, Key, NodeId, limits};

use crate::harness::*;

fn stranger(number: u8) -> Card {
    Card { id: Key::from_seed([number; 32]).id(), name: name(1000), addresses: Vec::new() }
}

fn query(id: u64, ttl: u8, path: Vec<NodeId>) -> DiscoveryMessage {
    DiscoveryMessage::Query(Query {
        id,
        tag: id,
        requirement: None,
        ttl,
        path,
        manner: Manner::Standing(Duration::MAX),
    })
}

fn queries(outputs: &[Output]) -> Vec<&Query> {
    let as_query = |output| match output {
        &Output::Send { message: DiscoveryMessage::Query(ref query), .. } => Some(query),
        _ => None,
    };
    outputs.iter().filter_map(as_query).collect()
}

pub fn site_of(grid: &Grid, node: usize) -> Site {
    let Node { card, listing, .. } = &grid.nodes[node];
    Site { card: card.clone(), machines: vec![listing.clone()], run: 0, serial: u64::MAX }
}

#[test]
fn an_impossible_path_is_dropped_and_an_absurd_ttl_clamped() {
    let mut grid = Grid::settled(1, 5, &peer(&[]));
    let (from, other) = (grid.id(1), grid.id(2));
    let endless = (0..200).map(|number| stranger(number).id).chain([from]).collect();
    for (ttl, path) in
        [(0, vec![from]), (3, vec![]), (3, vec![other]), (3, vec![from, other, from]), (3, endless)]
    {
        assert_eq!(grid.probe(0, from, query(1, ttl, path)), []);
    }
    let outputs = grid.probe(0, from, query(1, 255, vec![from]));
    assert_eq!(queries(&outputs)[0].ttl, limits::TTL - 1);
}

#[test]
fn a_torrent_of_queries_is_throttled_and_few_are_kept() {
    let mut grid = Grid::settled(2, 3, &peer(&[]));
    let from = grid.id(1);
    let served = (0..5000).filter(|id| !grid.probe(0, from, query(*id, 3, vec![from])).is_empty()).count();
    assert!((1900..=limits::REQUEST_BURST as usize).contains(&served), "{served}");
    assert!(!grid.probe(0, grid.id(2), query(9999, 3, vec![grid.id(2)])).is_empty());

    let link = Link { card: stranger(1), lease: Some(Duration::MAX), fresh: true };
    let outputs = grid.probe(0, stranger(1).id, DiscoveryMessage::Link(link.into()));
    assert_eq!(queries(&outputs).len(), limits::WATCHES);
    let longest = Manner::Standing(Duration::from_secs(limits::LEASE_SECONDS));
    assert!(queries(&outputs).iter().all(|query| query.manner == longest));
}

#[test]
fn only_a_seller_can_make_its_own_offer() {
    let mut grid = Grid::settled(3, 3, &peer(&[]));
    let buyer = grid.id(0);
    grid.begin(0, search(Aim::Standing, ""));
    let link = Link { card: stranger(1), lease: Some(SECOND), fresh: true };
    let tag = queries(&grid.probe(0, stranger(1).id, DiscoveryMessage::Link(link.into())))[0].tag;

    let genuine = SignedSite::new(site_of(&grid, 2), &grid.nodes[2].key);
    let by_another = SignedSite::new(site_of(&grid, 2), &grid.nodes[1].key);
    let mut altered = genuine.clone();
    altered.site.machines[0].total.cpus = 99;
    let mut oversized = site_of(&grid, 2);
    oversized.machines[0].name = "x".repeat(1000);
    let oversized = SignedSite::new(oversized, &grid.nodes[2].key);
    for (site, is_taken) in [(by_another, false), (altered, false), (oversized, false), (genuine, true)] {
        let hit = Hit { tag, path: vec![buyer, grid.id(1)], site: Arc::new(site) };
        let outputs = grid.probe(0, grid.id(1), DiscoveryMessage::Hit(hit));
        assert_eq!(outputs.iter().any(|output| matches!(output, Output::Found { .. })), is_taken);
    }
}

#[test]
fn cards_for_another_node_and_unasked_welcomes_are_ignored() {
    let mut grid = Grid::settled(4, 2, &peer(&[]));
    let register = |card| Register { card, lease: Some(SECOND), wanted: 4, avoid: Vec::new() };
    let bloated = Card { addresses: vec!["/ip4/127.0.0.1".into(); 99], ..stranger(1) };
    for message in [
        DiscoveryMessage::Register(register(stranger(2)).into()),
        DiscoveryMessage::Register(register(bloated).into()),
        DiscoveryMessage::Link(Link { card: stranger(2), lease: Some(SECOND), fresh: true }.into()),
        DiscoveryMessage::Welcome(Welcome { anchor: None, peers: vec![stranger(2)], population: 9 }.into()),
    ] {
        assert_eq!(grid.probe(0, stranger(1).id, message), []);
    }
    assert_eq!(grid.discovery(0).known().len(), 1);
}

#[test]
fn a_crowd_cannot_grow_the_tables_without_bound() {
    let mut grid = Grid::settled(5, 1, &peer(&[]));
    for card in (0..=255).map(stranger) {
        grid.probe(
            0,
            card.id,
            DiscoveryMessage::Link(Link { card, lease: Some(SECOND), fresh: true }.into()),
        );
    }
    assert_eq!(grid.discovery(0).neighbours().len(), limits::ACCEPTED_LINKS);
    assert!(grid.discovery(0).known().len() <= 2 * limits::ACCEPTED_LINKS);
}
