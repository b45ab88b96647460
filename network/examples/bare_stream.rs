//! Measures one bare libp2p stream on loopback, over TCP with Noise and yamux, and prints its rate as
//! JSON. Each end has a thread of its own, as two nodes do. Nothing is hashed or read. With a file, a third
//! thread writes there what has arrived, as a node's does.
//!
//! `cargo run --release -p potluck-network --example bare_stream [BYTES [FILE]]`

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::{AsyncReadExt, AsyncWriteExt};
use potluck_network::{Admission, Event, Network, NetworkSettings};
use potluck_proto::frame::VERSIONS;
use potluck_proto::{Card, Key, limits};
use tokio::sync::{mpsc, oneshot};

async fn start(seed: u8, secret: [u8; 32]) -> Result<(Network, mpsc::Receiver<Event>, Card)> {
    let key = Key::from_seed([seed; 32]);
    let id = key.id();
    let settings = NetworkSettings {
        key,
        name: String::new(),
        secret,
        listen: vec!["/ip4/127.0.0.1/tcp/0".into()],
        advertise: Vec::new(),
        admission: Admission::default(),
        serves: false,
        relays: false,
        versions: VERSIONS,
    };
    let (network, events) = Network::start(settings).await?;
    let card = Card { id, name: String::new(), addresses: network.addresses() };
    Ok((network, events, card))
}

#[tokio::main(flavor = "current_thread")]
async fn send(secret: [u8; 32], bytes: usize, ready: oneshot::Sender<Card>) -> Result<()> {
    let (_network, mut events, card) = start(1, secret).await?;
    let _ = ready.send(card);
    while let Some(event) = events.recv().await {
        if let Event::Files { mut stream, .. } = event {
            stream.read_exact(&mut [0]).await?;
            let piece = vec![0; limits::TRANSFER_PIECE_BYTES];
            for start in (0..bytes).step_by(piece.len()) {
                stream.write_all(&piece[..piece.len().min(bytes - start)]).await?;
            }
            stream.close().await?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let bytes = std::env::args()
        .nth(1)
        .map_or(Ok(1 << 30), |bytes| bytes.parse())
        .context("give a number of bytes")?;
    let mut file = std::env::args().nth(2).map(File::create_new).transpose().context("give a new file")?;
    let (secret, (ready, card)) = (potluck_config::random_secret()?, oneshot::channel());
    std::thread::spawn(move || send(secret, bytes, ready).inspect_err(|error| eprintln!("{error:#}")));
    let (sender, (network, _events, _)) = (card.await?, start(2, secret).await?);
    network.learn(sender.clone());
    let mut stream = network.open_files(sender.id).await?;

    let began = Instant::now();
    stream.write_all(&[0]).await?;
    stream.flush().await?;
    let (mut arrived, mut piece) = (Vec::new(), Vec::new());
    for start in (0..bytes).step_by(limits::TRANSFER_PIECE_BYTES) {
        piece.resize(limits::TRANSFER_PIECE_BYTES.min(bytes - start), 0);
        let Some(mut open) = file.take() else {
            stream.read_exact(&mut piece).await?;
            continue;
        };
        let written = tokio::task::spawn_blocking(move || open.write_all(&arrived).map(|()| (open, arrived)));
        stream.read_exact(&mut piece).await?;
        let (open, spare) = written.await??;
        (file, arrived, piece) = (Some(open), piece, spare);
    }
    file.map(|mut file| file.write_all(&arrived)).transpose()?;
    let seconds = began.elapsed().as_secs_f64();
    println!(
        r#"{{"bytes": {bytes}, "seconds": {seconds}, "bytes_per_second": {:.0}}}"#,
        bytes as f64 / seconds
    );
    Ok(())
}
