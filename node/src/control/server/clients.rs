//! Admits other homes' commands, and says what they may ask.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use potluck_control::protocol::{Reply, Request};
use potluck_proto::message::trade::User;
use potluck_proto::via::ClientGreeting;
use potluck_proto::{NodeId, codec, limits, printable};
use potluck_store::ClientTable;

use super::backend::Backend;
use super::session;

const GREETING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Client {
    id: NodeId,
    pub user: User,
    arch: String,
}

pub fn start(backend: Weak<Backend>) -> io::Result<Sender<(NodeId, UnixStream)>> {
    let (sender, sockets) = mpsc::channel();
    let accept = move || {
        let places = Arc::new(());
        for (carrier, socket) in sockets {
            if let Some(backend) =
                backend.upgrade().filter(|_| Arc::strong_count(&places) <= limits::CLIENT_CONNECTIONS)
            {
                let place = places.clone();
                let _ = thread::Builder::new().spawn(move || (serve(&backend, carrier, socket), place));
            }
        }
    };
    thread::Builder::new().name("clients".into()).spawn(accept).map(|_| sender)
}

fn serve(backend: &Backend, carrier: NodeId, mut socket: UnixStream) -> io::Result<()> {
    socket.set_read_timeout(Some(GREETING_PATIENCE))?;
    let greeting = read_greeting(&mut socket)?;
    socket.set_read_timeout(None)?;
    let admitted = admit(backend, carrier, greeting);
    let reply: Reply<()> = admitted.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    codec::write_frame(&mut socket, &reply)?;
    if let Ok(client) = admitted {
        session::serve_client(backend, socket, client);
    }
    Ok(())
}

/// Any member can send one, so it may not be as large as other frames.
fn read_greeting(socket: &mut UnixStream) -> io::Result<ClientGreeting> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; limits::CLIENT_GREETING_BYTES.min(u32::from_be_bytes(length) as usize)];
    socket.read_exact(&mut bytes)?;
    codec::decode(&bytes).map_err(io::Error::other)
}

fn admit(backend: &Backend, carrier: NodeId, greeting: ClientGreeting) -> Result<Client> {
    let own = backend.driver.status()?;
    let id = greeting.client(carrier, own.id).context("the greeting is not signed by its home")?;
    ensure!(
        backend.driver.admits_client(id)?,
        "{} takes no jobs from this home; its owner can add \"{id}\" to `clients` under [node], and run `potluck reload`",
        own.name
    );
    let name = printable(&greeting.name[..greeting.name.floor_char_boundary(limits::NAME_BYTES)]);
    let user = ClientTable(&backend.store).admit(id, &name)?;
    backend.driver.report_client(id, name, user);
    Ok(Client { id, user, arch: greeting.arch })
}

impl Client {
    /// Only requests about its own jobs pass. Each of those checks whose job it is.
    pub fn check(&self, backend: &Backend, request: &Request) -> Result<()> {
        ensure!(backend.driver.admits_client(self.id)?, "the node no longer takes jobs from this home");
        let is_shared = match request {
            Request::SharedSubmit(_) => true,
            Request::ExtendedSubmit(extended) => extended.2.is_some(),
            _ => false,
        };
        ensure!(
            !is_shared || self.arch == std::env::consts::ARCH,
            "a shared project's node must have this machine's kind of processor, and that one is {}",
            std::env::consts::ARCH
        );
        let is_allowed = matches!(
            request,
            Request::Upload { .. }
                | Request::Recall(_)
                | Request::Remember(..)
                | Request::Download { .. }
                | Request::DetailedSubmit(_)
                | Request::SharedSubmit(_)
                | Request::ExtendedSubmit(_)
                | Request::Jobs
                | Request::Job(_)
                | Request::Tasks { .. }
                | Request::TaskFacts { .. }
                | Request::TimeLeft(_)
                | Request::DetailedResults { .. }
                | Request::DetailedWatch { .. }
                | Request::Tail { .. }
                | Request::Delivered { .. }
                | Request::Inputs { .. }
                | Request::Part { .. }
                | Request::Reads { .. }
                | Request::Missed(_)
                | Request::Fetched(_)
                | Request::Why(_)
                | Request::Cancel(_)
                | Request::Retry(_)
                | Request::Refresh { .. }
                | Request::Forget(_)
                | Request::Setting { .. }
                | Request::Look { .. }
                | Request::Wanted { .. }
                | Request::Supply { .. }
        );
        ensure!(is_allowed, "that cannot be done through another node");
        Ok(())
    }
}
