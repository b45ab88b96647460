//! Nodes of different releases in one grid. One whose listing has no features stands for release 0.1.0.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use potluck_proto::message::terms::SignedTerms;
use potluck_proto::message::trade::{Contract, Request};
use potluck_proto::message::{SignedRequest, TradeMessage};
use potluck_proto::settings::Workers;
use potluck_proto::{Features, Message, State};

use crate::grid::*;

const RELEASED: &[&str] = &[];
const CURRENT: &[&str] = &["signed-terms"];
const LATER: &[&str] = &["signed-terms", "views"];

fn set_features(spec: &mut Spec, names: &[&str]) {
    spec.listing.set_features(&Features::from_names(names).unwrap());
}

fn peer(grid: &mut Grid, name: &str, cpus: u32, features: &[&str]) -> Node {
    grid.peer_with(name, cpus, |spec| {
        spec.settings.barter.workers = Workers::Any;
        set_features(spec, features);
    })
}

fn worker(grid: &mut Grid, name: &str, site: Node, features: &[&str]) -> Node {
    grid.peer_with(name, 1, |spec| {
        spec.site = Some(site);
        set_features(spec, features);
    })
}

fn restart_with(grid: &mut Grid, node: Node, features: &[&str]) {
    grid.reconfigure(node, |spec| set_features(spec, features));
    grid.kill(node);
    grid.start(node);
}

fn views() -> Features {
    Features::from_names(["views"]).unwrap()
}

fn requiring_views(mut job: Job) -> Job {
    job.features.required = views();
    job
}

fn wanting_views(mut job: Job) -> Job {
    job.features.optional = views();
    job
}

fn hosts(grid: &Grid, job: Submitted) -> Vec<&str> {
    grid.shares(job).into_keys().collect()
}

#[test]
fn contracts_are_signed_as_sent_only_between_nodes_that_both_can() {
    let mut grid = Grid::new(1);
    let [new_buyer, old_buyer] =
        [("ada", CURRENT), ("bob", RELEASED)].map(|(name, has)| peer(&mut grid, name, 0, has));
    let [new_seller, old_seller] =
        [("cy", CURRENT), ("di", RELEASED)].map(|(name, has)| peer(&mut grid, name, 1, has));
    let requests = Rc::<RefCell<BTreeSet<_>>>::default();
    let log = requests.clone();
    grid.tap = Some(Box::new(move |from, to, message| {
        match message {
            Message::SignedRequest(_) => log.borrow_mut().insert((from, to, "as sent")),
            Message::Trade(TradeMessage::Request(_)) => log.borrow_mut().insert((from, to, "plain")),
            _ => false,
        };
        true
    }));
    for buyer in [new_buyer, old_buyer] {
        let job = grid.submit(buyer, Job::of(6, 10.0));
        grid.succeed(job);
        assert_eq!(hosts(&grid, job), ["cy", "di"]);
        assert_eq!(grid.end(job), Some(&(State::Succeeded, None)));
    }
    grid.settle();
    let expected = [
        (new_buyer, new_seller, "as sent"),
        (new_buyer, old_seller, "plain"),
        (old_buyer, new_seller, "plain"),
        (old_buyer, old_seller, "plain"),
    ];
    assert_eq!(requests.take(), expected.into());
}

#[test]
fn tasks_go_only_to_machines_that_have_the_features_as_their_peers_do() {
    let mut grid = Grid::new(1);
    let ada = peer(&mut grid, "ada", 1, CURRENT);
    peer(&mut grid, "released", 1, RELEASED);
    peer(&mut grid, "later", 1, LATER);
    for (name, has) in [("old", RELEASED), ("new", LATER)] {
        let site = peer(&mut grid, &format!("{name} site"), 0, has);
        worker(&mut grid, &format!("old in {name}"), site, RELEASED);
        worker(&mut grid, &format!("new in {name}"), site, LATER);
    }
    grid.run_for(5.0);
    let job = grid.submit(ada, requiring_views(Job::of(30, 1.0)));
    grid.succeed(job);
    assert_eq!(hosts(&grid, job), ["later", "new in new"]);

    let plain = grid.submit(ada, Job::of(70, 1.0));
    grid.succeed(plain);
    assert_eq!(hosts(&grid, plain).len(), 7);
}

#[test]
fn a_peers_own_tasks_pass_over_its_workers_that_lack_a_feature() {
    let mut grid = Grid::new(1);
    let ada = peer(&mut grid, "ada", 0, LATER);
    worker(&mut grid, "old", ada, RELEASED);
    worker(&mut grid, "new", ada, LATER);
    grid.run_for(5.0);
    let job = grid.submit(ada, requiring_views(Job::of(6, 1.0)));
    grid.succeed(job);
    assert_eq!(hosts(&grid, job), ["new"]);
}

#[test]
fn why_names_the_hosts_that_must_upgrade_and_the_job_runs_once_one_has() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (peer(&mut grid, "ada", 1, CURRENT), peer(&mut grid, "bob", 1, RELEASED));
    let site = peer(&mut grid, "site", 0, LATER);
    worker(&mut grid, "w1", site, CURRENT);
    let job = grid.submit(ada, requiring_views(Job::of(2, 1.0)));
    grid.run_for(30.0);
    assert!(grid.starts.is_empty());
    assert_eq!(grid.notices(job), "waiting for a node that can run its tasks and has the feature `views`");
    assert_eq!(grid.obstacles(job, ada), "it lacks the feature `views`; upgrade Potluck on ada");
    assert_eq!(grid.obstacles(job, bob), "it lacks the feature `views`; upgrade Potluck on bob");
    assert_eq!(
        grid.obstacles(job, site),
        "it lacks the feature `views`; upgrade Potluck on w1, or on its site's peer site"
    );

    restart_with(&mut grid, bob, LATER);
    assert!(grid.succeed(job) < 30.0);
    assert_eq!(hosts(&grid, job), ["bob"]);
}

#[test]
fn a_seller_grants_no_slot_for_tasks_that_it_cannot_run_whatever_its_buyer_believes() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (peer(&mut grid, "ada", 0, LATER), peer(&mut grid, "bob", 1, CURRENT));
    let (key, buyer, seller) = (grid.key(ada).clone(), grid.id(ada), grid.id(bob));
    let grants = Rc::<RefCell<BTreeSet<_>>>::default();
    let log = grants.clone();
    // The buyer picks the seller for a plain job, and the terms are then made to require more.
    grid.tap = Some(Box::new(move |_, _, message| {
        match message {
            Message::SignedRequest(signed) => {
                let (request, _) = signed.open(buyer, seller).unwrap();
                let Request { id, ref order, price, serial, .. } = request;
                let contract = Contract { buyer, seller, life: serial.life, id, order, price };
                **signed = SignedRequest::new(&request, SignedTerms::new(&contract, &views(), &key));
            }
            Message::Trade(TradeMessage::Grant(grant)) => {
                _ = log.borrow_mut().insert((grant.slots, grant.capacity))
            }
            _ => {}
        }
        true
    }));
    grid.submit(ada, Job::of(1, 1.0));
    grid.run_for(20.0);
    assert_eq!(grants.take(), [(0, 0)].into());
    assert!(grid.starts.is_empty());
}

#[test]
fn an_optional_feature_rules_no_host_out_and_its_loss_is_told_during_the_job_and_after() {
    let mut grid = Grid::new(1);
    let ada = peer(&mut grid, "ada", 1, LATER);
    peer(&mut grid, "later", 1, LATER);
    let job = grid.submit(ada, wanting_views(Job::of(8, 1.0)));
    grid.succeed(job);
    assert_eq!(hosts(&grid, job), ["ada", "later"]);
    assert_eq!(grid.end(job), Some(&(State::Succeeded, None)));

    peer(&mut grid, "released", 1, RELEASED);
    let notice = "some tasks ran without the feature `views`, first on released; upgrade Potluck there";
    let job = grid.submit(ada, wanting_views(Job::of(60, 1.0)));
    grid.run_until("a result from the released host", |grid| hosts(grid, job).contains(&"released"));
    assert_eq!(grid.notices(job), notice);
    grid.succeed(job);
    assert_eq!(grid.end(job), Some(&(State::Succeeded, Some(notice.into()))));
}

#[test]
fn a_released_worker_of_the_submitters_own_site_is_told_of_too() {
    let mut grid = Grid::new(1);
    let ada = peer(&mut grid, "ada", 0, LATER);
    worker(&mut grid, "w1", ada, RELEASED);
    let job = grid.submit(ada, wanting_views(Job::of(1, 1.0)));
    grid.succeed(job);
    assert!(grid.end(job).unwrap().1.as_ref().unwrap().contains("first on w1"));
}

#[test]
fn a_job_outlasts_its_sellers_return_to_the_release_and_its_upgrade() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (peer(&mut grid, "ada", 0, CURRENT), peer(&mut grid, "bob", 1, CURRENT));
    let job = grid.submit(ada, Job::of(60, 1.0));
    grid.run_for(20.0);
    // As the network does for a peer that has not named the feature.
    grid.tap = Some(Box::new(|_, _, message| message.feature().is_none()));
    restart_with(&mut grid, bob, RELEASED);
    let before = grid.results(job).len();
    assert!(grid.run_until("more results", |grid| grid.results(job).len() > before + 5) < 30.0);

    grid.tap = None;
    restart_with(&mut grid, bob, CURRENT);
    grid.succeed(job);
    grid.settle();
}

#[test]
fn a_result_from_a_seller_that_was_given_up_is_not_taken_for_an_older_releases() {
    let mut grid = Grid::new(1);
    let (ada, bob) = (peer(&mut grid, "ada", 0, LATER), peer(&mut grid, "bob", 1, LATER));
    let job = grid.submit(ada, wanting_views(Job::of(1, 20.0)));
    grid.run_until("the task to start", |grid| grid.running(bob, job) == 1);
    grid.tap = Some(Box::new(|_, _, _| false));
    grid.run_for(30.0);
    // No new offer comes before the result does.
    grid.tap = Some(Box::new(|_, _, message| !matches!(message, Message::Discovery(_))));
    grid.succeed(job);
    let remarks = grid.end(job).unwrap().1.as_deref().unwrap().trim();
    assert_eq!((grid.starts.len(), remarks), (1, "tasks moved away from bob: it stopped answering"));
}
