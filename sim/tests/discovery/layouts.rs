//! The index's two layouts, in grids that have nodes of older releases.

use potluck_engine::discovery::{Aim, Input};
use potluck_proto::Favours;
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::{Cell, IndexMessage, Page, Splits};
use potluck_proto::settings::{DiscoverySettings, IndexShape, Method, Role};

use crate::grid::*;
use crate::index::large;

fn joining() -> DiscoverySettings {
    DiscoverySettings { contacts: vec![address(0)], ..large() }
}

fn stores_for_a_change(grid: &mut Grid, seller: usize) -> u64 {
    let before = grid.tally().stores();
    grid.describe(seller, |listing| listing.price = Favours(listing.price.0 + 1));
    grid.run(20 * MILLISECOND);
    grid.tally().stores() - before
}

#[test]
fn an_older_peer_finds_and_is_found_for_as_long_as_it_stays_and_then_costs_nothing() {
    let mut grid = Grid::served(1, 40, &large());
    grid.run(100 * SECOND);
    let older = grid.launch_older(joining());
    for wait in [4, 100, 400, 900, 900] {
        grid.run(wait * SECOND);
        let newest = grid.launch(joining());
        grid.run(SECOND);
        for buyer in [older, newest, 7] {
            assert_eq!(grid.find_by(Method::Index, buyer, ""), grid.live_peers());
        }
        assert!(stores_for_a_change(&mut grid, 5) > 3);
    }
    grid.kill(older);
    for _ in 0..30 {
        grid.run(30 * SECOND);
        let newest = grid.launch(joining());
        grid.run(SECOND);
        for buyer in [newest, 7] {
            assert_eq!(grid.find_by(Method::Index, buyer, ""), grid.live_peers());
        }
    }
    assert!(stores_for_a_change(&mut grid, 5) <= 3);
}

#[test]
fn nobody_is_missed_while_sellers_move_to_the_spatial_layout() {
    let mut grid = Grid::served(2, 40, &large());
    grid.run(100 * SECOND);
    let newer = grid.live_peers();
    let older = grid.launch_older(joining());
    for _ in 0..30 {
        grid.run(100 * MILLISECOND);
        assert!(grid.find_by(Method::Index, 7, "").is_superset(&newer));
        assert_eq!(grid.complete(older, by(Method::Index, Aim::Everyone, "")).0, grid.live_peers());
    }
}

#[test]
fn an_older_leaf_is_made_to_flood_a_grid_of_newer_peers() {
    let mut grid = Grid::served(3, 20, &large());
    let leaf = grid.launch_older(DiscoverySettings { role: Role::Leaf, ..joining() });
    grid.run(5 * SECOND);
    let (mut found, report) = grid.complete(leaf, by(Method::Index, Aim::Everyone, ""));
    found.remove(&leaf);
    assert_eq!((found, report.method), (grid.live_peers(), Method::Flood));
    assert!(stores_for_a_change(&mut grid, 5) <= 3);
}

#[test]
fn a_waiting_search_hears_of_the_first_older_peer_before_its_next_round() {
    let mut grid = Grid::served(4, 20, &large());
    grid.run(100 * SECOND);
    let leaf = grid.launch(DiscoverySettings { role: Role::Leaf, ..joining() });
    grid.run(SECOND);
    let searches = [3, leaf].map(|buyer| (buyer, grid.begin(buyer, by(Method::Index, Aim::Standing, "gpu"))));
    grid.run(SECOND);
    let older = grid.launch_older(joining());
    grid.run(50 * MILLISECOND);
    grid.label(older, "gpu");
    grid.run(2 * SECOND);
    assert!(searches.iter().all(|(buyer, id)| grid.sellers(*buyer, *id) == [older].into()));
}

#[test]
fn word_of_an_older_peer_crosses_a_chain_that_loses_messages() {
    let mut grid = Grid::new(5);
    grid.world.has_services = true;
    let link_to = |node: usize| DiscoverySettings {
        neighbours: 1,
        serve_contacts: false,
        contacts: vec![address(node)],
        ..large()
    };
    (0..12usize).for_each(|node| _ = grid.launch(link_to(node.saturating_sub(1))));
    grid.run(100 * SECOND);
    grid.world.links.loss = 0.2;
    let older = grid.launch_older(link_to(11));
    grid.run(100 * SECOND);
    grid.world.links.loss = 0.0;
    grid.run(400 * SECOND);
    assert_eq!(grid.find_by(Method::Index, older, ""), grid.live_peers());
}

#[test]
fn only_a_neighbour_is_believed_about_older_peers_and_not_for_ever() {
    let mut grid = Grid::served(6, 20, &large());
    let cell = Cell { shape: IndexShape { f_min: 1, f_max: 1 }, depth: 0, at: [0; 6], shard: 3 };
    let (sellers, splits, children, next) = (Vec::new(), Splits::default(), Vec::new(), Some(u64::MAX));
    let page = Page { tag: 0, cell, from: u64::MAX, sellers, next, splits, children, refused: true };
    let message = DiscoveryMessage::Index(IndexMessage::Page(page).into());
    for is_neighbour in [false, true] {
        let from = (1..20).find(|node| grid.neighbours(0).contains(node) == is_neighbour).unwrap();
        grid.give(0, Input::Message { from: grid.id(from), message: message.clone() });
        grid.run(SECOND);
        assert_eq!(stores_for_a_change(&mut grid, 5) > 3, is_neighbour);
        assert_eq!(grid.find_by(Method::Index, 7, ""), grid.live_peers());
    }
    grid.run(720 * SECOND);
    assert!(stores_for_a_change(&mut grid, 5) <= 3);
}
