//! The hours of the week in which a machine is lent, such as `Mon-Fri 19:00-08:00, Sat-Sun`.

use std::fmt;
use std::str::FromStr;

use jiff::ZonedDateTime;

const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hours {
    written: String,
    windows: Vec<Window>,
}

/// In minutes, from midnight at the start of Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Window {
    start: u32,
    length: u32,
}

impl Hours {
    /// Goes by the wall clock in `now`'s zone. Hours that pass midnight belong to the day they begin on.
    pub fn contains(&self, now: &ZonedDateTime) -> bool {
        let day = now.weekday().to_monday_zero_offset() as u32;
        let minute = day * DAY + now.hour() as u32 * 60 + now.minute() as u32;
        self.windows.iter().any(|window| (minute + WEEK - window.start) % WEEK < window.length)
    }
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut windows = Vec::new();
        for part in text.split(',').map(str::trim) {
            let (days, times) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(part.len()));
            let (first, last) = match days.trim() {
                "" if !times.is_empty() => (0, 6),
                days => {
                    let (first, last) = days.split_once('-').unwrap_or((days, days));
                    (day(first)?, day(last)?)
                }
            };
            let (from, length) = if times.is_empty() { (0, DAY) } else { time_range(times)? };
            let days = (0..=(last + 7 - first) % 7).map(|offset| first + offset);
            windows.extend(days.map(|day| Window { start: (day * DAY + from) % WEEK, length }));
        }
        Ok(Self { written: text.into(), windows })
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

fn day(text: &str) -> Result<u32, String> {
    let typed = text.trim().to_lowercase();
    let found = (0..).zip(DAYS).find(|(_, name)| typed.len() >= 3 && name.starts_with(&typed));
    found.map(|(day, _)| day).ok_or_else(|| format!("{:?} is not a day", text.trim()))
}

/// The start and the length.
fn time_range(text: &str) -> Result<(u32, u32), String> {
    let (from, to) = text.split_once('-').ok_or_else(|| format!("{text:?} has no end"))?;
    match (minute(from)?, minute(to)?) {
        (from, to) if from < to => Ok((from, to - from)),
        (from, to) if from > to && to + DAY > from => Ok((from, to + DAY - from)),
        _ => Err(format!("{text:?} ends as it begins")),
    }
}

fn minute(text: &str) -> Result<u32, String> {
    match text.trim().split_once(':').map(|(hour, minute)| (hour.parse(), minute.parse())) {
        Some((Ok(hour @ 0..24), Ok(minute @ 0..60))) => Ok(hour * 60 + minute),
        Some((Ok(24), Ok(0))) => Ok(DAY),
        _ => Err(format!("{:?} is not a time", text.trim())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Day 1 is a Monday.
    fn lends(hours: &str, day: i8, hour: i8, minute: i8) -> bool {
        let now = jiff::civil::date(2024, 1, day).at(hour, minute, 0, 0);
        hours.parse::<Hours>().unwrap().contains(&now.to_zoned_datetime(jiff::tz::TimeZone::UTC).unwrap())
    }

    #[test]
    fn a_night_belongs_to_the_day_it_begins_on() {
        let nights = "Mon-Fri 19:00-08:00";
        assert!(!lends(nights, 1, 7, 0) && !lends(nights, 1, 18, 59));
        assert!(lends(nights, 1, 19, 0) && lends(nights, 2, 7, 59) && !lends(nights, 2, 8, 0));
        assert!(lends(nights, 6, 7, 0) && !lends(nights, 6, 20, 0));
    }

    #[test]
    fn days_and_nights_wrap_around_the_week() {
        assert!(lends("sunday 22:00-6:00", 1, 5, 0));
        let days: Vec<i8> = (1..=7).filter(|day| lends("Sat - Mon, Wed", *day, 23, 59)).collect();
        assert_eq!(days, [1, 3, 6, 7]);
        assert!((1..=7).all(|day| lends("12:00-24:00", day, 23, 59) && !lends("12:00-24:00", day, 0, 0)));
    }

    #[test]
    fn malformed_hours_are_refused() {
        for text in ["", "Mon,", "Mo", "Mon 19:00", "25:00-08:00", "9-17", "8:00-8:00", "24:00-00:00"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
