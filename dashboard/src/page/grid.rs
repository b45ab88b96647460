//! The grid as this node sees it: itself in the middle, the others around it, and work flowing between.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use maud::{Markup, html};
use potluck_control::views::{FoundView, PeerView, StatusView};
use potluck_proto::units::count;
use potluck_proto::{NodeId, printable};

use super::fragments::legend;
use crate::source::WorkView;

/// As many as have room for their names.
const SHOWN_NODES: usize = 14;
const NAME_CHARACTERS: usize = 14;
const ORBIT: (f64, f64) = (172.0, 98.0);
const RADIUS: f64 = 17.0;

#[derive(Default)]
struct Circle<'a> {
    name: &'a str,
    /// Busy, and in all. Nothing for a peer that no search has found, such as a contact node.
    cpus: Option<(u32, u32)>,
    is_neighbour: bool,
    lent: u32,
    borrowed: u32,
}

pub fn picture(status: &StatusView, peers: &[PeerView], nodes: &[FoundView], work: &[WorkView]) -> Markup {
    let mut circles = BTreeMap::<NodeId, Circle>::new();
    for peer in peers.iter().filter(|peer| peer.connected) {
        circles
            .insert(peer.id, Circle { name: &peer.name, is_neighbour: peer.neighbour, ..Circle::default() });
    }
    for node in nodes.iter().filter(|node| node.id != status.id) {
        let shown = circles.entry(node.id).or_default();
        (shown.name, shown.cpus) = (&node.name, Some((node.cpus.saturating_sub(node.free_cpus), node.cpus)));
    }
    for peer in work {
        let shown = circles.entry(peer.id).or_insert(Circle { name: &peer.name, ..Circle::default() });
        (shown.lent, shown.borrowed) = (peer.lent, peer.borrowed);
    }
    let mut circles: Vec<Circle> = circles.into_values().collect();
    let hidden = circles.len().saturating_sub(SHOWN_NODES);
    circles.sort_by_key(|shown| std::cmp::Reverse((shown.lent + shown.borrowed, shown.is_neighbour)));
    circles.truncate(SHOWN_NODES);
    // By name, so that a node keeps its place as work comes and goes.
    circles.sort_by_key(|shown| shown.name);
    let place = |index: usize| {
        let angle = TAU * (index as f64 + 0.5) / circles.len() as f64;
        ((ORBIT.0 * angle.sin()).round(), (-ORBIT.1 * angle.cos()).round())
    };
    let cpus = Some((status.cpus.own + status.cpus.lent, status.cpus.total));
    html! {
        svg viewBox="-230 -138 460 276" role="img" aria-label="The nodes of the grid" {
            @for (index, shown) in circles.iter().enumerate() {
                @let (x, y) = place(index);
                @if shown.is_neighbour && shown.lent + shown.borrowed == 0 { line.link x2=(x) y2=(y) {} }
                (flow("borrowed", shown.borrowed, (x, y), (0.0, 0.0)))
                (flow("lent", shown.lent, (0.0, 0.0), (x, y)))
                g.node transform={ "translate(" (x) " " (y) ")" } { (node(shown, y < 0.0)) }
            }
            g.node.this { (node(&Circle { name: &status.name, cpus, ..Circle::default() }, false)) }
        }
        (legend(&[("borrowed", "works for this node"), ("lent", "this node works for it"), ("own", "busy CPUs")]))
        @if hidden > 0 { p.quiet { "and " (count(hidden as u64, "more node")) } }
    }
}

/// A curve from the node that works to the one that it works for. The two directions bend apart.
fn flow(class: &str, cpus: u32, from: (f64, f64), to: (f64, f64)) -> Markup {
    let bent = |bend: f64| {
        let (x, y) = ((from.0 + to.0) / 2.0, (from.1 + to.1) / 2.0);
        ((x - (to.1 - from.1) * bend).round(), (y + (to.0 - from.0) * bend).round())
    };
    let (control, middle) = (bent(0.2), bent(0.1));
    html! {
        @if cpus > 0 {
            g class={ "flow " (class) } {
                title { (count(cpus.into(), "CPU")) " " (class) }
                path d=(format!("M{} {}Q{} {} {} {}", from.0, from.1, control.0, control.1, to.0, to.1)) {}
                circle cx=(middle.0) cy=(middle.1) r="10" {}
                text x=(middle.0) y=(middle.1) { (cpus) }
            }
        }
    }
}

fn node(shown: &Circle, name_is_above: bool) -> Markup {
    let name = printable(shown.name);
    let mut short: String = name.chars().take(NAME_CHARACTERS).collect();
    short.extend((short.len() < name.len()).then_some('…'));
    html! {
        title { (name) @if let Some((busy, all)) = shown.cpus { ": " (busy) " of " (all) " CPUs busy" } }
        circle r=(RADIUS) {}
        @if let Some((busy, all)) = shown.cpus {
            @if busy > 0 {
                circle.busy r=(RADIUS) pathLength=(all) stroke-dasharray={ (busy) " " (all) } transform="rotate(-90)" {}
            }
            text.cpus { (all) }
        }
        text y=(if name_is_above { -RADIUS - 12.0 } else { RADIUS + 13.0 }) { (short) }
    }
}
