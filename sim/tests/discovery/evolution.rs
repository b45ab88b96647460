//! PLUM, Wave and Undertow. What they gain is measured by `sim evolve`.

use potluck_engine::discovery::{Aim, Input, Search};
use potluck_proto::settings::{DiscoverySettings, Evolution, EvolutionSettings};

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
