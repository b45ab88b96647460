//! Inputs that a host still has from an earlier task.

use crate::harness::*;
use crate::network::noise;

const SIZE: u64 = 3 << 20;

#[test]
fn one_buyers_input_does_not_serve_another_that_knows_its_hash() {
    let (grid, folder) = (Grid::new(), Folder::new());
    let bob = grid.node("bob").start();
    let [ada, cy] = ["ada", "cy"].map(|name| grid.node(name).cpus(0).contact(&bob).start());
    folder.write("data", noise("data", SIZE as usize));
    let copies_sent = [&ada, &ada, &cy].map(|buyer| {
        buyer.potluck(["run", "--once", "cksum", "data"]).dir(&folder).ok();
        buyer.json(["status"])["bytes_sent"].as_u64().unwrap() / SIZE
    });
    assert_eq!(copies_sent, [1, 1, 1]);
}

#[test]
fn a_task_never_sees_what_the_last_one_did_to_a_large_input() {
    let (grid, folder) = (Grid::new(), Folder::new());
    let bob = grid.node("bob").cpus(1).start();
    let ada = grid.node("ada").cpus(0).contact(&bob).start();
    folder.write("data", vec![b'a'; SIZE as usize]);
    // Every third task changes a byte, and puts the file's time back.
    let task = "head -c 1 data; sleep 0.05; (({} % 3)) || { t=$(stat -c %y data); printf b | dd of=data conv=notrunc 2>&-; touch -d \"$t\" data; }";
    let run = ada.potluck(["run", "--array", "1-9", task]).dir(&folder).run();
    assert_eq!(run.stdout, "a".repeat(9), "{run:?}");
}
