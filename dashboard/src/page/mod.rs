//! The dashboard: pages of HTML and SVG, made here. `maud` escapes every text that goes into them, and
//! the only script fetches its page again.

mod fragments;
mod grid;
pub mod job;
mod load;
mod tables;
mod timeline;

use anyhow::Result;
use maud::{DOCTYPE, Markup, html};
use potluck_control::views::{FoundView, JobView, StatusView};
use potluck_proto::units::count;
use potluck_proto::{JobId, State, printable};

use crate::facts::Facts;
use crate::source::WorkView;
use fragments::nothing;

/// The timeline is that of job `chosen`, or else of the newest job that runs.
pub fn render(facts: &Facts, token: &str, chosen: Option<JobId>) -> Result<String> {
    let (nodes, mut node) = (facts.nodes(), facts.node()?);
    let (status, work, mut jobs) = (node.status()?, facts.source.work()?, node.jobs()?);
    jobs.sort_by_key(|job| (job.state.has_ended(), std::cmp::Reverse(job.id)));
    let shown = jobs.iter().find(|job| Some(job.id) == chosen);
    let shown = shown.or_else(|| jobs.iter().find(|job| job.state != State::Queued));
    let main = html! {
        (overview(&status, &nodes, &work, &jobs))
        (panel("grid", "Who works for whom", grid::picture(&status, &node.peers()?, &nodes, &work)))
        (panel("load", "CPUs in use", load::chart(&facts.source.load()?)))
        (panel("jobs", "Jobs", tables::jobs(&jobs, shown.map(|job| job.id), token)))
        @match shown {
            Some(job) => (panel(
                "timeline",
                &format!("Tasks of job {} by node", job.id),
                timeline::chart(job, &facts.timeline(job.id)?),
            )),
            None => (panel("timeline", "Tasks by node", nothing("None of this node's own jobs has started yet."))),
        }
        (panel("guests", "Guests on this machine", tables::guests(&facts.guests()?)))
        (panel("nodes", "Nodes", tables::nodes(&nodes)))
        (panel("ledger", "Ledger, in favours", tables::ledger(node.ledger()?)))
        (panel("reservations", "Reservations here", tables::reservations(&node.reservations()?)))
    };
    Ok(frame(&status.name, &format!("{} · Potluck {}", status.role, status.version), main))
}

fn frame(title: &str, subtitle: &str, main: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · Potluck" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script type="module" src="refresh.js" {}
            }
            body {
                header {
                    img src="icon.svg" alt="Potluck";
                    h1 { (printable(title)) }
                    span.quiet { (printable(subtitle)) }
                    span #link role="status" { "live" }
                }
                main { (main) }
            }
        }
    };
    page.into_string()
}

fn overview(status: &StatusView, nodes: &[FoundView], work: &[WorkView], jobs: &[JobView]) -> Markup {
    let cpus = status.cpus;
    let in_grid = |count: fn(&FoundView) -> u32| nodes.iter().map(|node| u64::from(count(node))).sum::<u64>();
    let (running, queued) = jobs
        .iter()
        .fold((0, 0), |(running, queued), job| (running + job.tasks.running, queued + job.tasks.queued));
    let borrowed: u32 = work.iter().map(|peer| peer.borrowed).sum();
    let peers =
        |cpus: fn(&WorkView) -> u32| count(work.iter().filter(|peer| cpus(peer) > 0).count() as u64, "peer");
    let free = format!("{} of {} CPUs free", in_grid(|node| node.free_cpus), in_grid(|node| node.cpus));
    let tiles = [
        ("", "Nodes", nodes.len() as u64, free),
        ("", "Tasks running", running, format!("{queued} queued")),
        ("own", "Own CPUs in use", cpus.own.into(), format!("of {}, with {} free", cpus.total, cpus.free)),
        ("borrowed", "CPUs borrowed", borrowed.into(), format!("from {}", peers(|peer| peer.borrowed))),
        ("lent", "CPUs lent", cpus.lent.into(), format!("to {}", peers(|peer| peer.lent))),
    ];
    let unreached = status.contacts.iter().filter_map(|it| Some((&it.address, it.error.as_ref()?)));
    html! {
        div #overview {
            @if status.paused { p.warning { "lending is paused until `potluck resume`" } }
            @for warning in &status.warnings { p.warning { (printable(warning)) } }
            @for (address, cause) in unreached {
                p.warning { (printable(&format!("cannot reach {address}: {cause}"))) }
            }
            dl {
                @for (class, title, number, detail) in tiles {
                    div class=(class) { dt { (title) } dd { b { (number) } " " span.quiet { (detail) } } }
                }
            }
        }
    }
}

fn panel(id: &str, title: &str, content: Markup) -> Markup {
    html! { section id=(id) { h2 { (title) } (content) } }
}
