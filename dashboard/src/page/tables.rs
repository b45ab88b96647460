//! The dashboard's tables: jobs, guests, nodes, the ledger and reservations. A phone drops the `minor` columns.

use jiff::Timestamp;
use maud::{Markup, html};
use potluck_control::lending::GuestView;
use potluck_control::views::{FoundView, JobView, LedgerView, ReservationView};
use potluck_proto::units::show_size;
use potluck_proto::{JobId, limits, printable};

use super::fragments::{left_out, nothing, percent, seconds_between, show_seconds, time_of_day};

fn table<T>(rows: &[T], when_empty: &str, head: Markup, row: impl Fn(&T) -> Markup) -> Markup {
    html! {
        @if rows.is_empty() {
            (nothing(when_empty))
        } @else {
            div.scroll {
                table {
                    thead { tr { (head) } }
                    tbody { @for item in rows.iter().take(limits::DASHBOARD_ROWS) { tr { (row(item)) } } }
                }
                (left_out(rows.len()))
            }
        }
    }
}

fn name(text: &str) -> Markup {
    html! { td.name title=(printable(text)) { (printable(text)) } }
}

/// Parts of a whole, side by side. Each has a class, which gives its colour.
fn bar(parts: &[(&str, u64)], whole: u64) -> Markup {
    let share = |part: u64| percent(part as f64, whole as f64);
    html! {
        svg.bar {
            @for (index, (class, part)) in parts.iter().enumerate() {
                @let before = parts[..index].iter().map(|(_, part)| part).sum();
                rect class=(class) x=(share(before)) width=(share(*part)) height="100%" {}
            }
        }
    }
}

pub fn jobs(jobs: &[JobView], shown: Option<JobId>, token: &str) -> Markup {
    let head = html! {
        th { "Job" } th.wide { "Name" } th.minor { "State" } th { "Progress" } th.number { "Done" }
        th.number.minor { "Failed" } th.number.minor { "Time" } th.number.minor { "Cost" }
    };
    table(jobs, "There are no jobs. Try: potluck run 'sleep {}' ::: 3 5 8", head, |job| {
        let tasks = job.tasks;
        let parts = [("succeeded", tasks.succeeded), ("failed", tasks.failed), ("running", tasks.running)];
        let link = format!("?token={token}&job={}#timeline", job.id);
        html! {
            td { a href=(link) aria-current=[(shown == Some(job.id)).then_some("true")] { (job.id) } }
            td.name title=(printable(&job.name)) { a href=(super::job::address(token, job.id)) { (printable(&job.name)) } }
            td.minor { span class={ "state " (job.state) } { (job.state) } }
            td { (bar(&parts, tasks.total)) }
            td.number { (tasks.succeeded + tasks.failed) " / " (tasks.total) }
            td.number.minor { (tasks.failed) }
            td.number.minor { (show_seconds(seconds_between(job.submitted, job.ended.unwrap_or_else(Timestamp::now)))) }
            td.number.minor { (format!("{:.1}", job.cost.as_f64())) }
        }
    })
}

pub fn guests(guests: &[GuestView]) -> Markup {
    let head = html! {
        th { "Guest" } th { "For" } th.wide { "Command" } th { "State" } th.number.minor { "Started" }
        th.number.minor { "Time" } th.number.minor { "CPU time" }
    };
    table(guests, "No other member's task has run here yet.", head, |guest| {
        let end = guest.ended.or((!guest.state.has_ended()).then(Timestamp::now));
        html! {
            td { (guest.id) }
            (name(&guest.buyer))
            (name(&guest.command))
            td { span class={ "state " (guest.state) } { (guest.state) } }
            td.number.minor title=(format!("{:.0}", guest.started)) { (time_of_day(guest.started)) }
            td.number.minor { @if let Some(end) = end { (show_seconds(seconds_between(guest.started, end))) } }
            td.number.minor { (show_seconds(guest.cpu_seconds)) }
        }
    })
}

pub fn nodes(nodes: &[FoundView]) -> Markup {
    let head = html! {
        th.wide { "Name" } th colspan="2" { "Busy CPUs" } th.number { "Load" } th.number.minor { "Free memory" }
        th.number.minor { "Price" } th.number.minor { "Hops" } th.minor { "System" } th.wide.minor { "Labels" }
    };
    table(nodes, "No node has answered a search from here.", head, |node| {
        let busy = node.cpus.saturating_sub(node.free_cpus);
        let labels: Vec<_> = node.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        html! {
            (name(&node.name))
            td { (bar(&[("own", busy.into())], node.cpus.into())) }
            td.number { (busy) " / " (node.cpus) }
            td.number { (node.load) "%" }
            td.number.minor { (show_size(node.free_memory)) }
            td.number.minor { (node.price) }
            td.number.minor { (node.hops) }
            td.minor { (printable(&format!("{} {}", node.os, node.arch))) }
            td.name.minor title=(printable(&labels.join(" "))) { (printable(&labels.join(" "))) }
        }
    })
}

pub fn ledger(mut ledger: Vec<LedgerView>) -> Markup {
    ledger.sort_by(|a, b| b.balance.abs().total_cmp(&a.balance.abs()));
    let head = html! {
        th.wide { "Peer" } th.number { "Given" } th.number { "Received" } th.number.minor { "Fees" }
        th.number { "Balance" }
    };
    table(&ledger, "Nothing has been traded yet.", head, |account| {
        html! {
            (name(&account.name))
            td.number { (format!("{:.1}", account.given.as_f64())) }
            td.number { (format!("{:.1}", account.received.as_f64())) }
            td.number.minor { (format!("{:+.1}", account.fees)) }
            td.number {
                span.quiet { @if account.balance < 0.0 { "we owe " } @else { "owes us " } }
                (format!("{:.1}", account.balance.abs()))
            }
        }
    })
}

pub fn reservations(reservations: &[ReservationView]) -> Markup {
    let head = html! {
        th.wide { "For" } th.wide { "On" } th.number { "CPUs" } th.number { "Running" }
        th.number.minor { "Suspended" } th.number.minor { "Memory" } th.number.minor { "Until" }
    };
    table(reservations, "Nothing is reserved on this site.", head, |held| {
        html! {
            (name(&held.name))
            (name(&held.machine))
            td.number { (held.cpus) }
            td.number { (held.running) }
            td.number.minor { (held.suspended) }
            td.number.minor { @if held.memory > 0 { (show_size(held.memory)) } @else { "spare" } }
            td.number.minor { (time_of_day(held.expires)) }
        }
    })
}
