//! Jobs with `--ranks` and `--replicas`, on real nodes.

mod channel;
mod mpi;
mod replicas;
mod scheduling;

use crate::harness::{Grid, Node};

const PRIMES: &str = include_str!("../../examples/primes.sh");
const PRIMES_FOUND: &str = "62 primes up to 300, with a sum of 8275\n";

/// The prime search, with rank 0 held up part-way. It then makes the file `paused` in `folder`, and
/// goes on once there is a `resume`.
fn paused_search(folder: &str) -> String {
    format!(
        r#"read() {{
            if ((RANK == 0 && ++reads == 200)); then
                touch {folder}/paused
                until [[ -e {folder}/resume ]]; do sleep 0.05; done
            fi
            builtin read "$@"
        }}
        reads=0
        source primes.sh 300"#
    )
}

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
