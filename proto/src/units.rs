//! Sizes and durations as people write them, in flags, config files and requirements alike.

use std::time::Duration;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum UnitError {
    #[error("{0:?} is not a size; write one like 512M, 1.5GiB or 2gb")]
    Size(String),
    #[error("{0:?} is not a duration; write one like 90, 90s, 5m or 1h30m")]
    Duration(String),
}

/// `M` and `MB` are powers of 1000, and `MiB` of 1024. A bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| UnitError::Size(text.into()))
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    duration.ok_or_else(|| UnitError::Duration(text.into()))
}

pub fn show_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// Rounded to what a person cares about: milliseconds below ten seconds, else whole seconds.
pub fn show_duration(duration: Duration) -> String {
    let rounded = if duration < Duration::from_secs(10) {
        Duration::from_millis(duration.as_millis() as u64)
    } else {
        Duration::from_secs(duration.as_secs())
    };
    humantime::format_duration(rounded).to_string()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are: "a, b, c and 2 more".
pub fn show_some(names: &[String]) -> String {
    match names.split_at_checked(crate::limits::FILES_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_documented() {
        assert_eq!(parse_size("512M"), Ok(512_000_000));
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
        assert_eq!(parse_size("2gb"), Ok(2_000_000_000));
        assert!(parse_size("-1G").is_err() && parse_size("big").is_err());
    }

    #[test]
    fn durations_read_as_documented() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("90s", 90.0), ("5m", 300.0), ("1h30m", 5400.0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)));
        }
        assert!(parse_duration("-3").is_err() && parse_duration("inf").is_err());
    }
}
