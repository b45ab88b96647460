//! How an attempt ended, once all its files are here.

use potluck_proto::message::trade::Place;
use potluck_proto::{Bag, Ending, Fate, Outcome, TaskNumber, Time};

use super::fates;

pub struct Finish {
    pub place: Place,
    pub node: String,
    /// Its value of `{%}`.
    pub slot: u32,
    pub started: Time,
    pub ended: Time,
    pub outcome: Outcome,
}

/// What may be wrong with a machine: the name of a program that it lacks, or nothing for any other fault.
pub type Fault = Option<String>;

impl Finish {
    pub fn machine_fault(&self) -> Option<Fault> {
        let Outcome { ending, missing_program, .. } = &self.outcome;
        // 126 and 127 are also what a program of the wrong architecture, or with a missing library, gives.
        let is_fault = matches!(ending, Ending::HostFault(_) | Ending::Exited(126 | 127));
        (is_fault || missing_program.is_some()).then(|| missing_program.clone())
    }

    /// What is to be done with each of its files.
    pub fn fates(&self, bag: &dyn Bag, task: TaskNumber) -> Vec<Fate> {
        let files = &self.outcome.files;
        if files.is_empty() {
            return Vec::new();
        }
        let paths: Vec<_> = files.iter().map(|file| &file.path).collect();
        fates::allowed(files, bag.fates(task, self.slot, &paths))
    }

    /// Why it failed, where its status does not say.
    pub fn failure_reason(&self) -> Option<String> {
        match (&self.outcome.ending, &self.outcome.missing_program) {
            (Ending::OverLimit(reason) | Ending::BadOutput(reason), _) => Some(reason.clone()),
            (Ending::HostFault(cause), _) => Some(format!("no node could run it: {cause}")),
            (_, program) => program.as_ref().map(|program| format!("{program}: command not found")),
        }
    }
}
