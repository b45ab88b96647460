//! This machine as a place where tasks run: what it has to offer, and the launchers of its runs.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::settings::Role;
use potluck_proto::{Amounts, GPUS, Hash, Listing, Outcome, RunId, codec};
use potluck_resources::gpus::Grant;
use potluck_resources::launcher::{self, Pool, TurnKeys};
use potluck_resources::sandbox::Isolation;
use potluck_view::View;
use tokio::sync::oneshot;

use super::machine::Machine;
use super::profile::Profile;
use crate::ranks;

pub struct Host {
    machine: Machine,
    pool: Pool,
    /// By the run that each may follow.
    lined_up: HashMap<RunId, (RunId, Launch)>,
}

impl Host {
    pub fn new(machine: Machine, pool: Pool) -> Self {
        Self { machine, pool, lined_up: HashMap::new() }
    }

    /// Applies the owner's terms, and tries the sandbox.
    pub fn prepare(&mut self, profile: &Profile) {
        self.machine.prepare(&mut self.pool, &profile.config, &profile.home);
    }

    /// A machine that `is_closed` offers nothing. A peer's own buyer is told that apart, and so only a
    /// worker hides its CPUs.
    pub fn describe(&mut self, profile: &Profile, is_closed: bool) -> Listing {
        let mut listing = self.machine.describe(profile, &self.pool);
        if is_closed {
            listing.lendable = Amounts::default();
            if profile.site.is_some() {
                (listing.total.cpus, listing.free.cpus) = (0, 0);
            }
        }
        listing
    }

    /// A rank or a turn is given its `channel`.
    pub fn start(
        &mut self,
        profile: &Profile,
        run: RunId,
        launch: Launch,
        view: Option<(u64, Arc<View>)>,
        channel: Option<OwnedFd>,
    ) {
        let keys = launch.task.turn().map(|turn| TurnKeys {
            // An interpreter has learnt its GPUs from its variables.
            interpreter: Hash::of(&codec::encode(&(
                launch.buyer,
                launch.attempt.job,
                turn.interpreter,
                &launch.units,
            ))),
            job: Hash::of(&codec::encode(&(launch.buyer, launch.attempt.job))),
            host: profile.card.name.clone(),
        });
        let launch = self.for_launcher(profile, launch);
        match (keys, view, channel) {
            (Some(keys), view, Some(channel)) => {
                self.pool.start_turn(run, launch, keys, view.map(|(_, view)| view), channel)
            }
            (_, Some(view), channel) => self.pool.start_in_view(run, launch, view, channel),
            (_, None, Some(channel)) => self.pool.start_rank(run, launch, channel),
            (_, None, None) => self.pool.start(run, launch),
        }
    }

    /// Returns false if the launcher of `after` cannot take it.
    pub fn line_up(&mut self, profile: &Profile, after: RunId, run: RunId, launch: Launch) -> bool {
        let is_taken = self.pool.line_up(after, run, self.for_launcher(profile, launch.clone()));
        self.lined_up.extend(is_taken.then_some((after, (run, launch))));
        is_taken
    }

    /// The run that has started in place of one that has ended, if any.
    pub fn take_follower(&mut self, ended: RunId) -> Option<(RunId, Launch)> {
        self.lined_up.remove(&ended).filter(|_| self.pool.was_followed(ended))
    }

    fn for_launcher(&self, profile: &Profile, launch: Launch) -> launcher::Launch {
        let hands_out_gpus = profile.config.resources.counted.contains_key(GPUS);
        let mut env = variables(&launch, &profile.card.name);
        env.extend(unit_variables(&launch.units));
        // A task that asked for no GPU sees none. That is not for rank 0, which could not ask.
        let gpus = (hands_out_gpus && launch.needs.cpus > 0).then(|| {
            let held = launch.units.iter().find(|(name, _)| name == GPUS).map_or(&[][..], |(_, units)| units);
            let is_confined = launch.guest && self.pool.hosting().isolation != Isolation::Off;
            self.machine.gpus().grant(held, is_confined)
        });
        let Grant { devices: gpu_devices, env: gpu_variables } = gpus.unwrap_or_default();
        env.extend(gpu_variables);
        let Launch { mut task, needs, time, network, guest, at_home, .. } = launch;
        if task.checkpointing().is_some()
            && let Some(terms) = Arc::make_mut(&mut task).checkpointing_mut()
        {
            terms.grace = if guest { terms.grace.min(profile.config.lend.max_grace) } else { terms.grace };
            env.push(("POTLUCK_CHECKPOINT".into(), terms.folder.to_string()));
            env.push(("POTLUCK_GRACE".into(), terms.grace.as_secs().to_string()));
        }
        let home = (at_home && !guest).then(|| task.home.clone());
        // Rank 0 reserves nothing, but has the limits of a task with one CPU.
        let needs = Amounts { cpus: needs.cpus.max(1), ..needs };
        launcher::Launch {
            task,
            home,
            env,
            needs,
            time,
            guest,
            is_submitters: at_home,
            is_attached: false,
            network,
            gpu_devices,
        }
    }

    /// Why tasks in shared projects can have no view here, if so.
    pub fn try_views(&mut self) -> Result<(), String> {
        self.pool.try_views()
    }

    pub fn steer(&mut self, run: RunId, wish: Wish) {
        match wish {
            Wish::Run => self.pool.resume(run),
            Wish::Suspend => self.pool.suspend(run),
            Wish::Stop => self.pool.stop(run),
        }
    }

    /// Gives it no time to save a checkpoint.
    pub fn kill(&mut self, run: RunId) {
        self.pool.kill(run);
    }

    pub fn cpu_of(&self, run: RunId) -> std::time::Duration {
        self.pool.cpu_of(run)
    }

    pub fn retire_idle_guests_launchers(&mut self) {
        self.pool.retire_idle_guests_launchers();
    }

    /// What the run has printed since `from`.
    pub fn peek(&mut self, run: RunId, from: Offsets) -> Option<oneshot::Receiver<Printed>> {
        self.pool.peek(run, from)
    }

    pub fn unpin_outputs(&mut self, run: RunId) {
        self.pool.unpin_outputs(run);
    }

    pub fn count_run(&mut self, outcome: &Outcome) {
        self.machine.count_run(outcome);
    }

    /// The bytes that tasks may use.
    pub fn disk(&self) -> u64 {
        self.machine.disk()
    }

    pub fn isolation(&self) -> String {
        let limits = if self.pool.has_cgroup() { "; limits by cgroup" } else { "" };
        format!("{}{limits}", self.pool.hosting().isolation)
    }

    pub fn shortage_of_descriptors(&self, profile: &Profile) -> Option<String> {
        self.machine.shortage_of_descriptors(&profile.config)
    }

    /// What keeps guests away, or would fail them.
    pub fn lending_warnings(&self, profile: &Profile) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(reason) = self.machine.withheld() {
            warnings.push(format!("lending nothing: {reason}"));
        }
        if profile.site.is_some() && !profile.config.lend.members.is_empty() {
            warnings.push(
                "[lend.members] does nothing on a worker; set it on the site's peer, which deals the slots"
                    .into(),
            );
        }
        warnings.extend(self.machine.shortage_of_gpus(&profile.config));
        let hosting = self.pool.hosting();
        if let (Role::Peer, Isolation::Unavailable(cause)) =
            (profile.config.discovery.role, &hosting.isolation)
        {
            warnings.push(format!("no sandbox: {cause}"));
        }
        for folder in &hosting.unreadable {
            warnings.push(format!(
                "guests cannot read {folder}, which [lend] software lists; check that it exists, and its mode"
            ));
        }
        warnings
    }

    pub async fn shutdown(self) {
        self.pool.shutdown().await;
    }
}

fn variables(Launch { attempt, task, needs, .. }: &Launch, node: &str) -> Vec<(String, String)> {
    let mut env = vec![
        ("POTLUCK_JOB".into(), attempt.job.to_string()),
        ("POTLUCK_TASK".into(), attempt.task.to_string()),
        ("POTLUCK_ATTEMPT".into(), attempt.number.to_string()),
        ("POTLUCK_NODE".into(), node.into()),
        ("POTLUCK_CPUS".into(), needs.cpus.max(1).to_string()),
    ];
    env.extend(task.seat.iter().flat_map(|seat| ranks::variables(task, seat)));
    env
}

fn unit_variables(units: &[(String, Vec<u32>)]) -> impl Iterator<Item = (String, String)> {
    units.iter().map(|(name, units)| {
        let name = name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        (format!("POTLUCK_USES_{name}"), Vec::from_iter(units.iter().map(u32::to_string)).join(","))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_told_which_units_it_holds() {
        let variables = Vec::from_iter(unit_variables(&[("x-ray".into(), vec![1, 3])]));
        assert_eq!(variables, [("POTLUCK_USES_X_RAY".into(), "1,3".into())]);
    }
}
