//! Requirement expressions, such as `cpus >= 8 && gpu`: what a search or a job asks of a machine.

mod attribute;
mod error;
mod expression;
mod interval;
mod parse;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use attribute::Attribute;
use attribute::Subject;
pub use error::RequirementError;
use expression::{Expression, Form};
pub use interval::Interval;

use crate::{Listing, printable};

/// A checked expression. It is shown, ordered and sent as the text that was written, and is cheap to clone.
#[derive(Clone)]
pub struct Requirement(Arc<Parsed>);

struct Parsed {
    text: String,
    expression: Expression,
}

impl Requirement {
    pub fn matches(&self, listing: &Listing) -> bool {
        self.0.expression.matches(listing)
    }

    /// Whether a machine that once had this listing could match now, whatever its load and free resources
    /// have become.
    pub fn could_match(&self, listing: &Listing) -> bool {
        self.0.expression.could_be(true, listing)
    }

    /// Both requirements at once. Fails if they contradict each other, or are too long together.
    pub fn and(&self, other: &Self) -> Result<Self, RequirementError> {
        let operand = |requirement: &Self| match requirement.0.expression.form {
            Form::Any(_) => format!("({requirement})"),
            _ => requirement.to_string(),
        };
        format!("{} && {}", operand(self), operand(other)).parse()
    }

    /// The parts joined by `&&` that this machine fails, each with what the machine has instead.
    pub fn unmet(&self, listing: &Listing) -> Vec<String> {
        let explain = |part: &Expression| {
            let facts: Vec<String> =
                part.subjects().iter().map(|subject| subject.describe(listing)).collect();
            printable(&format!("{} ({})", &self.0.text[part.span.clone()], facts.join(", ")))
        };
        self.0.expression.conjuncts().into_iter().filter(|part| !part.matches(listing)).map(explain).collect()
    }

    /// One warning for each name that is neither an attribute nor among `known_labels`.
    pub fn warnings(&self, known_labels: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
        let known: BTreeSet<String> =
            known_labels.into_iter().map(|name| name.as_ref().to_lowercase()).collect();
        let warn = |label: &str| {
            if label == "gpu" {
                return "no node has the label `gpu`; `potluck find 'gpus >= 1'` lists those that lend one"
                    .into();
            }
            let names = Attribute::ALL.iter().map(|attribute| attribute.name());
            let nearest = names
                .chain(known.iter().map(String::as_str))
                .map(|name| (strsim::jaro_winkler(label, name), name))
                .filter(|(likeness, _)| *likeness > 0.8)
                .max_by(|a, b| a.0.total_cmp(&b.0));
            let hint = nearest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default();
            printable(&format!("`{label}` is not an attribute, and no node has such a label{hint}"))
        };
        self.labels().into_iter().filter(|label| !known.contains(*label)).map(warn).collect()
    }

    /// The labels that it names, in lower case.
    pub fn labels(&self) -> Vec<&str> {
        self.0.expression.subjects().into_iter().filter_map(Subject::label).collect()
    }

    /// Whether it asks about GPUs in a way that a machine without one fails.
    pub fn asks_for_gpu(&self) -> bool {
        let is_gpu = |subject: &&Subject| {
            **subject == Subject::Attribute(Attribute::Gpus)
                || subject.label().is_some_and(|name| name.starts_with("gpu"))
        };
        let asks =
            |part: &&Expression| part.subjects().iter().all(is_gpu) && !part.matches(&Listing::default());
        self.0.expression.conjuncts().iter().any(asks)
    }

    /// An interval that holds this attribute's value on every matching machine.
    pub fn interval(&self, attribute: Attribute) -> Interval {
        self.0.expression.interval(&Subject::Attribute(attribute))
    }

    /// The text that this attribute has on every matching machine, if there is only one.
    pub fn only_text(&self, attribute: Attribute) -> Option<&str> {
        let subject = Subject::Attribute(attribute);
        self.0.expression.conjuncts().into_iter().find_map(|part| part.required_text(&subject))
    }
}

impl FromStr for Requirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let expression = parse::parse(text).map_err(|fault| RequirementError::new(text, fault))?;
        Ok(Self(Arc::new(Parsed { text: text.into(), expression })))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.text)
    }
}

impl fmt::Debug for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}

impl PartialEq for Requirement {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Requirement {}

impl PartialOrd for Requirement {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Requirement {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.text.cmp(&other.0.text)
    }
}

impl Serialize for Requirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.text)
    }
}

impl<'de> Deserialize<'de> for Requirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
