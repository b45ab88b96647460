//! The node's end of the control socket. Each connection has a thread, so a slow command, a large
//! upload or a long query holds up neither the engine nor another command.

mod grid;
mod held;
mod jobs;
mod probing;
mod session;
mod socket;
mod sweep;

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use potluck_proto::{JobId, limits};
pub use socket::{bind, close};
pub use sweep::keep_sweeping;

use crate::cache::Cache;
use crate::driver::Remote;
use potluck_store::{Journal, Store};

pub struct Server {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub cache: Cache,
    pub driver: Remote,
    /// Held while a job is added, cancelled, retried or forgotten, each of which changes the database
    /// and the engine in turn. It holds the id that the next job must have, if any.
    pub lifecycle: Mutex<Option<JobId>>,
    /// Goes with `lifecycle`, and wakes the thread that attends to held jobs.
    pub job_held: Condvar,
}

impl Server {
    /// Serves until the driver has stopped and [`close`] is called.
    pub fn start(self: &Arc<Self>, listener: UnixListener) -> std::io::Result<()> {
        let server = self.clone();
        // A node that lives for one job has none to follow.
        if server.lifecycle.lock().is_none() {
            let server = server.clone();
            thread::Builder::new().name("held-jobs".into()).spawn(move || server.attend_held_jobs())?;
        }
        let accept = move || {
            for connection in listener.incoming().take_while(|_| !server.driver.is_stopped()) {
                let (server, is_full) =
                    (server.clone(), Arc::strong_count(&server) > limits::CONTROL_CONNECTIONS);
                let spawn =
                    |socket| thread::Builder::new().spawn(move || session::serve(&server, socket, is_full));
                if let Err(error) = connection.and_then(spawn) {
                    tracing::warn!("cannot take a command on the control socket: {error}");
                    thread::sleep(Duration::from_millis(100));
                }
            }
        };
        thread::Builder::new().name("control".into()).spawn(accept).map(drop)
    }
}
