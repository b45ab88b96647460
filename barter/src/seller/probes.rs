//! Runs probes on the site's machines, a few at a time, and remembers how they went.

use std::collections::BTreeMap;
use std::sync::Arc;

use bstr::ByteSlice;
use potluck_proto::message::TradeMessage;
use potluck_proto::message::probe::{Probe, ProbeAnswer, ProbeRequest, Verdict};
use potluck_proto::message::site::Launch;
use potluck_proto::{
    Amounts, AttemptId, Command, Content, Ending, JobId, NodeId, Outcome, RunId, Task, Throttle, Time, limits,
};

use super::machines::Machines;
use super::runs::Runs;
use crate::context::Context;
use crate::timing::{FAILED_PROBE_LIFE, PASSED_PROBE_LIFE};

/// All that a verdict depends on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub machine: NodeId,
    pub probe: Probe,
    pub guest: bool,
    pub network: bool,
}

pub struct Probes {
    /// Each with the node that asked first.
    running: BTreeMap<RunId, (Question, NodeId)>,
    known: BTreeMap<Question, (Verdict, Time)>,
    throttle: Throttle,
}

impl Default for Probes {
    fn default() -> Self {
        let throttle = Throttle::every(limits::PROBE_INTERVAL, limits::PROBE_BURST);
        Self { running: BTreeMap::new(), known: BTreeMap::new(), throttle }
    }
}

impl Probes {
    /// The machines' software may have changed.
    pub fn forget(&mut self, is_affected: impl Fn(NodeId) -> bool) {
        self.known.retain(|question, _| !is_affected(question.machine));
    }

    /// One asker has one turn on a machine, so that its slow probes do not hold up another's.
    fn must_wait(&self, question: &Question, asker: NodeId) -> bool {
        let there = || self.running.values().filter(|(other, _)| other.machine == question.machine);
        there().count() >= limits::PROBES_PER_MACHINE
            || there().any(|(other, its_asker)| other == question || *its_asker == asker)
    }

    /// What is known now. If that is nothing, and there is room, the probe starts.
    pub fn verdict(
        &mut self,
        context: &Context,
        machines: &Machines,
        runs: &mut Runs,
        asker: NodeId,
        question: Question,
    ) -> Verdict {
        let Some(listing) = machines.get(question.machine).map(|machine| machine.listing()) else {
            return Verdict::Refused;
        };
        let allowed =
            context.lending.most_cpus(context.lending.member_behind(asker), question.machine == context.me);
        if asker != context.me && (listing.refuses_probes || listing.lendable.cpus.min(allowed) == 0) {
            return Verdict::Refused;
        }
        if let Some((verdict, _)) = self.known.get(&question).filter(|(_, until)| context.now < *until) {
            verdict.clone()
        } else if self.must_wait(&question, asker) {
            Verdict::Pending
        } else if asker != context.me && !self.throttle.admits(context.now, asker) {
            Verdict::Throttled
        } else {
            let run = runs.start(question.machine, launch(&question, context.me));
            self.running.insert(run, (question, asker));
            Verdict::Pending
        }
    }

    /// `find` asks what a guest would meet, on the asker's own machines too.
    pub fn answer(
        &mut self,
        context: &mut Context,
        machines: &Machines,
        runs: &mut Runs,
        asker: NodeId,
        request: ProbeRequest,
    ) {
        let ProbeRequest { id, command, requirement } = request;
        if command.len() > limits::PROBE_BYTES {
            return tracing::warn!(from = %asker, "refused a probe: it is too long");
        }
        let matching = machines.iter().filter(|(_, machine)| {
            requirement.as_ref().is_none_or(|requirement| requirement.matches(&machine.listing()))
        });
        let probe = Probe { command, home: Vec::new() };
        let verdicts = matching.map(|(id, machine)| {
            let question = Question { machine: id, probe: probe.clone(), guest: true, network: false };
            (machine.name().to_owned(), self.verdict(context, machines, runs, asker, question))
        });
        let answer = ProbeAnswer { id, verdicts: verdicts.collect() };
        context.out.send(asker, TradeMessage::Probed(answer));
    }

    pub fn asker_of(&self, run: RunId) -> Option<NodeId> {
        self.running.get(&run).map(|(_, asker)| *asker)
    }

    /// Returns whether the run was a probe. With no outcome, it was lost and may run again.
    pub fn end(&mut self, now: Time, run: RunId, outcome: Option<&Outcome>) -> bool {
        let Some((question, _)) = self.running.remove(&run) else { return false };
        if let Some(outcome) = outcome {
            self.known.retain(|_, (_, until)| now < *until);
            if self.known.len() >= limits::KNOWN_PROBES {
                self.known.pop_first();
            }
            let life = if outcome.succeeded() { PASSED_PROBE_LIFE } else { FAILED_PROBE_LIFE };
            self.known.insert(question, (judge(outcome), now + life));
        }
        true
    }

    /// Why the owner's probe fails on all of the site's machines that have run it, if it does.
    pub fn own_failure(&self, command: &str) -> Option<&str> {
        let own =
            self.known.iter().filter(|(question, _)| !question.guest && question.probe.command == command);
        let causes = own.map(
            |(_, (verdict, _))| if let Verdict::Failed(cause) = verdict { Some(&**cause) } else { None },
        );
        causes.min()?
    }

    pub fn lose_machine(&mut self, machine: NodeId) {
        self.running.retain(|_, (question, _)| question.machine != machine);
        self.forget(|other| other == machine);
    }
}

/// A probe takes no slot: a busy machine must still be able to say what it has.
fn launch(question: &Question, me: NodeId) -> Launch {
    let mut task = Task::new(Command::Shell(question.probe.command.as_str().into()));
    task.home.env = question.probe.home.clone();
    Launch {
        buyer: me,
        attempt: AttemptId { job: JobId(0), task: 0, number: 1, nonce: 0, seal: 0 },
        task: Arc::new(task),
        needs: Amounts { disk: limits::PROBE_DISK_BYTES, ..Amounts::cpus(1) },
        units: Vec::new(),
        time: Some(limits::PROBE_TIME),
        network: question.network,
        guest: question.guest,
        at_home: !question.guest && question.machine == me,
    }
}

fn judge(outcome: &Outcome) -> Verdict {
    let last_words = match &outcome.stderr {
        Content::Inline(bytes) => bytes.trim().lines().next_back().map(|line| line.to_str_lossy()),
        Content::Stored(_) => None,
    };
    let cause = match &outcome.ending {
        Ending::Exited(0) => return Verdict::Passed,
        Ending::Exited(code) => last_words.map_or(format!("exit status {code}"), Into::into),
        Ending::Signalled(signal) => format!("signal {signal}"),
        Ending::OverLimit(_) if outcome.usage.wall >= limits::PROBE_TIME => {
            format!("it ran for over {} s", limits::PROBE_TIME.as_secs())
        }
        Ending::OverLimit(_) => "it passed a limit on memory, disk or processes".into(),
        Ending::BadOutput(cause) | Ending::HostFault(cause) => cause.clone(),
        Ending::Stopped => "it was stopped".into(),
    };
    Verdict::Failed(cause[..cause.floor_char_boundary(limits::LABEL_BYTES)].into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seller::fixtures::{context, node, site};

    fn ask(probes: &mut Probes, runs: &mut Runs, context: &Context, asker: u8, command: &str) -> Verdict {
        let probe = Probe { command: command.into(), home: Vec::new() };
        let question = Question { machine: node(0), probe, guest: true, network: false };
        probes.verdict(context, &site(1), runs, node(asker), question)
    }

    #[test]
    fn a_probe_runs_once_for_all_who_ask_and_its_failure_stands_for_a_while() {
        let (probes, runs, mut context) = (&mut Probes::default(), &mut Runs::default(), context());
        assert_eq!(
            [1, 2].map(|asker| ask(probes, runs, &context, asker, "a")),
            [Verdict::Pending, Verdict::Pending]
        );
        assert_eq!(runs.take_instructions().len(), 1);
        assert!(probes.end(context.now, RunId(1), Some(&Outcome::bare(Ending::Signalled(9)))));
        assert_eq!(ask(probes, runs, &context, 2, "a"), Verdict::Failed("signal 9".into()));
        context.now = context.now + FAILED_PROBE_LIFE;
        assert_eq!(ask(probes, runs, &context, 2, "a"), Verdict::Pending);
        assert_eq!(runs.take_instructions().len(), 1);
    }

    #[test]
    fn one_askers_probes_take_turns_and_hold_up_no_others() {
        let (probes, runs, context) = (&mut Probes::default(), &mut Runs::default(), context());
        let started = [(1, "a"), (1, "b"), (2, "b")].map(|(asker, command)| {
            ask(probes, runs, &context, asker, command);
            runs.take_instructions().len()
        });
        assert_eq!(started, [1, 0, 1]);
    }
}
