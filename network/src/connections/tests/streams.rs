//! Raw streams: how many a connection holds, and one that the peer refuses.

use futures::future::join_all;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::StreamProtocol;
use potluck_proto::limits;

use super::*;

#[tokio::test]
async fn one_connection_holds_a_stream_for_every_rank() {
    for transport in [TCP, QUIC] {
        let (mut ada, mut bob) = (Node::listening(1, transport).await, Node::listening(2, transport).await);
        assert_eq!(bob.reach(&ada.address()).await, Ok(ada.id));
        let (hub, network) = (ada.id, &bob.network);
        let rank = |_| async move {
            let mut stream = network.open_rank(hub).await.unwrap();
            stream.write_all(b"?").await.unwrap();
            stream.flush().await.unwrap();
            stream.read_exact(&mut [0]).await.unwrap();
        };
        // As at a barrier, none is answered until all have come.
        let barrier = async {
            let mut streams = Vec::new();
            while streams.len() < limits::RANKS as usize {
                if let Event::Rank { stream, .. } = ada.event().await {
                    streams.push(stream);
                }
            }
            for stream in &mut streams {
                stream.write_all(b"!").await.unwrap();
                stream.flush().await.unwrap();
            }
            streams
        };
        soon(futures::future::join(join_all((0..limits::RANKS).map(rank)), barrier)).await;
    }
}

#[tokio::test]
async fn a_refused_stream_gives_errors_however_it_is_used() {
    let (ada, mut bob) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    assert_eq!(bob.reach(&ada.address()).await, Ok(ada.id));
    let opener = bob.network.with_outbox(ada.id, std::sync::Arc::clone).unwrap().opener().await.unwrap();
    let mut stream = opener.open(StreamProtocol::new("/potluck/unknown/1")).await.unwrap();
    for _ in 0..2 {
        assert!(stream.read(&mut [0]).await.is_err());
        assert!(
            stream.write_all(b"?").await.is_err()
                && stream.flush().await.is_err()
                && stream.close().await.is_err()
        );
    }
}
