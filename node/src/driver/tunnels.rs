//! Carries a command's connection to another node, for `--via`. At both ends the control server has a plain socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::time::Duration;

use potluck_network::{Network, Stream};
use potluck_proto::{Card, NodeId};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::requester::Reply;
use super::turns::carry;

const PATIENCE: Duration = Duration::from_secs(15);

/// The sockets of clients, each with the peer that it came through.
pub type ClientSockets = Sender<(NodeId, UnixStream)>;

pub fn open(network: Option<Network>, to: Card, reply: Reply<io::Result<UnixStream>>) {
    let connect = async move {
        let network =
            network.ok_or_else(|| io::Error::other("this home is in no grid; `potluck join` joins one"))?;
        let peer = to.id;
        if !to.addresses.is_empty() {
            network.learn(to);
        }
        let stream = tokio::time::timeout(PATIENCE, network.open_control(peer)).await??;
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(carry(ours, stream.compat()));
        Ok(theirs)
    };
    tokio::spawn(async move { reply.send(connect.await) });
}

pub fn accept(clients: &ClientSockets, from: NodeId, stream: Stream) {
    if let Ok((ours, theirs)) = UnixStream::pair()
        && clients.send((from, theirs)).is_ok()
    {
        tokio::spawn(carry(ours, stream.compat()));
    }
}
