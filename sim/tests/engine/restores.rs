//! Ledgers that are restored from a backup.

use potluck_proto::Message;
use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::Totals;

use crate::grid::*;

fn borrow(grid: &mut Grid, buyer: Node, seconds: f64) {
    let job = grid.submit(buyer, Job::of(1, seconds));
    grid.succeed(job);
}

fn pair() -> (Grid, Node, Node) {
    let mut grid = Grid::new(1);
    let (buyer, seller) = (grid.peer("buyer", 0), grid.peer("seller", 1));
    (grid, buyer, seller)
}

#[test]
fn the_seller_is_paid_for_all_its_work_whichever_side_is_restored() {
    for (restored, before, after) in
        [(0, 0.0, 1.0), (0, 5.0, 1.0), (0, 5.0, 500.0), (1, 0.0, 0.0), (1, 5.0, 1.0)]
    {
        let (mut grid, buyer, seller) = pair();
        borrow(&mut grid, buyer, before);
        grid.settle();
        let backup = grid.disk(Node(restored)).accounts.clone();
        borrow(&mut grid, buyer, 100.0);
        grid.settle();
        grid.restore_ledger(Node(restored), backup);
        borrow(&mut grid, buyer, after);
        grid.settle();
        assert_eq!(grid.account(seller, buyer).earned.work.as_f64(), before + 100.0 + after);
        let notices = grid.barter(buyer).ledger_notices().concat();
        assert_eq!(notices.contains("seller holds this node's receipt for 100"), restored == 0, "{notices}");
    }
}

#[test]
fn a_sellers_word_alone_changes_no_ledger() {
    let (mut grid, buyer, seller) = pair();
    borrow(&mut grid, buyer, 5.0);
    grid.settle();
    let totals = Totals { work: 1000.0.try_into().unwrap(), ..Totals::default() };
    for book in [1, 2] {
        grid.inject(seller, buyer, Message::Trade(TradeMessage::Banked { book, totals }));
    }
    grid.run_for(10.0);
    assert_eq!(grid.account(buyer, seller).paid.work.as_f64(), 5.0);
}

#[test]
fn a_seller_of_the_first_release_is_named_and_is_paid_once_it_is_upgraded() {
    let (mut grid, buyer, seller) = pair();
    borrow(&mut grid, buyer, 100.0);
    grid.settle();
    // It refuses a receipt that is too low in silence.
    grid.tap = Some(Box::new(move |from, _, message| {
        from != seller
            || !matches!(message, Message::Trade(TradeMessage::Receipt(_) | TradeMessage::Banked { .. }))
    }));
    grid.restore_ledger(buyer, Default::default());
    (0..2).for_each(|_| borrow(&mut grid, buyer, 40.0));
    assert!(grid.barter(buyer).ledger_notices().concat().contains("seller confirms no receipts"));
    grid.tap = None;
    grid.settle();
    assert_eq!(grid.account(seller, buyer).earned.work.as_f64(), 180.0);
}
