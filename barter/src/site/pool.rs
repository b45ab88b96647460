//! The peer's end of a site: admits workers, watches their heartbeats, and passes runs to them.

use std::collections::BTreeMap;

use potluck_proto::checkpoint::Saved;
use potluck_proto::message::SiteMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::settings::Workers;
use potluck_proto::{AttemptId, Blob, Ending, Listing, NodeId, Outcome, RunId, Time, limits};

use crate::context::{Context, is_due};
use crate::copy_fetch::CopyFetch;
use crate::seller::Instruction;
use crate::timing::{HEARTBEAT, MISSED_BEATS};
use crate::{FetchPurpose, Output};

#[derive(Default)]
pub struct WorkerPool {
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
    copies: CopyFetch,
}

fn admits(context: &Context, worker: NodeId) -> bool {
    match &context.settings.workers {
        Workers::Any => true,
        Workers::Listed(listed) => listed.contains(&worker),
    }
}

impl WorkerPool {
    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    /// Takes a heartbeat. Returns false, and tells the worker so, if it may not be in the site.
    pub fn admit(&mut self, context: &mut Context, worker: NodeId, listing: &Listing) -> bool {
        let has_room =
            self.workers.contains_key(&worker) || self.workers.len() + 1 < limits::MACHINES_PER_SITE;
        if !(admits(context, worker) && has_room && listing.is_within_limits()) {
            tracing::warn!(%worker, "refused a worker; to admit it, add its id to `workers` under [node]");
            context.out.send_in_site(worker, SiteMessage::Refused);
            return false;
        }
        if self.workers.insert(worker, 0).is_none() {
            tracing::info!(%worker, name = ?listing.name, "a worker joined the site");
        }
        self.next_check.get_or_insert(context.now + HEARTBEAT);
        true
    }

    /// Forgets and returns the worker's runs that its heartbeats have stopped listing.
    pub fn take_lost_runs(&mut self, worker: NodeId, listed: &[RunId]) -> Vec<RunId> {
        let lost = self.runs.extract_if(.., |id, run| {
            run.absences += u32::from(run.worker == worker && run.outcome.is_none() && !listed.contains(id));
            run.absences > 1
        });
        lost.map(|(id, _)| id).collect()
    }

    /// Tells the worker which runs it should have, and what each should be doing.
    pub fn send_roster(&self, context: &mut Context, worker: NodeId) {
        let runs = self.runs.iter().filter(|(_, run)| run.worker == worker);
        let roster = runs.map(|(&id, run)| (id, run.wish)).collect();
        context.out.send_in_site(worker, SiteMessage::Roster(roster));
    }

    /// Returns the outcome if it is whole. One that names files comes from [`Self::take_files`] instead.
    pub fn take_exit(
        &mut self,
        context: &mut Context,
        from: NodeId,
        id: RunId,
        outcome: Box<Outcome>,
    ) -> Option<Outcome> {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.worker == from) else {
            context.out.send_in_site(from, SiteMessage::Collected(id));
            return None;
        };
        let blobs: Vec<Blob> = outcome.blobs().collect();
        if run.outcome.replace(outcome).is_some() {
            return None;
        }
        if blobs.is_empty() {
            return self.take_files(context, id, Ok(()));
        }
        let (errand, attempt) = (FetchPurpose::WorkerResults(id), run.launch.attempt);
        context.out.push(Output::Fetch { errand, from, attempt, blobs });
        None
    }

    /// Returns the run's outcome, which is a fault of the host if its files did not come.
    pub fn take_files(
        &mut self,
        context: &mut Context,
        id: RunId,
        fetched: Result<(), String>,
    ) -> Option<Outcome> {
        let run = self.runs.remove(&id)?;
        let outcome = run.outcome?;
        context.out.send_in_site(run.worker, SiteMessage::Collected(id));
        Some(match fetched {
            Ok(()) => *outcome,
            Err(cause) => {
                Outcome::bare(Ending::HostFault(format!("its files did not leave the worker: {cause}")))
            }
        })
    }

    pub fn take_offered_copy(&mut self, context: &mut Context, from: NodeId, id: RunId, copy: Saved) {
        let run = self
            .runs
            .get_mut(&id)
            .filter(|run| run.worker == from && run.launch.task.checkpointing().is_some());
        if let Some(run) = run
            && run.copies.begin(copy)
        {
            let (errand, attempt) = (FetchPurpose::WorkerCheckpoint(id), run.launch.attempt);
            context.out.push(Output::Fetch { errand, from, attempt, blobs: vec![copy.blob] });
        }
    }

    /// Returns the copy of the run's checkpoint, if it has come.
    pub fn take_copy(&mut self, id: RunId, fetched: Result<(), String>) -> Option<Blob> {
        self.runs.get_mut(&id)?.copies.end(fetched)
    }

    /// Sends each instruction to the driver, or to the worker that it is for.
    pub fn carry_out(&mut self, context: &mut Context, instructions: Vec<Instruction>) {
        for instruction in instructions {
            match instruction {
                Instruction::Start { machine, run, launch } if machine == context.me => {
                    context.out.push(Output::Start { run, launch });
                }
                Instruction::LineUp { after, run, launch } => {
                    context.out.push(Output::LineUp { after, run, launch });
                }
                Instruction::Steer { machine, run, wish } if machine == context.me => {
                    context.out.push(Output::Steer { run, wish });
                }
                Instruction::Start { machine: worker, run, launch } if self.workers.contains_key(&worker) => {
                    context.out.send_in_site(worker, SiteMessage::Start { run, launch: launch.clone() });
                    self.runs.insert(
                        run,
                        Run {
                            worker,
                            launch,
                            wish: Wish::Run,
                            absences: 0,
                            outcome: None,
                            copies: CopyFetch::default(),
                        },
                    );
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

    /// Counts a heartbeat as missed when one is due, and returns the workers that have left the site.
    pub fn check_heartbeats(&mut self, context: &Context) -> Vec<NodeId> {
        if !is_due(&mut self.next_check, context.now) {
            return Vec::new();
        }
        self.workers.values_mut().for_each(|missed| *missed += 1);
        let gone = self.dismiss_barred(context);
        self.next_check = self.has_workers().then(|| context.now + HEARTBEAT);
        gone
    }

    /// Lets go of the workers that are silent, or no longer admitted, and returns them.
    pub fn dismiss_barred(&mut self, context: &Context) -> Vec<NodeId> {
        let is_barred =
            |&worker: &NodeId, missed: &mut u32| *missed > MISSED_BEATS || !admits(context, worker);
        let gone: Vec<NodeId> = self.workers.extract_if(.., is_barred).map(|(worker, _)| worker).collect();
        gone.iter().for_each(|worker| self.forget_runs(*worker));
        gone
    }

    /// Returns whether it was a worker.
    pub fn dismiss(&mut self, worker: NodeId) -> bool {
        self.workers.remove(&worker).map(|_| self.forget_runs(worker)).is_some()
    }

    fn forget_runs(&mut self, worker: NodeId) {
        tracing::info!(%worker, "a worker left the site");
        self.runs.retain(|_, run| run.worker != worker);
    }

    pub fn input_blobs(&self, worker: NodeId, attempt: AttemptId) -> impl Iterator<Item = Blob> {
        let runs =
            self.runs.values().filter(move |run| run.worker == worker && run.launch.attempt == attempt);
        runs.flat_map(|run| run.launch.task.blobs())
    }

    pub fn runs_for(&self, worker: NodeId, buyer: NodeId, attempt: AttemptId) -> bool {
        self.runs
            .values()
            .any(|run| (run.worker, run.launch.buyer, run.launch.attempt) == (worker, buyer, attempt))
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        blobs.extend(self.runs.values().flat_map(|run| &run.outcome).flat_map(|outcome| outcome.blobs()));
        blobs.extend(self.runs.values().filter_map(|run| run.copies.blob()));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_check
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Amounts;

    use super::*;
    use crate::seller::fixtures::{attempt, context, listing, node, task};

    const RUN: RunId = RunId(7);

    /// Node 1 is a worker, and has one run.
    fn with_one_run() -> (WorkerPool, Context) {
        let (mut pool, mut context) = (WorkerPool::default(), context());
        context.settings.workers = Workers::Listed([node(1)].into());
        assert!(pool.admit(&mut context, node(1), &listing(1)));
        assert!(!pool.admit(&mut context, node(2), &listing(1)));
        let launch = Box::new(Launch {
            buyer: node(0),
            attempt: attempt(1),
            task: task(),
            needs: Amounts::cpus(1),
            units: Vec::new(),
            time: None,
            network: false,
            guest: false,
            at_home: false,
        });
        pool.carry_out(&mut context, vec![Instruction::Start { machine: node(1), run: RUN, launch }]);
        (pool, context)
    }

    #[test]
    fn a_run_is_lost_when_a_second_heartbeat_leaves_it_out() {
        let (mut pool, _) = with_one_run();
        assert_eq!(pool.take_lost_runs(node(1), &[]), []);
        assert_eq!(pool.take_lost_runs(node(1), &[RUN]), []);
        assert_eq!(pool.take_lost_runs(node(1), &[]), [RUN]);
    }

    #[test]
    fn an_exit_counts_once_and_only_from_the_runs_own_worker() {
        let (mut pool, mut context) = with_one_run();
        let exit = || Box::new(Outcome::bare(Ending::Exited(0)));
        let counted = [2, 1, 1].map(|from| pool.take_exit(&mut context, node(from), RUN, exit()).is_some());
        assert_eq!(counted, [false, true, false]);
    }

    #[test]
    fn silence_is_counted_in_heartbeats_however_long_the_peer_has_slept() {
        let (mut pool, mut context) = with_one_run();
        for _ in 0..MISSED_BEATS {
            context.now = context.now + HEARTBEAT * 100;
            assert_eq!(pool.check_heartbeats(&context), []);
        }
        context.now = context.now + HEARTBEAT;
        assert_eq!(pool.check_heartbeats(&context), [node(1)]);
        assert_eq!(pool.next_deadline(), None);
    }
}
