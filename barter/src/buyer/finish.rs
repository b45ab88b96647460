//! How an attempt ended, once all its files are here.

use bstr::ByteSlice;
use potluck_proto::checkpoint::NOT_SAVED;
use potluck_proto::message::trade::Place;
use potluck_proto::{Bag, Content, Ending, Fate, Outcome, TaskNumber, Time, fates};

/// Of the line of stderr that a complaint quotes.
const QUOTED_CHARACTERS: usize = 200;
pub const EVICTED: &str = "its host stopped, or its owner needed it";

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
        let is_fault =
            matches!(ending, Ending::HostFault(_) | Ending::Exited(126 | 127)) || ending.is_crowded_out();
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
        match &self.outcome.ending {
            Ending::OverLimit(reason) | Ending::BadOutput(reason) => Some(reason.clone()),
            Ending::HostFault(cause) => Some(format!("no node could run it: {cause}")),
            _ => self.lack(),
        }
    }

    /// Why it did not succeed, for its task's history.
    pub fn setback(&self) -> Option<String> {
        Some(match &self.outcome.ending {
            Ending::Exited(0) => return None,
            Ending::OverLimit(reason) | Ending::BadOutput(reason) | Ending::HostFault(reason) => {
                reason.clone()
            }
            Ending::Exited(status) => {
                self.lack().unwrap_or_else(|| format!("it exited with status {status}"))
            }
            Ending::Signalled(signal) => format!("it was ended by signal {signal}"),
            Ending::Stopped => {
                let lost = self.last_line().and_then(|line| Some(line.strip_prefix(NOT_SAVED)?.to_owned()));
                lost.map_or(EVICTED.into(), |cause| {
                    format!("{EVICTED}, and no new checkpoint was taken: {cause}")
                })
            }
        })
    }

    fn last_line(&self) -> Option<String> {
        let Content::Inline(stderr) = &self.outcome.stderr else { return None };
        Some(stderr.trim_ascii_end().lines().next_back()?.chars().take(QUOTED_CHARACTERS).collect())
    }

    /// The program or library that its machine lacks.
    pub fn lack(&self) -> Option<String> {
        let name = self.outcome.missing_program.as_ref()?;
        let is_library = name.ends_with(".so") || name.contains(".so.");
        Some(format!("{name}: {} not found", if is_library { "shared library" } else { "command" }))
    }

    /// What it tells of a machine that turns out to be at fault.
    pub fn complaint(&self) -> String {
        let ending = match (self.lack(), &self.outcome.ending) {
            (Some(lack), _) => return lack,
            (_, Ending::HostFault(cause)) => return cause.clone(),
            (_, Ending::OverLimit(reason) | Ending::BadOutput(reason)) => {
                return format!("a task failed there ({reason})");
            }
            (_, Ending::Exited(status)) => format!("a task failed there with exit status {status}"),
            (_, Ending::Signalled(signal)) => format!("a task was ended there by signal {signal}"),
            (_, Ending::Stopped) => "a task was stopped there".into(),
        };
        match self.last_line() {
            Some(line) => format!("{ending} ({line})"),
            None => ending,
        }
    }
}
