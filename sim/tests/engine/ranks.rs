//! Jobs whose tasks run together.

use potluck_engine::barter::Input;
use potluck_proto::State;
use potluck_proto::settings::Workers;
use rand::RngExt;

use crate::grid::*;

/// A submitter with no CPUs, and sellers with these.
fn grid_of<const N: usize>(cpus: [u32; N]) -> (Grid, Node, [Node; N]) {
    let mut grid = Grid::new(1);
    let home = grid.peer("home", 0);
    let allow_network = |spec: &mut Spec| spec.listing.network = true;
    let sellers = std::array::from_fn(|n| grid.peer_with(&format!("seller{n}"), cpus[n], allow_network));
    grid.run_for(5.0);
    (grid, home, sellers)
}

fn start(grid: &mut Grid, node: Node, job: Job, processes: usize) -> Submitted {
    let job = grid.submit(node, job);
    grid.run_until("the ranks to start", |grid| grid.processes_of(job) == processes);
    grid.run_for(0.1);
    job
}

/// The node's first process begins to speak PMI.
fn start_mpi(grid: &mut Grid, job: Submitted, node: Node) {
    let launch = &grid.processes(node)[0].launch;
    let (attempt, has_network) = (launch.attempt, launch.network || !launch.guest);
    grid.input(job.node, Input::Mpi { attempt, has_network });
}

fn reason(grid: &Grid, job: Submitted) -> String {
    assert_eq!(grid.state(job), Some(State::Failed));
    grid.end(job).cloned().unwrap().1.unwrap()
}

#[test]
fn no_rank_starts_until_all_have_slots() {
    let (mut grid, home, [_, _, busy]) = grid_of([1, 1, 1]);
    grid.submit(busy, Job::of(1, 100.0));
    let job = grid.submit(home, Job::of(4, 10.0).ranked(1));
    assert!(grid.run_until("a rank to start", |grid| grid.processes_of(job) > 0) > 100.0);
    grid.run_for(0.01);
    assert_eq!((grid.processes_of(job), grid.hosts(job, 1)), (4, vec![home]));
    grid.succeed(job);
    assert_eq!(grid.cost(job).round(), 30.0);
    grid.settle();
}

#[test]
fn rank_0_takes_no_slot_and_no_rank_preempts() {
    let (mut grid, guest, [owner, other]) = grid_of([1, 1]);
    let guests = start(&mut grid, guest, Job::of(2, 50.0), 2);
    let alone = grid.submit(owner, Job::of(1, 1.0).ranked(1));
    assert!(grid.succeed(alone) < 1.1);
    let job = grid.submit(owner, Job::of(3, 1.0).ranked(1));
    grid.run_for(40.0);
    assert_eq!((grid.running(owner, guests), grid.running(other, guests), grid.processes_of(job)), (1, 1, 0));
    grid.succeed(job);
}

#[test]
fn a_job_too_large_for_the_grid_holds_nothing_and_starts_when_the_grid_grows() {
    let (mut grid, home, [seller]) = grid_of([2]);
    let job = grid.submit(home, Job::of(4, 1.0).ranked(1));
    let small = grid.submit(home, Job::of(3, 1.0).ranked(1));
    assert!(grid.succeed(small) < 2.0);
    for _ in 0..100 {
        grid.run_for(0.3);
        assert!(grid.barter(seller).holdings().is_empty());
    }
    assert_eq!(grid.notices(job), "its ranks need 3 slots at once, and the nodes that suit it have 2");
    grid.reconfigure(home, |spec| spec.listing.total.cpus = 1);
    assert!(grid.succeed(job) < 2.0);
    let job = grid.submit(home, Job::of(5, 1.0).ranked(1));
    grid.run_for(30.0);
    grid.peer("late", 1);
    grid.succeed(job);
}

#[test]
fn preempting_a_rank_requeues_the_whole_job_and_uses_no_retry() {
    let (mut grid, home, [owner, _]) = grid_of([1, 1]);
    let job = start(&mut grid, home, Job::of(3, 100.0).ranked(1), 3);
    start_mpi(&mut grid, job, owner);
    let own = grid.submit(owner, Job::of(1, 20.0));
    assert_eq!(grid.running(owner, own), 1);
    grid.run_for(0.1);
    assert_eq!((grid.processes_of(job), grid.processes(owner).len()), (0, 1));
    grid.succeed(job);
    assert!(grid.results(job).iter().all(|result| result.attempts == 2));
}

#[test]
fn a_failing_rank_stops_the_rest_and_the_whole_job_is_retried() {
    let (mut grid, home, _) = grid_of([1, 1, 1]);
    let script =
        |_: &str, task| [(100.0, exit(0)), (1.0, exit(0)), (2.0, exit(3))][task as usize - 1].clone();
    let job = grid.submit(home, Job::scripted(3, script).ranked(1).with(|terms| terms.tries = 2));
    assert!(grid.finish(job) < 6.0);
    assert!(reason(&grid, job).starts_with("rank 2 failed on seller"));
    assert!(grid.results(job).iter().all(|result| !result.succeeded && result.attempts == 2));
    assert_eq!((grid.results(job).len(), grid.starts.len()), (3, 6));
    grid.settle();
}

#[test]
fn a_lost_rank_restarts_the_job_and_costs_a_retry_only_with_mpi() {
    for (mpi, tries, state) in
        [(false, 1, State::Succeeded), (true, 2, State::Succeeded), (true, 1, State::Failed)]
    {
        let (mut grid, home, _) = grid_of([1, 1, 1]);
        let job = start(&mut grid, home, Job::of(3, 60.0).ranked(1).with(|terms| terms.tries = tries), 3);
        if mpi {
            start_mpi(&mut grid, job, home);
        }
        let host = grid.hosts(job, 3)[0];
        grid.kill(host);
        grid.finish(job);
        assert_eq!(grid.state(job), Some(state));
        assert_eq!(grid.hosts(job, 1).len(), if state == State::Failed { 1 } else { 2 });
        assert!(state != State::Failed || reason(&grid, job).starts_with("rank 2 was lost"));
    }
}

#[test]
fn a_node_that_lacks_the_program_is_left_out_while_there_are_others() {
    let script = |node: &str, _| if node == "seller0" { (0.1, missing("sort")) } else { (1.0, exit(0)) };
    let (mut grid, home, [lacking, other]) = grid_of([2, 2]);
    grid.reconfigure(other, |spec| set_price(spec, 1.5));
    let job = grid.submit(home, Job::scripted(3, script).ranked(1));
    grid.succeed(job);
    assert_eq!(grid.hosts(job, 2), [lacking, other]);
    let job = grid.submit(home, Job::scripted(4, script).ranked(1));
    grid.finish(job);
    assert!(reason(&grid, job).ends_with("failed on seller0: sort: command not found"));
}

#[test]
fn replicas_of_a_rank_are_on_different_nodes_and_one_is_enough() {
    let (mut grid, home, [first, second]) = grid_of([8, 3]);
    let job = start(&mut grid, home, Job::of(4, 60.0).ranked(2), 7);
    assert_eq!((grid.running(first, job), grid.running(second, job)), (3, 3));
    assert!((2..=4).all(|task| grid.hosts(job, task)[0] != grid.hosts(job, task)[1]));
    grid.kill(first);
    assert!(grid.succeed(job) < 60.0);
    assert_eq!(grid.starts.len(), 7);
}

#[test]
fn an_mpi_job_moves_to_nodes_that_allow_the_network_and_drops_its_replicas() {
    let (mut grid, home, [closed, open]) = grid_of([2, 2]);
    grid.reconfigure(closed, |spec| spec.listing.network = false);
    let job = start(&mut grid, home, Job::of(3, 60.0).ranked(2), 5);
    assert_eq!([closed, open].map(|node| grid.processes(node)[0].launch.network), [false, true]);
    grid.input(open, Input::Pause(true));
    start_mpi(&mut grid, job, closed);
    grid.run_for(10.0);
    assert!(grid.notices(job).contains("[lend] network"), "{}", grid.notices(job));
    grid.input(open, Input::Pause(false));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("home", 1), ("seller1", 2)].into());
}

#[test]
fn ranks_run_on_a_sites_workers() {
    let (mut grid, home, [site]) = grid_of([0]);
    grid.reconfigure(site, |spec| spec.settings.barter.workers = Workers::Any);
    for name in ["w1", "w2"] {
        grid.peer_with(name, 1, |spec| spec.site = Some(site));
    }
    let job = grid.submit(home, Job::of(3, 1.0).ranked(1));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("home", 1), ("w1", 1), ("w2", 1)].into());
}

#[test]
fn a_restarted_submitter_ends_the_old_ranks_and_starts_them_all_again() {
    let (mut grid, home, _) = grid_of([1, 1]);
    let job = start(&mut grid, home, Job::of(3, 60.0).ranked(1), 3);
    grid.run_for(30.0);
    grid.kill(home);
    grid.start(home);
    assert!((60.0..70.0).contains(&grid.succeed(job)));
    assert!((1..=3).all(|task| grid.hosts(job, task).len() == 2));
}

#[test]
fn a_job_stops_at_its_budget() {
    let (mut grid, home, _) = grid_of([2]);
    let budget = Some(20.0.try_into().unwrap());
    let job = grid.submit(home, Job::of(3, 100.0).ranked(1).with(|terms| terms.budget = budget));
    assert!(grid.finish(job) < 11.0);
    grid.run_for(1.0);
    assert!(reason(&grid, job).contains("--budget") && (19.5..=20.0).contains(&grid.cost(job)));
}

#[test]
fn an_endless_bag_of_long_tasks_does_not_starve_a_gang() {
    let (mut grid, home, _) = grid_of([2, 2, 2]);
    let rival = grid.peer("rival", 0);
    let bag = grid.submit(rival, Job::scripted(100_000, |_, task| (60.0 + (task * 7 % 50) as f64, exit(0))));
    grid.run_for(200.0);
    let job = grid.submit(home, Job::of(4, 10.0).ranked(1));
    assert!(grid.succeed(job) < 900.0);
    assert_eq!(grid.state(bag), None);
}

#[test]
fn eight_nodes_each_submit_five_jobs_of_four_ranks_at_once() {
    for seed in 0..12 {
        let mut grid = Grid::new(seed);
        let cpus = 1 + seed as u32 % 2;
        let nodes: Vec<Node> = (0..8).map(|n| grid.peer(&format!("node{n}"), cpus)).collect();
        grid.run_for(5.0);
        grid.links.latency = seconds(grid.rng.random_range(0.0001..0.02));
        let each = nodes.iter().flat_map(|&node| [node; 5]);
        let jobs: Vec<_> = each.map(|node| grid.submit(node, Job::of(4, 5.0).ranked(1))).collect();
        let took: f64 = jobs.iter().map(|&job| grid.succeed(job)).sum();
        let ideal = 5.0 * 40u32.div_ceil(8 * cpus / 3) as f64;
        println!("seed {seed}: {took:.0} s, against {ideal} s");
        assert!(took < 1.2 * ideal);
        assert_eq!(grid.starts.len(), 160, "a job started without all its ranks");
        grid.settle();
    }
}

/// A gang holds the free seller's two CPUs, and waits for those of one whose owner has a long task. Its turns have grown long.
fn with_waiting_gang() -> (Grid, [Submitted; 2], Node, Node) {
    let (mut grid, home, [free, busy]) = grid_of([2, 1]);
    let other = grid.peer("other", 0);
    let blocker = grid.submit(busy, Job::of(1, 1000.0));
    let gang = grid.submit(home, Job::of(4, 10.0).ranked(1));
    let mut held_for = 0;
    while held_for < 40 {
        grid.run_for(0.25);
        held_for = if grid.barter(free).cpus().lent == 2 { held_for + 1 } else { 0 };
    }
    (grid, [gang, blocker], free, other)
}

#[test]
fn other_tasks_use_the_slots_that_a_waiting_gang_holds() {
    let (mut grid, [gang, _], free, other) = with_waiting_gang();
    let job = grid.submit(other, Job::of(8, 0.5));
    assert!(grid.succeed(job) < 3.0);
    let holdings = grid.barter(free).holdings();
    assert!(holdings.iter().any(|holding| holding.slots == 2 && holding.running == 0), "{holdings:?}");
    grid.succeed(gang);
    grid.settle();
}

#[test]
fn a_task_in_a_gangs_slot_is_suspended_when_the_rank_comes_and_loses_nothing() {
    let (mut grid, [gang, blocker], free, other) = with_waiting_gang();
    let job = start(&mut grid, other, Job::of(2, 100.0).with(|terms| terms.copies = false), 2);
    grid.cancel(blocker);
    assert!(grid.run_until("the ranks to start", |grid| grid.processes_of(gang) == 4) < 0.1);
    assert_eq!((grid.running(free, gang), grid.running(free, job)), (2, 0));
    grid.succeed(gang);
    assert!(grid.succeed(job) < 101.0);
    grid.settle();
}

#[test]
fn ranks_go_to_the_fastest_of_the_free_machines() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        let home = grid.peer("home", 0);
        let sellers = [1200, 3600, 1200, 3600, 1200]
            .map(|speed| grid.peer_with("seller", 1, |spec| spec.listing.speed_mhz = speed));
        grid.run_for(5.0);
        let job = start(&mut grid, home, Job::of(3, 10.0).ranked(1), 3);
        assert_eq!(sellers.map(|seller| grid.running(seller, job)), [0, 1, 0, 1, 0]);
    }
}
