//! Where a task goes after an attempt that came to nothing, and what its user is told.

use potluck_engine::barter::timing::RETRY_PATIENCE;
use potluck_proto::{Content, Ending, Outcome, State};

use crate::grid::*;

/// The broken seller is the cheapest, so a buyer likes it best.
fn with_sellers(good: &[&str]) -> (Grid, Node) {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    grid.peer_with("broken", 2, |spec| set_price(spec, 0.1));
    good.iter().for_each(|name| _ = grid.peer(name, 1));
    grid.run_for(5.0);
    (grid, ada)
}

fn ending_on_broken(count: u64, time: f64, outcome: Outcome) -> Job {
    Job::scripted(
        count,
        move |node, _| if node == "broken" { (time, outcome.clone()) } else { (2.0, exit(0)) },
    )
}

fn last_words(grid: &Grid, job: Submitted) -> String {
    grid.end(job).unwrap().1.clone().unwrap_or_default()
}

#[test]
fn a_retry_goes_to_another_machine() {
    for count in [1, 40] {
        let (mut grid, ada) = with_sellers(&["bob"]);
        let job = grid.submit(ada, ending_on_broken(count, 2.0, exit(1)).with(|terms| terms.tries = 2));
        grid.succeed(job);
        grid.settle();
    }
}

#[test]
fn a_task_that_fails_everywhere_still_gets_all_its_tries() {
    for (good, hosts) in [(&[][..], [1, 1, 1, 1]), (&["bob"], [1, 2, 1, 2])] {
        let (mut grid, ada) = with_sellers(good);
        let job = grid.submit(ada, Job::scripted(1, |_, _| (2.0, exit(1))).with(|terms| terms.tries = 4));
        assert!(grid.finish(job) < 12.0);
        assert_eq!((grid.state(job), grid.hosts(job, 1)), (Some(State::Failed), hosts.map(Node).into()));
    }
}

#[test]
fn a_retry_does_not_wait_long_for_a_machine_that_has_other_work() {
    let (mut grid, ada) = with_sellers(&["bob"]);
    grid.submit(Node(2), Job::of(1, 3000.0));
    let job = grid.submit(ada, ending_on_broken(1, 2.0, exit(1)).with(|terms| terms.tries = 2));
    assert!(grid.finish(job) < RETRY_PATIENCE.as_secs_f64() + 10.0);
    assert_eq!(grid.hosts(job, 1), [Node(1); 2]);
}

#[test]
fn a_guest_that_had_no_room_runs_elsewhere_with_no_retry() {
    for ending in [Ending::made_room_for_owner(), Ending::crowded_out(1 << 30, "memory")] {
        let (mut grid, ada) = with_sellers(&["bob"]);
        let job = grid.submit(ada, ending_on_broken(1, 2.0, Outcome::bare(ending)));
        grid.succeed(job);
        assert!(last_words(&grid, job).contains("tasks moved away from broken"));
        grid.settle();
    }
}

#[test]
fn a_guest_that_made_room_for_the_only_host_runs_there_later() {
    let (mut grid, ada) = with_sellers(&[]);
    let starts = std::cell::Cell::new(0);
    let script = move |_: &str, _| match starts.replace(starts.get() + 1) {
        0..10 => (1.0, Outcome::bare(Ending::made_room_for_owner())),
        _ => (1.0, exit(0)),
    };
    let job = grid.submit(ada, Job::scripted(1, script));
    grid.succeed(job);
}

#[test]
fn the_user_hears_why_tasks_moved() {
    let said =
        |status| Outcome { stderr: Content::Inline("first\nno \x1b licence\n".into()), ..exit(status) };
    for (outcome, cause) in [
        (missing("blast"), "blast: command not found"),
        (missing("libz.so.1"), "libz.so.1: shared library not found"),
        (said(127), "a task failed there with exit status 127 (no \\u{1b} licence)"),
        (exit(3), "a task failed there with exit status 3"),
        (Outcome::bare(Ending::HostFault("disk full".into())), "disk full"),
    ] {
        let (mut grid, ada) = with_sellers(&["bob"]);
        let job = grid.submit(ada, ending_on_broken(20, 0.01, outcome));
        grid.succeed(job);
        assert_eq!(last_words(&grid, job).trim(), format!("tasks moved away from broken: {cause}"));
    }
}

#[test]
fn without_copies_a_host_that_lacks_a_program_gets_no_more_tasks_and_the_user_is_told() {
    let (mut grid, ada) = with_sellers(&["bob"]);
    let got_by = Outcome { ending: Ending::Exited(0), ..missing("tool") };
    let job = grid.submit(ada, ending_on_broken(40, 0.01, got_by).with(|terms| terms.copies = false));
    grid.succeed(job);
    assert!(grid.starts.len() == 40 && grid.shares(job)["broken"] <= 4, "{:?}", grid.shares(job));
    assert!(last_words(&grid, job).contains("may be wrong: tool: command not found, first on broken"));
}

#[test]
fn the_user_hears_why_ranks_moved() {
    let (mut grid, ada) = with_sellers(&["bob"]);
    let job = grid.submit(ada, ending_on_broken(2, 0.01, missing("blast")).ranked(1));
    grid.succeed(job);
    assert_eq!(last_words(&grid, job).trim(), "tasks moved away from broken: blast: command not found");
}
