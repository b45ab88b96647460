//! Checks the form of an address. Names are not resolved: a contact's may come to exist only later.

use std::net::SocketAddr;

use multiaddr::{Multiaddr, Protocol};
use potluck_proto::{limits, printable};

/// `host:port` or a multiaddr, where port 0 picks a free one.
pub fn check_listen_address(address: &str) -> Result<(), String> {
    port(address).map(drop)
}

/// `host:port` or a multiaddr that another node could dial.
pub fn check_dial_address(address: &str) -> Result<(), String> {
    match port(address)? {
        0 => Err(format!("{address:?} cannot be dialled; give the real port, which `potluck status` shows")),
        _ => Ok(()),
    }
}

fn port(address: &str) -> Result<u16, String> {
    if address.len() > limits::ADDRESS_BYTES {
        Err(format!("an address is at most {} bytes long", limits::ADDRESS_BYTES))
    } else if printable(address) != address {
        Err(format!("{address:?} holds a control character; remove it"))
    } else if address.starts_with('/') {
        multiaddr_port(address)
    } else {
        host_port(address)
    }
}

fn multiaddr_port(address: &str) -> Result<u16, String> {
    use Protocol::{Dns, Dns4, Dns6, Ip4, Ip6, P2p, P2pCircuit, QuicV1, Tcp, Udp};
    let refuse = |cause: &dyn std::fmt::Display| {
        format!(
            "{address:?} is not a usable multiaddr ({cause}); write one like /ip4/192.0.2.7/tcp/7450 or \
             /dns/lab-b/udp/7450/quic-v1"
        )
    };
    let mut parsed: Multiaddr = address.parse().map_err(|cause| refuse(&cause))?;
    let ids = match parsed.iter().collect::<Vec<_>>()[..] {
        [.., P2p(_), P2pCircuit, P2p(_)] => 3,
        [.., P2p(_)] => 1,
        _ => 0,
    };
    (0..ids).for_each(|_| drop(parsed.pop()));
    match parsed.iter().collect::<Vec<_>>()[..] {
        [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), Tcp(port)]
        | [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), Udp(port), QuicV1] => Ok(port),
        _ => Err(refuse(&"it needs a host, then TCP or QUIC")),
    }
}

pub(crate) fn host_port(address: &str) -> Result<u16, String> {
    if let Ok(socket) = address.parse::<SocketAddr>() {
        return Ok(socket.port());
    }
    // Digits and dots alone are a mistyped IPv4 address, which no resolver will ever know.
    let is_name = |host: &str| {
        host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
            && !host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    match address.split_once(':') {
        Some((host, port)) if is_name(host) && !port.contains(['/', ':']) => {
            port.parse().map_err(|_| format!("{address:?} has a bad port; give a number up to 65535"))
        }
        None if is_name(address) || address.parse::<std::net::Ipv4Addr>().is_ok() => {
            Err(format!("{address:?} has no port; write it like \"{address}:7450\""))
        }
        _ => Err(format!("{address:?} is not an address; write one like lab-b:7450 or [2001:db8::7]:7450")),
    }
}
