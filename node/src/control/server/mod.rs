//! The node's end of the control socket. Each connection has a thread, so a slow command, a large
//! upload or a long query holds up neither the engine nor another command.

mod backend;
mod calls;
mod clients;
mod facts;
mod find;
mod followers;
mod owner;
mod parts;
mod probing;
mod progress;
mod session;
mod socket;
mod steering;
mod submissions;
mod sweep;
mod via;
mod why;

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use potluck_proto::{NodeId, limits};

pub use backend::Backend;
pub use socket::{bind, close};
pub use sweep::Sweeper;

/// Serves until the driver has stopped and [`close`] is called. It also serves the clients' sockets that are sent to what it returns.
pub fn start(backend: Backend, listener: UnixListener) -> std::io::Result<Sender<(NodeId, UnixStream)>> {
    let backend = Arc::new(backend);
    let clients = clients::start(Arc::downgrade(&backend))?;
    let accept = move || {
        for connection in listener.incoming().take_while(|_| !backend.driver.is_stopped()) {
            // This thread holds one reference, and each open connection another.
            let is_full = Arc::strong_count(&backend) > limits::CONTROL_CONNECTIONS;
            let backend = backend.clone();
            let spawn =
                |socket| thread::Builder::new().spawn(move || session::serve(&backend, socket, is_full));
            if let Err(error) = connection.and_then(spawn) {
                tracing::warn!("cannot take a command on the control socket: {error}");
                thread::sleep(Duration::from_millis(100));
            }
        }
    };
    thread::Builder::new().name("control".into()).spawn(accept).map(|_| clients)
}
