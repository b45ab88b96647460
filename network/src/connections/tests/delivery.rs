//! Messages arrive, in order, whatever happens to the connections under them.

use potluck_proto::limits;
use potluck_proto::members::MembersMessage;

use super::*;

#[tokio::test]
async fn messages_go_both_ways_in_order_on_each_transport() {
    for transport in [TCP, QUIC] {
        let (mut ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        ada.network.learn(bob.card());
        ada.send(bob.id, 0..20_000);
        assert_eq!(bob.expect_connected().await, ada.card());
        bob.expect(ada.id, 0..20_000).await;
        bob.send(ada.id, 0..3);
        assert_eq!(ada.expect_connected().await, bob.card());
        ada.expect(bob.id, 0..3).await;
    }
}

#[tokio::test]
async fn a_node_that_listens_nowhere_is_answered_over_its_own_connection() {
    for transport in [TCP, QUIC] {
        let (mut leaf, mut bob) = (Node::start(settings(1, &[])).await, Node::listening(2, transport).await);
        assert_eq!(leaf.reach(&bob.address()).await, Ok(bob.id));
        assert_eq!(bob.expect_connected().await.addresses, [""; 0]);
        bob.send(leaf.id, [1]);
        leaf.expect(bob.id, [1]).await;
    }
}

#[tokio::test]
async fn nodes_that_dial_each_other_at_once_lose_nothing() {
    for transport in [TCP, QUIC, BOTH].repeat(4) {
        let (mut ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        ada.network.learn(bob.card());
        bob.network.learn(ada.card());
        for number in 0..200 {
            ada.send(bob.id, [number]);
            bob.send(ada.id, [number]);
            tokio::task::yield_now().await;
        }
        ada.expect(bob.id, 0..200).await;
        bob.expect(ada.id, 0..200).await;
    }
}

#[tokio::test]
async fn order_holds_when_a_backlog_is_on_the_older_connection() {
    let (mut ada, mut bob) = (Node::listening(1, BOTH).await, Node::listening(2, BOTH).await);
    let [tcp, quic] = &bob.network.addresses()[..] else { panic!("one port has two addresses") };
    assert_eq!(ada.reach(tcp).await, Ok(bob.id));
    // Bob takes none of these until the second connection is up.
    let backlog = 4 * limits::NETWORK_EVENTS as u64;
    ada.send(bob.id, 0..backlog);
    assert_eq!(ada.reach(quic).await, Ok(bob.id));
    ada.send(bob.id, backlog..2 * backlog);
    bob.expect(ada.id, 0..2 * backlog).await;
}

#[tokio::test]
async fn what_was_flushed_survives_the_sender() {
    for transport in [TCP, QUIC] {
        let (mut ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        let sender = ada.id;
        assert_eq!(ada.reach(&bob.address()).await, Ok(bob.id));
        ada.send(bob.id, 0..100);
        ada.network.flush().await;
        drop(ada);
        bob.expect(sender, 0..100).await;
        bob.expect_lost(sender).await;
    }
}

#[tokio::test]
async fn a_node_restarts_at_once_on_its_port() {
    let (mut ada, bob) = (Node::listening(1, BOTH).await, Node::listening(2, BOTH).await);
    let (id, address) = (bob.id, format!("127.0.0.1:{}", bob.port()));
    assert_eq!(ada.reach(&address).await, Ok(id));
    drop(bob);
    let mut bob = Node::listening(2, &address).await;
    ada.expect_lost(id).await;
    ada.send(id, [1]);
    bob.expect(ada.id, [1]).await;
}

#[tokio::test]
async fn a_restarted_peer_is_served_while_its_old_connection_still_looks_alive() {
    for transport in [TCP, QUIC] {
        let (mut ada, mut old) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        assert_eq!(old.reach(&ada.address()).await, Ok(ada.id));
        assert_eq!(ada.expect_connected().await, old.card());

        let mut new = Node::listening(2, transport).await;
        assert_eq!(new.reach(&ada.address()).await, Ok(ada.id));
        ada.expect_lost(old.id).await;
        assert_eq!(ada.expect_connected().await, new.card());
        ada.send(new.id, [1]);
        new.expect(ada.id, [1]).await;
    }
}

#[tokio::test]
async fn a_peer_that_reads_nothing_has_a_bounded_queue_and_holds_up_no_other() {
    let (mut ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let stuck = Node::listening(3, TCP).await;
    assert_eq!(ada.reach(&stuck.address()).await, Ok(stuck.id));
    ada.send(stuck.id, 0..100_000);
    until(|| stuck.events.len() == limits::NETWORK_EVENTS).await;

    let largest = vec![0; limits::MESSAGE_BYTES];
    let push = || ada.network.with_outbox(stuck.id, |outbox| outbox.push(&largest)).unwrap();
    assert!((0..=limits::OUTBOX_BYTES / largest.len()).any(|_| push().is_err()));

    ada.network.learn(bob.card());
    ada.send(bob.id, 0..10);
    bob.expect(ada.id, 0..10).await;
}

#[tokio::test]
async fn a_message_to_oneself_comes_back() {
    let mut ada = Node::start(settings(1, &[])).await;
    ada.send(ada.id, [1]);
    ada.expect(ada.id, [1]).await;
}

#[tokio::test]
async fn no_stream_is_dropped_while_the_node_is_busy() {
    use futures::{AsyncReadExt, AsyncWriteExt};

    for transport in [TCP, QUIC] {
        let (ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        ada.network.learn(bob.card());
        let mut opened = Vec::new();
        for number in 0..200 {
            let mut stream = soon(ada.network.open_files(bob.id)).await.unwrap();
            stream.write_all(&[number]).await.unwrap();
            stream.flush().await.unwrap();
            opened.push(stream);
        }
        bob.expect_connected().await;
        let mut numbers = Vec::new();
        for _ in &opened {
            let Event::Files { from, mut stream } = bob.event().await else { panic!("expected a stream") };
            let mut number = [0];
            soon(stream.read_exact(&mut number)).await.unwrap();
            numbers.push((from, number[0]));
        }
        numbers.sort();
        assert_eq!(numbers, (0..200).map(|number| (ada.id, number)).collect::<Vec<_>>());
    }
}

/// Gossipsub opens streams on both, and must keep neither. Nor does a first word about members count.
#[tokio::test]
async fn a_connection_that_has_carried_no_message_closes_and_one_that_has_stays() {
    let mut server = Node::start(NetworkSettings { serves: true, ..settings(1, &[TCP]) }).await;
    let (mut talker, mut passer_by) = (Node::listening(2, TCP).await, Node::listening(3, TCP).await);
    talker.network.learn(server.card());
    talker.send(server.id, [1]);
    server.expect(talker.id, [1]).await;
    talker.expect_connected().await;
    assert_eq!(passer_by.reach(&server.address()).await, Ok(server.id));
    passer_by.network.send(server.id, MembersMessage::AskCompanions.into());
    while !matches!(passer_by.event().await, Event::Lost(_)) {}
    server.send(talker.id, [2]);
    talker.expect(server.id, [2]).await;
    server.network.learn(passer_by.card());
    server.send(passer_by.id, [3]);
    passer_by.expect(server.id, [3]).await;
}
