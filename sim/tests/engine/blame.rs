//! Failures that are a machine's, and failures that are the task's.

use potluck_proto::{Ending, Outcome, State};

use crate::grid::*;

fn three_sellers() -> (Grid, Node) {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    ["broken", "bob", "cy"].iter().for_each(|name| _ = grid.peer(name, 2));
    grid.run_for(5.0);
    (grid, ada)
}

#[test]
fn a_node_that_fails_every_task_at_once_does_not_swallow_the_bag() {
    let in_a_pipeline = Outcome { ending: Ending::Exited(0), ..missing("blast") };
    for failure in
        [missing("blast"), in_a_pipeline, exit(1), Outcome::bare(Ending::HostFault("disk full".into()))]
    {
        let (mut grid, ada) = three_sellers();
        let script =
            move |node: &str, _| if node == "broken" { (0.001, failure.clone()) } else { (5.0, exit(0)) };
        let job = grid.submit(ada, Job::scripted(200, script));
        assert!(grid.succeed(job) < 260.0);
        assert!(!grid.shares(job).contains_key("broken"));
        assert!(grid.starts.len() < 200 + 80, "{} starts", grid.starts.len());
    }
}

#[test]
fn a_task_that_fails_by_itself_fails_at_once() {
    for fails in [|_| true, |task| task % 3 == 0, |task| task == 1] as [fn(u64) -> bool; 3] {
        let (mut grid, ada) = three_sellers();
        let job = grid.submit(ada, Job::scripted(30, move |_, task| (0.01, exit(fails(task).into()))));
        assert!(grid.finish(job) < 1.5);
        assert!(grid.results(job).iter().all(|result| result.succeeded != fails(result.task)));
        assert_eq!(grid.starts.len(), 30);
    }
}

#[test]
fn a_small_bag_ends_whichever_of_its_tasks_fail() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    for (name, cpus) in [("bob", 2), ("cy", 1)] {
        grid.peer(name, cpus);
    }
    grid.run_for(5.0);
    for (count, failing) in (1..=6).flat_map(|count| (0..1u64 << count).map(move |failing| (count, failing)))
    {
        let job = grid.submit(
            ada,
            Job::scripted(count, move |_, task| (0.01, exit((failing >> (task - 1) & 1) as i32))),
        );
        assert!(grid.finish(job) < 2.5, "{count} tasks, failing {failing:b}");
        assert_eq!(
            grid.results(job).iter().filter(|result| !result.succeeded).count() as u32,
            failing.count_ones()
        );
    }
}

#[test]
fn a_task_with_side_effects_that_gets_by_without_a_program_runs_once() {
    let (mut grid, ada) = three_sellers();
    let got_by = |_: &str, _| (0.01, Outcome { ending: Ending::Exited(0), ..missing("optional") });
    let job = grid.submit(ada, Job::scripted(1, got_by).with(|terms| terms.copies = false));
    grid.succeed(job);
    assert_eq!(grid.starts.len(), 1);
}

#[test]
fn a_program_that_no_node_has_fails_every_task_and_says_so() {
    let (mut grid, ada) = three_sellers();
    let job = grid.submit(ada, Job::scripted(300, |_, _| (0.001, missing("blsat"))));
    assert!(grid.finish(job) < 5.0);
    assert_eq!((grid.state(job), grid.results(job).len()), (Some(State::Failed), 300));
    assert!(
        grid.results(job).iter().all(|result| result.reason.as_deref() == Some("blsat: command not found"))
    );
}

#[test]
fn a_benched_node_is_used_again_when_it_is_the_last() {
    let mut grid = Grid::new(1);
    let (ada, _picky, bob) = (grid.peer("ada", 0), grid.peer("picky", 2), grid.peer("bob", 1));
    grid.run_for(5.0);
    let script = |node: &str, task| {
        if node == "picky" && task < 4 { (0.001, missing("rare")) } else { (1.0, exit(0)) }
    };
    let job = grid.submit(ada, Job::scripted(60, script));
    grid.run_for(10.0);
    grid.kill(bob);
    grid.succeed(job);
}
