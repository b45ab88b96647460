//! The owner's terms for single members, and evictions.

use potluck_engine::barter::{Input, LendingTerms, MemberTerms};
use potluck_proto::limits::EVICTION_PAUSE;
use potluck_proto::settings::Workers;

use crate::grid::*;

fn cpus(cpus: u32) -> MemberTerms {
    MemberTerms { cpus: Some(cpus), network: None }
}

fn lend(grid: &mut Grid, host: Node, member: Node, terms: MemberTerms, others: MemberTerms) {
    let members = [(grid.id(member), terms)].into();
    grid.input(host, Input::Lend(LendingTerms { members, others }));
}

#[test]
fn a_member_holds_no_more_than_its_terms_over_all_its_jobs_and_keys_and_the_others_share_theirs() {
    let mut grid = Grid::new(1);
    let host = grid.peer("host", 8);
    let [bob, bobs_run, cy, dee] = ["bob", "bobs-run", "cy", "dee"].map(|name| grid.peer(name, 0));
    let (key, member) = (grid.id(bobs_run), grid.id(bob));
    grid.input(host, Input::Passing { key, member });
    lend(&mut grid, host, bob, cpus(3), cpus(2));
    let first = grid.submit(bob, Job::of(9, 100.0));
    grid.run_for(5.0);
    let urgent = grid.submit(bob, Job::of(9, 100.0).with(|terms| terms.priority = 5));
    let [passing, cys, dees] = [bobs_run, cy, dee].map(|node| grid.submit(node, Job::of(9, 100.0)));
    for _ in 0..30 {
        grid.run_for(7.0);
        let running = |jobs: &[Submitted]| jobs.iter().map(|job| grid.running(host, *job)).sum::<usize>();
        assert_eq!((running(&[first, urgent, passing]), running(&[cys, dees])), (3, 2));
    }
}

#[test]
fn only_the_member_who_is_allowed_the_network_gets_it() {
    let mut grid = Grid::new(1);
    let host = grid.peer_with("host", 2, |spec| spec.listing.network = true);
    let [bob, cy] = ["bob", "cy"].map(|name| grid.peer(name, 0));
    let network = |allowed| MemberTerms { cpus: None, network: Some(allowed) };
    lend(&mut grid, host, bob, network(true), network(false));
    let [bobs, cys] =
        [bob, cy].map(|node| grid.submit(node, Job::of(1, 1.0).with(|terms| terms.network = true)));
    let plain = grid.submit(cy, Job::of(1, 1.0));
    grid.run_for(30.0);
    assert_eq!([bobs, cys, plain].map(|job| grid.results(job).len()), [1, 0, 1]);
    lend(&mut grid, host, cy, network(true), network(false));
    grid.succeed(cys);
}

#[test]
fn an_evicted_task_goes_elsewhere_or_comes_back_after_a_pause_and_uses_no_retry() {
    for is_worker in [false, true] {
        let mut grid = Grid::new(1);
        let ada = grid.peer("ada", 0);
        let site = grid.peer_with("site", if is_worker { 0 } else { 3 }, |spec| {
            spec.settings.barter.workers = Workers::Any
        });
        let host = if is_worker { grid.peer_with("worker", 3, |spec| spec.site = Some(site)) } else { site };
        let job = grid.submit(ada, Job::of(2, 200.0).with(|terms| terms.copies = false));
        grid.run_until("both to start", |grid| grid.running(host, job) == 2);
        let evict_one = |grid: &mut Grid| {
            let run = potluck_sim::world::World::processes(grid, host).next().unwrap().0;
            grid.input(host, Input::EvictRun(run));
            grid.run_for(EVICTION_PAUSE.as_secs_f64() - 1.0);
            assert_eq!(grid.running(host, job), 1, "on a worker: {is_worker}");
        };
        evict_one(&mut grid);
        grid.run_for(10.0);
        assert_eq!(grid.running(host, job), 2);

        let other = grid.peer("other", 2);
        evict_one(&mut grid);
        assert_eq!(grid.running(other, job), 1);
        let member = grid.id(ada);
        grid.input(host, Input::EvictMember(member));
        grid.succeed(job);
        assert_eq!(grid.shares(job), [("other", 2)].into());
    }
}

#[test]
fn why_names_a_host_that_is_full_until_it_runs_one_of_the_jobs_tasks() {
    let mut grid = Grid::new(1);
    let (host, ada) = (grid.peer("host", 1), grid.peer("ada", 0));
    let own = grid.submit(host, Job::of(1, 100.0));
    let job = grid.submit(ada, Job::of(2, 100.0));
    grid.run_for(20.0);
    assert_eq!(grid.obstacles(job, host), "it has no slot free for them now");
    grid.succeed(own);
    grid.run_until("the guest to start", |grid| grid.running(host, job) == 1);
    assert_eq!(grid.obstacles(job, host), "");
}
