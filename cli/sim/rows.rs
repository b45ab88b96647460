//! A simulation's results: named values in a fixed order, as a table, CSV or JSON.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::output;

const ROWS_ACROSS: usize = 8;

pub struct Results {
    pub rows: Vec<Row>,
    /// The parameters that have several values.
    pub swept: Vec<&'static str>,
    /// The figures that a plot shows.
    pub plotted: &'static [&'static str],
}

#[derive(Clone, Default)]
pub struct Row(Vec<(String, Value)>);

impl Row {
    /// Adds a value, or replaces the one of that name.
    pub fn put(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        let value = serde_json::json!(value);
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name.into(), value)),
        }
        self
    }

    pub fn value(&self, name: &str) -> &Value {
        self.0.iter().find(|(known, _)| *known == name).map_or(&Value::Null, |(_, value)| value)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> T {
        T::deserialize(self.value(name)).expect("a parameter is read as the type that it was put as")
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Puts each named field of some figures in a row, under its own name.
macro_rules! put_fields {
    ($row:expr, $figures:expr; $($field:ident),+) => {{
        let figures = &$figures;
        $($row.put(stringify!($field), figures.$field);)+
    }};
}
pub(super) use put_fields;

fn exact(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Fractions to about three figures.
pub fn rounded(value: &Value) -> String {
    match value.as_f64().filter(|_| value.is_f64()) {
        Some(number) if number.fract() == 0.0 => format!("{number}"),
        Some(number) => {
            format!("{number:.0$}", (2.0 - number.abs().log10().floor()).clamp(0.0, 6.0) as usize)
        }
        None => exact(value),
    }
}

/// A column for each row if they are few, as they have too many fields to fit across a terminal.
pub fn print_table(rows: &[Row]) -> io::Result<()> {
    let header = rows.iter().take(1).flat_map(Row::names).map(String::from).collect();
    let cells = rows.iter().map(|row| row.0.iter().map(|(_, value)| rounded(value)).collect());
    let mut lines: Vec<Vec<String>> = [header].into_iter().chain(cells).collect();
    if rows.len() <= ROWS_ACROSS {
        lines =
            (0..lines[0].len()).map(|field| lines.iter().map(|line| line[field].clone()).collect()).collect();
    }
    output::columns(lines.remove(0), lines.into_iter())
}

pub fn print_csv(rows: &[Row]) -> anyhow::Result<()> {
    let mut text = csv::Writer::from_writer(Vec::new());
    text.write_record(rows.iter().take(1).flat_map(Row::names))?;
    for row in rows {
        text.write_record(row.0.iter().map(|(_, value)| exact(value)))?;
    }
    Ok(io::stdout().write_all(&text.into_inner()?)?)
}
