//! A member of the grid that misbehaves, played by the test on the real network layer.

use potluck_node::network::{Event, Network, NetworkSettings};
use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Host, OrderId, Receipt, Report, Ticket, Totals};
use potluck_proto::{AttemptId, Ending, Favours, JobId, Key, Message, NodeId, Outcome};

use super::*;

const HOSTILE_NAME: &str = "mal\x1b[2J\u{9b}31m\r\nlory";

fn send_as_member(key: Key, node: &Node, messages: Vec<TradeMessage>) {
    let settings = NetworkSettings { versions: 1..=1, ..node.settings_for_member(key, HOSTILE_NAME) };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (network, mut events) = Network::start(settings).await.unwrap();
        network.reach(node.address());
        let peer = loop {
            match events.recv().await.unwrap() {
                Event::Reached { peer, .. } => break peer,
                Event::Unreached { cause, .. } => panic!("{cause}"),
                _ => {}
            }
        };
        messages.into_iter().for_each(|message| network.send(peer, Message::Trade(message)));
        network.flush().await;
    });
}

#[test]
fn forged_receipts_and_results_are_logged_and_change_nothing() {
    let market = Market::new();
    let ada = market.node("ada", 0).start();
    let job = submit(&ada, &["--once", "true"]);
    let (key, to): (Key, NodeId) = (Key::from_seed([9; 32]), ada.id().parse().unwrap());
    let genuine = Receipt::signed(&key, to, 1, Totals::default());
    let altered = Receipt { totals: Totals { work: Favours::ONE, fees: Favours::ONE }, ..genuine };
    let attempt = AttemptId { job: JobId(1), task: 1, number: 1, nonce: 0, seal: 0 };
    let report = Report {
        ticket: Ticket { attempt, order: OrderId(0), price: Favours::ONE, slot: 1 },
        host: Host { machine: key.id(), name: "mallory".into() },
        outcome: Outcome::bare(Ending::Exited(0)),
        age: Default::default(),
    };
    send_as_member(
        key,
        &ada,
        vec![TradeMessage::Receipt(altered.into()), TradeMessage::Ended(report.into())],
    );
    ada.wait_for_log("refused a receipt");
    ada.wait_for_log("refused an attempt that was never sent");
    assert_eq!((ada.json(["ledger"]), count(&ada, &job, "queued")), (json!([]), 1));
}

#[test]
fn a_members_name_puts_no_control_code_on_a_terminal() {
    let ada = Market::new().node("ada", 0).env("POTLUCK_LOG", "potluck=trace").start();
    let (key, to): (Key, NodeId) = (Key::from_seed([9; 32]), ada.id().parse().unwrap());
    let receipt = Receipt::signed(&key, to, 1, Totals { work: Favours::ONE, fees: Favours::ONE });
    send_as_member(key, &ada, vec![TradeMessage::Receipt(receipt.into())]);
    eventually("the receipt", || names(&ada.json(["ledger", "--history"])) == [HOSTILE_NAME]);
    let commands = [&["peers"][..], &["ledger"], &["ledger", "--history"], &["--json", "peers"]];
    let shown = commands.map(|command| ada.potluck(command).ok().stdout);
    assert!(shown.iter().all(|text| text.contains("lory")));
    for text in shown.into_iter().chain([ada.log()]) {
        assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
    }
}
