//! Submits a trace's jobs to a grid of equal sites, and times them.

use std::time::Duration;

use potluck_engine::barter::Record;
use potluck_proto::{Features, Time};

use super::grid::{settled_grid, with_heartbeat};
use super::trace::Trace;
use crate::Setting;
use crate::mean::{Mean, ratio};
use crate::world::{Job, JobOptions, Notice, Spec, World};

/// Unless it is given, the heartbeat is set so that the trace lasts about this many.
const HEARTBEATS: f64 = 200.0;

#[derive(Clone, Copy)]
pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub sites: u32,
    pub cores: u32,
    /// Of each site's cores.
    pub lendable: u32,
    /// A failed attempt is tried again until it succeeds.
    pub failure_rate: f64,
    pub heartbeat: Option<Duration>,
    pub has_checkpoints: bool,
}

#[derive(Debug)]
pub struct ReplayFigures {
    /// Those that have a result.
    pub tasks: u64,
    /// A task's end, less its submit time and its run time.
    pub mean_wait_s: f64,
    pub longest_wait_s: f64,
    pub messages_per_task: f64,
    /// Of all core time used: that on another site's machines, and that which gave no result.
    pub lent_share: f64,
    pub wasted_share: f64,
    pub favours_paid: f64,
    pub heartbeat: Duration,
}

#[derive(Default)]
struct Count {
    tasks: u64,
    wait: Mean,
    longest_wait: f64,
    used: f64,
    lent: f64,
    useful: f64,
    last_exit: Time,
}

impl Replay<'_> {
    pub fn run(self, setting: &Setting) -> ReplayFigures {
        let span = self.span();
        let (settings, heartbeat) =
            with_heartbeat(&setting.settings, self.heartbeat.unwrap_or(span.div_f64(HEARTBEATS)));
        let mut spec = Spec::new(&settings, self.cores);
        spec.listing.lendable.cpus = self.lendable;
        if self.has_checkpoints {
            spec.listing.set_features(&Features::built_in());
        }
        let (mut world, sites) = settled_grid(setting.seed, vec![spec; self.sites as usize]);
        let (start, total, mut count) = (world.now(), self.trace.tasks(), Count::default());
        for job in &self.trace.jobs {
            self.listen(&mut world, start, start + job.submitted, &mut count);
            let mut new =
                Job { busy: job.busy, failure_rate: self.failure_rate, ..Job::new(job.tasks, job.run_time) };
            new.terms.tries = u32::MAX;
            let options =
                if self.has_checkpoints { JobOptions::with_checkpoints() } else { JobOptions::default() };
            world.submit_with(sites[job.user % sites.len()], new, options);
            (setting.progress)(count.tasks as f64 / total as f64);
        }
        // If no process ends for this long, none ever will.
        let patience = self.trace.jobs.iter().map(|job| job.run_time).fold(heartbeat, Duration::max) * 10;
        count.last_exit = world.now();
        while count.tasks < total && world.now() - count.last_exit < patience {
            let until = world.now() + heartbeat;
            self.listen(&mut world, start, until, &mut count);
            (setting.progress)(count.tasks as f64 / total as f64);
        }
        let accounts = sites.iter().flat_map(|site| world.disk(*site).accounts.values());
        ReplayFigures {
            tasks: count.tasks,
            mean_wait_s: count.wait.get(),
            longest_wait_s: count.longest_wait,
            messages_per_task: world.traffic.total() as f64 / total as f64,
            lent_share: ratio(count.lent, count.used),
            wasted_share: ratio((count.used - count.useful).max(0.0), count.used),
            favours_paid: accounts
                .fold(0.0, |sum, account| sum + (account.paid.work + account.paid.fees).as_f64()),
            heartbeat,
        }
    }

    /// The least time that the trace can take.
    fn span(self) -> Duration {
        let jobs = || self.trace.jobs.iter();
        let work: Duration = jobs().map(|job| job.run_time * job.tasks as u32).sum();
        jobs().map(|job| job.submitted + job.run_time).fold(work / (self.sites * self.cores), Duration::max)
    }

    fn listen(self, world: &mut World, start: Time, until: Time, count: &mut Count) {
        while let Some((_, notice)) = world.advance(until) {
            match notice {
                Notice::Exited(process) => {
                    count.last_exit = world.now();
                    count.used += process.ran.as_secs_f64();
                    count.lent += if process.launch.guest { process.ran.as_secs_f64() } else { 0.0 };
                }
                Notice::Committed(Record::Result(result)) => {
                    let job = self.trace.jobs[result.job.0 as usize];
                    let wait = (world.now() - (start + job.submitted + job.run_time)).as_secs_f64();
                    count.wait.add(wait);
                    count.longest_wait = count.longest_wait.max(wait);
                    count.useful += job.run_time.as_secs_f64();
                    count.tasks += 1;
                }
                _ => {}
            }
        }
    }
}
