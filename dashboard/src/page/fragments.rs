//! Small pieces that several panels use.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use potluck_proto::limits;
use potluck_proto::units::show_duration;

pub fn nothing(text: &str) -> Markup {
    html! { p.nothing { (text) } }
}

/// Each entry is a class, which gives its colour, and a name.
pub fn legend(entries: &[(&str, &str)]) -> Markup {
    html! { ul.legend { @for (class, name) in entries { li class=(class) { (name) } } } }
}

pub fn left_out(rows: usize) -> Markup {
    html! { @if rows > limits::DASHBOARD_ROWS { p.quiet { "and " (rows - limits::DASHBOARD_ROWS) " more" } } }
}

pub fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}

pub fn show_seconds(seconds: f64) -> String {
    let rounded = if seconds < 10.0 { (seconds * 10.0).round() / 10.0 } else { seconds.round() };
    match Duration::try_from_secs_f64(rounded).unwrap_or_default() {
        _ if rounded < 10.0 => format!("{rounded}s"),
        duration => show_duration(duration),
    }
}

pub fn time_of_day(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%T").to_string()
}

/// A share of the width of an SVG picture.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}
