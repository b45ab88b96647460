//! What a rank learns from its environment.

use std::net::UdpSocket;

use potluck_proto::{Card, Seat, Task};
use potluck_resources::launcher::CHANNEL_DESCRIPTOR;

pub fn variables(task: &Task, seat: &Seat) -> Vec<(String, String)> {
    let fixed = [
        ("POTLUCK_RANK", seat.rank.to_string()),
        ("POTLUCK_RANKS", seat.ranks.to_string()),
        ("RANK", seat.rank.to_string()),
        ("WORLD_SIZE", seat.ranks.to_string()),
        ("PMI_RANK", seat.rank.to_string()),
        ("PMI_SIZE", seat.ranks.to_string()),
        ("PMI_FD", CHANNEL_DESCRIPTOR.to_string()),
        ("POTLUCK_CHANNEL", CHANNEL_DESCRIPTOR.to_string()),
    ];
    let defaults = [
        ("MASTER_ADDR", seat.master_address.clone()),
        ("MASTER_PORT", seat.master_port.to_string()),
        // Ranks in different sandboxes share no memory.
        ("UCX_TLS", "tcp,self".into()),
    ];
    let defaults = defaults.into_iter().filter(|(name, _)| task.env.iter().all(|(given, _)| given != name));
    fixed.into_iter().chain(defaults).map(|(name, value)| (name.into(), value)).collect()
}

/// The host at which ranks elsewhere can reach this machine. A node that does not listen has no
/// address, and takes the one that its packets to a peer come from.
pub fn master_address(own: &Card, peer: Option<&Card>) -> Option<String> {
    let host = |card: &Card| Some(card.addresses.first()?.split('/').nth(2)?.to_owned());
    host(own).or_else(|| {
        let peer =
            peer?.addresses.iter().find_map(|address| address.strip_prefix("/ip4/")?.split('/').next())?;
        // Connecting a UDP socket only chooses a route.
        let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
        socket.connect((peer.parse::<std::net::Ipv4Addr>().ok()?, 1)).ok()?;
        Some(socket.local_addr().ok()?.ip().to_string())
    })
}
