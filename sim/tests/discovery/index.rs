//! The range index.

use std::collections::BTreeSet;

use potluck_engine::discovery::{Aim, Input, Output, ServiceEvent};
use potluck_proto::settings::{DiscoverySettings, IndexShape, Method, Role};
use potluck_proto::{Card, Favours, Key, Listing, NodeId, Requirement};
use potluck_sim::world::KademliaFault;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::grid::*;

/// A grid that takes itself for too large to gossip, and so leans on Kademlia alone.
pub fn large() -> DiscoverySettings {
    DiscoverySettings { gossip_limit: 0, ..peer(&[]) }
}

// Values on and around the cuts of each axis, and beyond its ends.
const CPUS: &[u32] = &[0, 1, 4, 7, 8, 9, 36, 63, 64, 65, 512, 4096];
const SPEEDS: &[u32] = &[0, 1000, 1999, 2000, 2600, 3200, 3201, 9000];
const LOADS: &[u8] = &[0, 16, 33, 34, 50, 67, 100];
const PRICES: &[f64] = &[0.0, 0.25, 0.5, 1.0, 1.5, 1.500001, 8.0, 100.0];
const ARCHES: &[&str] = &["x86_64", "amd64", "aarch64", "riscv64"];
const SYSTEMS: &[&str] = &["linux", "macos", "FreeBSD"];

fn machine() -> impl Strategy<Value = Listing> {
    (select(CPUS), select(SPEEDS), select(LOADS), select(PRICES), select(ARCHES), select(SYSTEMS)).prop_map(
        |(cpus, speed_mhz, load, price, arch, os)| {
            let price = Favours::try_from(price).unwrap();
            let mut machine =
                Listing { speed_mhz, load, price, arch: arch.into(), os: os.into(), ..Listing::default() };
            machine.total.cpus = cpus;
            machine
        },
    )
}

fn requirement() -> impl Strategy<Value = Requirement> {
    let operator = || select(&["=", "!=", "<", "<=", ">", ">="][..]);
    let comparison = prop_oneof![
        (operator(), select(CPUS)).prop_map(|(operator, cpus)| format!("cpus {operator} {cpus}")),
        (operator(), select(SPEEDS)).prop_map(|(operator, speed)| format!("speed {operator} {speed}MHz")),
        (operator(), select(LOADS)).prop_map(|(operator, load)| format!("load {operator} {load}")),
        (operator(), select(PRICES)).prop_map(|(operator, price)| format!("price {operator} {price}")),
        (select(CPUS), select(CPUS)).prop_map(|(a, b)| format!("{} <= cpus <= {}", a.min(b), a.max(b))),
        select(ARCHES).prop_map(|arch| format!("arch = {arch}")),
        select(SYSTEMS).prop_map(|os| format!("os = {os}")),
    ];
    let expression = comparison.prop_recursive(2, 4, 2, |part| {
        prop_oneof![
            4 => (part.clone(), part.clone()).prop_map(|(a, b)| format!("({a} && {b})")),
            1 => (part.clone(), part.clone()).prop_map(|(a, b)| format!("({a} || {b})")),
            1 => part.prop_map(|a| format!("!({a})")),
        ]
    });
    expression.prop_filter_map("an empty range", |text| text.parse().ok())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_finds_exactly_what_a_scan_does(
        seed: u64,
        has_older_peer: bool,
        (f_min, divisions) in (1..=3u8, 0..=2u8),
        cell_capacity in select(&[1, 3, 256][..]),
        gossip_limit in select(&[0, 100][..]),
        sites in prop::collection::vec(prop::collection::vec(machine(), 1..=2), 12),
        subscriptions in prop::collection::vec(requirement(), 8),
        lookups in prop::collection::vec(requirement(), 30),
    ) {
        let shape = IndexShape { f_min, f_max: f_min + divisions };
        let settings = DiscoverySettings { shape, cell_capacity, gossip_limit, replicas: 2, ..peer(&[0]) };
        let mut grid = Grid::served(seed, sites.len() - 1, &settings);
        if has_older_peer { grid.launch_older(settings) } else { grid.launch(settings) };
        grid.run(3 * SECOND);
        let scan = |requirement: &Requirement| -> BTreeSet<usize> {
            (0..sites.len()).filter(|node| sites[*node].iter().any(|machine| requirement.matches(machine))).collect()
        };
        // Subscriptions come first, so that their load divides cells and the updates must fire them.
        (0..sites.len()).for_each(|node| grid.give(node, Input::Describe(Vec::new())));
        let standing: Vec<_> = (subscriptions.iter().enumerate())
            .map(|(node, requirement)| grid.begin(node, by(Method::Index, Aim::Standing, &requirement.to_string())))
            .collect();
        grid.run(SECOND);
        for (node, machines) in sites.iter().enumerate() {
            grid.give(node, Input::Describe(machines.clone()));
        }
        grid.run(3 * SECOND);
        for (node, requirement) in subscriptions.iter().enumerate() {
            prop_assert_eq!(grid.sellers(node, standing[node]), &scan(requirement) - &[node].into(), "{}", requirement);
        }
        for (turn, requirement) in lookups.iter().enumerate() {
            let found = grid.find_by(Method::Index, turn % sites.len(), &requirement.to_string());
            prop_assert_eq!(found, scan(requirement), "{}", requirement);
        }
        prop_assert_eq!(grid.tally().blind_sends, 0);
    }
}

#[test]
fn an_overloaded_spatial_cell_divides_and_shards_and_loses_nobody() {
    let mut grid = Grid::served(1, 24, &DiscoverySettings { cell_capacity: 4, ..large() });
    grid.launch_older(DiscoverySettings { cell_capacity: 4, contacts: vec![address(0)], ..large() });
    grid.run(3 * SECOND);
    let standing: Vec<_> =
        (0..12).map(|node| grid.begin(node, by(Method::Index, Aim::Standing, "gpu"))).collect();
    grid.run(SECOND);
    grid.label(23, "gpu");
    grid.run(SECOND);
    assert!((0..12).all(|node| grid.sellers(node, standing[node]) == [23].into()));
    assert_eq!(grid.find_by(Method::Index, 20, ""), grid.live_peers());
    assert!(grid.tally().nodes[20].splits_seen.divided && grid.tally().nodes[20].splits_seen.sharded);
}

#[test]
fn entries_outlive_their_owners_and_dead_sellers_vanish() {
    for settings in [large(), peer(&[])] {
        let mut grid = Grid::served(2, 30, &settings);
        for wave in 0..4 {
            (0..6).for_each(|node| grid.kill(1 + wave + node * 4));
            grid.run(5 * SECOND);
            assert_eq!(grid.find_by(Method::Index, 29, "cpus >= 4"), grid.live_peers());
        }
    }
}

#[test]
fn a_dead_sellers_lease_runs_out() {
    let mut grid = Grid::served(3, 8, &large());
    grid.freeze(5);
    let doubts =
        |grid: &mut Grid| grid.complete(0, by(Method::Index, Aim::Everyone, "name = n5")).1.warnings.len();
    assert_eq!(doubts(&mut grid), 1);
    grid.run(610 * SECOND);
    assert_eq!(doubts(&mut grid), 0);
    assert_eq!(grid.find_by(Method::Index, 0, ""), grid.live_peers());
}

#[test]
fn entries_move_when_nodes_join() {
    for seed in 0..3 {
        let mut grid = Grid::served(seed, 5, &large());
        grid.describe(1, |listing| listing.total.cpus = 128);
        grid.run(SECOND);
        grid.join(55, &large());
        assert_eq!(grid.find_by(Method::Index, 59, "cpus > 100"), [1].into());
        assert_eq!(grid.find_by(Method::Index, 58, ""), grid.live_peers());
    }
}

#[test]
fn an_entry_that_a_slow_walk_misplaced_is_soon_moved() {
    let mut grid = Grid::served(3, 30, &large());
    grid.run(100 * SECOND);
    grid.world.kademlia_fault = Some(KademliaFault::TimesOut);
    grid.describe(1, |listing| listing.total.cpus = 128);
    grid.run(6 * SECOND);
    grid.world.kademlia_fault = None;
    assert_eq!(grid.find_by(Method::Index, 29, "cpus = 128"), [].into());
    grid.run(20 * SECOND);
    assert_eq!(grid.find_by(Method::Index, 29, "cpus = 128"), [1].into());
}

#[test]
fn a_subscription_fires_for_a_new_node_whatever_it_asks() {
    let mut grid = Grid::served(4, 12, &large());
    let leaf = grid.launch(DiscoverySettings { role: Role::Leaf, contacts: vec![address(0)], ..large() });
    let id = grid.begin(leaf, by(Method::Index, Aim::Standing, "gpu && cpus >= 64"));
    grid.run(100 * SECOND);
    let newest = grid.add(DiscoverySettings { contacts: vec![address(0)], ..large() });
    grid.describe(newest, |listing| listing.total.cpus = 64);
    grid.start(newest);
    grid.label(newest, "gpu");
    assert!(grid.run_until(100 * MILLISECOND, |grid| grid.sellers(leaf, id) == [newest].into()));
    assert_eq!(grid.tally().queries_received(), 1);
}

#[test]
fn buyers_get_different_pages_of_a_crowd() {
    let mut grid = Grid::served(5, 200, &DiscoverySettings { replicas: 1, neighbours: 1, ..large() });
    let ids = [1, 2].map(|node| grid.begin(node, by(Method::Index, Aim::Standing, "")));
    grid.run(SECOND);
    let (one, two) = (grid.sellers(1, ids[0]), grid.sellers(2, ids[1]));
    assert!((100..199).contains(&one.len()) && one.difference(&two).count() > 10);
    assert_eq!(grid.find_by(Method::Index, 3, ""), grid.live_peers());
}

#[test]
fn a_swinging_load_is_published_once_as_a_range() {
    let mut grid = Grid::served(6, 10, &large());
    let mut swing = |turns: u8| {
        let before = grid.tally().bytes;
        for turn in 0..turns {
            grid.describe(3, |listing| listing.load = [95, 5][usize::from(turn % 2)]);
            grid.run(50 * MILLISECOND);
        }
        grid.tally().bytes - before
    };
    let (first, rest) = (swing(2), swing(40));
    assert!(rest < first, "{first} {rest}");
    assert!(grid.find_by(Method::Index, 0, "load > 90").is_empty());
    grid.describe(3, |listing| listing.load = 95);
    assert_eq!(grid.find_by(Method::Index, 0, "load > 90"), [3].into());
}

#[test]
fn a_node_with_another_shape_is_told_so_and_still_found() {
    let mut grid = Grid::served(7, 6, &large());
    grid.join(1, &DiscoverySettings { shape: IndexShape { f_min: 2, f_max: 4 }, ..large() });
    let (found, report) = grid.complete(6, by(Method::Index, Aim::Everyone, ""));
    assert!(
        found == grid.live_peers() && report.warnings[0].contains("the grid has f_min = 3"),
        "{report:?}"
    );
    let (found, report) = grid.complete(0, by(Method::Index, Aim::Everyone, ""));
    assert_eq!((found, report.warnings), (grid.live_peers(), vec![]));
}

#[test]
fn a_change_goes_only_to_the_replicas_that_keep_it_however_deep_they_are() {
    let mut grid = Grid::served(8, 60, &DiscoverySettings { cell_capacity: 4, ..large() });
    grid.describe(59, |listing| listing.arch = "riscv64".into());
    grid.run(5 * SECOND);
    for (seller, cells) in [(58, 1), (59, 2)] {
        // Nobody is still checking its owners by now, or renewing yet.
        let before = grid.tally().stores();
        grid.describe(seller, |listing| listing.price = Favours(seller as u64));
        grid.run(20 * MILLISECOND);
        // The seller may be one of the replicas itself.
        assert!((3 * cells - 1..=3 * cells).contains(&(grid.tally().stores() - before)));
    }
    assert_eq!(grid.find_by(Method::Index, 0, "price < 0.5"), [58, 59].into());
    assert_eq!(grid.find_by(Method::Index, 0, "price < 0.5 && arch = riscv64"), [59].into());
}

#[test]
fn a_change_passes_no_entrance_however_long_ago_the_seller_renewed() {
    let mut grid = Grid::served(8, 60, &DiscoverySettings { cell_capacity: 4, ..large() });
    for turn in 0..8 {
        grid.run(80 * SECOND);
        let before = grid.tally().stores();
        grid.describe(58, |listing| listing.price = Favours(turn));
        grid.run(20 * MILLISECOND);
        assert_eq!(grid.tally().stores() - before, 3, "in turn {turn}");
    }
}

#[test]
fn a_subscription_that_has_candidates_enough_still_hears_of_a_change_in_any_shard() {
    let mut grid = Grid::served(9, 200, &DiscoverySettings { cell_capacity: 16, ..large() });
    let latecomers = 190..200;
    latecomers.clone().for_each(|node| grid.describe(node, |listing| listing.price = Favours(2_000_000)));
    grid.run(SECOND);
    let id = grid.begin(0, by(Method::Index, Aim::Standing, "price <= 1"));
    grid.run(SECOND);
    assert!(grid.sellers(0, id).len() < 189);
    latecomers.clone().for_each(|node| grid.describe(node, |listing| listing.price = Favours::ONE));
    grid.run(100 * MILLISECOND);
    assert!(grid.sellers(0, id).is_superset(&latecomers.collect()));
}

#[test]
fn shards_stay_within_reach_while_their_sellers_only_change() {
    let mut grid = Grid::served(10, 20, &DiscoverySettings { cell_capacity: 2, ..large() });
    for turn in 0..30 {
        (0..20).for_each(|node| grid.describe(node, |listing| listing.price = Favours(turn)));
        grid.run(60 * SECOND);
        assert_eq!(grid.find_by(Method::Index, 0, &format!("price = {}", Favours(turn))), grid.live_peers());
    }
}

#[test]
fn a_grid_that_grows_tenfold_after_a_long_calm_loses_nobody() {
    for seed in 0..4 {
        let mut grid = Grid::served(seed, 12, &large());
        grid.run(700 * SECOND);
        grid.join(108, &large());
        (12..120).for_each(|node| grid.describe(node, |listing| listing.total.cpus = 1 << (node % 9)));
        grid.run(SECOND);
        for buyer in (0..120).step_by(10) {
            assert_eq!(grid.find_by(Method::Index, buyer, ""), grid.live_peers(), "{seed} {buyer}");
        }
    }
}

#[test]
fn a_search_for_a_few_sellers_asks_only_those() {
    let mut grid = Grid::served(11, 100, &large());
    let (found, report) = grid.complete(0, by(Method::Index, Aim::Enough(10), "cpus = 4"));
    // The buyer itself matches too. One page, and then a query, a hit and an echo for each.
    assert_eq!((found.len(), report.messages, report.warnings), (11, 2 + 3 * 10, vec![]));
}

#[test]
fn a_search_for_a_few_sellers_goes_on_until_it_has_them_or_all_that_there_are() {
    let mut grid = Grid::served(12, 100, &DiscoverySettings { cell_capacity: 40, ..large() });
    // The index cannot tell these from the others.
    (90..100).for_each(|node| grid.describe(node, |listing| listing.free.cpus = 1));
    grid.kill(99);
    grid.freeze(98);
    for method in [Method::Index, Method::Flood] {
        let (few, report) = grid.complete(0, by(method, Aim::Enough(5), "free_cpus = 1"));
        assert_eq!((few.len() >= 5, report.method, report.warnings), (true, method, vec![]));
    }
    grid.kill(98);
    let (all, report) = grid.complete(0, by(Method::Index, Aim::Enough(50), "free_cpus = 1"));
    assert_eq!((all, report.method), ((90..98).collect(), Method::Index));
}

#[test]
fn cells_are_handed_only_to_the_few_peers_that_could_own_them() {
    let mut grid = Grid::served(1, 200, &large());
    let newcomers = Vec::from_iter((0..100).map(|seed| Key::from_seed([seed; 32]).id()));
    let mut heirs_of = |holder| {
        let is_heir = |id: &&NodeId| {
            let card = Card { id: **id, name: "new".into(), addresses: Vec::new() };
            let outputs = grid.probe_with(holder, Input::Service(ServiceEvent::Met(card)));
            outputs.iter().any(|output| matches!(output, Output::Send { .. }))
        };
        newcomers.iter().filter(is_heir).count()
    };
    let heirs = Vec::from_iter((0..200).map(&mut heirs_of).filter(|heirs| *heirs > 0));
    // A cell goes to 15 in 200, and a node may hold several. If every closer peer got it, the mean would be 40.
    assert!(heirs.len() > 10 && heirs.iter().sum::<usize>() < 20 * heirs.len(), "{heirs:?}");
}
