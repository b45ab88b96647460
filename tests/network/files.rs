//! How many bytes a job's inputs cost, as `status` counts them.

use super::*;

fn count(node: &Node, field: &str) -> usize {
    node.json(["status"])[field].as_u64().unwrap() as usize
}

#[test]
fn an_input_shared_by_eight_sellers_leaves_the_submitter_at_most_three_times() {
    const SIZE: usize = 2 << 20;
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(0).start();
    let sellers: Vec<_> = (0..8).map(|at| grid.node(&format!("n{at}")).contact(&ada).start()).collect();
    let folder = Folder::new();
    folder.write("shared", noise("shared", SIZE));
    let submit = ["submit", "--array", "1-8", "test -s shared && sleep 600 # {}"];
    let job = ada.potluck(submit).dir(&folder).ok().stdout;
    eventually("all to run", || ada.json(["jobs"])[0]["tasks"]["running"] == 8);
    assert!(sellers.iter().all(|seller| count(seller, "bytes_received") == SIZE));
    let sent = count(&ada, "bytes_sent");
    assert!((SIZE..=3 * SIZE).contains(&sent), "{sent}");
    assert_eq!(sellers.iter().map(|seller| count(seller, "bytes_sent")).sum::<usize>(), 8 * SIZE - sent);

    ada.potluck(["cancel", job.trim()]).ok();
    ada.potluck(["run", "--array", "1-8", "test -s shared # {}"]).dir(&folder).ok();
    assert_eq!(count(&ada, "bytes_sent"), sent);
}

#[test]
fn small_inputs_are_sent_once_and_not_again_for_a_second_job() {
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(0).start();
    let bob = grid.node("bob").contact(&ada).cpus(2).start();
    let folder = Folder::new();
    let files: Vec<_> = (100..200).map(|number| format!("{number}.txt")).collect();
    files.iter().for_each(|name| drop(folder.write(name, format!("{name}\n"))));
    for _ in 0..2 {
        assert_eq!(ada.potluck(["run", "-k", "cat", ":::"]).args(&files).dir(&folder).ok().lines(), files);
        assert_eq!([count(&ada, "bytes_sent"), count(&bob, "bytes_received")], [800; 2]);
    }
}
