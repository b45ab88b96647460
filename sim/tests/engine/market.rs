//! Prices, budgets, deadlines, accountants and finder's fees.

use potluck_proto::settings::{AccountantKind, Evolution};
use potluck_proto::{Favours, Outcome, State, Usage};
use potluck_sim::world::Kind;

use crate::grid::*;

fn favours(amount: f64) -> Option<Favours> {
    Some(amount.try_into().unwrap())
}

/// A buyer with no slots, a seller of two at price 1, and one of eight at price 2.
fn market() -> (Grid, [Node; 3]) {
    let mut grid = Grid::new(1);
    let nodes =
        [grid.peer("ada", 0), grid.peer_with("dear", 8, |spec| set_price(spec, 2.0)), grid.peer("cheap", 2)];
    grid.run_for(5.0);
    (grid, nodes)
}

#[test]
fn the_cheap_seller_is_preferred_and_the_dear_one_takes_the_rest() {
    let (mut grid, [ada, ..]) = market();
    let (small, large) = (Job::of(2, 5.0), Job::of(5, 5.0));
    for (job, shares) in [(small, vec![("cheap", 2)]), (large, vec![("cheap", 2), ("dear", 3)])] {
        let job = grid.submit(ada, job);
        grid.succeed(job);
        assert_eq!(Vec::from_iter(grid.shares(job)), shares);
    }
}

#[test]
fn an_unreliable_seller_loses_its_place() {
    let mut grid = Grid::new(1);
    let (ada, flaky) = (grid.peer("ada", 0), grid.peer("flaky", 4));
    let job = grid.submit(ada, Job::of(4, 10.0));
    grid.run_for(5.0);
    grid.kill(flaky);
    grid.peer_with("steady", 4, |spec| set_price(spec, 1.2));
    grid.succeed(job);
    grid.kill(ada);
    [flaky, ada].into_iter().for_each(|node| grid.start(node));
    grid.run_for(10.0);
    let job = grid.submit(ada, Job::of(4, 10.0));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("steady", 4)].into());
}

#[test]
fn a_job_never_pays_above_its_price_and_says_why_it_waits() {
    let (mut grid, [ada, _, cheap]) = market();
    let job = grid.submit(ada, Job::of(6, 1.0).with(|terms| terms.max_price = favours(0.5)));
    grid.run_for(10.0);
    assert!(grid.starts.is_empty() && grid.notices(job).contains("over the --max-price of 0.5"));
    grid.reconfigure(cheap, |spec| set_price(spec, 0.5));
    grid.succeed(job);
    assert_eq!(grid.cost(job), 3.0);
}

#[test]
fn a_new_price_applies_to_new_tasks_only() {
    let (mut grid, [ada, _, cheap]) = market();
    let job = grid.submit(ada, Job::of(4, 10.0).requiring("name = cheap"));
    grid.run_for(5.0);
    grid.reconfigure(cheap, |spec| set_price(spec, 1.5));
    grid.succeed(job);
    assert_eq!((grid.cost(job), grid.starts.len()), (20.0 + 30.0, 4));
}

#[test]
fn a_budget_is_never_exceeded_and_the_job_says_that_it_ran_out() {
    for (budget, time, least_done) in [(25.0, 2.0, 8), (5.0, 100.0, 0), (0.0, 1.0, 0)] {
        let (mut grid, [ada, ..]) = market();
        let job = grid.submit(ada, Job::of(100, time).with(|terms| terms.budget = favours(budget)));
        grid.finish(job);
        grid.settle();
        let (state, reason) = grid.end(job).cloned().unwrap();
        assert!(state == State::Failed && reason.unwrap().contains("--budget"));
        assert!(
            grid.cost(job) <= budget && grid.results(job).len() >= least_done,
            "{}",
            grid.results(job).len()
        );
    }
}

#[test]
fn with_its_budget_spent_a_job_goes_on_at_home() {
    let mut grid = Grid::new(1);
    let ada = grid.peer("ada", 1);
    grid.peer("bob", 4);
    let job = grid.submit(ada, Job::of(30, 1.0).with(|terms| terms.budget = favours(5.5)));
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("ada", 25), ("bob", 5)].into());
}

#[test]
fn a_deadline_buys_dear_slots_only_when_it_must() {
    for (deadline, uses_dear) in [(300.0, false), (60.0, true)] {
        let (mut grid, [ada, ..]) = market();
        let job = grid.submit(ada, Job::of(40, 5.0).with(|terms| terms.deadline = Some(seconds(deadline))));
        assert!(grid.succeed(job) < deadline);
        assert_eq!(grid.shares(job).contains_key("dear"), uses_dear);
    }
}

#[test]
fn a_job_that_will_miss_its_deadline_says_so_early_and_goes_on() {
    let (mut grid, [ada, ..]) = market();
    let job = grid.submit(ada, Job::of(400, 5.0).with(|terms| terms.deadline = Some(seconds(60.0))));
    grid.run_for(10.0);
    assert!(grid.notices(job).contains("miss its deadline"));
    grid.succeed(job);
}

/// What the seller earns for each task, when tasks take one second at home.
fn earnings(accountant: AccountantKind, time: f64, claim: Usage) -> f64 {
    let mut grid = Grid::new(1);
    let ada = grid
        .peer_with("ada", 1, |spec| _ = spec.settings.barter.accountants.insert("bob".into(), accountant));
    let bob = grid.peer("bob", 1);
    let script = move |node: &str, _| {
        if node == "bob" { (time, Outcome { usage: claim, ..exit(0) }) } else { (1.0, exit(0)) }
    };
    let job = grid.submit(ada, Job::scripted(100, script).with(|terms| terms.copies = false));
    grid.succeed(job);
    grid.settle();
    (grid.account(bob, ada).earned.work.as_f64() / grid.shares(job)["bob"] as f64 * 10.0).round() / 10.0
}

#[test]
fn each_accountant_values_the_same_work_its_own_way() {
    let honest = Usage { cpu: seconds(0.5), ..Usage::default() };
    assert_eq!(earnings(AccountantKind::Time, 3.0, honest), 3.0);
    assert_eq!(earnings(AccountantKind::Perfect, 3.0, honest), 0.5);
    assert_eq!(earnings(AccountantKind::RelativePower, 3.0, honest), 1.0);
}

#[test]
fn inflated_claims_gain_nothing() {
    let inflated = Usage { wall: seconds(1e6), cpu: seconds(1e6), ..Usage::default() };
    for accountant in [AccountantKind::Time, AccountantKind::Perfect, AccountantKind::RelativePower] {
        assert_eq!(earnings(accountant, 1.0, inflated), 1.0);
    }
}

#[test]
fn the_nodes_on_the_path_share_one_fee_and_a_direct_sale_has_none() {
    let mut grid = Grid::new(1);
    let sparse = |spec: &mut Spec| {
        (spec.settings.discovery.neighbours, spec.settings.discovery.evolution) = (1, Evolution::None)
    };
    let nodes: Vec<Node> = (0..14).map(|index| grid.peer_with(&format!("n{index}"), 1, sparse)).collect();
    grid.run_for(30.0);
    let (buyer, mut longest_path) = (nodes[13], 0);
    for (index, &seller) in nodes[..13].iter().enumerate() {
        let fees = |grid: &Grid| {
            nodes.iter().map(|&node| grid.account(node, buyer).earned.fees.0).collect::<Vec<_>>()
        };
        let before = fees(&grid);
        let neighbours = grid.engine(buyer).unwrap().as_peer().unwrap().discovery().neighbours();
        let job = grid.submit(buyer, Job::of(1, 60.0).requiring(&format!("name = n{index}")));
        grid.succeed(job);
        grid.settle();
        let shares: Vec<u64> = fees(&grid)
            .iter()
            .zip(before)
            .map(|(after, before)| after - before)
            .filter(|share| *share > 0)
            .collect();
        let expected = if neighbours.iter().any(|card| card.id == grid.id(seller)) { 0 } else { 1_200_000 };
        assert!(shares.iter().sum::<u64>().abs_diff(expected) <= shares.len() as u64, "{shares:?}");
        assert!(shares.iter().all(|share| *share == shares[0]));
        longest_path = longest_path.max(shares.len());
    }
    assert!(longest_path >= 2);
}

#[test]
fn a_job_reaches_more_sellers_than_a_first_search_lists_only_if_it_needs_them() {
    for has_index in [true, false] {
        let mut grid = Grid::new(1);
        grid.has_services = has_index;
        let ada = grid.peer("ada", 0);
        for number in 0..200 {
            grid.peer(&format!("seller{number}"), 1);
            grid.run_for(0.01);
        }
        grid.run_for(20.0);
        let before = grid.traffic.of(&[Kind::Query]);
        grid.submit(ada, Job::of(1, 10.0));
        grid.run_for(45.0);
        assert!(!has_index || grid.traffic.of(&[Kind::Query]) - before < 200);
        let wide = grid.submit(ada, Job::of(200, 1000.0));
        grid.run_for(1.5);
        assert_eq!(grid.processes_of(wide), 200, "with the index: {has_index}");
    }
}
