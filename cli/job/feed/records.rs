//! Where one record of a piped input ends and the next begins.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::Context;
use bstr::ByteSlice;
use regex::bytes::{Regex, RegexBuilder};

use super::options::FeedOptions;
use crate::job::options::unescape;

pub enum Records {
    /// The end of one record and the start of the next, and how much of that is the end.
    Text { both: Vec<u8>, end: usize },
    /// Its group `end` is the end of a record.
    Pattern(Regex),
    /// Lines, whose ends inside double quotes do not count.
    Csv,
}

pub fn pattern(text: &str) -> anyhow::Result<Regex> {
    RegexBuilder::new(text)
        .unicode(false)
        .multi_line(true)
        .build()
        .context("Potluck knows no such regular expression")
}

/// The end of a record and its start, as regular expressions.
fn patterns(options: &FeedOptions) -> [String; 2] {
    given(options).map(|text| match options.regexp {
        true => text.to_string_lossy().into(),
        false => unescape(text).as_bytes().iter().map(|byte| format!("\\x{byte:02x}")).collect(),
    })
}

fn given(options: &FeedOptions) -> [OsString; 2] {
    let default_end = if options.recstart.is_some() { "" } else { "\n" };
    [options.recend.clone().unwrap_or(default_end.into()), options.recstart.clone().unwrap_or_default()]
}

/// Matches what `--remove-rec-sep` takes out of a block.
pub fn separators(options: &FeedOptions) -> anyhow::Result<Regex> {
    let [end, start] = patterns(options);
    pattern(&format!(r"(?:{end})(?:{start})|\A(?:{start})|(?:{end})\z"))
}

impl Records {
    pub fn new(options: &FeedOptions, is_csv: bool) -> anyhow::Result<Self> {
        if is_csv {
            return Ok(Self::Csv);
        } else if options.regexp {
            let [end, start] = patterns(options);
            return pattern(&format!("(?<end>{end})(?:{start})")).map(Self::Pattern);
        }
        let [end, start] = given(options).map(|text| unescape(text).into_vec());
        Ok(Self::Text { end: end.len(), both: [end, start].concat() })
    }

    /// Whether a record may end anywhere.
    pub fn are_bytes(&self) -> bool {
        matches!(self, Self::Text { both, .. } if both.is_empty())
    }

    /// The places where records begin, after the first byte. `data` must begin with a record, if it is CSV.
    pub fn starts<'a>(&'a self, data: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        let all: Box<dyn Iterator<Item = usize>> = match self {
            Self::Text { both, end } => Box::new(data.find_iter(both).map(move |at| at + end)),
            Self::Pattern(pattern) => {
                Box::new(pattern.captures_iter(data).filter_map(|found| Some(found.name("end")?.end())))
            }
            Self::Csv => {
                let mut is_quoted = false;
                Box::new((1..).zip(data).filter_map(move |(next, byte)| {
                    is_quoted ^= *byte == b'"';
                    (*byte == b'\n' && !is_quoted).then_some(next)
                }))
            }
        };
        all.filter(|at| *at > 0)
    }

    pub fn last_start(&self, data: &[u8]) -> Option<usize> {
        match self {
            Self::Text { both, end } => data.rfind(both).map(|at| at + end).filter(|at| *at > 0),
            _ => self.starts(data).last(),
        }
    }
}
