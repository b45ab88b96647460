//! The replacement strings of `--plus`.

use anyhow::{Context, bail};
use bstr::{BString, ByteSlice};
use regex::bytes::{Captures, Regex, RegexBuilder};

#[derive(Clone)]
pub enum Plus {
    /// `{+/}`
    Folder,
    /// `{+.}` and `{+..}`, by their dots.
    Extensions(usize),
    /// `{..}` and `{/..}`
    WithoutExtensions {
        count: usize,
        keeps_folder: bool,
    },
    /// `{##}`
    Total,
    /// `{0#}`
    PaddedNumber,
    /// `{choose_k}` and `{uniq}` are the argument, and skip a task unless its arguments rise, or differ.
    Rising,
    Unique,
    /// `{:-text}`
    Default(BString),
    /// `{:2}` and `{:2:3}`
    Slice(usize, usize),
    /// The rest edit what a pattern's group `it` matches: its first match, or `all`.
    Edit {
        pattern: Regex,
        change: Change,
        all: bool,
    },
}

#[derive(Clone)]
pub enum Change {
    To(BString),
    Upper,
    Lower,
}

/// What a replacement string may know of its task.
pub struct Task<'a> {
    pub arguments: &'a [BString],
    pub number: u64,
    /// Unknown in a stream.
    pub total: Option<u64>,
}

impl Plus {
    /// Nothing if what is in the braces is none of them.
    pub fn parse(inside: &[u8]) -> anyhow::Result<Option<Self>> {
        let Ok(text) = inside.to_str() else { return Ok(None) };
        let dots = |text: &str| {
            Some(text.len()).filter(|count| (1..=3).contains(count) && text.bytes().all(|it| it == b'.'))
        };
        let edit = |pattern: String, change, all| {
            let built = RegexBuilder::new(&pattern).unicode(false).dot_matches_new_line(true).build();
            let pattern = built
                .with_context(|| format!("{{{text}}} holds no regular expression that Potluck knows"))?;
            Ok(Some(Self::Edit { pattern, change, all }))
        };
        let after = |sign: &str| text.strip_prefix(sign).filter(|rest| !rest.is_empty());
        let (nothing, pair) = (Change::To(BString::default()), |sign| {
            after(sign)?.split_once('/').filter(|it| !it.0.is_empty())
        });
        Ok(Some(match text {
            "+/" => Self::Folder,
            "##" => Self::Total,
            "0#" => Self::PaddedNumber,
            "choose_k" => Self::Rising,
            "uniq" => Self::Unique,
            "0%" | "slot" | "host" | "sshlogin" | "hgrp" | "agrp" | "slot-1" | "seq-1" => {
                bail!("potluck lacks {{{text}}} of GNU parallel's --plus; use {{%}}, {{#}} or $POTLUCK_NODE")
            }
            "." | "/" | "//" | "/." | "#" | "%" => return Ok(None),
            _ if let Some(count) = after("+").and_then(dots) => Self::Extensions(count),
            _ if let Some(count) = dots(text) => Self::WithoutExtensions { count, keeps_folder: true },
            _ if let Some(count) = after("/").and_then(dots) => {
                Self::WithoutExtensions { count, keeps_folder: false }
            }
            _ if let Some(default) = after(":-") => Self::Default(default.into()),
            _ if let Some(numbers) = after(":") => {
                let (start, length) =
                    numbers.split_once(':').map_or((numbers, Ok(usize::MAX)), |(a, b)| (a, b.parse()));
                return Ok(start
                    .parse()
                    .ok()
                    .zip(length.ok())
                    .map(|(start, length)| Self::Slice(start, length)));
            }
            _ if let Some(old) = after("##") => return edit(format!("^(?<it>{old})"), nothing, false),
            _ if let Some(old) = after("#") => return edit(format!("^(?<it>(?U:{old}))"), nothing, false),
            _ if let Some(old) = after("%%") => return edit(format!("(?<it>{old})$"), nothing, false),
            _ if let Some(old) = after("%") => return edit(format!("^.*(?<it>{old})$"), nothing, false),
            _ if let Some((old, new)) = pair("//") => {
                return edit(format!("(?<it>{old})"), Change::To(new.into()), true);
            }
            _ if let Some((old, new)) = pair("/#") => {
                return edit(format!("^(?<it>{old})"), Change::To(new.into()), false);
            }
            _ if let Some((old, new)) = pair("/%") => {
                return edit(format!("(?<it>{old})$"), Change::To(new.into()), false);
            }
            _ if let Some((old, new)) = pair("/") => {
                return edit(format!("(?<it>{old})"), Change::To(new.into()), false);
            }
            _ if let Some(old) = after("^^") => return edit(format!("(?<it>{old})"), Change::Upper, true),
            _ if let Some(old) = after("^") => return edit(format!("^(?<it>{old})"), Change::Upper, false),
            _ if let Some(old) = after(",,") => return edit(format!("(?<it>{old})"), Change::Lower, true),
            _ if let Some(old) = after(",") => return edit(format!("^(?<it>{old})"), Change::Lower, false),
            _ => return Ok(None),
        }))
    }

    /// Whether it gives one value for a task, however many arguments that has.
    pub fn is_of_task(&self) -> bool {
        matches!(self, Self::Total | Self::PaddedNumber)
    }

    /// Nothing if the task is to be skipped.
    pub fn apply(&self, value: &[u8], task: &Task) -> anyhow::Result<Option<BString>> {
        let name = value.rfind_byte(b'/').map_or(0, |slash| slash + 1);
        let dot = |count: usize| value[name..].rfind_iter(".").nth(count - 1).map(|at| name + at);
        let total =
            || task.total.context("a stream has no known number of tasks, so {##} and {0#} cannot be used");
        let arguments = task.arguments;
        Ok(Some(match self {
            Self::Folder => value[..name.saturating_sub(1)].into(),
            Self::Extensions(count) => dot(*count).map_or(&[][..], |dot| &value[dot + 1..]).into(),
            Self::WithoutExtensions { count, keeps_folder } => {
                value[if *keeps_folder { 0 } else { name }..dot(*count).unwrap_or(value.len())].into()
            }
            Self::Total => total()?.to_string().into(),
            Self::PaddedNumber => format!("{:01$}", task.number, total()?.to_string().len()).into(),
            Self::Rising if !arguments.is_sorted_by(|a, b| a < b) => return Ok(None),
            Self::Unique if (1..arguments.len()).any(|at| arguments[..at].contains(&arguments[at])) => {
                return Ok(None);
            }
            Self::Default(text) if matches!(value, b"" | b"0") => text.clone(),
            Self::Rising | Self::Unique | Self::Default(_) => value.into(),
            Self::Slice(start, length) => value.iter().skip(*start).take(*length).copied().collect(),
            Self::Edit { pattern, change, all } => {
                let edit = |found: &Captures| {
                    let (whole, it) = (found.get_match(), &found["it"]);
                    let new = match change {
                        Change::To(new) => new.to_vec(),
                        Change::Upper => it.to_ascii_uppercase(),
                        Change::Lower => it.to_ascii_lowercase(),
                    };
                    [&whole.as_bytes()[..whole.len() - it.len()], &new].concat()
                };
                pattern.replacen(value, usize::from(!all), edit).into_owned().into()
            }
        }))
    }
}
