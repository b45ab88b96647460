//! Jobs with `--ranks` and `--replicas`, on real nodes.

mod replicas;
mod scheduling;

use crate::harness::{Grid, Node};

/// `home`, which has no CPUs, and then sellers `s1`, `s2`, ... with these, all with `config`.
fn grid_of(cpus: &[u32], config: &str) -> (Node, Vec<Node>) {
    let grid = Grid::new();
    let home = grid.node("home").cpus(0).config(config).start();
    let seller = |(index, &cpus)| {
        grid.node(&format!("s{}", index + 1)).cpus(cpus).contact(&home).config(config).start()
    };
    let sellers: Vec<Node> = cpus.iter().enumerate().map(seller).collect();
    home.wait_to_find(&sellers.iter().map(|seller| &*seller.name).collect::<Vec<_>>());
    (home, sellers)
}
