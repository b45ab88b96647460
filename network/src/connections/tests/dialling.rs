//! Listening, and finding a peer by a written address or by its card.

use std::net::{TcpListener, UdpSocket};

use socket2::{Domain, Socket, Type};

use super::*;

async fn start_error(settings: NetworkSettings) -> String {
    Network::start(settings).await.err().expect("the node should not start").to_string()
}

/// A port on which nothing listens, and which no other test can be given while the socket lives.
fn closed_tcp_port() -> (Socket, u16) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
}

#[tokio::test]
async fn host_and_port_listen_on_tcp_and_quic_unless_others_are_advertised() {
    let ada = Node::listening(1, BOTH).await;
    let port = ada.port();
    let expected = [format!("/ip4/127.0.0.1/tcp/{port}"), format!("/ip4/127.0.0.1/udp/{port}/quic-v1")];
    assert_eq!(ada.network.addresses(), expected);

    let bob =
        Node::start(NetworkSettings { advertise: vec!["localhost:9".into()], ..settings(2, &[BOTH]) }).await;
    assert_eq!(bob.network.addresses(), ["/dns/localhost/tcp/9", "/dns/localhost/udp/9/quic-v1"]);
}

#[tokio::test]
async fn a_port_in_use_is_named_with_its_config_key() {
    let node = Node::listening(1, TCP).await;
    let udp = UdpSocket::bind(BOTH).unwrap();
    let (tcp_port, udp_port) = (node.port(), udp.local_addr().unwrap().port());
    let (tcp_error, udp_error) = tokio::join!(
        start_error(settings(2, &[&format!("127.0.0.1:{tcp_port}")])),
        start_error(settings(2, &[&format!("/ip4/127.0.0.1/udp/{udp_port}/quic-v1")])),
    );
    assert!(tcp_error.contains(&format!("TCP port {tcp_port} is in use")), "{tcp_error}");
    assert!(udp_error.contains(&format!("UDP port {udp_port} is in use")), "{udp_error}");
    assert!(tcp_error.contains("`node.listen`"), "{tcp_error}");
}

#[tokio::test]
async fn a_bad_address_is_named_with_its_config_key() {
    let error = start_error(settings(1, &["7450"])).await;
    assert!(error.contains("`node.listen`") && error.contains("host:port"), "{error}");
    let error = start_error(NetworkSettings { advertise: vec![BOTH.into()], ..settings(1, &[]) }).await;
    assert!(error.contains("`node.advertise`") && error.contains("real host and port"), "{error}");
}

#[tokio::test]
async fn every_way_of_writing_an_address_reaches_the_node() {
    let bob = Node::listening(2, BOTH).await;
    let port = bob.port();
    let mut written = bob.network.addresses();
    written.extend([
        format!("127.0.0.1:{port}"),
        format!("localhost:{port}"),
        format!("/dns4/localhost/tcp/{port}"),
    ]);
    written.push(format!("{}/p2p/{}", bob.address(), bob.id));
    for (seed, address) in (10..).zip(written) {
        assert_eq!(Node::start(settings(seed, &[])).await.reach(&address).await, Ok(bob.id), "{address}");
    }
}

#[tokio::test]
async fn reaching_a_connected_address_again_makes_no_new_connection() {
    let (mut ada, bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let mut connections = std::collections::BTreeSet::new();
    for _ in 0..3 {
        assert_eq!(ada.reach(&bob.address()).await, Ok(bob.id));
        if let crate::connections::outbox::Route::Over(id, _) =
            *ada.network.shared.outboxes.open(bob.id).route.borrow()
        {
            connections.insert(id);
        }
    }
    assert_eq!(connections.len(), 1);
}

#[tokio::test]
async fn a_node_knows_its_own_address() {
    let mut ada = Node::listening(1, BOTH).await;
    let with_id = ada.network.addresses().into_iter().map(|address| format!("{address}/p2p/{}", ada.id));
    for address in with_id.chain([format!("localhost:{}", ada.port())]).collect::<Vec<_>>() {
        assert_eq!(ada.reach(&address).await, Ok(ada.id), "{address}");
    }
}

#[tokio::test]
async fn an_address_that_fails_gives_its_cause() {
    let (mut ada, bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let (_socket, closed) = closed_tcp_port();
    // A connected socket holds its port, and the kernel refuses everyone else's datagrams to it.
    let udp = UdpSocket::bind(BOTH).unwrap();
    udp.connect(udp.local_addr().unwrap()).unwrap();
    let other = Key::from_seed([3; 32]).id();
    for (address, cause) in [
        (format!("/ip4/127.0.0.1/tcp/{closed}"), "connection refused".into()),
        (
            format!("/ip4/127.0.0.1/udp/{}/quic-v1", udp.local_addr().unwrap().port()),
            "connection refused".into(),
        ),
        ("lab-b".into(), "no port".into()),
        // The resolver answers for a number without asking any server.
        (format!("/dns6/127.0.0.1/tcp/{closed}"), "does not resolve".into()),
        (format!("{}/p2p/{other}", bob.address()), format!("another node, {}", bob.id)),
    ] {
        let error = ada.reach(&address).await.unwrap_err();
        assert!(error.contains(&cause), "{address}: {error}");
    }
}

#[tokio::test]
async fn a_dial_gets_past_silent_closed_and_wrong_addresses_to_quic() {
    let (ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, QUIC).await);
    let stranger = Node::start(NetworkSettings { secret: [8; 32], ..settings(3, &[TCP]) }).await;
    let silent = TcpListener::bind(BOTH).unwrap();
    let (_socket, closed) = closed_tcp_port();
    let mut card = bob.card();
    card.addresses.extend(
        [silent.local_addr().unwrap().port(), closed].map(|port| format!("/ip4/127.0.0.1/tcp/{port}")),
    );
    card.addresses.extend([stranger.address(), ada.address(), "not an address".into()]);
    ada.network.learn(card);
    ada.send(bob.id, [1]);
    bob.expect(ada.id, [1]).await;
}

#[tokio::test]
async fn a_peer_that_cannot_be_dialled_is_lost_until_it_can() {
    let (mut ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    ada.send(bob.id, [1]);
    ada.expect_lost(bob.id).await;

    let (_socket, closed) = closed_tcp_port();
    ada.network.learn(Card { addresses: vec![format!("/ip4/127.0.0.1/tcp/{closed}")], ..bob.card() });
    let error = soon(ada.network.open_files(bob.id)).await.unwrap_err().to_string();
    assert!(error.contains("connection refused"), "{error}");
    ada.expect_lost(bob.id).await;

    ada.network.learn(bob.card());
    ada.send(bob.id, [2]);
    bob.expect(ada.id, [2]).await;
}
