//! Tells the node that an open job's program still lives, however long it has no task to add.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use potluck_proto::JobId;

use crate::client::Client;

/// So that a late or a lost one costs nothing.
const SIGNS_PER_LIMIT: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// A thread that sends empty batches until this is dropped.
#[derive(Debug)]
pub struct KeepAlive {
    _stop: Sender<Infallible>,
}

impl KeepAlive {
    /// The thread holds no handle to the node, so it keeps no temporary one running and calls no callback.
    pub fn start(home: PathBuf, job: JobId, idle_limit: Duration) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let pause = (idle_limit / SIGNS_PER_LIMIT).max(SHORTEST_PAUSE);
        std::thread::Builder::new().name("potluck-keep-alive".into()).spawn(move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                // A stopped node may come back, and a cancelled job may be retried.
                let _ = Client::connect(&home).and_then(|mut client| client.add(job, 1, Vec::new()));
            }
        })?;
        Ok(Self { _stop: stop })
    }
}
