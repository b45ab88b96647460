//! How contended slots are shared among buyers.

use potluck_proto::settings::NegotiatorKind;

use crate::grid::*;

/// The creditor's share of a seller's work while it competes with a stranger.
fn creditors_share(negotiator: NegotiatorKind, slots: u32, creditor_first: bool) -> f64 {
    let mut grid = Grid::new(3);
    let seller = grid.peer_with("seller", slots, |spec| spec.settings.barter.negotiator = negotiator);
    let (creditor, rider) = (grid.peer("creditor", 1), grid.peer("rider", 0));
    let favour = grid.submit(seller, Job::of(3, 1.0).requiring("name = creditor"));
    grid.succeed(favour);
    let bag = || Job::of(100_000, 0.2).requiring("name = seller");
    let first = grid.submit(if creditor_first { creditor } else { rider }, bag());
    grid.run_for(10.0);
    let head_start = grid.results(first).len();
    let second = grid.submit(if creditor_first { rider } else { creditor }, bag());
    grid.run_for(60.0);
    let (first, second) =
        ((grid.results(first).len() - head_start) as f64, grid.results(second).len() as f64);
    assert!(first + second > 0.95 * f64::from(slots) * 300.0, "slots stood idle: {first} + {second}");
    (if creditor_first { first } else { second }) / (first + second)
}

#[test]
fn under_favours_a_past_lender_is_served_first_whoever_came_first() {
    for (slots, creditor_first) in [(1, true), (1, false), (4, true), (4, false)] {
        assert!(creditors_share(NegotiatorKind::Favours, slots, creditor_first) > 0.95);
    }
}

#[test]
fn under_random_each_gets_about_half() {
    for (slots, creditor_first) in [(1, true), (3, false), (4, true), (4, false)] {
        let share = creditors_share(NegotiatorKind::Random, slots, creditor_first);
        assert!((0.4..0.6).contains(&share), "{share} of {slots} slots");
    }
}

#[test]
fn a_heavy_borrower_ranks_with_a_fresh_identity_and_no_lower() {
    let mut grid = Grid::new(1);
    let (seller, debtor, fresh) = (grid.peer("seller", 4), grid.peer("debtor", 0), grid.peer("fresh", 0));
    let old = grid.submit(debtor, Job::of(100_000, 1.0));
    grid.run_for(100.0);
    let new = grid.submit(fresh, Job::of(100_000, 1.0));
    grid.run_for(2.5);
    assert_eq!((grid.running(seller, old), grid.running(seller, new)), (2, 2));
}

#[test]
fn a_buyer_that_signs_no_receipts_still_uses_up_its_credit() {
    use potluck_proto::Message;
    use potluck_proto::message::TradeMessage;
    let mut grid = Grid::new(1);
    let (seller, cheat) = (grid.peer("seller", 1), grid.peer("cheat", 1));
    let favour = grid.submit(seller, Job::of(1, 20.0).requiring("name = cheat"));
    grid.succeed(favour);
    assert_eq!(grid.account(seller, cheat).debt.as_f64(), 20.0);
    grid.tap = Some(Box::new(move |from, _, message| {
        from != cheat || !matches!(message, Message::Trade(TradeMessage::Receipt(_)))
    }));
    let job = grid.submit(cheat, Job::of(1, 15.0).requiring("name = seller"));
    grid.succeed(job);
    assert_eq!(grid.account(seller, cheat).debt.as_f64(), 5.0);
}
