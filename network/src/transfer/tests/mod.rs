//! Transfers between real swarms on loopback.

mod bad_links;
mod sharing;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use futures::AsyncWriteExt;
use futures::future::{join_all, try_join_all};
use potluck_proto::{Command, Hash, Input, InputKind, JobId, RelativePath, limits};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::*;
use crate::connections::Event;
use crate::connections::tests::{Node, QUIC, TCP, soon, until, warnings};

const ATTEMPT: AttemptId = AttemptId { job: JobId(1), task: 1, number: 1, nonce: 0, seal: 0 };
const LARGE: usize = 20 * limits::TRANSFER_PIECE_BYTES + 1;

struct Site {
    id: NodeId,
    transfers: Transfers,
    _folder: TempDir,
}

impl Site {
    fn new(node: &Node) -> Self {
        let folder = TempDir::new().unwrap();
        let store = BlobStore::at(folder.path());
        store.prepare().unwrap();
        Self {
            id: node.id,
            transfers: Transfers::new(node.network.clone(), store, node.key.clone()),
            _folder: folder,
        }
    }

    fn add(&self, seed: usize, size: usize) -> Blob {
        let mut bytes = vec![0; size];
        blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
        let mut writer = self.transfers.context.store.writer().unwrap();
        writer.write_all(&bytes).unwrap();
        writer.finish().unwrap()
    }

    fn path(&self, blob: Blob) -> PathBuf {
        self.transfers.context.store.path(blob.hash)
    }

    fn holds(&self, blob: Blob) -> bool {
        fs::read(self.path(blob)).is_ok_and(|bytes| Hash::of(&bytes) == blob.hash)
    }

    fn files(&self) -> usize {
        let folder = self.transfers.context.store.folder();
        fs::read_dir(folder).unwrap().count() - 1 + fs::read_dir(folder.join("incoming")).unwrap().count()
    }

    /// Serves `blobs` for `ATTEMPT`, and nothing for any other.
    fn serve(&self, mut events: mpsc::Receiver<Event>, blobs: &[Blob]) {
        let (transfers, blobs) = (self.transfers.clone(), blobs.to_vec());
        tokio::spawn(async move {
            while let Some((reader, stream)) = next_stream(&mut events).await {
                let (transfers, blobs) = (transfers.clone(), blobs.clone());
                let allowed = async move |attempt| if attempt == ATTEMPT { blobs } else { Vec::new() };
                tokio::spawn(async move { transfers.serve(reader, stream, allowed).await });
            }
        });
    }

    async fn fetch(&self, from: &Site, blobs: &[Blob]) -> Result<(), TransferError> {
        soon(self.transfers.fetch(from.id, ATTEMPT, blobs.to_vec())).await
    }

    /// Another node, whose address this one knows, and its events.
    async fn source(&self, seed: u8, transport: &str) -> (Site, mpsc::Receiver<Event>) {
        let node = Node::listening(seed, transport).await;
        self.transfers.context.network.learn(node.card());
        (Site::new(&node), node.events)
    }
}

async fn next_stream(events: &mut mpsc::Receiver<Event>) -> Option<(NodeId, Stream)> {
    loop {
        if let Event::Files { from, stream } = events.recv().await? {
            return Some((from, stream));
        }
    }
}

async fn receiver() -> Site {
    Site::new(&Node::listening(1, TCP).await)
}

fn fault(result: Result<(), TransferError>) -> PeerFault {
    match result {
        Err(TransferError::Peer { fault, .. }) => fault,
        other => panic!("expected a fault of the peer's, got {other:?}"),
    }
}

#[tokio::test]
async fn files_of_every_size_arrive_whole_on_one_stream_for_the_small_and_one_for_the_large() {
    for transport in [TCP, QUIC] {
        let ada = receiver().await;
        let (bob, mut events) = ada.source(2, transport).await;
        let edges = [limits::SMALL_FILE_BYTES, limits::TRANSFER_PIECE_BYTES].map(|edge| [edge, edge + 1]);
        let sizes = (0..300).chain(edges.concat()).chain([LARGE]);
        let blobs: Vec<_> = sizes.map(|size| bob.add(size, size)).collect();
        let serve_two = async {
            for _ in 0..2 {
                let (reader, stream) = next_stream(&mut events).await.unwrap();
                bob.transfers.serve(reader, stream, async |_| blobs.clone()).await;
            }
        };
        tokio::join!(ada.fetch(&bob, &blobs), serve_two).0.unwrap();
        assert!(blobs.iter().all(|blob| ada.holds(*blob)));
        let bytes = blobs.iter().map(|blob| blob.size).sum();
        assert_eq!(ada.transfers.counters(), Counters { bytes_sent: 0, bytes_received: bytes });
        assert_eq!(bob.transfers.counters(), Counters { bytes_sent: bytes, bytes_received: 0 });
    }
}

#[tokio::test]
async fn a_file_that_many_tasks_want_is_sent_once() {
    let ada = receiver().await;
    let (bob, events) = ada.source(2, TCP).await;
    let shared = bob.add(0, LARGE);
    let own: Vec<_> = (1..=1000).map(|seed| bob.add(seed, 10)).collect();
    bob.serve(events, &[&own[..], &[shared]].concat());
    let wanted: Vec<_> = own.iter().map(|own| [shared, *own, shared]).collect();
    try_join_all(wanted.iter().map(|blobs| ada.fetch(&bob, blobs))).await.unwrap();
    ada.fetch(&bob, &[shared]).await.unwrap();
    assert!(ada.holds(shared) && own.iter().all(|blob| ada.holds(*blob)));
    assert_eq!(bob.transfers.counters().bytes_sent, shared.size + 10_000);
}

#[tokio::test]
async fn a_waiter_takes_over_from_a_fetch_that_fails_or_is_dropped() {
    for dropped in [false, true] {
        let ada = receiver().await;
        let (silent, mut asked) = ada.source(2, TCP).await;
        let (bob, events) = ada.source(3, TCP).await;
        let blob = bob.add(0, LARGE);
        bob.serve(events, &[blob]);

        let spawn = |from| {
            let transfers = ada.transfers.clone();
            tokio::spawn(async move { transfers.fetch(from, ATTEMPT, vec![blob]).await })
        };
        let first = spawn(silent.id);
        let stream = soon(next_stream(&mut asked)).await;
        let second = spawn(bob.id);
        tokio::task::yield_now().await;
        if dropped {
            first.abort();
        } else {
            drop(stream);
            assert!(matches!(fault(soon(first).await.unwrap()), PeerFault::Connection(_)));
        }
        soon(second).await.unwrap().unwrap();
        assert!(ada.holds(blob));
    }
}

#[tokio::test]
async fn only_the_files_of_the_named_attempt_are_served() {
    let ada = receiver().await;
    let (bob, events) = ada.source(2, TCP).await;
    let (input, private) = (bob.add(1, 10), bob.add(2, 10));
    bob.serve(events, &[input]);
    let forged = soon(ada.transfers.fetch(bob.id, AttemptId { seal: 1, ..ATTEMPT }, vec![input])).await;
    assert!(matches!(fault(forged), PeerFault::Refused(hash) if hash == input.hash));
    assert!(
        matches!(fault(ada.fetch(&bob, &[input, private]).await), PeerFault::Refused(hash) if hash == private.hash)
    );
    assert!(ada.holds(input));
    assert_eq!(bob.transfers.counters().bytes_sent, input.size);
}

#[tokio::test]
async fn a_corrupt_cut_or_missing_file_is_the_peers_fault_and_leaves_nothing() {
    let ada = receiver().await;
    let (bob, events) = ada.source(2, TCP).await;
    let blobs @ [small, large, cut, gone] =
        [bob.add(1, 10), bob.add(2, LARGE), bob.add(3, 10), bob.add(4, 10)];
    fs::write(bob.path(small), [0; 10]).unwrap();
    fs::write(bob.path(large), vec![0; LARGE]).unwrap();
    fs::write(bob.path(cut), [0; 9]).unwrap();
    fs::remove_file(bob.path(gone)).unwrap();
    bob.serve(events, &blobs);
    let faults = join_all(blobs.chunks(1).map(|blob| ada.fetch(&bob, blob))).await;
    let faults: Vec<_> = faults.into_iter().map(fault).collect();
    use PeerFault::{Corrupt, Missing};
    assert!(matches!(faults[..], [Corrupt(_), Corrupt(_), Missing(_), Missing(_)]), "{faults:?}");
    assert_eq!(ada.files(), 0);
}

#[tokio::test]
async fn a_malformed_request_is_logged_and_the_next_is_served() {
    let ada = receiver().await;
    let (bob, events) = ada.source(2, TCP).await;
    let blob = bob.add(0, 10);
    bob.serve(events, &[blob]);
    let mut stream = soon(ada.transfers.context.network.open_files(bob.id)).await.unwrap();
    stream.write_all(&u32::MAX.to_be_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    until(|| warnings(&["request for files", "over the limit"]) == 1).await;
    ada.fetch(&bob, &[blob]).await.unwrap();
}

#[tokio::test]
async fn a_store_that_cannot_be_written_is_named() {
    let ada = receiver().await;
    let (bob, events) = ada.source(2, TCP).await;
    let blob = bob.add(0, 10);
    bob.serve(events, &[blob]);
    let folder = ada.transfers.context.store.folder();
    fs::remove_dir_all(folder).unwrap();
    let error = ada.fetch(&bob, &[blob]).await.unwrap_err();
    assert!(matches!(&error, TransferError::Disk { path, .. } if path == folder), "{error}");
}

#[tokio::test]
async fn small_inputs_go_ahead_once_and_reach_the_disk_only_when_asked_for() {
    let ada = receiver().await;
    let (bob, mut events) = ada.source(2, TCP).await;
    let blobs @ [small, large] = [ada.add(1, limits::INLINE_BYTES), ada.add(2, limits::INLINE_BYTES + 1)];
    let path = RelativePath::tidy(b"input").unwrap();
    let input = |blob| Input { path: path.clone(), kind: InputKind::File { blob, executable: false } };
    let task = Task { inputs: blobs.map(input).into(), ..Task::new(Command::Direct(Vec::new())) };
    for _ in 0..2 {
        ada.transfers.send_ahead(bob.id, &task);
    }
    assert_eq!(ada.transfers.counters().bytes_sent, small.size);
    loop {
        if let Some(Event::Parcel(files)) = soon(events.recv()).await {
            break bob.transfers.take_parcel(files);
        }
    }
    assert_eq!(bob.files(), 0);
    assert!(!bob.transfers.unpack(&[large, small]) && bob.holds(small));
    assert!(bob.transfers.unpack(&[small]));
}
