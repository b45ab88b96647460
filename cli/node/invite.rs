//! `invite`: puts the grid secret, and the addresses at which a newcomer can reach the grid, in a token.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context as _, ensure};
use potluck_client::ClientError;
use potluck_config::{Config, Invitation};
use potluck_proto::limits;
use serde_json::json;

use crate::{Context, output};

pub fn invite(context: &Context) -> anyhow::Result<()> {
    let config = Config::load(&context.home)?;
    let secret = config.grid.secret.with_context(|| {
        format!("{} belongs to no grid; start one with `potluck init`", context.home.display())
    })?;
    let own = match context.connect() {
        // A worker, or a node that introduces nobody, is no way in.
        _ if !config.discovery.serve_contacts => Vec::new(),
        Ok(mut node) => shortened(&node.status()?.addresses),
        Err(ClientError::NotRunning(_)) => configured(&config)?,
        Err(error) => return Err(error.into()),
    };
    let addresses = usable(own, &config.discovery.contacts);
    ensure!(
        !addresses.is_empty(),
        "there is no address to give out; start the node first, or set [node] advertise or [grid] contacts"
    );
    if addresses.iter().all(|address| is_loopback(address)) {
        output::notice("this token works only on this machine; for others, set [node] listen or advertise");
    }
    let invitation = Invitation { secret, addresses };
    let token = invitation.to_token();
    ensure!(token.len() <= limits::TOKEN_BYTES, "the addresses do not fit a token; list fewer contacts");
    if context.json {
        return Ok(output::json(&json!({ "token": token, "addresses": invitation.addresses }))?);
    }
    output::line(token)?;
    output::notice(format_args!(
        "run `potluck join TOKEN` on a machine that can reach {}\n\
         The token holds the grid secret, so send it privately.",
        invitation.addresses.join(" or ")
    ));
    Ok(())
}

/// Where a node with this config will be found, once it runs.
fn configured(config: &Config) -> anyhow::Result<Vec<String>> {
    if !config.node.advertise.is_empty() {
        return Ok(config.node.advertise.clone());
    }
    let interfaces = if_addrs::get_if_addrs().context("cannot list this machine's addresses")?;
    let mut addresses = Vec::new();
    for listen in
        config.node.listen.iter().filter(|listen| potluck_config::check_dial_address(listen).is_ok())
    {
        let Some(any) = ip(listen).filter(IpAddr::is_unspecified) else {
            addresses.push(listen.clone());
            continue;
        };
        let reachable = interfaces
            .iter()
            .filter(|one| one.ip().is_ipv4() == any.is_ipv4() && one.is_oper_up() && !one.is_link_local());
        addresses.extend(reachable.map(|one| listen.replacen(&any.to_string(), &one.ip().to_string(), 1)));
    }
    Ok(addresses)
}

/// Drops peer ids, and writes a port that has both TCP and QUIC as one `host:port`. A relayed
/// address is left out: the relay itself is the better way in.
fn shortened(addresses: &[String]) -> Vec<String> {
    let bare: Vec<&str> = addresses
        .iter()
        .filter(|address| !address.contains("/p2p-circuit"))
        .map(|address| address.rsplit_once("/p2p/").map_or(&**address, |(bare, _)| bare))
        .collect();
    let shorten = |address: &&str| {
        let (["", family, host, "tcp", port] | ["", family, host, "udp", port, "quic-v1"]) =
            address.split('/').collect::<Vec<_>>()[..]
        else {
            return address.to_string();
        };
        let both = [format!("/{family}/{host}/tcp/{port}"), format!("/{family}/{host}/udp/{port}/quic-v1")];
        match family {
            _ if !both.iter().all(|one| bare.contains(&one.as_str())) => address.to_string(),
            "ip6" => format!("[{host}]:{port}"),
            _ => format!("{host}:{port}"),
        }
    };
    bare.iter().map(shorten).collect()
}

/// On another machine a loopback address means that machine, so one is given only for want of better.
fn usable(mut own: Vec<String>, contacts: &[String]) -> Vec<String> {
    own.truncate(limits::ADDRESSES_PER_NODE);
    let mut addresses = Vec::new();
    for address in own.iter().chain(contacts) {
        if !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    if !addresses.iter().all(|address| is_loopback(address)) {
        addresses.retain(|address| !is_loopback(address));
    }
    addresses.truncate(limits::CONFIGURED_CONTACTS);
    addresses
}

fn is_loopback(address: &str) -> bool {
    ip(address).is_some_and(|ip| ip.is_loopback())
        || address.split([':', '/']).any(|part| part == "localhost")
}

fn ip(address: &str) -> Option<IpAddr> {
    match address.parse::<SocketAddr>() {
        Ok(socket) => Some(socket.ip()),
        Err(_) => address.split('/').nth(2)?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_nodes_addresses_are_merged_and_loopback_is_left_out() {
        let addresses = [
            "/ip4/127.0.0.1/tcp/7450",
            "/ip4/192.0.2.7/tcp/7450",
            "/ip4/192.0.2.7/udp/7450/quic-v1",
            "/ip6/2001:db8::7/tcp/7450",
            "/ip6/2001:db8::7/udp/7450/quic-v1",
            "/dns/lab-a/udp/9/quic-v1",
        ];
        let own = shortened(&addresses.map(|address| format!("{address}/p2p/12D3KooW")));
        assert_eq!(
            usable(own, &["localhost:1".into(), "lab-b:7450".into()]),
            ["192.0.2.7:7450", "[2001:db8::7]:7450", "/dns/lab-a/udp/9/quic-v1", "lab-b:7450"]
        );
    }

    #[test]
    fn a_wildcard_becomes_the_machines_addresses_and_port_zero_becomes_none() {
        let mut config = Config::default();
        config.node.listen.push("127.0.0.1:0".into());
        let addresses = configured(&config).unwrap();
        assert!(addresses.contains(&"127.0.0.1:7450".into()));
        assert!(addresses.iter().all(|address| address.ends_with(":7450") && !address.starts_with("0.")));
    }
}
