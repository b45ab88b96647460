//! One setting's value, the same whether it came from the file or the environment. Every scalar is
//! kept as text, so a label `2.10` stays `2.10`, and one parser serves both sources.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;

use crate::{ConfigError, Origin};

#[derive(Clone)]
pub struct Value {
    /// `[section] key`, for errors.
    pub setting: String,
    pub origin: Origin,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    Text(String),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
}

impl Value {
    pub fn fault(&self, problem: impl Display) -> ConfigError {
        self.origin.fault(format_args!("{}: {problem}", self.setting))
    }

    pub fn text(&self) -> Result<&str, ConfigError> {
        match &self.shape {
            Shape::Text(text) => Ok(text.trim()),
            Shape::List(_) | Shape::Table(_) => Err(self.fault("give one value, not a list or table")),
        }
    }

    pub fn read<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, ConfigError> {
        parse(self.text()?).map_err(|problem| self.fault(problem))
    }

    /// Empty text means that the setting is not made.
    pub fn optional<T>(
        &self,
        read: impl FnOnce(&Self) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        if self.text()?.is_empty() { Ok(None) } else { read(self).map(Some) }
    }

    pub fn checked<T>(&self, check: impl FnOnce(&str) -> Result<T, String>) -> Result<String, ConfigError> {
        self.read(|text| check(text).map(|_| text.into()))
    }

    pub fn flag(&self) -> Result<bool, ConfigError> {
        self.read(|text| text.to_lowercase().parse().map_err(|_| format!("{text:?} is not true or false")))
    }

    /// One of an enum's variants, by its serde name.
    pub fn choice<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        self.read(|text| T::deserialize(StrDeserializer::<BadChoice>::new(&text.to_lowercase())))
    }

    /// A list's items, or text's comma-separated parts.
    pub fn items(&self, most: usize) -> Result<Vec<Self>, ConfigError> {
        let items = match &self.shape {
            Shape::List(items) => items.clone(),
            Shape::Text(text) => parts(text).map(|part| self.with_text(part)).collect(),
            Shape::Table(_) => return Err(self.fault("give a list, not a table")),
        };
        self.at_most(most, items)
    }

    /// A table's entries, or text's comma-separated `name=value` pairs.
    pub fn entries(&self, most: usize) -> Result<Vec<(String, Self)>, ConfigError> {
        let refuse = || self.fault("give a table, { name = value }, or in a variable name=value,name=value");
        let pair = |part: &str| {
            let (name, text) = part.split_once('=').filter(|_| !part.starts_with('{')).ok_or_else(refuse)?;
            Ok((name.trim().into(), self.with_text(text)))
        };
        let entries = match &self.shape {
            Shape::Table(entries) => entries.clone(),
            Shape::Text(text) => parts(text).map(pair).collect::<Result<_, ConfigError>>()?,
            Shape::List(_) => return Err(refuse()),
        };
        self.at_most(most, entries)
    }

    fn at_most<T>(&self, most: usize, items: Vec<T>) -> Result<Vec<T>, ConfigError> {
        if items.len() > most {
            return Err(self.fault(format_args!("{} entries are too many; the limit is {most}", items.len())));
        }
        Ok(items)
    }

    fn with_text(&self, text: &str) -> Self {
        Self { setting: self.setting.clone(), origin: self.origin.clone(), shape: Shape::Text(text.into()) }
    }
}

fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty())
}

/// Serde's complaint about a variant, reworded to offer the nearest.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadChoice(String);

impl serde::de::Error for BadChoice {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn unknown_variant(typed: &str, choices: &'static [&'static str]) -> Self {
        let guess = crate::error::nearest(typed, choices, |choice| choice.to_string()).unwrap_or(&"");
        Self(format!("{typed:?} is not one of {}; did you mean {guess:?}?", choices.join(", ")))
    }
}
