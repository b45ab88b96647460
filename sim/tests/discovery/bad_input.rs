//! What a faulty peer sends is dropped or clamped.

use std::sync::Arc;
use std::time::Duration;

use potluck_engine::discovery::{Aim, Input, Output, ServiceEvent, ServiceRequest};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{
    EvolutionMessage, Hit, Leased, Manner, NeighbourRequest, Query, Rated, Register, SignedSite, Site,
    Welcome,
};
use potluck_proto::message::index::{Cell, Extent, IndexMessage, Lookup, Page, Update};
use potluck_proto::settings::{IndexShape, Method};
use potluck_proto::{Card, Key, NodeId, limits};
use potluck_sim::world::Node;

use crate::grid::*;

/// Forgeries are tried against real signatures.
fn with_real_keys(seed: u64) -> Grid {
    let mut grid = Grid::new(seed);
    grid.world.make_key = Key::from_seed;
    grid
}

fn settled(seed: u64, size: usize) -> Grid {
    let mut grid = with_real_keys(seed);
    grid.join(size, &peer(&[]));
    grid
}

fn served(seed: u64, size: usize) -> Grid {
    let mut grid = with_real_keys(seed);
    grid.join_served(size, &peer(&[]));
    grid
}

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
        steered: false,
        reply_to: None,
    })
}

fn queries(outputs: &[Output]) -> Vec<&Query> {
    let as_query = |output| match output {
        &Output::Send { message: DiscoveryMessage::Query(ref query), .. } => Some(query),
        _ => None,
    };
    outputs.iter().filter_map(as_query).collect()
}

fn site_of(grid: &Grid, node: usize) -> Site {
    let (card, listing) = (grid.world.card(Node(node)), grid.listing(node));
    Site { card: card.clone(), machines: vec![listing.clone()], run: 0, serial: u64::MAX }
}

#[test]
fn an_impossible_path_is_dropped_and_an_absurd_ttl_clamped() {
    let mut grid = settled(1, 5);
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
    let mut grid = settled(2, 3);
    let from = grid.id(1);
    let served = (0..5000).filter(|id| !grid.probe(0, from, query(*id, 3, vec![from])).is_empty()).count();
    assert!((1900..=limits::REQUEST_BURST as usize).contains(&served), "{served}");
    assert!(!grid.probe(0, grid.id(2), query(9999, 3, vec![grid.id(2)])).is_empty());

    let link = NeighbourRequest {
        card: stranger(1),
        lease: Some(Duration::MAX),
        fresh: true,
        shape: IndexShape::default(),
    };
    let outputs = grid.probe(0, stranger(1).id, DiscoveryMessage::Link(link.into()));
    assert_eq!(queries(&outputs).len(), limits::WATCHES);
    let longest = Manner::Standing(Duration::from_secs(limits::LEASE_SECONDS));
    assert!(queries(&outputs).iter().all(|query| query.manner == longest));
}

#[test]
fn only_a_seller_can_make_its_own_offer() {
    let mut grid = settled(3, 3);
    let buyer = grid.id(0);
    grid.begin(0, search(Aim::Standing, ""));
    let link = NeighbourRequest {
        card: stranger(1),
        lease: Some(SECOND),
        fresh: true,
        shape: IndexShape::default(),
    };
    let tag = queries(&grid.probe(0, stranger(1).id, DiscoveryMessage::Link(link.into())))[0].tag;

    let genuine = SignedSite::new(site_of(&grid, 2), grid.world.key(Node(2)));
    let by_another = SignedSite::new(site_of(&grid, 2), grid.world.key(Node(1)));
    let mut altered = genuine.clone();
    altered.site.machines[0].total.cpus = 99;
    let mut oversized = site_of(&grid, 2);
    oversized.machines[0].name = "x".repeat(1000);
    let oversized = SignedSite::new(oversized, grid.world.key(Node(2)));
    for (site, is_taken) in [(by_another, false), (altered, false), (oversized, false), (genuine, true)] {
        let hit = Hit { tag, path: vec![buyer, grid.id(1)], site: Arc::new(site), trail: Vec::new() };
        let outputs = grid.probe(0, grid.id(1), DiscoveryMessage::Hit(hit));
        assert_eq!(outputs.iter().any(|output| matches!(output, Output::Found { .. })), is_taken);
    }
}

#[test]
fn cards_for_another_node_and_unasked_welcomes_are_ignored() {
    let mut grid = settled(4, 2);
    let register = |card| Register { card, lease: Some(SECOND), wanted: 4, avoid: Vec::new() };
    let bloated = Card { addresses: vec!["/ip4/127.0.0.1".into(); 99], ..stranger(1) };
    for message in [
        DiscoveryMessage::Register(register(stranger(2)).into()),
        DiscoveryMessage::Register(register(bloated).into()),
        DiscoveryMessage::Link(
            NeighbourRequest {
                card: stranger(2),
                lease: Some(SECOND),
                fresh: true,
                shape: IndexShape::default(),
            }
            .into(),
        ),
        DiscoveryMessage::Welcome(Welcome { anchor: None, peers: vec![stranger(2)], population: 9 }.into()),
    ] {
        assert_eq!(grid.probe(0, stranger(1).id, message), []);
    }
    assert_eq!(grid.discovery(0).known().len(), 1);
}

#[test]
fn a_crowd_cannot_grow_the_tables_without_bound() {
    let mut grid = settled(5, 1);
    for card in (0..=255).map(stranger) {
        grid.probe(
            0,
            card.id,
            DiscoveryMessage::Link(
                NeighbourRequest { card, lease: Some(SECOND), fresh: true, shape: IndexShape::default() }
                    .into(),
            ),
        );
    }
    assert_eq!(grid.discovery(0).neighbours().len(), limits::ACCEPTED_LINKS);
    assert!(grid.discovery(0).known().len() <= 2 * limits::ACCEPTED_LINKS);
}

fn leased(site: Site, key: &Key) -> Leased {
    Leased { site: Arc::new(SignedSite::new(site, key)), lease: Duration::MAX }
}

fn is_passed_on(grid: &mut Grid, listing: Leased) -> bool {
    let heard = ServiceEvent::Heard { ticket: 7, from: grid.id(1), listing };
    grid.probe_with(0, Input::Service(heard))
        .contains(&Output::Service(ServiceRequest::Judge { ticket: 7, pass_on: true }))
}

#[test]
fn forged_gossip_and_a_torrent_of_it_go_no_further() {
    let mut grid = served(6, 3);
    let forged = leased(Site { machines: Vec::new(), ..site_of(&grid, 2) }, grid.world.key(Node(1)));
    assert!(!is_passed_on(&mut grid, forged.clone()));
    grid.probe(0, grid.id(1), DiscoveryMessage::Listings(vec![forged]));
    assert_eq!(grid.find_by(Method::Gossip, 0, ""), [0, 1, 2].into());

    let torrent: Vec<_> = (0..100)
        .map(|serial| leased(Site { serial, ..site_of(&grid, 1) }, grid.world.key(Node(1))))
        .collect();
    let passed = torrent.into_iter().filter(|listing| is_passed_on(&mut grid, listing.clone())).count();
    assert_eq!(passed, limits::LISTING_BURST as usize);
}

const CENTRE: Cell = Cell { shape: IndexShape { f_min: 3, f_max: 5 }, depth: 0, at: [1; 6], shard: 1 };

fn page(grid: &mut Grid, cell: Cell, tag: u64, subscribe: Option<Duration>) -> Option<Page> {
    let lookup = IndexMessage::Lookup(Lookup { tag, cell, requirement: None, salt: 0, from: 0, subscribe });
    grid.probe(0, stranger(9).id, DiscoveryMessage::Index(lookup.into())).into_iter().find_map(|output| {
        match output {
            Output::Send { message: DiscoveryMessage::Index(message), .. } => match *message {
                IndexMessage::Page(page) => Some(page),
                _ => None,
            },
            _ => None,
        }
    })
}

#[test]
fn the_index_takes_only_a_sellers_own_listing_and_not_for_ever() {
    let mut grid = served(7, 1);
    let site = Site { card: stranger(1), ..site_of(&grid, 0) };
    let update = |signer: u8| Update {
        listing: leased(site.clone(), &Key::from_seed([signer; 32])),
        extent: Extent { low: [0; 6], high: [255; 6] },
    };
    let store = |signer| IndexMessage::Store { cells: vec![CENTRE], update: update(signer) };
    let handover = IndexMessage::Handover {
        cell: CENTRE,
        divided_for: Duration::ZERO,
        sharded_for: Duration::ZERO,
        updates: vec![update(2)],
    };
    let is_listed = |grid: &mut Grid| page(grid, CENTRE, 0, None).unwrap().sellers.contains(&stranger(1));
    for (from, message, is_taken) in
        [(1, store(2), false), (2, store(1), false), (2, handover, false), (1, store(1), true)]
    {
        grid.probe(0, stranger(from).id, DiscoveryMessage::Index(message.into()));
        assert_eq!(is_listed(&mut grid), is_taken);
    }
    grid.run(Duration::from_secs(limits::LEASE_SECONDS));
    assert!(!is_listed(&mut grid));
}

#[test]
fn impossible_cells_and_a_torrent_of_subscriptions_are_refused() {
    let mut grid = served(8, 1);
    for cell in [
        Cell { depth: 200, ..CENTRE },
        Cell { at: [3; 6], ..CENTRE },
        Cell { shard: 0, ..CENTRE },
        Cell { shard: u16::MAX, ..CENTRE },
        Cell { shape: IndexShape { f_min: 0, f_max: 0 }, ..CENTRE },
        Cell { shape: IndexShape { f_min: 255, f_max: 3 }, ..CENTRE },
    ] {
        assert_eq!(page(&mut grid, cell, 0, None), None);
    }
    // A node that has no older neighbour refuses every older buyer's lookup, which this is.
    grid.launch_older(peer(&[0]));
    grid.run(5 * SECOND);
    let held =
        (0..500).filter(|tag| !page(&mut grid, CENTRE, *tag, Some(Duration::MAX)).unwrap().refused).count();
    assert_eq!(held, limits::SUBSCRIPTIONS_PER_BUYER);
}

#[test]
fn impossible_hearsay_is_dropped_and_boasts_are_clamped() {
    let mut grid = settled(9, 40);
    let id = grid.begin(0, search(Aim::Standing, "gpu"));
    grid.give(0, Input::StopSearch(id));
    // A minute passes in which no node acts.
    (0..40).for_each(|node| grid.freeze(node));
    grid.run(60 * SECOND);
    let asked = grid.probe_with(0, Input::Tick).into_iter().find_map(|output| match output {
        Output::Send { to, message: DiscoveryMessage::Evolution(_) } => Some(to),
        _ => None,
    });
    let counts = [(f32::NAN, 1.0), (5.0, 1.0), (-1.0, 1.0), (1.0, f32::INFINITY), (1e30, 1e30)];
    let hearsay = counts.into_iter().zip(1..).map(|((successes, trials), number)| Rated {
        card: stranger(number),
        successes,
        trials,
    });
    let message = DiscoveryMessage::Evolution(EvolutionMessage::Peers(hearsay.collect()).into());
    grid.probe(0, stranger(99).id, message.clone());
    assert!(grid.discovery(0).known().iter().all(|peer| peer.card.name != name(1000)));
    grid.probe(0, asked.unwrap(), message);
    let believed: Vec<_> =
        grid.discovery(0).known().into_iter().filter(|peer| peer.card.name == name(1000)).collect();
    assert!(
        believed.len() == 1 && believed[0].card == stranger(5) && believed[0].rating < 0.9,
        "{believed:?}"
    );
}
