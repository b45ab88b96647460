//! Gossip, and the choice among the methods.

use potluck_engine::discovery::{Aim, Input, Search};
use potluck_proto::settings::{DiscoverySettings, Method};
use potluck_sim::world::KademliaFault;

use crate::grid::*;

const METHODS: [Method; 3] = [Method::Flood, Method::Index, Method::Gossip];

#[test]
fn each_method_finds_the_one_match_from_everywhere_whatever_the_others_prefer() {
    let mut grid = Grid::new(1);
    grid.world.has_services = true;
    for node in 0..30 {
        grid.launch(DiscoverySettings { method: METHODS[node % 3], ..peer(&[0]) });
    }
    grid.describe(17, |listing| listing.total.cpus = 48);
    grid.run(SECOND);
    for (node, method) in (0..30).flat_map(|node| METHODS.map(|method| (node, method))) {
        assert_eq!(grid.find_by(method, node, "32 <= cpus <= 64"), [17].into());
    }
    assert_eq!(grid.tally().blind_sends, 0);
}

#[test]
fn auto_goes_by_the_grids_size_and_the_query() {
    let mut grid = Grid::served(2, 8, &DiscoverySettings { gossip_limit: 20, ..peer(&[]) });
    grid.label(3, "gpu");
    let method = |grid: &mut Grid, search| grid.complete(1, search).1.method;
    assert_eq!(method(&mut grid, search(Aim::Everyone, "cpus > 2")), Method::Gossip);
    assert_eq!(method(&mut grid, search(Aim::Everyone, "gpu")), Method::Flood);
    assert_eq!(method(&mut grid, Search { ttl: Some(2), ..search(Aim::Everyone, "") }), Method::Flood);
    assert_eq!(
        method(&mut grid, search(Aim::Everyone, "cpus > 99")),
        Method::Flood,
        "it widens on finding none"
    );

    grid.join(22, &DiscoverySettings { gossip_limit: 20, ..peer(&[]) });
    assert_eq!(method(&mut grid, search(Aim::Everyone, "cpus > 2")), Method::Index);
    grid.assert_whole();
}

#[test]
fn auto_is_complete_at_every_moment_of_a_grids_growth() {
    let mut grid = Grid::served(3, 1, &peer(&[]));
    for turn in 0..20 {
        grid.launch(peer(&[0]));
        grid.run([30, 300, 3000][turn % 3] * MILLISECOND);
        grid.assert_whole();
    }
}

#[test]
fn a_method_that_fails_gives_way_to_a_flood() {
    let mut unserved = Grid::settled(4, 6, &peer(&[]));
    let mut broken = Grid::served(4, 6, &DiscoverySettings { gossip_limit: 0, ..peer(&[]) });
    broken.world.kademlia_fault = Some(KademliaFault::FindsNobody);
    broken.run(70 * SECOND);
    for grid in [&mut unserved, &mut broken] {
        for method in [Method::Index, Method::Gossip, Method::Auto] {
            let (found, report) = grid.complete(1, by(method, Aim::Everyone, ""));
            assert_eq!((found, report.method), (grid.live_peers(), Method::Flood));
            assert_eq!(report.warnings.is_empty(), method == Method::Auto);
            let id = grid.begin(0, by(method, Aim::Standing, ""));
            assert!(grid.run_until(100 * MILLISECOND, |grid| grid.sellers(0, id).len() == 5));
        }
    }
}

#[test]
fn gossip_answers_from_memory_but_the_seller_has_the_last_word() {
    let mut grid = Grid::served(5, 20, &peer(&[]));
    let (found, report) = grid.complete(0, search(Aim::Everyone, "name = n7"));
    assert_eq!((found, report.messages), ([7].into(), 3));

    grid.describe(9, |listing| listing.free.memory = 1);
    assert_eq!(grid.find_by(Method::Gossip, 0, "free_memory < 1G"), [9].into());
    grid.kill(9);
    assert_eq!(grid.find_by(Method::Gossip, 0, ""), grid.live_peers());
    grid.describe(9, |listing| listing.total.cpus = 32);
    grid.start(9);
    grid.run(50 * MILLISECOND);
    assert_eq!(grid.find_by(Method::Gossip, 12, "cpus = 32"), [9].into());
}

#[test]
fn a_waiting_job_wakes_at_once_under_every_method() {
    for method in [Method::Auto, Method::Flood, Method::Index, Method::Gossip] {
        let mut grid = Grid::served(6, 10, &peer(&[]));
        let id = grid.begin(2, by(method, Aim::Standing, "cpus >= 16 && free_cpus > 0"));
        grid.run(50 * SECOND);
        let newest = grid.launch(peer(&[0]));
        grid.describe(newest, |listing| (listing.total.cpus, listing.free.cpus) = (16, 0));
        grid.run(SECOND);
        assert!(grid.offers(2, id).is_empty());
        grid.describe(newest, |listing| listing.free.cpus = 16);
        assert!(grid.run_until(SECOND, |grid| grid.sellers(2, id) == [newest].into()), "{method:?}");
    }
}

#[test]
fn every_method_recovers_from_a_long_partition() {
    let mut grid = Grid::served(7, 12, &peer(&[]));
    grid.cut_off(6..12);
    grid.run(700 * SECOND);
    grid.heal();
    grid.run(10 * SECOND);
    for method in METHODS {
        assert_eq!(grid.find_by(method, 11, ""), grid.live_peers());
    }
}

#[test]
fn a_site_answers_for_its_workers() {
    let mut grid = Grid::served(8, 5, &peer(&[]));
    let own = grid.listing(3).clone();
    let mut worker = potluck_proto::Listing { name: "big".into(), site: Some(name(3)), ..own.clone() };
    worker.total.cpus = 256;
    grid.give(3, Input::Describe(vec![own, worker.clone()]));
    grid.run(SECOND);
    for method in METHODS {
        let id = grid.begin(0, by(method, Aim::Standing, "cpus > 200"));
        grid.run(SECOND);
        assert_eq!(grid.offers(0, id)[0].machines, [worker.clone()]);
    }
}

#[test]
fn an_idle_grid_of_thirty_is_quiet() {
    let mut grid = Grid::served(9, 30, &peer(&[]));
    let (before, mut busiest) = (grid.tally().bytes, 0);
    for _ in 0..20 {
        let start = grid.tally().bytes;
        grid.run(30 * SECOND);
        busiest = busiest.max((grid.tally().bytes - start) / 30 / 30);
    }
    let mean = (grid.tally().bytes - before) / 30 / 600;
    assert!(mean < 300 && busiest < 1000, "each node sends {mean} bytes a second, and at worst {busiest}");
}

#[test]
fn the_index_has_the_one_peer_that_gossips_among_others_that_do_not() {
    for seed in 0..4 {
        let mut grid = Grid::served(seed, 8, &DiscoverySettings { gossip_limit: 0, ..peer(&[]) });
        grid.launch(peer(&[0]));
        grid.run(20 * SECOND);
        assert_eq!(grid.find_by(Method::Index, 1, ""), grid.live_peers());
    }
}
