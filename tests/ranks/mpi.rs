//! The examples, with real MPICH, and across containers.

use std::fs;

use super::{PRIMES, PRIMES_FOUND, grid_of, paused_search};
use crate::harness::*;

const KEYS: u64 = 200_000;

fn with_sort() -> Folder {
    let (folder, source) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sort.c"));
    Command::new("mpicc.mpich").args(["-O2", "-o", "sort", source]).dir(&folder).ok();
    folder
}

fn sorted(ranks: u32) -> String {
    let key = |index: u64| (index * index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let mut keys: Vec<u64> = (0..KEYS).map(key).collect();
    keys.sort_unstable();
    let checksum = keys.iter().zip(1..).fold(0, |sum: u64, (key, place)| sum.wrapping_add(key * place));
    format!("sorted {KEYS} keys on {ranks} ranks, checksum {checksum}\n")
}

#[test]
#[ignore = "needs MPICH"]
fn an_mpi_job_aborts_whole_drops_its_replicas_and_restarts_when_a_rank_is_lost() {
    let (home, mut sellers) = grid_of(&[1, 1, 1, 1], "lend.network = true");
    let folder = with_sort();
    let run = |options: &str, command: &str| {
        let usual = ["run", "--ranks", "3", "--env", "UCX_NET_DEVICES=lo"];
        home.potluck(usual).args(options.split(' ')).args([command]).dir(&folder)
    };
    run("--retries 1", "./sort many").run().exits(3).says("usage: sort COUNT").says("MPI_Abort with code 2");
    assert_eq!(run("--replicas 2", &format!("./sort {KEYS}")).ok().stdout, sorted(3));

    let script =
        format!("./sort {KEYS}; ((RANK == 0)) && touch $SORTED; ((POTLUCK_ATTEMPT > 1)) || sleep 600");
    let running = run(&format!("--retries 2 --env SORTED={}/sorted", folder.display()), &script).spawn();
    eventually("the first run to sort", || folder.join("sorted").exists());
    let victim = &column(&home.json(["tasks", "3"]), "node")[2];
    sellers.iter_mut().find(|seller| seller.name == *victim).unwrap().kill();
    assert_eq!(running.wait().exits(0).stdout, sorted(3));
}

#[test]
#[ignore = "needs MPICH"]
fn a_rank_may_reach_mpi_finalize_long_after_the_others() {
    let (home, _sellers) = grid_of(&[2], "lend.network = true");
    let folder = Folder::new();
    let source = r#"#include <mpi.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            int rank;
            MPI_Init(0, 0);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            MPI_Barrier(MPI_COMM_WORLD);
            sleep(rank == 1);
            MPI_Finalize();
            printf("%d", rank);
        }"#;
    Command::new("mpicc.mpich").args([folder.write("late.c", source)]).dir(&folder).ok();
    let run = home.potluck(["run", "-k", "--ranks", "3", "--env", "UCX_NET_DEVICES=lo", "./a.out"]);
    assert_eq!(run.dir(&folder).ok().stdout, "012");
}

#[test]
#[ignore = "needs Docker and MPICH"]
fn both_examples_give_the_right_answer_across_containers() {
    let grid = Containers::new();
    let home = grid.node("home", &["POTLUCK_RESOURCES__CPUS=0"]);
    let lending =
        ["POTLUCK_RESOURCES__CPUS=2", "POTLUCK_LEND__NETWORK=true", "POTLUCK_GRID__CONTACTS=home:7450"];
    let sellers = ["s1", "s2", "s3", "s4"].map(|name| grid.node(name, &lending));
    home.wait_to_find(5);

    home.install("sort", fs::read(with_sort().join("sort")).unwrap());
    for (job, ranks, nodes) in [(1, 4, 3), (2, 8, 5)] {
        assert_eq!(
            home.shell(&format!("potluck run --ranks {ranks} ./sort {KEYS}"))
                .timeout(PATIENCE * 3)
                .ok()
                .stdout,
            sorted(ranks)
        );
        let mut hosts = column(&home.json(&format!("tasks {job}")), "node");
        hosts.sort();
        hosts.dedup();
        assert!(hosts.len() >= nodes, "{hosts:?}");
    }

    home.install("primes.sh", PRIMES);
    home.install("search", paused_search("/var/tmp"));
    let run = home.shell("potluck run --ranks 4 --replicas 2 --in primes.sh ./search").spawn();
    eventually("the search to be under way", || home.shell("test -e paused").run().code == Some(0));
    let victim = &column(&home.json("tasks 3"), "node")[1];
    sellers.iter().find(|seller| seller.name == *victim).unwrap().kill();
    home.shell("touch resume").ok();
    assert_eq!(run.wait().exits(0).stdout, PRIMES_FOUND);
    assert_eq!(home.json("tasks 3")[0]["attempts"], 1);
}

#[test]
#[ignore = "needs Open MPI"]
fn an_mpi_that_would_run_each_rank_alone_fails_with_the_cause() {
    let (home, _sellers) = grid_of(&[2], "lend.network = true");
    let (folder, source) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sort.c"));
    Command::new("mpicc.openmpi").args(["-O2", "-o", "sort", source]).dir(&folder).ok();
    // As Open MPI 5 and Ubuntu's MPICH start.
    let client = "int PMIx_Init(void *, void *, long); int main(void) { char me[512]; PMIx_Init(me, 0, 0); }";
    Command::new("cc").args([folder.write("client.c", client)]).args(["-l:libpmix.so.2"]).dir(&folder).ok();
    for command in ["./sort 100", "./a.out"] {
        let run = home.potluck(["run", "--ranks", "3", command]).dir(&folder).run();
        assert_eq!(run.exits(3).says("starts only through PMIx").stdout, "");
    }
    home.potluck(["run", "--ranks", "1", "./a.out"]).dir(&folder).ok();
}
