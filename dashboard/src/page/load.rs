//! This node's CPUs over time, as stacked areas, with the machine's load as a line.

use maud::{Markup, html};

use super::fragments::{legend, nothing, time_of_day};
use crate::source::LoadView;

/// Samples are averaged down to about this many.
const POINTS: usize = 180;

pub fn chart(samples: &[LoadView]) -> Markup {
    let [first, .., last] = samples else { return nothing("The first measurements are on their way.") };
    let top = samples.iter().map(|it| it.cpus.max(it.own + it.lent + it.borrowed)).max().unwrap_or(0).max(1);
    let size = samples.len().div_ceil(POINTS);
    let width = samples.len().div_ceil(size) - 1;
    // `height` is from 0 to 1. Groups count from the newest sample, so that the last one is whole.
    let points = |height: &dyn Fn(&LoadView) -> f64| -> String {
        let mean = |group: &[LoadView]| group.iter().map(height).sum::<f64>() / group.len() as f64;
        let groups = samples.rchunks(size).rev().enumerate();
        groups.map(|(x, group)| format!("{x},{:.1} ", 100.0 * (1.0 - mean(group)))).collect()
    };
    let area = |cpus: fn(&LoadView) -> u32| {
        format!("0,100 {}{width},100", points(&|sample| f64::from(cpus(sample)) / f64::from(top)))
    };
    html! {
        div.axis { span { (top) " CPUs" } span { "100% load" } }
        svg viewBox={ "0 0 " (width) " 100" } preserveAspectRatio="none" role="img" aria-label="CPUs over time" {
            polygon.borrowed points=(area(|it| it.own + it.lent + it.borrowed)) {}
            polygon.lent points=(area(|it| it.own + it.lent)) {}
            polygon.own points=(area(|it| it.own)) {}
            polyline points=(points(&|sample| f64::from(sample.load) / 100.0)) {}
        }
        div.axis { span { (time_of_day(first.time)) } span { (time_of_day(last.time)) } }
        (legend(&[("own", "own"), ("lent", "lent"), ("borrowed", "borrowed"), ("line", "this machine's load")]))
    }
}
