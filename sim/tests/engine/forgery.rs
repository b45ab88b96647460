//! A member that lies changes no balance and no result.

use std::cell::RefCell;
use std::rc::Rc;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Receipt, Totals};
use potluck_proto::{Favours, Key, Message};

use crate::grid::*;

fn pair() -> (Grid, Node, Node) {
    let mut grid = Grid::new(1);
    grid.make_key = Key::from_seed;
    let (buyer, seller) = (grid.peer("buyer", 0), grid.peer("seller", 2));
    (grid, buyer, seller)
}

fn tap_trade(grid: &mut Grid, mut tap: impl FnMut(&mut TradeMessage) + 'static) {
    grid.tap = Some(Box::new(move |_, _, message| {
        if let Message::Trade(message) = message {
            tap(message);
        }
        true
    }));
}

fn record_trade(grid: &mut Grid) -> Rc<RefCell<Vec<TradeMessage>>> {
    let seen = Rc::<RefCell<Vec<TradeMessage>>>::default();
    let log = seen.clone();
    tap_trade(grid, move |message| log.borrow_mut().push(message.clone()));
    seen
}

#[test]
fn forged_altered_and_replayed_receipts_change_no_balance() {
    let (mut grid, buyer, seller) = pair();
    let other = grid.peer("other", 0);
    let seen = record_trade(&mut grid);
    let job = grid.submit(buyer, Job::of(6, 1.0));
    grid.succeed(job);
    grid.settle();
    let receipts = seen.take().into_iter().filter_map(|message| match message {
        TradeMessage::Receipt(receipt) => Some(*receipt),
        _ => None,
    });
    let receipts: Vec<Receipt> = receipts.collect();
    assert!(receipts.len() > 1);
    let fortune = Totals { work: Favours(u64::MAX), fees: Favours::ZERO };
    let lies = [
        Receipt { totals: fortune, ..receipts[0] },
        Receipt { book: 2, ..receipts[0] },
        Receipt::signed(grid.key(seller), grid.id(seller), 1, fortune),
        Receipt::signed(grid.key(buyer), grid.id(other), 1, fortune),
        Receipt::signed(grid.key(buyer), grid.id(seller), 0, fortune),
    ];
    for receipt in lies.iter().chain(&receipts) {
        for from in [buyer, other] {
            grid.inject(from, seller, Message::Trade(TradeMessage::Receipt(Box::new(*receipt))));
        }
    }
    grid.run_for(1.0);
    assert_eq!(grid.account(seller, buyer).earned.work.as_f64(), 6.0);
    assert_eq!(grid.account(seller, other).earned, Totals::default());
}

#[test]
fn an_altered_contract_or_an_oversized_grant_starts_nothing() {
    let lies: [fn(&mut TradeMessage); 5] = [
        |message| {
            if let TradeMessage::Request(request) = message {
                request.order.priority += 1
            }
        },
        |message| {
            if let TradeMessage::Request(request) = message {
                request.signature = None
            }
        },
        |message| {
            if let TradeMessage::Grant(grant) = message {
                grant.slots += 1
            }
        },
        |message| {
            if let TradeMessage::Grant(grant) = message {
                grant.signature = None
            }
        },
        |message| {
            if let TradeMessage::Grant(grant) = message {
                grant.serial.life += 1
            }
        },
    ];
    for lie in lies {
        let (mut grid, buyer, _) = pair();
        tap_trade(&mut grid, lie);
        let job = grid.submit(buyer, Job::of(1, 1.0));
        grid.run_for(20.0);
        assert!(grid.starts.is_empty());
        grid.tap = None;
        grid.succeed(job);
    }
}

#[test]
fn a_result_that_is_replayed_or_was_never_asked_for_is_refused() {
    let (mut grid, buyer, seller) = pair();
    let other = grid.peer("other", 0);
    let seen = record_trade(&mut grid);
    let job = grid.submit(buyer, Job::of(10, 5.0));
    grid.run_until("two results", |grid| grid.results(job).len() == 2);
    let messages = seen.take();
    let report = messages
        .iter()
        .find_map(|message| if let TradeMessage::Ended(report) = message { Some(report) } else { None });
    let running = messages.iter().rev().find_map(|message| {
        if let TradeMessage::Run { ticket, .. } = message { Some(*ticket) } else { None }
    });
    let mut lies = [(); 4].map(|()| report.unwrap().clone());
    lies[1].ticket.attempt.task = 9;
    lies[2].ticket = running.unwrap();
    lies[2].ticket.price = Favours(u64::MAX);
    lies[3].ticket = running.unwrap();
    for (from, lie) in [seller, seller, seller, other].into_iter().zip(lies) {
        grid.inject(from, buyer, Message::Trade(TradeMessage::Ended(lie)));
    }
    grid.run_for(1.0);
    assert_eq!((grid.results(job).len(), grid.cost(job)), (2, 10.0));
}
