//! Messages that need a feature, between builds that have it and builds that do not.

use potluck_proto::codec::PROTOCOL_VERSION;
use potluck_proto::frame::VERSIONS;
use potluck_proto::message::SignedRequest;
use potluck_proto::message::terms::SignedTerms;
use potluck_proto::message::trade::{Contract, Order, OrderId, Request, Serial};
use potluck_proto::{Amounts, Favours, Features, codec};

use super::*;

async fn current(seed: u8) -> Node {
    Node::start(NetworkSettings { versions: VERSIONS, ..settings(seed, &[TCP]) }).await
}

fn signed_request(buyer: &Node, seller: NodeId) -> Message {
    let order = Order { needs: Amounts::cpus(1), ..Order::default() };
    let (id, price, serial) = (OrderId(1), Favours::ONE, Serial { life: 1, count: 1 });
    let contract = Contract { buyer: buyer.id, seller, life: serial.life, id, order: &order, price };
    let terms = SignedTerms::new(&contract, &Features::default(), &buyer.key);
    let request =
        Request { id, order, serial, slots: 1, oldest_job: None, price, signature: None, transient: false };
    Message::SignedRequest(SignedRequest::new(&request, terms).into())
}

#[tokio::test]
async fn a_new_message_reaches_a_peer_that_named_its_feature_even_if_it_was_queued_before_the_hello() {
    let (ada, mut bob) = (current(1).await, current(2).await);
    ada.network.learn(bob.card());
    ada.network.send(bob.id, signed_request(&ada, bob.id));
    bob.expect_connected().await;
    let event = bob.event().await;
    assert!(matches!(event, Event::Message { message, .. } if message == signed_request(&ada, bob.id)));
}

#[tokio::test]
async fn a_peer_of_the_first_version_gets_every_message_but_the_new_ones() {
    let (ada, mut old) = (current(1).await, Node::listening(2, TCP).await);
    ada.network.learn(old.card());
    for number in 1..=3 {
        ada.network.send(old.id, signed_request(&ada, old.id));
        ada.send(old.id, [number]);
    }
    old.expect(ada.id, 1..=3).await;
    assert_eq!(warnings(&["lacks the feature `signed-terms`", &old.id.to_string()]), 1);
}

#[tokio::test]
async fn kinds_of_frame_from_a_later_release_are_skipped_and_the_connection_stays() {
    let (mut ada, bob) = (current(1).await, current(2).await);
    bob.network.learn(ada.card());
    let later = codec::encode(&(PROTOCOL_VERSION, 99u32, "from a later release"));
    let later_aside = [&[0], &later[..]].concat();
    for (number, payload) in [(1, later), (2, later_aside)] {
        bob.network.with_outbox(ada.id, |outbox| outbox.push(&payload)).unwrap().unwrap();
        bob.send(ada.id, [number]);
    }
    ada.expect(bob.id, [1, 2]).await;
}
