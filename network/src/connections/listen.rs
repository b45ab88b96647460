//! Opens the node's ports, and works out the addresses that it gives to others.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use libp2p::Multiaddr;
use potluck_proto::limits;
use socket2::{Domain, Socket, Type};
use tokio::time::{Instant, sleep};

use super::address;
use super::behaviour::Swarm;
use super::failure::Failure;
use super::settings::NetworkError;

pub struct Listeners {
    /// With real ports, and wildcards as they were written.
    bound: Vec<Multiaddr>,
    advertised: Vec<Multiaddr>,
}

impl Listeners {
    pub async fn open(
        swarm: &mut Swarm,
        listen: &[String],
        advertise: &[String],
    ) -> Result<Self, NetworkError> {
        let mut listeners = Self { bound: Vec::new(), advertised: Vec::new() };
        for text in advertise {
            listeners.advertised.extend(advertised(text)?);
        }
        for text in listen {
            let addresses = local(text).await?;
            // The port of a node that was killed a moment ago is free only once its process is gone.
            let deadline = Instant::now() + Duration::from_millis(limits::PORT_RELEASE_MILLIS);
            let bound = loop {
                match bind(swarm, &addresses) {
                    Err(NetworkError::PortInUse { .. }) if Instant::now() < deadline => {
                        sleep(Duration::from_millis(limits::PORT_RELEASE_MILLIS / 50)).await;
                    }
                    result => break result?,
                }
            };
            listeners.bound.extend(bound);
        }
        Ok(listeners)
    }

    pub fn addresses(&self) -> Vec<Multiaddr> {
        if self.advertised.is_empty() {
            expand(&self.bound, &interface_ips())
        } else {
            self.advertised.clone()
        }
    }

    /// Whether the node listens, and its owner has not said where it can be reached.
    pub fn are_guesses(&self) -> bool {
        !self.bound.is_empty() && self.advertised.is_empty()
    }

    /// Whether `ip` is among the addresses.
    pub fn cover(&self, ip: IpAddr) -> bool {
        self.addresses().iter().filter_map(address::socket).any(|socket| socket.ip() == ip)
    }

    /// Whether packets from any of the ports can get to `address`: those on loopback cannot leave it.
    pub fn can_dial(&self, address: &Multiaddr) -> bool {
        address::is_loopback(address) || !self.bound.iter().any(address::is_loopback)
    }

    /// The ports that are open to other machines, as they would be on `ip`.
    pub fn moved_to(&self, ip: IpAddr) -> impl Iterator<Item = Multiaddr> {
        let fits = move |own: SocketAddr| own.is_ipv4() == ip.is_ipv4() && !own.ip().is_loopback();
        let open = self.bound.iter().filter(move |address| address::socket(address).is_some_and(fits));
        open.map(move |address| address::with_ip(address, ip))
    }
}

fn advertised(text: &str) -> Result<Vec<Multiaddr>, NetworkError> {
    let bad = |cause: String| NetworkError::Address { key: "node.advertise", address: text.into(), cause };
    let addresses = address::parse(text).map_err(|failure| bad(failure.to_string()))?.addresses;
    let wildcard = address::socket(&addresses[0]).is_some_and(|socket| socket.ip().is_unspecified());
    if wildcard || address::port(&addresses[0]) == Some(0) {
        return Err(bad("no peer could dial it; give a real host and port".into()));
    }
    if addresses.iter().any(|address| address.to_string().len() > limits::ADDRESS_BYTES) {
        return Err(bad("it is too long".into()));
    }
    Ok(addresses)
}

/// What one entry of `listen` stands for, all on one IP address. A name's IPv4 address is preferred.
async fn local(text: &str) -> Result<Vec<(Multiaddr, SocketAddr)>, NetworkError> {
    let bad = |failure: Failure| NetworkError::Address {
        key: "node.listen",
        address: text.into(),
        cause: failure.to_string(),
    };
    let addresses = address::parse(text).map_err(bad)?.addresses;
    let resolved = address::resolve(&addresses[0]).await.map_err(bad)?;
    let socket = resolved.iter().filter_map(address::socket).min_by_key(SocketAddr::is_ipv6);
    let socket = socket.ok_or_else(|| bad(Failure::BadAddress("it names no host".into())))?;
    Ok(addresses.iter().map(|address| (address::with_ip(address, socket.ip()), socket)).collect())
}

/// Listens on all of `addresses`, on one port. TCP comes first among them, if it is there.
fn bind(swarm: &mut Swarm, addresses: &[(Multiaddr, SocketAddr)]) -> Result<Vec<Multiaddr>, NetworkError> {
    let mut port = None;
    let mut claims = Vec::new();
    for (address, socket) in addresses {
        let socket = SocketAddr::new(socket.ip(), port.unwrap_or(socket.port()));
        let quic = address::is_quic(address);
        let (claim, claimed) = claim(socket, quic)
            .map_err(|error| cannot_listen(address, socket.port(), Failure::of_io(&error)))?;
        port = Some(claimed);
        // libp2p can bind beside a TCP claim, which meanwhile keeps the port from being handed out.
        claims.push((address::with_port(address, claimed), (!quic).then_some(claim)));
    }
    // UDP first: of two nodes that start on one port at the same instant, it lets only one through.
    for (address, _) in claims.iter().rev() {
        let port = address::port(address).unwrap_or_default();
        swarm
            .listen_on(address.clone())
            .map_err(|error| cannot_listen(address, port, Failure::of_transport(&error)))?;
    }
    Ok(claims.into_iter().map(|(address, _)| address).collect())
}

fn cannot_listen(address: &Multiaddr, port: u16, failure: Failure) -> NetworkError {
    let cause = match failure {
        Failure::PortInUse => {
            return NetworkError::PortInUse {
                protocol: if address::is_quic(address) { "UDP" } else { "TCP" },
                port,
            };
        }
        Failure::Broken(cause) => cause,
        other => other.to_string(),
    };
    NetworkError::Listen { address: address.to_string(), cause }
}

/// Binds without `SO_REUSEPORT`. libp2p sets it, and so would share a port with another node unawares.
fn claim(address: SocketAddr, udp: bool) -> io::Result<(Socket, u16)> {
    let socket =
        Socket::new(Domain::for_address(address), if udp { Type::DGRAM } else { Type::STREAM }, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // The closed connections of an earlier run must not count as a use of the port.
    socket.set_reuse_address(!udp)?;
    socket.bind(&address.into())?;
    let port = socket.local_addr()?.as_socket().map_or(address.port(), |bound| bound.port());
    Ok((socket, port))
}

fn interface_ips() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_else(|error| {
        tracing::warn!("cannot list this machine's addresses: {error}; set `node.advertise`");
        Vec::new()
    });
    interfaces.iter().filter(|interface| interface.is_oper_up()).map(if_addrs::Interface::ip).collect()
}

/// Puts the machine's own addresses in place of wildcards, those that reach furthest first. To any
/// other machine loopback means itself, so that is given only for want of better.
fn expand(bound: &[Multiaddr], ips: &[IpAddr]) -> Vec<Multiaddr> {
    let mut expanded = Vec::new();
    for (address, socket) in bound.iter().filter_map(|address| Some((address, address::socket(address)?))) {
        if socket.ip().is_unspecified() {
            let usable = |ip: &&IpAddr| match ip {
                IpAddr::V4(_) => socket.is_ipv4(),
                // A link-local address means nothing without its interface, which a multiaddr lacks.
                IpAddr::V6(ip) => socket.is_ipv6() && !ip.is_unicast_link_local(),
            };
            expanded.extend(ips.iter().filter(usable).map(|ip| (*ip, address::with_ip(address, *ip))));
        } else {
            expanded.push((socket.ip(), address.clone()));
        }
    }
    if expanded.iter().any(|(ip, _)| !ip.is_loopback()) {
        expanded.retain(|(ip, _)| !ip.is_loopback());
    }
    expanded.sort_by_key(|(ip, _)| (Scope::of(*ip), *ip));
    expanded.into_iter().map(|(_, address)| address).collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Public,
    Private,
    /// Link-local addresses, and 172.16.0.0/12, where container bridges usually are.
    Nearby,
    Loopback,
}

impl Scope {
    fn of(ip: IpAddr) -> Self {
        match ip {
            _ if ip.is_loopback() => Self::Loopback,
            IpAddr::V4(ip) if ip.is_link_local() || (ip.is_private() && ip.octets()[0] == 172) => {
                Self::Nearby
            }
            IpAddr::V4(ip) if ip.is_private() => Self::Private,
            IpAddr::V6(ip) if ip.is_unique_local() => Self::Private,
            _ => Self::Public,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_become_usable_addresses_with_the_widest_first() {
        let bound = ["/ip4/0.0.0.0/tcp/1", "/ip6/::/tcp/2"].map(|address| address.parse().unwrap());
        let ips = ["127.0.0.1", "172.17.0.1", "fe80::1", "192.168.1.2", "2001:db8::1"]
            .map(|ip| ip.parse().unwrap());
        assert_eq!(
            expand(&bound, &ips).iter().map(Multiaddr::to_string).collect::<Vec<_>>(),
            ["/ip6/2001:db8::1/tcp/2", "/ip4/192.168.1.2/tcp/1", "/ip4/172.17.0.1/tcp/1",]
        );
        assert_eq!(expand(&bound, &ips[..1]), ["/ip4/127.0.0.1/tcp/1".parse().unwrap()]);
    }
}
