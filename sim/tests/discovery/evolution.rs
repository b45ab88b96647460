//! PLUM, Wave and Undertow. What they gain is measured by `sim evolve`.

use potluck_engine::discovery::{Aim, Input, Output, Search};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{EvolutionMessage, Marco};
use potluck_proto::settings::{DiscoverySettings, Evolution, EvolutionSettings};
use potluck_sim::world::{Kind, Node};

use crate::grid::*;

/// One search that buys from its nearest seller. Returns whether there was any.
fn buy(grid: &mut Grid, buyer: usize, requirement: &str, ttl: u8) -> bool {
    let id = grid.begin(buyer, Search { ttl: Some(ttl), ..search(Aim::Standing, requirement) });
    grid.run(50 * MILLISECOND);
    grid.give(buyer, Input::StopSearch(id));
    let nearest = grid.offers(buyer, id).iter().min_by_key(|offer| offer.hops).cloned();
    nearest
        .map(|offer| grid.give(buyer, Input::Sold { seller: offer.seller.id, finders: offer.finders }))
        .is_some()
}

#[test]
fn an_evolved_grid_stays_whole_and_finds_a_newcomer() {
    for evolution in [Evolution::Plum, Evolution::Wave, Evolution::Undertow] {
        let mut grid = Grid::settled(2, 40, &DiscoverySettings { evolution, ..peer(&[]) });
        grid.label(39, "gpu");
        for _ in 0..10 {
            for buyer in 0..5 {
                buy(&mut grid, buyer, "gpu", 3);
            }
            grid.run(30 * SECOND);
        }
        grid.assert_whole();
        grid.join(1, &peer(&[]));
        grid.label(40, "gpu");
        let id = grid.begin(1, search(Aim::Standing, "gpu"));
        assert!(grid.run_until(2 * SECOND, |grid| grid.sellers(1, id) == [39, 40].into()));
    }
}

fn rating(grid: &Grid, node: usize, of: usize) -> Option<f64> {
    grid.discovery(node).known().iter().find(|peer| place(&peer.card) == of).map(|peer| peer.rating)
}

fn chain_to_a_seller(tuning: EvolutionSettings) -> Grid {
    let mut grid = Grid::chain(5, &DiscoverySettings { tuning, ..peer(&[]) });
    grid.label(4, "gpu");
    grid
}

#[test]
fn a_sale_is_credited_along_its_path_and_outlasts_a_restart() {
    let tuning = EvolutionSettings { success_bias: 1.0, n_to_remember: 2, ..EvolutionSettings::default() };
    let mut grid = chain_to_a_seller(tuning);
    assert!(buy(&mut grid, 0, "gpu", 4));
    grid.run(2 * SECOND);
    for node in 0..4 {
        assert_eq!(
            rating(&grid, node, node + 1),
            Some(2.0 / 3.0),
            "one trial and one success at node {node}"
        );
    }
    assert_eq!(rating(&grid, 1, 0), Some(0.5));
    let remembered = [rating(&grid, 0, 2), rating(&grid, 0, 3), rating(&grid, 0, 4), rating(&grid, 1, 4)];
    assert_eq!(remembered, [None, Some(0.75), Some(0.75), Some(2.0 / 3.0)]);
    grid.kill(0);
    grid.start(0);
    assert_eq!(rating(&grid, 0, 4), Some(0.75));
}

#[test]
fn counts_decay_toward_the_bias() {
    let tuning =
        EvolutionSettings { decay_period: SECOND, decay_fraction: 0.5, ..EvolutionSettings::default() };
    let mut grid = chain_to_a_seller(tuning);
    buy(&mut grid, 0, "gpu", 4);
    assert!(rating(&grid, 0, 4) > Some(0.3));
    grid.run(15 * SECOND);
    buy(&mut grid, 0, "tpu", 1);
    assert!(rating(&grid, 0, 4) < Some(0.011));
}

#[test]
fn a_direct_offer_needs_no_way_back_yet_names_its_finders() {
    let mut grid =
        chain_to_a_seller(EvolutionSettings { direct_offers: true, ..EvolutionSettings::default() });
    let id = grid.begin(0, Search { ttl: Some(4), ..search(Aim::Standing, "gpu") });
    grid.run_until(SECOND, |grid| grid.tally().nodes[4].queries_received > 0);
    grid.freeze(2);
    grid.run(10 * MILLISECOND);
    assert_eq!(grid.offers(0, id)[0].finders, [1, 2, 3].map(|node| grid.id(node)));
}

#[test]
fn without_also_forward_a_steered_query_stops_at_a_match() {
    for also_forward in [true, false] {
        let tuning = EvolutionSettings { also_forward, ..EvolutionSettings::default() };
        let mut grid = Grid::settled(3, 40, &DiscoverySettings { tuning, ..peer(&[]) });
        let id = grid.begin(39, search(Aim::Standing, ""));
        grid.run(100 * MILLISECOND);
        assert_eq!(grid.sellers(39, id).len() == 4, !also_forward);
    }
}

const BUYER: usize = 39;

/// Large enough to steer. Its links do not change, so only evolution brings a seller nearer.
fn fixed_grid(evolution: Evolution) -> Grid {
    let register_period = 100_000 * SECOND;
    Grid::settled(4, 40, &DiscoverySettings { evolution, register_period, ..peer(&[]) })
}

/// Labels a node that is no neighbour of the buyer, and is in none of its lists.
fn add_far_seller(grid: &mut Grid, label: &str) -> usize {
    let is_far = |node: &usize| rating(grid, BUYER, *node).is_none() && grid.listing(*node).labels.is_empty();
    let seller = (1..BUYER).find(is_far).unwrap();
    grid.label(seller, label);
    seller
}

#[test]
fn a_seller_stays_a_direct_peer_for_its_requirement_while_others_are_searched_for() {
    for evolution in [Evolution::Wave, Evolution::Undertow] {
        let mut grid = fixed_grid(evolution);
        let labels = ["gpu", "tpu", "fpga", "ssd", "tape"];
        for label in labels {
            add_far_seller(&mut grid, label);
            assert!(!buy(&mut grid, BUYER, label, 1) && buy(&mut grid, BUYER, label, 8));
        }
        for _ in 0..10 {
            buy(&mut grid, BUYER, "unsold", 1);
            grid.run(30 * SECOND);
        }
        for label in labels {
            assert!(buy(&mut grid, BUYER, label, 1), "{evolution:?} forgot who has {label}");
        }
    }
}

#[test]
fn sellers_that_stop_matching_lose_their_places_however_long_they_served() {
    for evolution in [Evolution::Wave, Evolution::Undertow] {
        let mut grid = fixed_grid(evolution);
        let old = [(); 3].map(|()| add_far_seller(&mut grid, "gpu"));
        (0..30).for_each(|_| assert!(buy(&mut grid, BUYER, "gpu", 8)));
        add_far_seller(&mut grid, "gpu");
        old.into_iter().for_each(|seller| grid.describe(seller, |listing| listing.labels.clear()));
        assert!(!buy(&mut grid, BUYER, "gpu", 1) && buy(&mut grid, BUYER, "gpu", 8));
        assert!(buy(&mut grid, BUYER, "gpu", 1), "{evolution:?}");
    }
}

#[test]
fn wave_and_undertow_come_to_find_a_seller_that_is_beyond_their_searches() {
    for evolution in [Evolution::Wave, Evolution::Undertow] {
        let mut grid = fixed_grid(evolution);
        add_far_seller(&mut grid, "gpu");
        let found = (0..600).any(|_| {
            grid.run(20 * SECOND);
            buy(&mut grid, BUYER, "gpu", 1)
        });
        assert!(found && buy(&mut grid, BUYER, "gpu", 1), "{evolution:?}");
        assert_eq!(grid.tally().blind_sends, 0);
    }
}

#[test]
fn undertow_sounds_ever_less_for_what_nobody_sells_and_never_for_what_it_finds() {
    let mut grid = fixed_grid(Evolution::Undertow);
    let seller = grid.neighbours(BUYER).pop_first().unwrap();
    grid.label(seller, "gpu");
    let mut sounded_after = Vec::new();
    for searches in 1..=20 {
        let before = grid.world.traffic.of(&[Kind::Evolution]);
        assert!(!buy(&mut grid, BUYER, "unsold", 2) && buy(&mut grid, BUYER, "gpu", 8));
        grid.run(61 * SECOND);
        if grid.world.traffic.of(&[Kind::Evolution]) > before {
            sounded_after.push(searches);
        }
    }
    assert_eq!(sounded_after, [2, 4, 8, 16]);
}

/// Earlier releases put several requirements in one Marco.
#[test]
fn a_marco_is_answered_only_by_a_node_that_meets_some_of_it() {
    let mut grid = fixed_grid(Evolution::Undertow);
    grid.label(1, "gpu");
    let (origin, via) = (grid.world.card(Node(BUYER)).clone(), grid.id(1));
    let mut polo = |id, labels: &[&str]| {
        let requirements = labels.iter().map(|label| label.parse().ok()).collect();
        let marco = EvolutionMessage::Marco(Marco { id, origin: origin.clone(), via, hops: 1, requirements });
        let outputs = grid.probe(1, origin.id, DiscoveryMessage::Evolution(marco.into()));
        outputs.into_iter().find_map(|output| match output {
            Output::Send { message: DiscoveryMessage::Evolution(message), .. } => Some(*message),
            _ => None,
        })
    };
    assert_eq!(polo(1, &["tpu"]), None);
    assert!(matches!(
        polo(2, &["gpu", "tpu", "gpu"]),
        Some(EvolutionMessage::Polo { id: 2, matches: 2, .. })
    ));
}

/// Earlier releases answer every Marco, also with no match.
#[test]
fn a_polo_counts_only_if_it_was_asked_for_and_has_a_match() {
    let mut grid = fixed_grid(Evolution::Undertow);
    let seller = add_far_seller(&mut grid, "gpu");
    (0..2).for_each(|_| assert!(!buy(&mut grid, BUYER, "gpu", 1)));
    // A minute passes in which no node acts.
    (0..40).for_each(|node| grid.freeze(node));
    grid.run(60 * SECOND);
    let marco = grid.probe_with(BUYER, Input::Tick).into_iter().find_map(|output| match output {
        Output::Send { message: DiscoveryMessage::Evolution(message), .. } => Some(*message),
        _ => None,
    });
    let Some(EvolutionMessage::Marco(Marco { id, via, hops: 2, .. })) = marco else { panic!("{marco:?}") };
    let card = grid.world.card(Node(seller)).clone();
    for (id, matches, counts) in [(!id, 1, false), (id, 0, false), (id, 1, true)] {
        let polo = EvolutionMessage::Polo { id, via, card: card.clone(), matches };
        grid.probe(BUYER, card.id, DiscoveryMessage::Evolution(polo.into()));
        assert_eq!(rating(&grid, BUYER, seller).is_some(), counts);
    }
}
