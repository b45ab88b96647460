//! A closed grid: how an expulsion spreads, and what it ends.

use std::cell::Cell;
use std::rc::Rc;

use potluck_engine::Input;
use potluck_members::{MemberList, Membership};
use potluck_proto::Message;
use potluck_proto::message::TradeMessage;
use potluck_sim::world::{Links, Observed};

use crate::grid::*;

/// The first node is the admin.
fn close(grid: &mut Grid) {
    let names = grid.nodes().map(|node| (grid.id(node), grid.card(node).name.clone()));
    let list = MemberList::found(grid.key(Node(0)), 1, names.collect()).unwrap();
    grid.nodes().for_each(|node| grid.edit_membership(node, |_, _| ()));
    grid.nodes().for_each(|node| grid.edit_membership(node, |it, _| *it = Membership::of(list.clone())));
    grid.run_for(5.0);
}

fn expel(grid: &mut Grid, member: Node) {
    let id = grid.id(member);
    grid.edit_membership(Node(0), |it, key| it.list_mut().unwrap().expel(key, id)).unwrap();
}

#[test]
fn an_expulsion_reaches_every_node_within_ten_seconds_on_a_bad_network_and_ends_the_members_guests() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        let hosts = Vec::from_iter((0..12).map(|number| grid.peer(&format!("host{number}"), 1)));
        let eve = grid.peer("eve", 0);
        close(&mut grid);
        let job = grid.submit(eve, Job::of(20, 1000.0));
        grid.run_until("every host to have a guest", |grid| grid.processes_of(job) == hosts.len());
        grid.links = Links { loss: 0.2, repeat: 0.05, ..Links::default() };
        expel(&mut grid, eve);
        grid.run_for(10.0);
        assert!(hosts.iter().all(|host| grid.has_cut_off(*host, eve)), "seed {seed}");
        assert_eq!(grid.processes_of(job), 0, "seed {seed}");
    }
}

#[test]
fn the_tasks_on_an_expelled_host_run_elsewhere_at_once() {
    let mut grid = Grid::new(1);
    let (ada, eve) = (grid.peer("ada", 0), grid.peer("eve", 1));
    let bob = grid.peer("bob", 1);
    close(&mut grid);
    grid.input(bob, potluck_engine::barter::Input::Pause(true));
    let job = grid.submit(ada, Job::of(1, 100.0));
    grid.run_until("the task to start", |grid| grid.running(eve, job) == 1);
    grid.input(bob, potluck_engine::barter::Input::Pause(false));
    expel(&mut grid, eve);
    grid.succeed(job);
    assert_eq!(grid.shares(job), [("bob", 1)].into());
}

#[test]
fn a_node_that_was_away_serves_nobody_before_it_has_heard_from_the_others() {
    let mut grid = Grid::new(1);
    let (ada, eve) = (grid.peer("ada", 0), grid.peer("eve", 0));
    let away = grid.peer("away", 1);
    close(&mut grid);
    let first = grid.submit(eve, Job::of(1, 1.0));
    grid.succeed(first);
    grid.kill(away);
    // Eve is cut off meanwhile, and so goes on asking, as one who ignored her expulsion would.
    grid.set_side(eve, 1);
    expel(&mut grid, eve);
    let job = grid.submit(eve, Job::of(1, 1000.0));
    grid.run_for(60.0);
    grid.set_side(away, 1);
    grid.start(away);
    grid.run_until("eve to greet it", |grid| {
        grid.received(away) > 0 && grid.barter(away).card(grid.id(eve)).is_some()
    });
    // With no current member in reach, it cannot know.
    grid.run_until("the guest to start", |grid| grid.running(away, job) == 1);

    grid.kill(away);
    grid.set_side(ada, 1);
    grid.links.latency = seconds(0.2);
    grid.start(away);
    grid.run_for(60.0);
    assert!(grid.has_cut_off(away, eve));
    assert_eq!(grid.hosts(job, 1), [away], "it started again");
}

#[test]
fn a_node_that_hears_of_its_own_expulsion_while_it_catches_up_drops_what_it_put_aside() {
    for (is_expelled, expected) in [(false, 1), (true, 0)] {
        let mut grid = Grid::new(1);
        let (ada, eve) = (grid.peer("ada", 0), grid.peer("eve", 1));
        close(&mut grid);
        grid.kill(eve);
        grid.start(eve);
        let taken = Rc::new(Cell::new(0));
        let count = taken.clone();
        grid.observer = Some(Box::new(move |_, observed| {
            if let Observed::Input(Input::Message {
                message: Message::Trade(TradeMessage::Settled(_)), ..
            }) = observed
            {
                count.set(count.get() + 1);
            }
        }));
        grid.inject(ada, eve, Message::Trade(TradeMessage::Settled(Vec::new())));
        assert_eq!(taken.get(), 0, "it is put aside");
        if is_expelled {
            expel(&mut grid, eve);
            let list = grid.membership(ada).unwrap().list().unwrap().clone();
            grid.edit_membership(eve, |it, _| *it = Membership::of(list));
        }
        grid.run_for(10.0);
        assert_eq!(taken.get(), expected);
    }
}
