//! What an expression can ask about a machine, and how each kind of value is written.

use std::borrow::Cow;
use std::time::Duration;

use crate::{GPUS, Listing, units};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    Name,
    Cpus,
    FreeCpus,
    Memory,
    FreeMemory,
    FreeDisk,
    Arch,
    Os,
    Speed,
    Score,
    Load,
    Price,
    Uptime,
    FailureRate,
    FreeSwap,
    Gpus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Count,
    Size,
    Megahertz,
    Percent,
    Fraction,
    Decimal,
    Seconds,
}

/// The left side of a comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Attribute(Attribute),
    /// In lower case.
    Label(String),
}

impl Attribute {
    pub(super) const ALL: [Self; 16] = [
        Self::Name,
        Self::Cpus,
        Self::FreeCpus,
        Self::Memory,
        Self::FreeMemory,
        Self::FreeDisk,
        Self::Arch,
        Self::Os,
        Self::Speed,
        Self::Score,
        Self::Load,
        Self::Price,
        Self::Uptime,
        Self::FailureRate,
        Self::FreeSwap,
        Self::Gpus,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|attribute| attribute.name().eq_ignore_ascii_case(name))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Cpus => "cpus",
            Self::FreeCpus => "free_cpus",
            Self::Memory => "memory",
            Self::FreeMemory => "free_memory",
            Self::FreeDisk => "free_disk",
            Self::Arch => "arch",
            Self::Os => "os",
            Self::Speed => "speed",
            Self::Score => "score",
            Self::Load => "load",
            Self::Price => "price",
            Self::Uptime => "uptime",
            Self::FailureRate => "failure_rate",
            Self::FreeSwap => "free_swap",
            Self::Gpus => GPUS,
        }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Name | Self::Arch | Self::Os => Kind::Text,
            Self::Cpus | Self::FreeCpus | Self::Score | Self::Gpus => Kind::Count,
            Self::Memory | Self::FreeMemory | Self::FreeDisk | Self::FreeSwap => Kind::Size,
            Self::Speed => Kind::Megahertz,
            Self::Load => Kind::Percent,
            Self::Price => Kind::Decimal,
            Self::Uptime => Kind::Seconds,
            Self::FailureRate => Kind::Fraction,
        }
    }

    /// Whether it changes too often for a copy of a listing to be believed.
    pub(super) fn is_volatile(self) -> bool {
        !matches!(
            self,
            Self::Name
                | Self::Cpus
                | Self::Memory
                | Self::Arch
                | Self::Os
                | Self::Score
                | Self::Price
                | Self::Gpus
        )
    }

    /// A numeric attribute's value: sizes in bytes, speed in MHz, uptime in seconds.
    pub fn number(self, listing: &Listing) -> Option<f64> {
        Some(match self {
            Self::Name | Self::Arch | Self::Os => return None,
            Self::Cpus => listing.total.cpus.into(),
            Self::FreeCpus => listing.free.cpus.into(),
            Self::Memory => listing.total.memory as f64,
            Self::FreeMemory => listing.free.memory as f64,
            Self::FreeDisk => listing.free.disk as f64,
            Self::Speed => listing.speed_mhz.into(),
            Self::Score => listing.score.into(),
            Self::Load => listing.load.into(),
            Self::Price => listing.price.as_f64(),
            Self::Uptime => listing.uptime.as_secs_f64(),
            Self::FailureRate => f64::from(listing.failures_per_thousand) / 1000.0,
            Self::FreeSwap => listing.free_swap as f64,
            Self::Gpus => listing.total.count(GPUS).into(),
        })
    }

    /// A text attribute's value, in the spelling that comparisons use.
    pub fn text(self, listing: &Listing) -> Option<String> {
        match self {
            Self::Name => Some(self.spell(&listing.name)),
            Self::Arch => Some(self.spell(&listing.arch)),
            Self::Os => Some(self.spell(&listing.os)),
            _ => None,
        }
    }

    /// Lower case, with one name for each architecture and system.
    pub(super) fn spell(self, text: &str) -> String {
        let text = text.to_lowercase();
        match (self, text.as_str()) {
            (Self::Arch, "amd64" | "x64" | "x86-64") => "x86_64".into(),
            (Self::Arch, "arm64") => "aarch64".into(),
            (Self::Arch, "i386" | "i686") => "x86".into(),
            (Self::Arch, "ppc64" | "ppc64le") => "powerpc64".into(),
            (Self::Os, "darwin" | "mac" | "osx") => "macos".into(),
            (Self::Os, "gnu/linux") => "linux".into(),
            _ => text,
        }
    }
}

impl Kind {
    pub fn read(self, text: &str) -> Option<f64> {
        let text = text.to_lowercase();
        let before = |unit: &str| text.strip_suffix(unit).and_then(plain_number);
        match self {
            Self::Text => None,
            Self::Count | Self::Decimal => plain_number(&text),
            Self::Size => units::parse_size(&text).ok().map(|bytes| bytes as f64),
            Self::Megahertz => {
                // A bare number is hertz, as in JSON; one too small for that has lost its unit.
                let hertz = before("hz").or(before("")).filter(|hertz| *hertz == 0.0 || *hertz >= 1e6);
                before("ghz")
                    .map(|ghz| (ghz * 1000.0).round())
                    .or(before("mhz"))
                    .or(hertz.map(|hertz| hertz / 1e6))
            }
            Self::Percent => before("%").or(before("")),
            Self::Fraction => before("%").map(|percent| (percent * 1e6).round() / 1e8).or(before("")),
            Self::Seconds => units::parse_duration(&text).ok().map(|duration| duration.as_secs_f64()),
        }
    }

    pub fn example(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Count => "a number, such as 8",
            Self::Size => "a size, such as 16GiB",
            Self::Megahertz => "a frequency, such as 2.4GHz",
            Self::Percent => "a number from 0 to 100",
            Self::Fraction => "a share, such as 0.05 or 5%",
            Self::Decimal => "a number, such as 1.5",
            Self::Seconds => "a duration, such as 90s or 2h",
        }
    }

    fn show(self, number: f64) -> String {
        match self {
            Self::Size => units::show_size(number as u64),
            Self::Megahertz => format!("{}GHz", number / 1000.0),
            Self::Seconds => units::show_duration(Duration::from_secs(number as u64)),
            _ => number.to_string(),
        }
    }
}

fn plain_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// A label is a number if it reads as one, or as a size such as `10G`.
pub(super) fn label_number(text: &str) -> Option<f64> {
    plain_number(text).or_else(|| Kind::Size.read(text))
}

impl Subject {
    pub fn named(name: &str) -> Self {
        Attribute::named(name).map_or_else(|| Self::Label(name.to_lowercase()), Self::Attribute)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Attribute(attribute) => attribute.name(),
            Self::Label(name) => name,
        }
    }

    pub fn label(&self) -> Option<&str> {
        matches!(self, Self::Label(_)).then(|| self.name())
    }

    /// What the machine has, for a person to read.
    pub fn describe(&self, listing: &Listing) -> String {
        let value = match self {
            Self::Attribute(attribute) => attribute
                .number(listing)
                .map(|number| attribute.kind().show(number))
                .or(attribute.text(listing)),
            Self::Label(name) => label(listing, name).map(Cow::into_owned),
        };
        match value {
            Some(value) => format!("{} is {value}", self.name()),
            None => format!("no label {}", self.name()),
        }
    }
}

/// A counted thing, such as a licence, serves as a label whose value is its count.
pub(super) fn label<'a>(listing: &'a Listing, name: &str) -> Option<Cow<'a, str>> {
    let is_it = |other: &str| other.chars().flat_map(char::to_lowercase).eq(name.chars());
    let written = listing.labels.iter().find(|(other, _)| is_it(other)).map(|(_, value)| value.into());
    written.or_else(|| {
        let mut counted = listing.total.counted.iter();
        counted.find(|(other, count)| **count > 0 && is_it(other)).map(|(_, count)| count.to_string().into())
    })
}
