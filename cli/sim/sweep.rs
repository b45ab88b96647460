//! Runs an experiment for every combination of its flags' values, behind one progress bar.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use potluck_config::Config;
use potluck_proto::limits;
use potluck_sim::{Setting, Settings};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rows::{Results, Row};

/// The steps of the bar in one row.
const STEPS: u64 = 1000;

pub struct Sweep {
    pub config: Config,
    seeds: Vec<u64>,
    parameters: Vec<(&'static str, Vec<Value>)>,
}

impl Sweep {
    pub fn new(seeds: Vec<u64>, config: Config) -> Self {
        Self { config, seeds, parameters: Vec::new() }
    }

    /// The parameters that are added first vary slowest.
    pub fn over<T: Serialize>(&mut self, name: &'static str, values: &[T]) -> &mut Self {
        self.parameters.push((name, values.iter().map(|value| serde_json::json!(value)).collect()));
        self
    }

    /// The same, for a flag whose default is not fixed.
    pub fn over_or<T: Serialize>(&mut self, name: &'static str, values: &[T], default: T) -> &mut Self {
        if values.is_empty() { self.over(name, &[default]) } else { self.over(name, values) }
    }

    /// `experiment` adds its figures to a row that has the parameters. `plotted` names those worth drawing.
    pub fn run(
        &mut self,
        plotted: &'static [&'static str],
        mut experiment: impl FnMut(&mut Row, Setting) -> anyhow::Result<()>,
    ) -> anyhow::Result<Results> {
        self.over("seed", &self.seeds.clone());
        let count =
            self.parameters.iter().fold(1usize, |count, (_, values)| count.saturating_mul(values.len()));
        anyhow::ensure!(
            count <= limits::SIM_ROWS,
            "the sweep has {count} combinations, over the limit of {}; give fewer values",
            limits::SIM_ROWS
        );
        let mut rows = vec![Row::default()];
        for (name, values) in &self.parameters {
            rows = rows
                .iter()
                .flat_map(|row| values.iter().map(|value| row.clone().put(name, value).clone()))
                .collect();
        }
        let style =
            ProgressStyle::with_template("{bar:20} {percent}%, {msg}").expect("the template is valid");
        let bar =
            ProgressBar::new(count as u64 * STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        for (done, row) in rows.iter_mut().enumerate() {
            bar.set_message(format!("row {} of {count}", done + 1));
            let progress = |share: f64| bar.set_position(((done as f64 + share) * STEPS as f64) as u64);
            let settings =
                Settings { barter: self.config.barter.clone(), discovery: self.config.discovery.clone() };
            experiment(row, Setting { seed: row.get("seed"), settings, progress: &progress })?;
        }
        let swept = self.parameters.iter().filter(|(_, values)| values.len() > 1).map(|(name, _)| *name);
        Ok(Results { rows, swept: swept.collect(), plotted })
    }
}

/// A parser of numbers whose error names the limits.
pub fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!("the limits are {} and {}; give a number between them", range.start(), range.end())
        })
    }
}

/// A parser of the names that `config.toml` has for a setting's choices.
pub fn choice<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.to_lowercase().into()))
}
