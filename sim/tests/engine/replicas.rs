//! Bags whose tasks run on several nodes.

use std::collections::BTreeSet;

use potluck_proto::{Content, Outcome, State};

use crate::grid::*;

fn printing(text: &str) -> Outcome {
    Outcome { stdout: Content::Inline(text.into()), ..exit(0) }
}

fn agreeing(job: Job) -> Job {
    job.with(|terms| (terms.replicas, terms.agree) = (2, true))
}

fn grid_of(cpus: &[u32]) -> (Grid, Vec<Node>) {
    let mut grid = Grid::new(1);
    let nodes = cpus.iter().enumerate().map(|(n, &cpus)| grid.peer(&format!("node{n}"), cpus)).collect();
    grid.run_for(5.0);
    (grid, nodes)
}

#[test]
fn each_task_runs_on_different_nodes_and_the_first_result_wins() {
    let (mut grid, nodes) = grid_of(&[8, 4, 4]);
    let script = |node: &str, _| (if node == "node2" { 1.0 } else { 100.0 }, exit(0));
    let job = grid.submit(nodes[0], Job::scripted(4, script).with(|terms| terms.replicas = 3));
    assert!(grid.succeed(job) < 2.0);
    assert_eq!(grid.shares(job), [("node2", 4)].into());
    assert!((1..=4).all(|task| BTreeSet::from_iter(grid.hosts(job, task)).len() == 3));
    assert_eq!(grid.starts.len(), 12);
    grid.settle();
}

#[test]
fn a_lone_node_runs_each_task_once_but_cannot_agree() {
    let (mut grid, nodes) = grid_of(&[2]);
    let job = grid.submit(nodes[0], Job::of(5, 1.0).with(|terms| terms.replicas = 2));
    grid.succeed(job);
    let job = grid.submit(nodes[0], agreeing(Job::of(1000, 0.01)));
    grid.run_for(60.0);
    assert_eq!(grid.notices(job), "--agree needs 2 nodes that can run its tasks, and has 1");
    assert_eq!((grid.results(job).len(), grid.starts.len()), (0, 5 + 256));
    grid.peer("second", 1);
    grid.succeed(job);
    assert_eq!(grid.starts.len(), 5 + 2000);
}

#[test]
fn replicas_that_disagree_fail_their_task() {
    let (mut grid, nodes) = grid_of(&[1, 1]);
    let script =
        |node: &str, task| (1.0, printing(if node == "node1" && task == 3 { "lie" } else { "truth" }));
    let job = grid.submit(nodes[0], agreeing(Job::scripted(5, script)));
    grid.finish(job);
    assert_eq!(grid.state(job), Some(State::Failed));
    let failed: Vec<_> = grid.results(job).into_iter().filter(|result| !result.succeeded).collect();
    assert_eq!((failed.len(), failed[0].task), (1, 3));
    assert_eq!(failed[0].reason.as_deref(), Some("the replicas on node0 and node1 disagree on stdout"));
}

#[test]
fn a_lost_or_suspended_replica_is_made_up_elsewhere() {
    for kill in [true, false] {
        let (mut grid, nodes) = grid_of(&[0, 1, 1, 1]);
        let job = grid.submit(nodes[0], agreeing(Job::of(1, 60.0)));
        grid.run_for(10.0);
        let host = grid.hosts(job, 1)[0];
        if kill {
            grid.kill(host);
        } else {
            grid.submit(host, Job::of(1, 1000.0));
        }
        assert!(grid.succeed(job) < 70.0);
        assert_eq!(BTreeSet::from_iter(grid.hosts(job, 1)).len(), 3);
    }
}

#[test]
fn a_node_that_lacks_the_program_has_no_vote() {
    let (mut grid, nodes) = grid_of(&[1, 1, 1]);
    let script = |node: &str, _| if node == "node0" { (0.01, missing("blast")) } else { (1.0, exit(0)) };
    let job = grid.submit(nodes[0], agreeing(Job::scripted(20, script)));
    grid.succeed(job);
    assert!((1..=20).all(|task| nodes[1..].iter().all(|node| grid.hosts(job, task).contains(node))));
}

#[test]
fn the_limit_on_tasks_at_once_counts_tasks_and_not_replicas() {
    let (mut grid, nodes) = grid_of(&[4, 4]);
    let job = grid.submit(nodes[0], agreeing(Job::of(6, 10.0)).with(|terms| terms.at_once = Some(2)));
    grid.run_for(5.0);
    assert_eq!(grid.processes_of(job), 4);
    assert_eq!(grid.succeed(job).round(), 25.0);
}
