//! `--halt` as it is typed, and the exit status that follows from it. The scheduler does the halting.

use std::str::FromStr;

use potluck_client::views::{TaskCounts, TaskView};
use potluck_proto::{Halt, State};

/// The exit status for any more failures than 100.
pub const MANY_FAILED: u64 = 101;

#[derive(Clone, Copy)]
pub enum HaltOption {
    Never,
    Count(Halt),
    /// `after` is a share of the job, in percent.
    Share(Halt),
}

impl FromStr for HaltOption {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = match text {
            "never" | "0" => return Ok(Self::Never),
            "1" => "soon,fail=1",
            "2" => "now,fail=1",
            _ => text,
        };
        let parse = || {
            let (when, condition) = text.split_once(',')?;
            let (what, number) = condition.split_once('=')?;
            let now = [("now", true), ("soon", false)].into_iter().find(|(name, _)| *name == when)?.1;
            let kinds = [("fail", Some(State::Failed)), ("success", Some(State::Succeeded)), ("done", None)];
            let counts = kinds.into_iter().find(|(name, _)| *name == what)?.1;
            let after = number.trim_end_matches('%').parse().ok().filter(|after| *after > 0)?;
            let halt = Halt { now, counts, after };
            if number.ends_with('%') {
                (after <= 100).then_some(Self::Share(halt))
            } else {
                Some(Self::Count(halt))
            }
        };
        parse().ok_or("write now or soon, then fail, success or done with a count: now,fail=1")
    }
}

impl HaltOption {
    pub fn for_job(self, tasks: u64) -> Option<Halt> {
        match self {
            Self::Never => None,
            Self::Count(halt) => Some(halt),
            Self::Share(halt) => {
                Some(Halt { after: halt.after.saturating_mul(tasks).div_ceil(100).max(1), ..halt })
            }
        }
    }

    /// GNU parallel's exit status, if the job was halted.
    pub fn status(self, tasks: TaskCounts, first_failure: Option<&TaskView>) -> Option<u64> {
        let halt = self.for_job(tasks.total).filter(|halt| halt.is_due(tasks.succeeded, tasks.failed))?;
        Some(match (self, first_failure) {
            _ if halt.counts == Some(State::Succeeded) => 0,
            (Self::Share(_), _) => (tasks.failed * 100).div_ceil(tasks.total),
            (_, Some(task)) if halt.after == 1 => {
                task.exit_code.map_or(1, |code| code.unsigned_abs().max(1).into())
            }
            _ => tasks.failed.min(MANY_FAILED),
        })
    }
}
