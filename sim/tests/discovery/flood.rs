//! Searches by flooding.

use std::collections::BTreeSet;

use potluck_engine::discovery::{Aim, Input, Search};
use potluck_proto::settings::{DiscoverySettings, Role};

use crate::grid::*;

#[test]
fn find_lists_every_match_within_a_few_round_trips() {
    let mut grid = Grid::settled(1, 30, &peer(&[]));
    for node in [3, 17, 29] {
        grid.describe(node, |listing| listing.total.cpus = 64);
    }
    for node in 0..30 {
        let before = grid.tally().messages;
        let (found, report) = grid.complete(node, search(Aim::Everyone, "32 <= cpus <= 128"));
        assert_eq!(found, [3, 17, 29].into());
        assert!(report.elapsed < 40 * MILLISECOND && report.warnings.is_empty(), "{report:?}");
        assert!(
            (report.messages..report.messages + 20).contains(&(grid.tally().messages - before)),
            "{report:?}"
        );
    }
}

#[test]
fn find_waits_for_a_slow_grid() {
    let mut grid = Grid::settled(2, 30, &peer(&[]));
    grid.set_latency(200 * MILLISECOND);
    grid.label(29, "gpu");
    let (found, report) = grid.complete(1, search(Aim::Everyone, "gpu"));
    assert_eq!((found, report.warnings), ([29].into(), vec![]));
}

#[test]
fn find_waits_for_a_node_that_is_still_joining() {
    let mut grid = Grid::settled(3, 5, &peer(&[]));
    let newest = grid.launch(peer(&[0]));
    assert_eq!(grid.find(newest, ""), grid.live_peers());
}

#[test]
fn a_node_alone_finds_itself_at_once() {
    let mut grid = Grid::new(4);
    grid.launch(peer(&[]));
    let id = grid.begin(0, search(Aim::Everyone, ""));
    assert!(grid.offers(0, id)[0].hops == 0 && grid.has_ended(0, id));
}

#[test]
fn a_hit_retraces_the_path_and_the_ttl_bounds_it() {
    let mut grid = Grid::chain(8, &peer(&[]));
    let id = grid.begin(0, Search { ttl: Some(3), ..search(Aim::Standing, "") });
    grid.run(5 * SECOND);
    assert_eq!(grid.sellers(0, id), [1, 2, 3].into());
    let farthest = grid.offers(0, id).last().unwrap();
    assert_eq!((farthest.hops, &farthest.finders[..]), (3, &[grid.id(1), grid.id(2)][..]));
    assert_eq!(farthest.machines, [grid.listing(3).clone()]);
}

#[test]
fn a_ttl_reaches_the_same_nodes_whichever_copy_comes_first() {
    let mut grid = Grid::settled(5, 80, &DiscoverySettings { neighbours: 2, ..peer(&[]) });
    for origin in 0..20 {
        let mut within = BTreeSet::from([origin]);
        for _ in 0..3 {
            within.extend(within.clone().into_iter().flat_map(|node| grid.neighbours(node)));
        }
        assert_eq!(grid.complete(origin, Search { ttl: Some(3), ..search(Aim::Everyone, "") }).0, within);
    }
}

#[test]
fn an_automatic_ttl_starts_at_three_and_widens() {
    let mut grid = Grid::chain(20, &peer(&[]));
    let id = grid.begin(0, search(Aim::Standing, ""));
    grid.run(100 * MILLISECOND);
    assert_eq!(grid.sellers(0, id).len(), 3);
    grid.run(1500 * MILLISECOND);
    assert_eq!(grid.sellers(0, id).len(), 19);
    grid.assert_whole();
}

#[test]
fn find_gets_past_frozen_and_newly_dead_nodes() {
    let mut grid = Grid::settled(6, 20, &peer(&[]));
    grid.kill(4);
    let (found, report) = grid.complete(0, search(Aim::Everyone, ""));
    assert!(found == grid.live_peers() && report.elapsed < 100 * MILLISECOND, "{report:?}");
    grid.freeze(5);
    let (found, report) = grid.complete(0, search(Aim::Everyone, ""));
    assert!(found == grid.live_peers() && report.warnings[0].contains("did not answer"), "{report:?}");
}

#[test]
fn find_is_complete_despite_loss_and_repeats() {
    let mut grid = Grid::settled(7, 20, &peer(&[]));
    (grid.world.links.loss, grid.world.links.repeat) = (0.02, 0.3);
    for node in 0..20 {
        assert_eq!(grid.find(node, ""), grid.live_peers());
    }
}

#[test]
fn a_mistyped_label_gets_a_suggestion_from_anywhere_in_the_grid() {
    let mut grid = Grid::chain(6, &peer(&[]));
    grid.label(5, "blast");
    let (found, report) = grid.complete(0, search(Aim::Everyone, "blats"));
    assert!(found.is_empty() && report.warnings[0].contains("did you mean `blast`"), "{report:?}");
    assert!(grid.complete(0, search(Aim::Everyone, "blast && cpus > 99")).1.warnings.is_empty());
}

#[test]
fn a_waiting_search_wakes_for_a_new_node_or_a_new_label_without_polling() {
    let mut grid = Grid::settled(8, 20, &peer(&[]));
    let id = grid.begin(3, search(Aim::Standing, "gpu"));
    grid.run(3 * SECOND);
    let queries = |grid: &Grid| grid.tally().queries_received();
    let before = queries(&grid);
    grid.run(5 * SECOND);
    grid.label(11, "gpu");
    assert!(grid.run_until(50 * MILLISECOND, |grid| grid.sellers(3, id) == [11].into()));
    assert_eq!(queries(&grid), before);

    grid.run(100 * SECOND);
    let newest = grid.launch(peer(&[0]));
    grid.label(newest, "gpu");
    assert!(grid.run_until(50 * MILLISECOND, |grid| grid.sellers(3, id).contains(&newest)));

    grid.give(3, Input::StopSearch(id));
    let offers = grid.offers(3, id).len();
    grid.label(12, "gpu");
    grid.run(60 * SECOND);
    assert_eq!(grid.offers(3, id).len(), offers);
}

#[test]
fn jobs_with_one_requirement_share_a_search() {
    let mut grid = Grid::settled(9, 10, &peer(&[]));
    let searches: Vec<_> = (0..200).map(|_| grid.begin(0, search(Aim::Standing, "cpus > 1"))).collect();
    grid.run(SECOND);
    assert!(searches.iter().all(|id| grid.sellers(0, *id) == (1..10).collect()));
    assert!(grid.tally().nodes[5].queries_received < 40);
}

#[test]
fn a_leaf_has_offers_at_once_and_receives_no_searches() {
    let mut grid = Grid::settled(10, 10, &peer(&[]));
    let leaf = grid.launch(with_role(Role::Leaf, &[0]));
    let id = grid.begin(leaf, search(Aim::Standing, ""));
    assert!(grid.run_until(30 * MILLISECOND, |grid| grid.sellers(leaf, id) == grid.live_peers()));
    grid.join(3, &peer(&[]));
    grid.assert_whole();
    assert_eq!(grid.sellers(leaf, id), grid.live_peers());
    assert_eq!(grid.tally().nodes[leaf].queries_received, 0);
    assert!(
        grid.live_peers().iter().all(|node| grid
            .discovery(*node)
            .known()
            .iter()
            .all(|peer| place(&peer.card) != leaf))
    );
}

#[test]
fn a_leaf_in_an_empty_grid_finds_the_first_seller() {
    let mut grid = Grid::new(11);
    grid.launch(with_role(Role::Contact, &[]));
    let leaf = grid.launch(with_role(Role::Leaf, &[0]));
    let id = grid.begin(leaf, search(Aim::Standing, ""));
    grid.run(40 * SECOND);
    let seller = grid.launch(peer(&[0]));
    assert!(grid.run_until(2 * SECOND, |grid| grid.sellers(leaf, id) == [seller].into()));
}
