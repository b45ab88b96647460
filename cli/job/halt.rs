//! `--halt`: when to give a job up, and the exit status that follows.

use std::str::FromStr;

use potluck_node::control::views::TaskView;
use potluck_proto::State;

#[derive(Clone, Copy)]
pub enum Halt {
    Never,
    After(Rule),
}

#[derive(Clone, Copy)]
pub struct Rule {
    /// End the running tasks too.
    pub now: bool,
    /// `None` counts every result.
    counts: Option<State>,
    threshold: Threshold,
}

#[derive(Clone, Copy)]
enum Threshold {
    Tasks(u64),
    Percent(u64),
}

impl FromStr for Halt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = match text {
            "never" | "0" => return Ok(Self::Never),
            "1" => "soon,fail=1",
            "2" => "now,fail=1",
            _ => text,
        };
        let rule = || {
            let (when, condition) = text.split_once(',')?;
            let (what, number) = condition.split_once('=')?;
            let now = [("now", true), ("soon", false)].into_iter().find(|(name, _)| *name == when)?.1;
            let kinds = [("fail", Some(State::Failed)), ("success", Some(State::Succeeded)), ("done", None)];
            let counts = kinds.into_iter().find(|(name, _)| *name == what)?.1;
            let threshold = match number.strip_suffix('%') {
                Some(share) => {
                    Threshold::Percent(share.parse().ok().filter(|share| (1..=100).contains(share))?)
                }
                None => Threshold::Tasks(number.parse().ok().filter(|tasks| *tasks > 0)?),
            };
            Some(Rule { now, counts, threshold })
        };
        rule()
            .map(Self::After)
            .ok_or("write now or soon, then fail, success or done with a count: now,fail=1")
    }
}

/// Counts results towards a rule.
pub struct Tally {
    pub rule: Rule,
    total: u64,
    counted: u64,
    failed: u64,
}

impl Tally {
    pub fn new(rule: Rule, total: u64) -> Self {
        Self { rule, total, counted: 0, failed: 0 }
    }

    /// The exit status, if this result meets the rule. It is GNU parallel's.
    pub fn record(&mut self, task: &TaskView) -> Option<u8> {
        self.failed += u64::from(task.state == State::Failed);
        self.counted += u64::from(self.rule.counts.is_none_or(|state| state == task.state));
        let status = match self.rule.threshold {
            Threshold::Tasks(tasks) if self.counted < tasks => return None,
            Threshold::Percent(share) if self.counted * 100 < share * self.total => return None,
            _ if self.rule.counts == Some(State::Succeeded) || self.failed == 0 => 0,
            Threshold::Tasks(1) => return Some(task.exit_code.map_or(1, |code| (code as u8).max(1))),
            Threshold::Tasks(_) => self.failed,
            Threshold::Percent(_) => (self.failed * 100).div_ceil(self.total),
        };
        Some(status.min(101) as u8)
    }
}
