//! Seeded runs with crashes and a bad network. The grid itself checks that no task has two
//! results and that no machine is oversubscribed.

use potluck_proto::settings::Workers;
use potluck_sim::world::Links;
use rand::RngExt;

use crate::grid::*;

fn run(seed: u64) -> Grid {
    let mut grid = Grid::new(seed);
    let admit = |spec: &mut Spec| spec.settings.barter.workers = Workers::Any;
    let peers =
        [("a", 1), ("b", 0), ("c", 3), ("d", 2)].map(|(name, cpus)| grid.peer_with(name, cpus, admit));
    let worker = grid.peer_with("w", 2, |spec| spec.site = Some(peers[1]));
    grid.links = Links { loss: 0.03, repeat: 0.03, hold_up: 0.03, ..Links::default() };
    let mut jobs = Vec::new();
    for _ in 0..25 {
        let node = [&peers[..], &[worker]].concat()[grid.rng.random_range(0..5)];
        let (action, pause) = (grid.rng.random_range(0..6), grid.rng.random_range(0.0..6.0));
        match action {
            _ if grid.engine(node).is_none() => grid.start(node),
            0 => grid.kill(node),
            1 => grid.freeze(node),
            2 => grid.thaw(node),
            _ if node == worker => {}
            _ => {
                let (count, time) = (grid.rng.random_range(1..30), [0.01, 1.0, 7.0][action - 3]);
                let (cpus, memory) = (grid.rng.random_range(1..3), grid.rng.random_range(0..70));
                let job = match grid.rng.random_range(0..8) {
                    0 => Job::of(4, time).ranked(1),
                    1 => Job::of(3, time).ranked(2),
                    2 => Job::of(count, time).with(|terms| terms.replicas = 2),
                    3 => Job::of(count, time).with(|terms| (terms.replicas, terms.agree) = (2, true)),
                    _ => Job::of(count, time)
                        .with(|terms| (terms.needs.cpus, terms.needs.memory) = (cpus, memory)),
                };
                jobs.push(grid.submit(node, job));
            }
        }
        grid.run_for(pause);
    }
    grid.links = Links::default();
    for node in grid.nodes() {
        if grid.engine(node).is_some() { grid.thaw(node) } else { grid.start(node) }
    }
    jobs.iter().for_each(|&job| _ = grid.succeed(job));
    grid.settle();
    for buyer in peers {
        let spent: u64 = grid.disk(buyer).jobs.values().map(|job| job.past.cost.0).sum();
        let earned = peers.map(|peer| grid.account(peer, buyer).earned);
        assert_eq!(spent, earned.iter().map(|earned| (earned.work + earned.fees).0).sum::<u64>());
    }
    grid
}

#[test]
fn every_job_ends_and_every_ledger_agrees() {
    for seed in 0..40 {
        println!("seed {seed}");
        run(seed);
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7).starts, run(7).starts);
}
