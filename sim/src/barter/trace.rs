//! The jobs that users submit: read from a trace in the Standard Workload Format, or made up.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use potluck_proto::limits;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::chance::{exponential, gap};
use crate::input::{InputError, each_line};

/// The format's columns, from 1.
const SUBMIT_TIME: usize = 2;
const RUN_TIME: usize = 4;
const PROCESSORS: usize = 5;
const CPU_TIME: usize = 6;
const USER: usize = 12;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// In the order of their submission.
    pub jobs: Vec<TraceJob>,
    /// Jobs whose run time or processors are unknown or nil, or whose submit time is unknown.
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceJob {
    pub submitted: Duration,
    pub run_time: Duration,
    /// The share of that in which it used its processors.
    pub busy: f64,
    pub tasks: u64,
    /// Counted from zero, in order of first appearance.
    pub user: usize,
}

impl Trace {
    pub fn read(file: impl Read) -> Result<Self, InputError> {
        let (mut trace, mut users, mut tasks) = (Self::default(), BTreeMap::new(), 0u64);
        each_line(file, |line| {
            let fields: Vec<&str> = line.split([';', '#']).next().unwrap_or("").split_whitespace().collect();
            if fields.is_empty() {
                return Ok(());
            }
            if fields.len() < USER {
                let count = fields.len();
                return Err(format!(
                    "a job has at least {USER} columns with blanks between, and this has {count}"
                ));
            }
            let number = |column: usize, what: &str| match fields[column - 1].parse::<f64>() {
                Ok(value) if value.is_finite() => Ok(value),
                _ => Err(format!(
                    "column {column}, the {what}, is {:?}; give a number, or -1",
                    fields[column - 1]
                )),
            };
            let (submitted, run_time) = (number(SUBMIT_TIME, "submit time")?, number(RUN_TIME, "run time")?);
            let (processors, cpu_time) =
                (number(PROCESSORS, "processors")?, number(CPU_TIME, "processor time")?);
            if submitted < 0.0 || run_time <= 0.0 || processors <= 0.0 {
                trace.skipped += 1;
                return Ok(());
            }
            tasks = tasks.saturating_add(processors.ceil() as u64);
            if tasks > limits::SIM_TASKS {
                return Err(format!("the trace is over the limit of {} tasks", limits::SIM_TASKS));
            }
            let too_long = |what| format!("the {what} is over the limit of {} seconds", limits::SIM_SECONDS);
            let user =
                fields[USER - 1].parse::<f64>().map_or(fields[USER - 1].into(), |user| user.to_string());
            let newcomer = users.len();
            trace.jobs.push(TraceJob {
                submitted: Duration::try_from_secs_f64(submitted).map_err(|_| too_long("submit time"))?,
                run_time: seconds(run_time).ok_or_else(|| too_long("run time"))?,
                busy: if cpu_time > 0.0 { (cpu_time / run_time).min(1.0) } else { 1.0 },
                tasks: processors.ceil() as u64,
                user: *users.entry(user).or_insert(newcomer),
            });
            Ok(())
        })?;
        trace.jobs.sort_by_key(|job| job.submitted);
        let Some(first) = trace.jobs.first().map(|job| job.submitted) else {
            return Err(InputError::Whole("it has no job with a run time and a number of processors".into()));
        };
        trace.jobs.iter_mut().for_each(|job| job.submitted -= first);
        if trace.jobs.last().is_some_and(|job| job.submitted.as_secs_f64() > limits::SIM_SECONDS) {
            return Err(InputError::Whole(format!(
                "it spans more than the limit of {} seconds",
                limits::SIM_SECONDS
            )));
        }
        Ok(trace)
    }

    /// Each site's user submits bags of about twice its cores, at random, and keeps it busy about half the time.
    pub fn synthetic(sites: u32, cores: u32, seed: u64) -> Self {
        const BAGS: u32 = 20;
        const MEAN_RUN_TIME: f64 = 600.0;
        let (mut rng, mut jobs) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
        for user in 0..sites as usize {
            let mut submitted = Duration::ZERO;
            for _ in 0..BAGS {
                submitted += gap(&mut rng, 1.0 / (4.0 * MEAN_RUN_TIME));
                let run_time = Duration::from_secs_f64(exponential(&mut rng, MEAN_RUN_TIME).ceil());
                let (busy, tasks) = (rng.random_range(0.5..1.0), rng.random_range(1..4 * u64::from(cores)));
                jobs.push(TraceJob { submitted, run_time, busy, tasks, user });
            }
        }
        jobs.sort_by_key(|job| job.submitted);
        Self { jobs, skipped: 0 }
    }

    pub fn tasks(&self) -> u64 {
        self.jobs.iter().map(|job| job.tasks).sum()
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    (seconds <= limits::SIM_SECONDS).then(|| Duration::from_secs_f64(seconds))
}
