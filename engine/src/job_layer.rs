//! Puts the jobs layer between barter and the disk: it sees each of barter's records, and the writes of
//! both are numbered as one sequence.

use std::collections::VecDeque;

use potluck_barter as barter;
use potluck_jobs::Jobs;
use potluck_proto::Time;

use crate::interface::Output;

#[derive(Default)]
pub struct JobLayer {
    pub jobs: Jobs,
    /// The driver's number and barter's own, for each of barter's appends that is not yet durable.
    appends: VecDeque<(u64, u64)>,
}

impl JobLayer {
    pub fn tick(&mut self, now: Time) {
        self.jobs.set_time(now);
        self.jobs.tick();
    }

    /// An input on its way from the driver to barter.
    pub fn pass_in(&mut self, input: barter::Input) -> barter::Input {
        let barter::Input::Durable(sequence) = input else { return input };
        self.jobs.durable(sequence);
        let durable = std::iter::from_fn(|| self.appends.pop_front_if(|(ours, _)| *ours <= sequence));
        durable.last().map_or(barter::Input::Tick, |(_, barters)| barter::Input::Durable(barters))
    }

    /// An output on its way from barter to the driver.
    pub fn pass_out(&mut self, mut output: Output) -> Output {
        if let Output::Append { sequence, records } = &mut output {
            let ours = self.jobs.observe(records);
            self.appends.push_back((ours, std::mem::replace(sequence, ours)));
        }
        output
    }
}
