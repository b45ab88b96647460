//! What must hold for a view, whatever its buyer answers.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use potluck_proto::message::view::{Answer, Ask};
use potluck_proto::{Ending, NodeId, codec, printable};
use potluck_view::{ChunkCache, Patience, Upstream, View, ViewSetup};

/// Gives its answers in order, each listing under the name that was asked for.
struct Script(Mutex<VecDeque<Answer>>);

impl Upstream for Script {
    fn ask(&self, _: Option<(NodeId, Vec<String>)>, ask: Ask, _: &Patience) -> Result<Answer, String> {
        let mut answer = self.0.lock().unwrap().pop_front().ok_or("gone")?;
        if let (Ask::List { path, .. }, Answer::Listings(listings)) = (ask, &mut answer)
            && let Some((first, _)) = listings.first_mut()
        {
            *first = path;
        }
        Ok(answer)
    }
}

/// Lists and reads all that it is shown. No read gives more than was asked, and a fault's text is harmless.
/// Returns the bytes read.
pub fn answers<'a>(frames: impl IntoIterator<Item = &'a [u8]>) -> usize {
    let answers = frames.into_iter().filter_map(|frame| codec::decode_from_peer(frame).ok());
    let view = View::new(ViewSetup {
        buyer: NodeId([1; 32]),
        taken: 0,
        upstream: Box::new(Script(Mutex::new(answers.collect()))),
        cache: ChunkCache::new("/nonexistent".into()).into(),
        is_own: false,
        host_settings: [("hosts".into(), b"host".to_vec())].into(),
    });
    let (never, mut open, mut read) = (AtomicBool::new(false), VecDeque::from([1]), 0);
    let patience = Patience::new(&never, Duration::ZERO);
    while let Some(inode) = open.pop_front() {
        let listed = view.entries(inode, &patience).map(|entries| open.extend(entries));
        let reads = [0, 1, u64::MAX].map(|offset| {
            view.read(inode, offset, 3, &patience).map(|bytes| {
                assert!(bytes.len() <= 3);
                read += bytes.len();
            })
        });
        for fault in reads.into_iter().chain([listed]).filter_map(Result::err) {
            let (Ending::HostFault(text) | Ending::OverLimit(text)) = fault.ending() else {
                panic!("a read that failed must end the attempt");
            };
            assert_eq!(printable(&text), text);
        }
    }
    read
}
