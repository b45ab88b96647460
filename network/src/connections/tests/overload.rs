//! One peer, or one stranger, that asks too much does not shut the others out.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};

use potluck_proto::limits;
use socket2::{Domain, Socket, Type};
use tokio::time::Instant;

use super::*;

#[tokio::test]
async fn a_flood_of_messages_does_not_hold_up_another_peers() {
    let (mut ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let mut eve = Node::listening(3, TCP).await;
    for node in [&mut bob, &mut eve] {
        assert_eq!(node.reach(&ada.address()).await, Ok(ada.id));
    }
    eve.send(ada.id, 0..100_000);
    until(|| ada.events.len() == limits::NETWORK_EVENTS).await;
    bob.send(ada.id, [1]);
    let mut ahead = 0;
    while !matches!(ada.event().await, Event::Message { from, .. } if from == bob.id) {
        ahead += 1;
    }
    assert!(ahead < 20 * limits::NETWORK_EVENTS, "{ahead} messages came first");
}

#[tokio::test]
async fn a_peer_is_read_at_no_more_than_its_rate() {
    let (outbox, start) = (crate::connections::Outbox::default(), Instant::now());
    for _ in 0..2 * limits::MESSAGES_PER_SECOND {
        outbox.pace().await;
    }
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn silent_connections_from_one_host_leave_room_for_members() {
    let (ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let mut silent: Vec<TcpStream> = Vec::new();
    for _ in 0..limits::UNPROVED_CONNECTIONS {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
        socket.connect(&SocketAddr::from(([127, 0, 0, 1], ada.port())).into()).unwrap();
        socket.set_nonblocking(true).unwrap();
        silent.push(socket.into());
        tokio::task::yield_now().await;
    }
    assert_eq!(bob.reach(&ada.address()).await, Ok(ada.id));
    let is_open = |mut stream: &TcpStream| {
        stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    assert!(silent.iter().filter(|stream| is_open(stream)).count() <= limits::UNPROVED_CONNECTIONS_PER_HOST);
}
