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

use super::{Instruction, Seller};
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
}

impl Seller {
    /// What is known now. If that is nothing, and there is room, the probe starts.
    pub(super) fn verdict(&mut self, context: &Context, asker: NodeId, question: Question) -> Verdict {
        let Some(listing) = self.machines.get(&question.machine).map(|machine| machine.listing()) else {
            return Verdict::Refused;
        };
        if asker != context.me && (listing.refuses_probes || listing.lendable.cpus == 0) {
            return Verdict::Refused;
        }
        if let Some((verdict, _)) = self.probes.known.get(&question).filter(|(_, until)| context.now < *until)
        {
            verdict.clone()
        } else if self.probes.must_wait(&question, asker) {
            Verdict::Pending
        } else if asker != context.me && !self.probes.throttle.admits(context.now, asker) {
            Verdict::Throttled
        } else {
            self.last_run = self.last_run.wrapping_add(1);
            let (machine, run) = (question.machine, RunId(self.last_run));
            let launch = Box::new(launch(&question, context.me));
            self.instructions.push(Instruction::Start { machine, run, launch });
            self.probes.running.insert(run, (question, asker));
            Verdict::Pending
        }
    }

    /// `find` asks what a guest would meet, on the asker's own machines too.
    pub fn take_probe(&mut self, context: &mut Context, asker: NodeId, request: ProbeRequest) {
        let ProbeRequest { id, command, requirement } = request;
        if command.len() > limits::PROBE_BYTES {
            return tracing::warn!(from = %asker, "refused a probe: it is too long");
        }
        let matching = self.machines.iter().filter(|(_, machine)| {
            requirement.as_ref().is_none_or(|requirement| requirement.matches(&machine.listing()))
        });
        let matching: Vec<_> = matching.map(|(&id, machine)| (id, machine.name().to_owned())).collect();
        let probe = Probe { command, home: Vec::new() };
        let verdicts = matching.into_iter().map(|(machine, name)| {
            let question = Question { machine, probe: probe.clone(), guest: true, network: false };
            (name, self.verdict(context, asker, question))
        });
        let answer = ProbeAnswer { id, verdicts: verdicts.collect() };
        context.out.send(asker, TradeMessage::Probed(answer));
    }

    /// Does nothing if the run was no probe. With no outcome, it was lost and may run again.
    pub(super) fn end_probe(&mut self, context: &Context, run: RunId, outcome: Option<&Outcome>) {
        let Some((question, _)) = self.probes.running.remove(&run) else { return };
        if let Some(outcome) = outcome {
            let known = &mut self.probes.known;
            known.retain(|_, (_, until)| context.now < *until);
            if known.len() >= limits::KNOWN_PROBES {
                known.pop_first();
            }
            let life = if outcome.succeeded() { PASSED_PROBE_LIFE } else { FAILED_PROBE_LIFE };
            known.insert(question, (judge(outcome), context.now + life));
        }
        let waiting = self.contracts.iter().filter(|(_, contract)| !contract.probing.is_empty());
        for key in waiting.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.match_machines(context, key);
        }
    }

    /// Why the owner's probe fails on all of the site's machines that have run it, if it does.
    pub fn own_failure(&self, command: &str) -> Option<&str> {
        let own = self
            .probes
            .known
            .iter()
            .filter(|(question, _)| !question.guest && question.probe.command == command);
        let causes = own.map(
            |(_, (verdict, _))| if let Verdict::Failed(cause) = verdict { Some(&**cause) } else { None },
        );
        causes.min()?
    }

    pub(super) fn lose_probes(&mut self, machine: NodeId) {
        self.probes.running.retain(|_, (question, _)| question.machine != machine);
        self.probes.forget(|other| other == machine);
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
