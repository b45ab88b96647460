//! `--halt` among several machines.

use potluck_proto::{Halt, State};

use crate::grid::*;

#[test]
fn a_job_that_halts_keeps_the_failures_that_were_in_doubt_on_other_machines() {
    for now in [true, false] {
        let mut grid = Grid::new(1);
        let ada = grid.peer("ada", 0);
        grid.peer("bob", 1);
        grid.peer("cy", 1);
        grid.run_for(5.0);
        let script = |node: &str, _| if node == "bob" { (0.1, exit(1)) } else { (0.25, exit(0)) };
        let halt = Some(Halt { now, counts: Some(State::Succeeded), after: 1 });
        let job = grid.submit(ada, Job::scripted(50, script).with(|terms| terms.halt = halt));
        grid.finish(job);
        assert_eq!(grid.state(job), Some(State::Cancelled));
        assert!(grid.results(job).iter().filter(|result| !result.succeeded).count() >= 2);
        grid.settle();
    }
}
