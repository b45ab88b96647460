//! Who is kept out, and what becomes of a bad frame.

use potluck_proto::codec::PROTOCOL_VERSION;
use potluck_proto::limits;

use super::*;

#[tokio::test]
async fn a_wrong_secret_is_refused_and_logged_once_on_each_side() {
    for (seed, transport) in [(1, TCP), (3, QUIC)] {
        let mut ada = Node::listening(seed, transport).await;
        let mut eve = Node::start(NetworkSettings { secret: [8; 32], ..settings(seed + 1, &[]) }).await;
        for _ in 0..10 {
            let cause = eve.reach(&ada.address()).await.unwrap_err();
            assert!(cause.contains("wrong grid secret"), "{transport}: {cause}");
        }
        eve.network.learn(ada.card());
        eve.send(ada.id, [1]);
        eve.expect_lost(ada.id).await;
        for named in [ada.id, eve.id] {
            assert_eq!(warnings(&["wrong grid secret", &named.to_string()]), 1);
        }
        assert!(ada.events.try_recv().is_err());
    }
}

#[tokio::test]
async fn allow_and_deny_apply_whoever_dials_and_say_whose_they_are() {
    let [bob_id, other] = [2, 3].map(|seed| Key::from_seed([seed; 32]).id());
    let denied = Admission { allow: [bob_id].into(), deny: [bob_id].into() };
    let not_allowed = Admission { allow: [other].into(), ..Admission::default() };
    for (transport, admission) in [(TCP, &denied), (QUIC, &denied), (TCP, &not_allowed), (QUIC, &not_allowed)]
    {
        let mut ada =
            Node::start(NetworkSettings { admission: admission.clone(), ..settings(1, &[transport]) }).await;
        let mut bob = Node::listening(2, transport).await;
        let cause = ada.reach(&bob.address()).await.unwrap_err();
        assert!(cause.contains("refused by this node's `grid.allow`"), "{cause}");
        let cause = bob.reach(&ada.address()).await.unwrap_err();
        assert!(cause.contains(&format!("`grid.deny` of node {}", ada.id)), "{cause}");

        ada.network.admit(Admission { allow: [bob_id].into(), ..Admission::default() });
        assert_eq!(bob.reach(&ada.address()).await, Ok(ada.id));
    }
}

#[tokio::test]
async fn denying_a_connected_peer_closes_its_connection() {
    for transport in [TCP, QUIC] {
        let (mut ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        assert_eq!(bob.reach(&ada.address()).await, Ok(ada.id));
        ada.expect_connected().await;
        ada.network.admit(Admission { deny: [bob.id].into(), ..Admission::default() });
        ada.expect_lost(bob.id).await;
        bob.expect_lost(ada.id).await;
        bob.send(ada.id, [1]);
        bob.expect_lost(ada.id).await;
        assert!(ada.events.try_recv().is_err());
    }
}

#[tokio::test]
async fn a_bad_frame_is_logged_with_its_cause_and_sender_and_the_node_goes_on() {
    let (mut ada, bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let (sender, receiver) = (bob.id.to_string(), ada.id);
    let push =
        |payload: &[u8]| bob.network.with_outbox(receiver, |outbox| outbox.push(payload)).unwrap().unwrap();
    bob.network.learn(ada.card());
    push(&[PROTOCOL_VERSION, 200, 1, 2]);
    push(&[PROTOCOL_VERSION + 1, 0]);
    bob.send(ada.id, [1]);
    ada.expect(bob.id, [1]).await;
    assert_eq!(warnings(&["malformed", &sender]), 1);
    assert_eq!(warnings(&["protocol version", "upgrade", &sender]), 1);

    push(&vec![0; limits::MESSAGE_BYTES + 1]);
    ada.expect_lost(bob.id).await;
    assert_eq!(warnings(&["over the limit", &sender]), 1);

    let cy = Node::listening(3, TCP).await;
    cy.network.learn(ada.card());
    cy.send(ada.id, [2]);
    ada.expect(cy.id, [2]).await;
}

#[tokio::test]
async fn a_hello_with_anothers_id_or_an_overlong_name_is_refused() {
    let mut ada = Node::listening(1, TCP).await;
    let other = Key::from_seed([9; 32]).id();
    for (seed, cause) in [(2, "its card is that of node"), (3, "over the limits")] {
        let bob = Node::listening(seed, TCP).await;
        *bob.network.shared.card.lock() = match seed {
            2 => Card { id: other, ..bob.card() },
            _ => Card { name: "x".repeat(limits::NAME_BYTES + 1), ..bob.card() },
        };
        let error = ada.reach(&bob.address()).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn builds_meet_if_they_share_a_version_and_otherwise_both_name_the_older() {
    let speaking = |seed, versions| Node::start(NetworkSettings { versions, ..settings(seed, &[TCP]) });
    let (mut old, mut between, mut new) =
        (speaking(1, 1..=1).await, speaking(2, 1..=2).await, speaking(3, 2..=3).await);
    assert_eq!(old.reach(&between.address()).await, Ok(between.id));
    assert_eq!(between.reach(&new.address()).await, Ok(new.id));
    let cause = old.reach(&new.address()).await.unwrap_err();
    assert!(cause.contains("version 3 and this node speaks 1; upgrade this node"), "{cause}");
    let cause = new.reach(&old.address()).await.unwrap_err();
    assert!(cause.contains("version 1 and this node speaks 3; upgrade that node"), "{cause}");
}

#[tokio::test]
async fn two_nodes_with_one_key_that_meet_both_say_so() {
    let (ada, mut copy) = (Node::listening(1, TCP).await, Node::listening(1, TCP).await);
    let cause = copy.reach(&ada.address()).await.unwrap_err();
    assert!(cause.contains("two nodes have this node's key"), "{cause}");
    until(|| ada.network.warnings() == [cause.clone()]).await;
}

#[tokio::test]
async fn of_two_nodes_with_one_key_that_never_meet_a_peer_keeps_the_first_and_tells_both() {
    let mut bob = Node::listening(2, TCP).await;
    let (mut ada, mut copy) = (Node::listening(1, TCP).await, Node::listening(1, TCP).await);
    for node in [&mut ada, &mut copy] {
        assert_eq!(node.reach(&bob.address()).await, Ok(bob.id));
    }
    ada.expect_lost(bob.id).await;
    assert_eq!(bob.network.warnings(), [""; 0], "so far it may be a restart");

    assert_eq!(ada.reach(&bob.address()).await, Ok(bob.id));
    copy.expect_lost(bob.id).await;
    soon(async {
        while copy.network.warnings().is_empty() {
            let _ = copy.reach(&bob.address()).await;
        }
    })
    .await;
    until(|| ada.network.warnings().len() == 1).await;
    assert!(bob.network.warnings()[0].contains(&format!("the key of node {}", ada.id)));
    while bob.events.try_recv().is_ok() {}
    bob.send(ada.id, [1]);
    ada.expect(bob.id, [1]).await;
}
