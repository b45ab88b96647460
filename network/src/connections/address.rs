//! Addresses as people write them, turned into ones that can be dialled or listened on.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use potluck_proto::{Card, NodeId, limits, printable};

use super::failure::Failure;
use super::peer_id::node_id;

/// One written address. `host:port` stands for two multiaddrs, TCP and then QUIC.
#[derive(Debug, PartialEq)]
pub struct Written {
    pub addresses: Vec<Multiaddr>,
    pub peer: Option<NodeId>,
}

pub fn parse(text: &str) -> Result<Written, Failure> {
    let text = text.trim();
    if text.len() > limits::ADDRESS_BYTES {
        return Err(Failure::BadAddress("it is too long".into()));
    }
    if text.starts_with('/') { parse_multiaddr(text) } else { parse_host_and_port(text) }
}

fn parse_multiaddr(text: &str) -> Result<Written, Failure> {
    let mut address =
        text.parse::<Multiaddr>().map_err(|error| Failure::BadAddress(printable(&error.to_string())))?;
    let mut peer = None;
    if let Some(Protocol::P2p(id)) = address.iter().last() {
        peer = Some(node_id(id).ok_or_else(|| Failure::BadAddress("its peer id is not a node's".into()))?);
        address.pop();
    }
    let relay = split_relay(&address);
    if relay.is_some() && peer.is_none() {
        return Err(Failure::BadAddress("a relayed address must end in the node's id".into()));
    }
    match relay.map_or(address.clone(), |(_, at)| at).iter().skip(1).collect::<Vec<_>>()[..] {
        [Protocol::Tcp(_)] | [Protocol::Udp(_), Protocol::QuicV1] => {
            Ok(Written { addresses: vec![address], peer })
        }
        _ => Err(Failure::BadAddress("it is neither /tcp/PORT nor /udp/PORT/quic-v1 on a host".into())),
    }
}

fn parse_host_and_port(text: &str) -> Result<Written, Failure> {
    let bad = |cause: &str| Failure::BadAddress(cause.into());
    let (host, port) = if let Ok(socket) = text.parse::<SocketAddr>() {
        (Protocol::from(socket.ip()), socket.port())
    } else {
        let (name, port) = text.rsplit_once(':').ok_or_else(|| bad("it has no port"))?;
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || "-._".contains(letter)) {
            return Err(bad("its host is not a name, an IPv4 address, or an IPv6 address in brackets"));
        }
        (Protocol::Dns(name.into()), port.parse().map_err(|_| bad("its port is not a number up to 65535"))?)
    };
    let host = Multiaddr::from(host);
    let tcp = host.clone().with(Protocol::Tcp(port));
    Ok(Written { addresses: vec![tcp, host.with(Protocol::Udp(port)).with(Protocol::QuicV1)], peer: None })
}

/// Asks the system's resolver, each time: a name may appear late, or move.
pub async fn resolve(address: &Multiaddr) -> Result<Vec<Multiaddr>, Failure> {
    let (name, wanted): (_, fn(&IpAddr) -> bool) = match address.iter().next() {
        Some(Protocol::Dns(name)) => (name, |_| true),
        Some(Protocol::Dns4(name)) => (name, IpAddr::is_ipv4),
        Some(Protocol::Dns6(name)) => (name, IpAddr::is_ipv6),
        _ => return Ok(vec![address.clone()]),
    };
    let unresolved = |cause: String| Failure::Unresolved { name: printable(&name), cause };
    let lookup = tokio::net::lookup_host((name.to_string(), 0));
    let found = tokio::time::timeout(Duration::from_secs(limits::HANDSHAKE_SECONDS), lookup)
        .await
        .map_err(|_| unresolved("the resolver timed out".into()))?
        .map_err(|error| unresolved(error.to_string()))?;
    let ips = found.map(|socket| socket.ip()).filter(wanted).take(limits::ADDRESSES_PER_NODE);
    let resolved: Vec<_> = ips.map(|ip| with_ip(address, ip)).collect();
    if resolved.is_empty() {
        Err(unresolved("it has no address of that IP version".into()))
    } else {
        Ok(resolved)
    }
}

pub fn with_ip(address: &Multiaddr, ip: IpAddr) -> Multiaddr {
    std::iter::once(ip.into()).chain(address.iter().skip(1)).collect()
}

pub fn with_port(address: &Multiaddr, port: u16) -> Multiaddr {
    let replace = |part| match part {
        Protocol::Tcp(_) => Protocol::Tcp(port),
        Protocol::Udp(_) => Protocol::Udp(port),
        other => other,
    };
    address.iter().map(replace).collect()
}

pub fn port(address: &Multiaddr) -> Option<u16> {
    match address.iter().nth(1)? {
        Protocol::Tcp(port) | Protocol::Udp(port) => Some(port),
        _ => None,
    }
}

pub fn socket(address: &Multiaddr) -> Option<SocketAddr> {
    let ip = match address.iter().next()? {
        Protocol::Ip4(ip) => IpAddr::from(ip),
        Protocol::Ip6(ip) => IpAddr::from(ip),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port(address)?))
}

pub fn is_quic(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::QuicV1)
}

pub fn is_relayed(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

/// The relay in `ADDRESS/p2p/RELAY/p2p-circuit`, and its address.
pub fn split_relay(address: &Multiaddr) -> Option<(NodeId, Multiaddr)> {
    let mut rest = address.clone();
    match (rest.pop()?, rest.pop()?) {
        (Protocol::P2pCircuit, Protocol::P2p(relay)) if !is_relayed(&rest) => Some((node_id(relay)?, rest)),
        _ => None,
    }
}

pub fn is_loopback(address: &Multiaddr) -> bool {
    socket(address).is_some_and(|socket| socket.ip().is_loopback())
}

/// Those that peers found come last, but are never the ones left out.
pub(crate) fn card_addresses(local: &[Multiaddr], found: &[Multiaddr]) -> Vec<String> {
    let local = local.iter().filter(|address| found.is_empty() || !is_loopback(address));
    let addresses =
        local.take(limits::ADDRESSES_PER_NODE - found.len()).chain(found).map(Multiaddr::to_string);
    addresses.filter(|address| address.len() <= limits::ADDRESS_BYTES).collect()
}

/// Skips what does not parse: a later release may know more kinds of address.
pub(crate) fn addresses_on(card: &Card) -> Vec<Multiaddr> {
    card.addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Vec<String> {
        parse(text).unwrap().addresses.iter().map(Multiaddr::to_string).collect()
    }

    #[test]
    fn host_and_port_mean_tcp_then_quic() {
        assert_eq!(parsed(" lab-b:7450\r"), ["/dns/lab-b/tcp/7450", "/dns/lab-b/udp/7450/quic-v1"]);
        assert_eq!(parsed("[::1]:1"), ["/ip6/::1/tcp/1", "/ip6/::1/udp/1/quic-v1"]);
    }

    #[test]
    fn a_peer_id_is_split_off() {
        let id = potluck_proto::Key::from_seed([1; 32]).id();
        let text = format!("/ip4/127.0.0.1/tcp/1/p2p/{id}");
        assert_eq!(parse(&text).unwrap().peer, Some(id));
        assert_eq!(parsed(&text), ["/ip4/127.0.0.1/tcp/1"]);
        assert_eq!(parsed(&format!("{text}/p2p-circuit/p2p/{id}")), [format!("{text}/p2p-circuit")]);
        assert!(parse(&format!("{text}/p2p-circuit")).unwrap_err().to_string().contains("node's id"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("lab-b", "no port"),
            ("lab-b:70000", "65535"),
            ("::1:7450", "brackets"),
            ("http://lab-b:7450", "host"),
            ("/ip4/127.0.0.1/udp/1", "quic-v1"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
