//! The peer's end of a site: admits workers, watches their heartbeats, and passes runs to them.

use std::collections::BTreeMap;

use potluck_proto::message::SiteMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::settings::Workers;
use potluck_proto::{AttemptId, Blob, Ending, Listing, NodeId, Outcome, RunId, Time, limits};

use crate::context::{Context, is_due};
use crate::seller::{Instruction, Seller};
use crate::timing::{HEARTBEAT, MISSED_BEATS};
use crate::{Errand, Output};

#[derive(Default)]
pub struct Foreman {
    /// Each worker, and how many heartbeats it has missed.
    workers: BTreeMap<NodeId, u32>,
    runs: BTreeMap<RunId, Run>,
    next_check: Option<Time>,
}

struct Run {
    worker: NodeId,
    launch: Box<Launch>,
    wish: Wish,
    /// Heartbeats that did not list it. The first may have crossed its start.
    absences: u32,
    /// Here once it has ended, while its files are fetched.
    outcome: Option<Box<Outcome>>,
}

fn admits(context: &Context, worker: NodeId) -> bool {
    match &context.settings.workers {
        Workers::Any => true,
        Workers::Listed(listed) => listed.contains(&worker),
    }
}

impl Foreman {
    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    pub fn take(&mut self, context: &mut Context, seller: &mut Seller, from: NodeId, message: SiteMessage) {
        match message {
            SiteMessage::Heartbeat { listing, paused, runs } => {
                if self.admit(context, from, &listing) {
                    seller.describe(
                        context,
                        from,
                        Listing { site: seller.name_of(context.me), ..*listing },
                        paused,
                    );
                    self.call_roll(context, seller, from, &runs);
                } else {
                    context.out.send_in_site(from, SiteMessage::Refused);
                }
            }
            SiteMessage::Exited { run, outcome } => self.take_exit(context, seller, from, run, outcome),
            _ => {}
        }
    }

    fn admit(&mut self, context: &Context, worker: NodeId, listing: &Listing) -> bool {
        let has_room =
            self.workers.contains_key(&worker) || self.workers.len() + 1 < limits::MACHINES_PER_SITE;
        if !(admits(context, worker) && has_room && listing.is_within_limits()) {
            tracing::warn!(%worker, "refused a worker; to admit it, add its id to `workers` under [node]");
            return false;
        }
        if self.workers.insert(worker, 0).is_none() {
            tracing::info!(%worker, name = ?listing.name, "a worker joined the site");
        }
        self.next_check.get_or_insert(context.now + HEARTBEAT);
        true
    }

    fn call_roll(&mut self, context: &mut Context, seller: &mut Seller, worker: NodeId, listed: &[RunId]) {
        self.runs.retain(|id, run| {
            run.absences += u32::from(run.worker == worker && run.outcome.is_none() && !listed.contains(id));
            if run.absences > 1 {
                seller.lose_run(context, *id);
            }
            run.absences <= 1
        });
        let roster =
            self.runs.iter().filter(|(_, run)| run.worker == worker).map(|(&id, run)| (id, run.wish));
        context.out.send_in_site(worker, SiteMessage::Roster(roster.collect()));
    }

    fn take_exit(
        &mut self,
        context: &mut Context,
        seller: &mut Seller,
        from: NodeId,
        id: RunId,
        outcome: Box<Outcome>,
    ) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.worker == from) else {
            return context.out.send_in_site(from, SiteMessage::Collected(id));
        };
        let blobs: Vec<Blob> = outcome.blobs().collect();
        if run.outcome.replace(outcome).is_some() {
            return;
        }
        if blobs.is_empty() {
            self.take_files(context, seller, id, Ok(()));
        } else {
            context.out.push(Output::Fetch {
                errand: Errand::WorkerResults(id),
                from,
                attempt: run.launch.attempt,
                blobs,
            });
        }
    }

    pub fn take_files(
        &mut self,
        context: &mut Context,
        seller: &mut Seller,
        id: RunId,
        fetched: Result<(), String>,
    ) {
        let Some(Run { worker, outcome: Some(outcome), .. }) = self.runs.remove(&id) else { return };
        context.out.send_in_site(worker, SiteMessage::Collected(id));
        let lost =
            |cause| Outcome::bare(Ending::HostFault(format!("its files did not leave the worker: {cause}")));
        seller.take_exit(context, id, fetched.map_or_else(lost, |()| *outcome));
    }

    /// Sends each instruction to the driver, or to the worker that it is for.
    pub fn carry_out(&mut self, context: &mut Context, instructions: Vec<Instruction>) {
        for instruction in instructions {
            match instruction {
                Instruction::Start { machine, run, launch } if machine == context.me => {
                    context.out.push(Output::Start { run, launch });
                }
                Instruction::Steer { machine, run, wish } if machine == context.me => {
                    context.out.push(Output::Steer { run, wish });
                }
                Instruction::Start { machine: worker, run, launch } if self.workers.contains_key(&worker) => {
                    context.out.send_in_site(worker, SiteMessage::Start { run, launch: launch.clone() });
                    self.runs
                        .insert(run, Run { worker, launch, wish: Wish::Run, absences: 0, outcome: None });
                }
                Instruction::Steer { machine, run, wish } if self.runs.contains_key(&run) => {
                    self.runs.entry(run).and_modify(|run| run.wish = wish);
                    context.out.send_in_site(machine, SiteMessage::Steer { run, wish });
                }
                _ => {}
            }
        }
    }

    /// A worker dials out, so it has one more heartbeat in which to come back.
    pub fn lose_connection(&mut self, worker: NodeId) {
        self.workers.entry(worker).and_modify(|missed| *missed = (*missed).max(MISSED_BEATS - 1));
    }

    pub fn check_heartbeats(&mut self, context: &mut Context, seller: &mut Seller) {
        if is_due(&mut self.next_check, context.now) {
            self.workers.values_mut().for_each(|missed| *missed += 1);
            self.dismiss_barred(context, seller);
            self.next_check = self.has_workers().then(|| context.now + HEARTBEAT);
        }
    }

    /// Lets go of the workers that are silent, or no longer admitted.
    pub fn dismiss_barred(&mut self, context: &mut Context, seller: &mut Seller) {
        let gone =
            self.workers.extract_if(.., |&worker, missed| *missed > MISSED_BEATS || !admits(context, worker));
        for (worker, _) in gone.collect::<Vec<_>>() {
            tracing::info!(%worker, "a worker left the site");
            self.runs.retain(|_, run| run.worker != worker);
            seller.remove_machine(context, worker);
        }
    }

    pub fn input_blobs(&self, worker: NodeId, attempt: AttemptId) -> impl Iterator<Item = Blob> {
        let runs =
            self.runs.values().filter(move |run| run.worker == worker && run.launch.attempt == attempt);
        runs.flat_map(|run| run.launch.task.blobs())
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        blobs.extend(self.runs.values().flat_map(|run| &run.outcome).flat_map(|outcome| outcome.blobs()));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_check
    }
}
