//! Transfers over a link that is slow, or that breaks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::files::FOLLOWS;
use potluck_proto::{Card, Message};
use tokio::io::{AsyncReadExt, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// Stands between a node and those that dial it, and counts what the node sends.
struct Cable {
    card: Card,
    carried: Arc<AtomicUsize>,
}

impl Cable {
    /// It rests for `pause` after each 16 KiB, and breaks each connection after `life` bytes.
    async fn to(node: &Node, pause: Duration, life: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = vec![format!("/ip4/127.0.0.1/tcp/{}", listener.local_addr().unwrap().port())];
        let cable = Self { card: Card { addresses, ..node.card() }, carried: Arc::default() };
        let (port, carried) = (node.port(), cable.carried.clone());
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                let ((mut near_in, mut near_out), (far_in, mut far_out)) = (near.split(), far.split());
                let slowly = async {
                    let (mut far_in, mut buffer) = (far_in.take(life as u64), [0; 16 << 10]);
                    while let Ok(count @ 1..) = far_in.read(&mut buffer).await
                        && near_out.write_all(&buffer[..count]).await.is_ok()
                    {
                        carried.fetch_add(count, Ordering::Relaxed);
                        tokio::time::sleep(pause).await;
                    }
                };
                tokio::select! {
                    () = slowly => {}
                    _ = tokio::io::copy(&mut near_in, &mut far_out) => {}
                }
            }
        });
        cable
    }

    fn carried(&self) -> usize {
        self.carried.load(Ordering::Relaxed)
    }
}

#[tokio::test]
async fn a_transfer_whose_connection_breaks_resumes_by_itself() {
    let (ada, node) = (receiver().await, Node::listening(2, TCP).await);
    let cable = Cable::to(&node, Duration::ZERO, LARGE * 2 / 5).await;
    ada.transfers.context.network.learn(cable.card.clone());
    let bob = Site::new(&node);
    let blob = bob.add(0, LARGE);
    bob.serve(node.events, &[blob]);
    ada.fetch(&bob, &[blob]).await.unwrap();
    assert!(ada.holds(blob) && cable.carried() >= LARGE * 2 / 5);
    assert_eq!((ada.transfers.counters().bytes_received, ada.files()), (blob.size, 1));
}

#[tokio::test]
async fn a_later_fetch_carries_on_from_a_true_beginning_and_discards_a_false_one() {
    for is_true in [true, false] {
        let ada = receiver().await;
        let (cy, mut asked) = ada.source(2, TCP).await;
        let (bob, events) = ada.source(3, TCP).await;
        let blob = bob.add(0, LARGE);
        bob.serve(events, &[blob]);
        let half = LARGE / 2;
        let mut content = fs::read(bob.path(blob)).unwrap();
        content[0] ^= u8::from(!is_true);
        let send_half = async {
            let (_, mut stream) = next_stream(&mut asked).await.unwrap();
            stream.write_all(&[&[FOLLOWS], &content[..half]].concat()).await.unwrap();
            stream.close().await.unwrap();
            cy.serve(asked, &[]);
            stream
        };
        let wanted = [blob];
        assert!(matches!(fault(tokio::join!(ada.fetch(&cy, &wanted), send_half).0), PeerFault::Refused(_)));

        ada.fetch(&bob, &wanted).await.unwrap();
        let sent = LARGE - half + if is_true { 0 } else { LARGE };
        assert_eq!(bob.transfers.counters().bytes_sent, sent as u64);
        assert!(ada.holds(blob) && ada.files() == 1);
    }
}

#[tokio::test]
async fn a_beginning_that_nobody_comes_back_for_is_removed() {
    let ada = receiver().await;
    let claims = &ada.transfers.context.state.claims;
    let mut beginning = ada.transfers.context.store.writer().unwrap();
    beginning.write_all(b"half").unwrap();
    claims.claim(Blob { hash: Hash::of(b"half and half"), size: 13 }).unwrap().beginning = Some(beginning);
    drop(claims.abandoned(Duration::from_secs(limits::PARTIAL_FILE_SECONDS)));
    assert_eq!(ada.files(), 1);
    drop(claims.abandoned(Duration::ZERO));
    assert_eq!(ada.files(), 0);
}

/// Delay is counted in the bytes that the link carries meanwhile, which a busy machine does not change.
#[tokio::test]
async fn large_files_on_a_slow_link_hold_up_neither_a_message_nor_a_small_file() {
    const QUEUE: usize = 2 << 20;
    let (mut near, far) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let cable = Cable::to(&far, Duration::from_millis(8), usize::MAX).await;
    near.network.learn(cable.card.clone());
    let (ada, bob) = (Site::new(&near), Site::new(&far));
    let blobs: Vec<_> = (0..=limits::TRANSFERS_PER_PEER).map(|seed| bob.add(seed, 1 << 20)).collect();
    let small = [bob.add(99, 10)];
    bob.serve(far.events, &[&blobs[..], &small].concat());

    let others = async {
        until(|| cable.carried() > QUEUE).await;
        let before = cable.carried();
        bob.transfers.context.network.send(ada.id, Message::Trade(TradeMessage::Poll { round: 1 }));
        while !matches!(soon(near.events.recv()).await, Some(Event::Message { .. })) {}
        let between = cable.carried();
        ada.fetch(&bob, &small).await.unwrap();
        [between - before, cable.carried() - between]
    };
    tokio::select! {
        _ = try_join_all(blobs.chunks(1).map(|blob| ada.fetch(&bob, blob))) => panic!("the large files came first"),
        delays = others => assert!(delays.iter().all(|delay| *delay < QUEUE), "{delays:?}"),
    }
}
