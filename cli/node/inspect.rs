//! Shows a running node and what it knows of the grid: `status`, `peers`, `ledger` and `reservations`.

use potluck_client::views::ContactView;
use potluck_proto::units::show_size;

use crate::Context;
use crate::output::{self, local_time};

pub fn status(context: &Context) -> anyhow::Result<()> {
    let status = context.connect()?.status()?;
    status.warnings.iter().for_each(output::notice);
    if context.json {
        return Ok(output::json(&status)?);
    }
    let cpus = status.cpus;
    let usage = format!("{} ({} own, {} lent, {} free)", cpus.total, cpus.own, cpus.lent, cpus.free);
    let names = |names: Vec<String>| if names.is_empty() { names } else { vec![names.join(", ")] };
    let fields = [
        ("name", vec![status.name]),
        ("id", vec![status.id.to_string()]),
        ("version", vec![status.version]),
        ("role", vec![status.role]),
        ("addresses", status.addresses),
        ("dashboard", Vec::from_iter(status.dashboard)),
        ("cpus", vec![usage]),
        ("paused", vec![yes_or_no(status.paused)]),
        ("isolation", vec![status.isolation]),
        ("contacts", status.contacts.iter().map(show_contact).collect()),
        ("neighbours", names(status.neighbours)),
        ("workers", names(status.workers)),
    ];
    for (name, values) in fields {
        output::line(format_args!("{name:<12}{}", values.first().map_or("none", String::as_str)))?;
        for value in values.iter().skip(1) {
            output::line(format_args!("{:<12}{value}", ""))?;
        }
    }
    Ok(())
}

pub fn show_contact(contact: &ContactView) -> String {
    match (&contact.error, contact.id) {
        (Some(error), _) => format!("{}: {error}", contact.address),
        (None, Some(_)) => format!("{}: reached", contact.address),
        (None, None) => format!("{}: not tried yet", contact.address),
    }
}

pub fn peers(context: &Context) -> anyhow::Result<()> {
    let header = ["NAME", "CONNECTED", "NEIGHBOUR", "RATING", "RELIABILITY", "COMPLETED", "FAILED", "ID"];
    Ok(output::rows(context, &context.connect()?.peers()?, header, |peer| {
        [
            peer.name.clone(),
            if peer.relayed { "relayed".into() } else { yes_or_no(peer.connected) },
            yes_or_no(peer.neighbour),
            format!("{:.2}", peer.rating),
            format!("{:.2}", peer.reliability),
            peer.completed.to_string(),
            peer.failed.to_string(),
            peer.id.to_string(),
        ]
    })?)
}

pub fn ledger(context: &Context) -> anyhow::Result<()> {
    let header = ["PEER", "GIVEN", "RECEIVED", "FEES", "BALANCE"];
    let mut node = context.connect()?;
    output::rows(context, &node.ledger()?, header, |row| {
        [
            row.name.clone(),
            format!("{:.2}", row.given.as_f64()),
            format!("{:.2}", row.received.as_f64()),
            format!("{:+.2}", row.fees),
            format!("{:+.2}", row.balance),
        ]
    })?;
    // Only the owner may see them.
    let spending = node.clients().ok().filter(|all| !all.is_empty() && !context.json);
    spending.map_or(Ok(()), |all| output::line("").map_err(Into::into).and_then(|()| clients(context, &all)))
}

pub fn clients(context: &Context, clients: &[potluck_client::views::ClientView]) -> anyhow::Result<()> {
    Ok(output::rows(context, clients, ["CLIENT", "SPENT", "ID"], |client| {
        [client.name.clone(), format!("{:.2}", client.spent.as_f64()), client.id.to_string()]
    })?)
}

pub fn ledger_history(context: &Context) -> anyhow::Result<()> {
    let header = ["TIME", "PEER", "GIVEN", "RECEIVED", "FEES"];
    Ok(output::rows(context, &context.connect()?.ledger_history()?, header, |entry| {
        [
            local_time(entry.time, "%F %R"),
            entry.name.clone(),
            format!("{:.2}", entry.given.as_f64()),
            format!("{:.2}", entry.received.as_f64()),
            format!("{:+.2}", entry.fees),
        ]
    })?)
}

pub fn reservations(context: &Context) -> anyhow::Result<()> {
    let header = ["FOR", "ON", "SLOTS", "RUNNING", "SUSPENDED", "CPUS", "MEMORY", "DISK", "PRICE", "UNTIL"];
    Ok(output::rows(context, &context.connect()?.reservations()?, header, |held| {
        [
            held.name.clone(),
            held.machine.clone(),
            held.slots.to_string(),
            held.running.to_string(),
            held.suspended.to_string(),
            held.cpus.to_string(),
            show_size(held.memory),
            show_size(held.disk),
            held.price.to_string(),
            local_time(held.expires, "%T"),
        ]
    })?)
}

fn yes_or_no(flag: bool) -> String {
    if flag { "yes" } else { "no" }.into()
}
