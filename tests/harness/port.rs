//! Loopback ports that stay free while a node is down, so that it can start late or start again.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

/// Below the range that the kernel hands to outgoing connections.
const FIRST: u32 = 20_000;
const COUNT: u32 = 12_000;

pub struct Port {
    pub number: u16,
    /// An abstract socket named after the port keeps every other test, in any process, off it.
    _claim: UnixDatagram,
}

impl Port {
    pub fn free() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id() * 101;
        let next = || FIRST + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT;
        (0..COUNT).find_map(|_| Self::claim(next() as u16)).expect("a free port")
    }

    fn claim(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("potluck-test-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        TcpListener::bind(("127.0.0.1", number)).ok()?;
        UdpSocket::bind(("127.0.0.1", number)).ok()?;
        Some(Self { number, _claim: claim })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
