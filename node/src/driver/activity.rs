//! What the node has lately done, for the dashboard and the metrics.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;
use potluck_dashboard::{LoadView, RunCounts, Totals};
use potluck_engine::barter::SiteCpus;
use potluck_proto::{Ending, limits};

pub struct Activity {
    started: Instant,
    samples: VecDeque<LoadView>,
    runs: RunCounts,
}

impl Activity {
    pub fn start() -> Self {
        Self { started: Instant::now(), samples: VecDeque::new(), runs: RunCounts::default() }
    }

    pub fn count_run(&mut self, ending: &Ending) {
        match ending {
            Ending::Exited(0) => self.runs.succeeded += 1,
            Ending::Stopped => self.runs.stopped += 1,
            Ending::HostFault(_) => self.runs.host_faults += 1,
            _ => self.runs.failed += 1,
        }
    }

    pub fn sample(&mut self, load: u8, SiteCpus { total, own, lent }: SiteCpus, borrowed: u32) {
        if self.samples.len() == limits::LOAD_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(LoadView { time: Timestamp::now(), load, cpus: total, own, lent, borrowed });
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<LoadView> {
        self.samples.iter().copied().collect()
    }

    pub fn totals(&self, borrowed: u32) -> Totals {
        let load = self.samples.back().map_or(0, |sample| sample.load);
        Totals { uptime: self.started.elapsed(), load, borrowed, runs: self.runs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_samples_are_kept() {
        let mut activity = Activity::start();
        for borrowed in 0..limits::LOAD_SAMPLES as u32 + 2 {
            activity.sample(0, SiteCpus { total: 1, own: 0, lent: 0 }, borrowed);
        }
        let samples = activity.samples();
        assert_eq!((samples.len(), samples[0].borrowed), (limits::LOAD_SAMPLES, 2));
    }

    #[test]
    fn a_run_that_was_stopped_or_failed_by_its_host_is_no_failed_run() {
        let mut activity = Activity::start();
        for ending in [Ending::Exited(0), Ending::Exited(1), Ending::Stopped, Ending::HostFault("".into())] {
            activity.count_run(&ending);
        }
        let RunCounts { succeeded, failed, stopped, host_faults } = activity.totals(0).runs;
        assert_eq!([succeeded, failed, stopped, host_faults], [1; 4]);
    }
}
