//! The client against stand-ins for a node that answer as other releases do. The end-to-end tests in
//! `tests/compatibility` use the released binary itself.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};

use potluck_client::{Client, Error, JobId, JobOptions, Node};
use potluck_control::protocol::{CONTROL_VERSION, Reply, Request, socket_path};
use potluck_proto::codec;
use tempfile::TempDir;

/// As release 0.1.0 words it.
const REFUSAL: &str = "the node runs another version of Potluck; restart it";

struct StandIn {
    home: TempDir,
    heard: Receiver<String>,
}

impl StandIn {
    fn of_version(version: u32) -> Self {
        let (home, (hear, heard)) = (TempDir::new().unwrap(), mpsc::channel());
        let listener = UnixListener::bind(socket_path(home.path())).unwrap();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let hear = hear.clone();
                std::thread::spawn(move || serve(version, socket, &hear));
            }
        });
        Self { home, heard }
    }

    fn heard(&self) -> Vec<String> {
        self.heard.try_iter().collect()
    }
}

/// Says yes to every request that it knows.
fn serve(version: u32, mut socket: UnixStream, hear: &Sender<String>) -> io::Result<()> {
    let greeting: u32 = codec::read_frame(&mut socket)?;
    hear.send(format!("version {greeting}")).unwrap();
    match (greeting, version) {
        (1, _) => codec::write_frame(&mut socket, &Reply::Ok(()))?,
        (_, 1) => return codec::write_frame(&mut socket, &Reply::<()>::Err(REFUSAL.into())),
        _ => codec::write_frame(&mut socket, &Reply::Ok(version))?,
    }
    loop {
        let request: Request = codec::read_frame(&mut socket)?;
        hear.send(format!("{request:?}")).unwrap();
        if request.since() > version {
            return Ok(());
        }
        codec::write_frame(&mut socket, &Reply::Ok(()))?;
    }
}

#[test]
fn a_node_of_this_release_or_a_later_one_is_greeted_once() {
    for version in [CONTROL_VERSION, CONTROL_VERSION + 1] {
        let node = StandIn::of_version(version);
        let job = Node::options().home(node.home.path()).connect().unwrap().job(JobId(7));
        job.close().unwrap();
        job.cancel().unwrap();
        assert_eq!(
            node.heard(),
            [&format!("version {CONTROL_VERSION}"), "Close(JobId(7))", "Cancel(JobId(7))"]
        );
    }
}

#[test]
fn the_first_release_gets_the_requests_that_it_knows_and_no_other() {
    let node = StandIn::of_version(1);
    let mut client = Client::connect(node.home.path()).unwrap();
    assert!(matches!(client.add(JobId(7), 1, Vec::new()), Err(Error::NodeTooOld)));
    assert!(matches!(client.close(JobId(7)), Err(Error::NodeTooOld)));
    client.cancel(JobId(7)).unwrap();
    assert_eq!(node.heard(), [&format!("version {CONTROL_VERSION}"), "version 1", "Cancel(JobId(7))"]);

    let error = Node::at(node.home.path()).open(JobOptions::new()).unwrap_err();
    assert!(matches!(error, Error::NodeTooOld) && error.to_string().contains("restart"), "{error}");
}
