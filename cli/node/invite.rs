//! `invite`: puts a way into the grid, and the addresses at which a newcomer can reach it, in a token.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use potluck_client::ClientError;
use potluck_config::{ClosedInvitation, Config, Invitation};
use potluck_node::members::{self, MemberList, invitations};
use potluck_proto::limits;
use potluck_proto::units::{count, parse_duration};
use serde_json::json;

use crate::Context;
use crate::output::{self, local_time};

const DEFAULT_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct InviteArgs {
    /// In a closed grid, how long the token works [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    expires: Option<Duration>,

    /// In a closed grid, how many machines may join with it [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=limits::MEMBERS as i64))]
    uses: Option<u32>,

    /// Make no token, and end all that this node has made for a closed grid
    #[arg(long, conflicts_with_all = ["expires", "uses"])]
    revoke: bool,
}

pub fn invite(context: &Context, args: InviteArgs) -> anyhow::Result<()> {
    let config = Config::load(&context.home)?;
    let secret = config.grid.secret.with_context(|| {
        format!("{} belongs to no grid; start one with `potluck init --closed`", context.home.display())
    })?;
    match members::read(&context.home)?.list() {
        Some(list) if args.revoke => revoke(context, list),
        Some(list) => invite_to_closed(context, &config, secret, list, args),
        None => {
            ensure!(
                args.expires.is_none() && args.uses.is_none() && !args.revoke,
                "this grid is open, so a token is its secret and cannot be limited; `potluck members close` changes that"
            );
            let addresses = addresses(context, &config, config.discovery.serve_contacts)?;
            let token = Invitation { secret, addresses: addresses.clone() }.to_token();
            let json = json!({ "token": token, "addresses": addresses });
            hand_out(
                context,
                &token,
                &addresses,
                json,
                "The token holds the grid secret, so send it privately.",
            )
        }
    }
}

fn invite_to_closed(
    context: &Context,
    config: &Config,
    secret: [u8; 32],
    list: &MemberList,
    args: InviteArgs,
) -> anyhow::Result<()> {
    let admin = potluck_config::load_or_create_key(&context.home)?.id();
    list.check_author(admin)?;
    let (life, uses) = (args.expires.unwrap_or(DEFAULT_LIFE), args.uses.unwrap_or(1));
    ensure!(!life.is_zero(), "--expires must be longer than no time at all");
    let serves = config.discovery.serve_contacts || config.discovery.contacts.is_empty();
    let addresses = addresses(context, config, serves)?;
    let (seed, expires) = invitations::make(&context.home, list, life, uses)?;
    let fingerprint = ClosedInvitation::fingerprint_of(&secret);
    let token = ClosedInvitation { admin, seed, fingerprint, addresses: addresses.clone() }.to_token();
    let terms = format!(
        "The token admits {} until {}, while this node is running. Send it privately.",
        count(uses.into(), "machine"),
        local_time(expires, "%F %T")
    );
    let json = json!({ "token": token, "addresses": addresses, "expires": expires, "uses": uses });
    hand_out(context, &token, &addresses, json, &terms)
}

fn revoke(context: &Context, list: &MemberList) -> anyhow::Result<()> {
    let revoked = invitations::revoke_all(&context.home, list)?;
    output::notice(format_args!("revoked {}", count(revoked as u64, "invitation")));
    if context.json {
        output::json(&json!({ "revoked": revoked }))?;
    }
    Ok(())
}

/// A worker, or a node that introduces nobody, is no way in itself.
fn addresses(context: &Context, config: &Config, is_way_in: bool) -> anyhow::Result<Vec<String>> {
    let own = match context.connect() {
        _ if !is_way_in => Vec::new(),
        Ok(mut node) => shortened(&node.status()?.addresses),
        Err(ClientError::NotRunning(_)) => configured(config)?,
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
    Ok(addresses)
}

fn hand_out(
    context: &Context,
    token: &str,
    addresses: &[String],
    json: serde_json::Value,
    terms: &str,
) -> anyhow::Result<()> {
    ensure!(token.len() <= limits::TOKEN_BYTES, "the addresses do not fit a token; list fewer contacts");
    if context.json {
        return Ok(output::json(&json)?);
    }
    output::line(token)?;
    output::notice(format_args!(
        "run `potluck join TOKEN` on a machine that can reach {}\n{terms}",
        addresses.join(" or ")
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
