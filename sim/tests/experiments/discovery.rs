//! Flooding, the index and evolution.

use potluck_proto::settings::Evolution;
use potluck_sim::Setting;
use potluck_sim::evolve::{self, Evolve};
use potluck_sim::flood::{Classes, Flood};
use potluck_sim::index::{Index, Top500};

use crate::assert_near;

fn flood(nodes: u32, ttl: u8, queries: u32) -> Flood {
    Flood { nodes, ttl, classes: Classes::Logarithmic, queries, directed: true }
}

/// The model: 84 queries reach about 80 different nodes, whose 400 resources are spread over 497 classes.
/// That gives about 0.8 of the class asked for, and at least one with a chance of 1 - exp(-0.8).
#[test]
fn a_flood_finds_what_an_independent_model_does() {
    let figures = flood(1000, 3, 600).run(&Setting::seeded(1));
    assert_near(figures.success, 0.55, 0.15);
    assert_near(figures.results, 0.79, 0.15);
    // 4 + 16 + 64 queries, and a few hits, every 300 s.
    assert_near(figures.load, 86.0 / 300.0, 0.05);
}

#[test]
fn in_a_small_grid_a_longer_flood_finds_more_but_wastes_more() {
    let [short, long] = [3, 5].map(|ttl| flood(100, ttl, 150).run(&Setting::seeded(1)));
    assert!(long.results > short.results && long.hit_ratio < short.hit_ratio, "{short:?} {long:?}");
}

fn index(list: &Top500) -> Index<'_> {
    Index { nodes: 100, list, brokers: 30, queries: 3, rate: 1.0, queue: 10_000, wanted: None, churn: 0.0 }
}

#[test]
fn the_index_finds_every_match_in_fewer_hops_than_the_papers() {
    let figures = index(&Top500::synthetic()).run(&Setting::seeded(1));
    assert_eq!((figures.success, figures.recall, figures.dropped_share), (1.0, 1.0, 0.0));
    assert!((2.0..4.12).contains(&figures.hops), "{figures:?}");
}

#[test]
fn an_update_costs_little_more_than_its_two_cells_and_a_lookup_of_ten_stays_cheap() {
    let list = Top500::synthetic();
    let all_brokers = Index { nodes: 300, brokers: 300, queries: 5, wanted: Some(10), ..index(&list) };
    let figures = all_brokers.run(&Setting::seeded(1));
    assert_eq!((figures.success, figures.recall), (1.0, 1.0));
    // Each cell has three replicas, which answer.
    assert!((12.0..20.0).contains(&figures.messages_per_update), "{figures:?}");
    assert!(figures.messages_per_lookup < 100.0 && figures.busiest_ratio < 5.0, "{figures:?}");
}

#[test]
fn the_index_finds_its_matches_while_nodes_come_and_go() {
    let list = Top500::synthetic();
    let [calm, busy] = [0.0, 0.05].map(|churn| Index { churn, ..index(&list) }.run(&Setting::seeded(1)));
    assert!(busy.recall >= 0.99 && busy.success >= 0.99, "{busy:?}");
    assert!(busy.messages > calm.messages, "{calm:?} {busy:?}");
}

#[test]
fn under_load_a_short_queue_drops_lookups_and_a_long_one_delays_them() {
    let list = Top500::synthetic();
    let run = |rate, queue| Index { nodes: 40, rate, queue, ..index(&list) }.run(&Setting::seeded(1));
    let (calm, short, long) = (run(0.2, 10_000), run(100.0, 10), run(100.0, 10_000));
    assert!(short.success < 0.9 && short.recall < 0.9 && short.dropped_share > 0.0, "{short:?}");
    assert!(long.success > short.success && long.latency_s > 2.0 * calm.latency_s, "{calm:?} {long:?}");
}

fn evolve(evolution: Evolution, seed: u64, nodes: u32, rounds: u32) -> evolve::Figures {
    let mut setting = Setting::seeded(seed);
    setting.settings.discovery.evolution = evolution;
    Evolve { nodes, ttl: 3, rounds }.run(&setting)
}

#[test]
fn each_kind_of_evolution_finds_more_for_each_message_and_recovers_from_a_shift() {
    let fixed = evolve(Evolution::None, 1, 300, 60);
    assert_eq!(fixed.upkeep_per_query, 0.0);
    for evolution in [Evolution::Plum, Evolution::Wave, Evolution::Undertow] {
        let evolved = evolve(evolution, 1, 300, 60);
        let both = format!("{evolution:?}: {evolved:?} {fixed:?}");
        assert!(evolved.success > 1.3 * fixed.success && evolved.hops < fixed.hops, "{both}");
        assert!(evolved.upkeep_per_query > 0.0, "{both}");
        assert!(evolved.messages_per_query < 1.1 * fixed.messages_per_query, "{both}");
        assert!(evolved.success_after_shift > fixed.success_after_shift, "{both}");
        assert!(evolved.success_at_end > 0.9, "{both}");
    }
}

/// After five rounds, few buyers have ever asked for the kind that they come to want.
#[test]
fn a_shift_to_an_unfamiliar_kind_leaves_wave_and_undertow_no_worse_than_none() {
    for seed in 1..=3 {
        let fixed = evolve(Evolution::None, seed, 200, 10);
        for evolution in [Evolution::Wave, Evolution::Undertow] {
            let evolved = evolve(evolution, seed, 200, 10);
            assert!(evolved.success_after_shift >= fixed.success_after_shift, "{evolved:?} {fixed:?}");
        }
    }
}
