//! Many jobs that each have an order of their own.

use potluck_proto::{Amounts, Favours, JobTerms};

use crate::grid::*;

const MIB: u64 = 1 << 20;

fn seller_with_memory(grid: &mut Grid, name: &str) -> Node {
    grid.peer_with(name, 2, |spec| spec.set_resources(Amounts { memory: 1024 * MIB, ..Amounts::cpus(2) }))
}

/// The seconds and the messages that so many jobs of five tasks take on eight sellers.
fn cost_of(jobs: u64, change: fn(u64, &mut JobTerms)) -> (f64, u64) {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    (0..8).for_each(|number| _ = seller_with_memory(&mut grid, &format!("seller{number}")));
    grid.run_for(5.0);
    let before = grid.traffic.total();
    let jobs =
        Vec::from_iter((0..jobs).map(|job| grid.submit(ada, Job::of(5, 1.0).with(|it| change(job, it)))));
    let took = jobs.into_iter().map(|job| grid.succeed(job)).sum();
    (took, grid.traffic.total() - before)
}

#[test]
fn jobs_with_orders_of_their_own_keep_the_slots_busy_and_cost_messages_in_proportion() {
    let changes: [fn(u64, &mut JobTerms); 3] = [
        |_, terms| terms.budget = Some(Favours::try_from(1000.0).unwrap()),
        |_, terms| terms.deadline = Some(seconds(3600.0)),
        |job, terms| terms.needs.memory = (500 - job) * MIB,
    ];
    let (plain, _) = cost_of(240, |_, _| ());
    for change in changes {
        let [(_, few), (took, many)] = [60, 240].map(|jobs| cost_of(jobs, change));
        assert!(took < 1.1 * plain, "{took} s, against {plain} s");
        assert!(many < 6 * few, "{many} messages, against {few}");
    }
}

#[test]
fn a_small_job_behind_many_large_ones_takes_the_room_that_they_leave() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    let seller = seller_with_memory(&mut grid, "seller");
    grid.run_for(5.0);
    let all = grid.spec(seller).listing.lendable.memory;
    let needing = |memory: u64| Job::of(10, 100.0).with(|terms| terms.needs.memory = memory);
    (0..50).for_each(|job| _ = grid.submit(ada, needing(all / 4 * 3 + job)));
    let small = grid.submit(ada, needing(all / 8));
    grid.run_for(2.0);
    assert_eq!(grid.running(seller, small), 1);
}

#[test]
fn jobs_that_can_pay_only_a_cheap_seller_do_not_keep_a_later_one_from_a_dear_one() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 0);
    grid.peer("cheap", 1);
    let dear = grid.peer_with("dear", 1, |spec| set_price(spec, 2.0));
    grid.run_for(5.0);
    let with_price = |most: f64| {
        Job::of(10, 100.0)
            .with(|it| (it.max_price, it.budget) = (most.try_into().ok(), 5000.0.try_into().ok()))
    };
    (0..50).for_each(|_| _ = grid.submit(ada, with_price(1.0)));
    let rich = grid.submit(ada, with_price(2.0));
    grid.run_for(2.0);
    assert_eq!(grid.running(dear, rich), 1);
}
