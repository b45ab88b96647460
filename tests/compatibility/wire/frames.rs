//! The [samples](super::samples) as a release wrote them, one a line: the name, a tab, and the bytes in hex.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::discovery::Leased;
use potluck_proto::message::files::{FileRequest, Pass, Referral};
use potluck_proto::message::trade::Contract;
use potluck_proto::v1::{Freeze, GateKey};
use potluck_proto::{Message, codec};

use super::samples::{self, BOOK, JOB_ROUND, SECRET};
use crate::parsers::checks;

const FILE: &str = "frames.tsv";

/// The fixture of 0.1.0 was frozen without these, so they lie in a folder beside the fixtures.
const FIRST_RELEASE: &str = include_str!("../../frames/0.1.0.tsv");

fn parse(text: &str) -> BTreeMap<&str, Vec<u8>> {
    let lines = text.lines().map(|line| line.split_once('\t').unwrap());
    lines.map(|(name, bytes)| (name, hex::decode(bytes).unwrap())).collect()
}

pub fn write(fixture: &Path) {
    let lines = samples::all().into_iter().map(|(name, bytes)| format!("{name}\t{}\n", hex::encode(bytes)));
    fs::write(fixture.join(FILE), lines.collect::<String>()).unwrap();
}

pub fn open(fixture: &Path) {
    let text = if fixture.ends_with("0.1.0") {
        FIRST_RELEASE.into()
    } else {
        fs::read_to_string(fixture.join(FILE)).unwrap()
    };
    let (frames, ours) = (parse(&text), samples::all());
    for (name, bytes) in &frames {
        assert_eq!(hex::encode(&ours[name]), hex::encode(bytes), "this build writes another {name}");
        match name.split(' ').next().unwrap() {
            // These have no codec. They are compared above, and the gate's proofs are read below.
            "gate" | "file-answers:" | "kademlia-key" => {}
            kind => {
                let read = checks::read_and_written(bytes).into_iter().find(|(reader, _)| *reader == kind);
                assert_eq!(read.map(|(_, written)| written).as_ref(), Some(bytes), "{name}");
            }
        }
    }
    verify_discovery_and_files(&frames);
    verify_trade(&frames);
}

fn verify_discovery_and_files(frames: &BTreeMap<&str, Vec<u8>>) {
    let [ada, bob, _] = samples::keys().map(|key| key.id());
    for (name, admits) in [("gate admitting", true), ("gate barring", false)] {
        let proof = frames[name].as_slice().try_into().unwrap();
        let terms = GateKey::new(&SECRET).read(ada.freeze(), bob.freeze(), proof).unwrap();
        assert_eq!((terms.versions, terms.admits), (1..=1, admits));
    }

    let listing: Leased = codec::decode_frozen(&frames["gossip of a listing"]).unwrap();
    assert!(listing.site.is_genuine());
    assert!(listing.site.site.machines[0].features().is_empty());

    let request: FileRequest = codec::decode_frozen(&frames["file-request with a pass"]).unwrap();
    assert!(samples::permission().is_given_by(request.pass.unwrap()));
    let Referral { signature, .. } = codec::decode_frozen(&frames["referral to a holder"]).unwrap();
    assert!(samples::permission().is_given_by(Pass { owner: ada, signature }));
}

fn verify_trade(frames: &BTreeMap<&str, Vec<u8>>) {
    let [ada_key, bob_key, _] = samples::keys();
    let (ada, bob) = (ada_key.id(), bob_key.id());
    let names = ["request", "grant", "sealed ticket", "receipt"];
    let messages =
        names.map(|name| codec::decode_message(&frames[&*format!("message with a {name}")]).unwrap());
    let [
        Message::Trade(TradeMessage::Request(request)),
        Message::Trade(TradeMessage::Grant(grant)),
        Message::Trade(TradeMessage::Run { ticket, .. }),
        Message::Trade(TradeMessage::Receipt(receipt)),
    ] = &messages
    else {
        panic!("these are not the messages that their names say: {messages:?}");
    };
    let (life, id, price) = (request.serial.life, request.id, request.price);
    let contract = Contract { buyer: ada, seller: bob, life, id, order: &request.order, price };
    assert!(contract.is_signed(ada, request.signature));
    assert!(contract.is_signed(bob, grant.signature));
    assert_eq!(ticket.seal(&ada_key, BOOK, bob, JOB_ROUND), ticket.attempt.seal);
    assert!(receipt.is_genuine(ada, bob));
}
