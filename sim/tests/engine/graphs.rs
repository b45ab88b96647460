//! Jobs after jobs, jobs that grow, and tasks after tasks.

use potluck_engine::jobs::{Added, Refusal};
use potluck_proto::State;

use crate::grid::*;

/// A submitter with no CPUs, and a seller of four.
fn pair() -> (Grid, Node) {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    grid.peer("bob", 4);
    grid.run_for(5.0);
    (grid, ada)
}

fn restart(grid: &mut Grid, node: Node) {
    grid.kill(node);
    grid.start(node);
}

fn started_tasks(grid: &Grid) -> Vec<u64> {
    grid.starts.iter().map(|(_, task, _)| *task).collect()
}

#[test]
fn a_job_starts_once_all_that_it_follows_has_succeeded_even_across_restarts() {
    let (mut grid, ada) = pair();
    let (short, long) = (grid.submit(ada, Job::of(1, 5.0)), grid.submit(ada, Job::of(1, 30.0)));
    let follower = grid.submit(ada, Job::of(2, 10.0).after(&[short, long]));
    grid.succeed(short);
    restart(&mut grid, ada);
    grid.succeed(long);
    assert_eq!(grid.starts.len(), 2);
    assert!(grid.run_until("the follower to start", |grid| grid.processes_of(follower) == 2) < 0.5);
    restart(&mut grid, ada);
    grid.succeed(follower);
    assert_eq!(grid.starts.len(), 4);
    grid.settle();
}

#[test]
fn a_failure_cancels_the_jobs_that_follow_it_also_if_a_crash_comes_between() {
    for crashes in [false, true] {
        let (mut grid, ada) = pair();
        let first = grid.submit(ada, Job::scripted(1, |_, _| (1.0, exit(1))));
        let second = grid.submit(ada, Job::of(1, 1.0).after(&[first]));
        let third = grid.submit(ada, Job::of(1, 1.0).after(&[second]));
        grid.finish(first);
        if crashes {
            restart(&mut grid, ada);
        }
        grid.finish(third);
        let reason = format!("it was to follow job {}, which failed", first.id);
        assert_eq!([second, third].map(|job| grid.end(job)), [Some(&(State::Cancelled, Some(reason))); 2]);
        assert_eq!(grid.starts.len(), 1);
    }
}

#[test]
fn a_growing_job_keeps_what_was_committed_across_a_crash_and_takes_a_repeated_batch_once() {
    let (mut grid, ada) = pair();
    let job = grid.submit(ada, Job::of(0, 10.0).growing(60.0));
    assert_eq!(grid.add(job, 1, &[&[], &[1]]), Ok(Added::Taken));
    grid.run_for(1.0);
    // The crash comes before this batch is on disk.
    assert_eq!(grid.add(job, 3, &[&[1, 2]]), Ok(Added::Taken));
    restart(&mut grid, ada);
    assert_eq!(grid.add(job, 1, &[&[], &[1]]), Ok(Added::Before));
    assert_eq!(grid.add(job, 3, &[&[1, 2]]), Ok(Added::Taken));
    grid.run_for(50.0);
    assert_eq!((grid.results(job).len(), grid.state(job)), (3, None));
    assert_eq!(grid.close(job.node, job.id), Some(Ok(())));
    assert!(grid.succeed(job) < 0.1);
    assert_eq!(started_tasks(&grid), [1, 2, 3]);
    grid.settle();
}

#[test]
fn a_failed_task_fails_its_dependants_unrun_and_a_retry_runs_them() {
    let (mut grid, ada) = pair();
    let is_mended = std::rc::Rc::new(std::cell::Cell::new(false));
    let mended = is_mended.clone();
    let script = move |_: &str, task| (1.0, exit((task == 1 && !mended.get()).into()));
    let job = grid.submit(ada, Job::scripted(0, script).growing(60.0));
    grid.add(job, 1, &[&[], &[], &[1], &[2, 3]]).unwrap();
    grid.close(job.node, job.id);
    grid.finish(job);
    let results: Vec<_> =
        grid.results(job).iter().map(|result| (result.succeeded, result.attempts)).collect();
    assert_eq!(results, [(false, 1), (true, 1), (false, 0), (false, 0)]);
    assert_eq!((grid.state(job), started_tasks(&grid)), (Some(State::Failed), vec![1, 2]));

    is_mended.set(true);
    restart(&mut grid, ada);
    assert_eq!(grid.retry_ended(job), Ok(3));
    grid.succeed(job);
    assert_eq!(started_tasks(&grid), [1, 2, 1, 3, 4]);
}

#[test]
fn an_abandoned_job_finishes_its_tasks_and_then_fails_even_across_a_restart() {
    let (mut grid, ada) = pair();
    let job = grid.submit(ada, Job::of(0, 100.0).growing(20.0));
    grid.add(job, 1, &[&[]]).unwrap();
    grid.run_for(21.0);
    restart(&mut grid, ada);
    assert_eq!(grid.add(job, 2, &[&[]]), Err(Refusal::Abandoned(job.id)));
    grid.finish(job);
    assert_eq!((grid.state(job), grid.results(job)[0].succeeded), (Some(State::Failed), true));
}
