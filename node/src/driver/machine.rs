//! Describes this machine: what the monitor measures, within what the owner has configured.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use potluck_config::{Config, When};
use potluck_proto::settings::Role;
use potluck_proto::{Amounts, Ending, Favours, Feature, Features, GPUS, Listing, Outcome, limits};
use potluck_resources::gpus::Gpus;
use potluck_resources::launcher::{self, Policy, Pool};
use potluck_resources::monitor::{self, Monitor, Sample};
use potluck_resources::sandbox::Isolation;

use super::idleness::{Idleness, Reading};
use super::profile::Profile;

/// Memory and disk are lent in this many steps, so that a listing does not change with every sample.
const STEPS: u64 = 64;
/// How far one run moves the failure rate.
const FAILURE_WEIGHT: f64 = 0.01;

pub struct Machine {
    monitor: Monitor,
    idleness: Idleness,
    started: Instant,
    failure_rate: f64,
    disk: u64,
    cpus: u32,
    score: u32,
    /// Only if the owner hands some out.
    gpus: Gpus,
    /// Why it lends nothing at present, though its owner has offered it.
    withheld: Option<&'static str>,
}

impl Machine {
    pub fn new(work: &Path) -> Self {
        Self {
            monitor: Monitor::new(work),
            idleness: Idleness::default(),
            started: Instant::now(),
            failure_rate: 0.0,
            disk: 0,
            cpus: 0,
            score: 0,
            gpus: Gpus::default(),
            withheld: None,
        }
    }

    pub fn disk(&self) -> u64 {
        self.disk
    }

    pub fn withheld(&self) -> Option<&'static str> {
        self.withheld
    }

    pub fn shortage_of_descriptors(&self, config: &Config) -> Option<String> {
        let cpus = config.resources.cpus.unwrap_or(self.cpus).min(limits::CPUS_PER_MACHINE);
        (cpus > most_slots()).then(|| {
            format!(
                "the limit on open files allows {} of {cpus} slots; raise it to {} with `ulimit -Hn` or LimitNOFILE",
                most_slots(),
                u64::from(cpus) + limits::SPARE_DESCRIPTORS
            )
        })
    }

    pub fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    pub fn shortage_of_gpus(&self, config: &Config) -> Option<String> {
        let (wanted, available) = (*config.resources.counted.get(GPUS)?, self.gpus.available()?);
        (available < wanted).then(|| {
            format!("[resources] gpus is {wanted}, but this node sees {available}, and hands out no more; check CUDA_VISIBLE_DEVICES")
        })
    }

    pub fn count_run(&mut self, outcome: &Outcome) {
        let failed = f64::from(matches!(outcome.ending, Ending::HostFault(_)));
        self.failure_rate += (failed - self.failure_rate) * FAILURE_WEIGHT;
    }

    /// Gives the launchers the owner's terms and, if there can be guests, tries their sandbox. It takes
    /// some milliseconds, which a node that only borrows is spared.
    pub fn prepare(&mut self, pool: &mut Pool, config: &Config, home: &Path) {
        self.gpus = if config.resources.counted.contains_key(GPUS) { Gpus::find() } else { Gpus::default() };
        let (total, lendable) = amounts(config, &self.monitor.sample(), &self.gpus);
        let (isolate, software) = (config.lend.isolate, config.lend.software.clone());
        pool.configure(Policy { isolate, software, private: private_paths(config, home), total, lendable });
        if config.discovery.role == Role::Peer || config.node.users.is_some() {
            pool.probe();
            if let Err(cause) = pool.try_views() {
                tracing::info!("this machine hosts no shared projects: {cause}");
            }
            if self.score == 0 {
                self.score = monitor::benchmark();
            }
        }
    }

    pub fn describe(&mut self, profile: &Profile, pool: &Pool) -> Listing {
        let (config, name) = (&profile.config, &profile.card.name);
        let (sample, lend) = (self.monitor.sample(), &config.lend);
        let role = config.discovery.role;
        self.cpus = sample.cpus;
        let (total, mut offered) = amounts(config, &sample, &self.gpus);
        // A buyer asks only for what a listing offers, so that has the most that any member may get.
        let members = || lend.members.values().filter(|_| profile.site.is_none());
        let shares = members().filter_map(|terms| terms.cpus).map(|share| share.of(total.cpus.into()) as u32);
        offered.cpus = shares.fold(offered.cpus, u32::max);
        (self.disk, self.withheld) =
            (total.disk, self.reason_to_withhold(config, &sample, &pool.hosting().isolation));
        let mut listing = Listing {
            name: name.into(),
            site: None,
            labels: labels(config, self.gpus.labels(total.count(GPUS))),
            free: total.least(&Amounts {
                memory: sample.free_memory,
                disk: sample.free_disk,
                ..total.clone()
            }),
            lendable: if role == Role::Peer && self.withheld.is_none() {
                at_hand(offered, &total, &sample, &pool.held_by_guests())
            } else {
                Amounts::default()
            },
            total,
            arch: sample.arch,
            os: sample.os,
            free_swap: sample.free_swap,
            speed_mhz: sample.speed_mhz,
            score: self.score,
            load: sample.load,
            price: Favours::ZERO,
            uptime: self.started.elapsed(),
            failures_per_thousand: (self.failure_rate * 1000.0).round() as u16,
            network: lend.network || members().any(|terms| terms.network == Some(true)),
            refuses_probes: !lend.probes,
            yielding: self.withheld.is_some(),
        };
        let mounts = pool.has_views().then(Feature::view_mounts);
        listing.set_features(&mounts.into_iter().fold(Features::built_in(), Features::with));
        listing
    }

    fn reason_to_withhold(
        &mut self,
        config: &Config,
        sample: &Sample,
        isolation: &Isolation,
    ) -> Option<&'static str> {
        match &config.lend.when {
            _ if config.discovery.role == Role::Peer && matches!(isolation, Isolation::Unavailable(_)) => {
                Some("guests cannot be isolated here; to lend without a sandbox, set [lend] isolate = false")
            }
            _ if sample.on_battery && !config.lend.on_battery => Some("the machine is on battery"),
            When::Hours(hours) if !hours.contains(&jiff::ZonedDateTime::now()) => {
                Some("it is outside the lending hours")
            }
            When::Idle => {
                let (machine, cores) = monitor::busy_time();
                let reading =
                    Reading { at: Instant::now(), machine, potluck: launcher::cpu_with_tasks(), cores };
                self.idleness.is_needed(reading).then_some("other programs are using the machine")
            }
            _ => None,
        }
    }
}

fn most_slots() -> u32 {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let slots = descriptors.map_or(u64::MAX, |most| most.saturating_sub(limits::SPARE_DESCRIPTORS));
    slots.clamp(1, limits::CPUS_PER_MACHINE.into()) as u32
}

/// What tasks may use here, and the part of it that the owner offers to guests.
fn amounts(config: &Config, sample: &Sample, gpus: &Gpus) -> (Amounts, Amounts) {
    let (resources, lend) = (&config.resources, &config.lend);
    let mut counted = resources.counted.clone();
    counted.entry(GPUS.into()).and_modify(|count| *count = gpus.available().unwrap_or(u32::MAX).min(*count));
    counted.retain(|_, count| *count > 0);
    let cpus = resources.cpus.unwrap_or(sample.cpus).min(most_slots());
    let total = Amounts {
        cpus: if config.discovery.role == Role::Contact { 0 } else { cpus },
        memory: resources.memory.unwrap_or(sample.memory),
        disk: resources.disk.unwrap_or(sample.disk),
        counted,
    };
    let offered = total.least(&Amounts {
        cpus: lend.cpus.of(total.cpus.into()).try_into().unwrap_or(u32::MAX),
        memory: lend.memory.of(total.memory),
        disk: lend.disk.of(total.disk),
        counted: total.counted.clone(),
    });
    (total, offered)
}

/// The owner's own come first.
fn labels(config: &Config, measured: Vec<(String, String)>) -> BTreeMap<String, String> {
    let mut labels = config.node.labels.clone();
    for (name, value) in measured {
        let is_set = labels.keys().any(|own| own.eq_ignore_ascii_case(&name));
        if !is_set && labels.len() < limits::LABELS_PER_NODE && value.len() <= limits::LABEL_BYTES {
            labels.insert(name, value);
        }
    }
    labels
}

/// What guests must not read, even if it lies below a system path such as `/opt`.
pub fn private_paths(config: &Config, home: &Path) -> Vec<PathBuf> {
    // A service account's home may be a system folder that it does not own, such as `/usr/sbin`.
    let is_own =
        |folder: &PathBuf| folder.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
    let owners =
        std::env::home_dir().filter(|folder| is_own(folder) && !config.lend.software.contains(folder));
    [Some(home.into()), config.grid.secret_file.clone(), owners].into_iter().flatten().collect()
}

/// What of the owner's offer guests could really have, now that other programs hold some. An owner who
/// configures more than the machine has is taken at their word.
fn at_hand(offered: Amounts, total: &Amounts, sample: &Sample, held_by_guests: &Amounts) -> Amounts {
    let within = |offered: u64, configured: u64, real: u64, free: u64| {
        let lacking = offered.saturating_sub(free.saturating_add(configured.saturating_sub(real)));
        offered.saturating_sub(lacking.next_multiple_of((offered / STEPS).max(1)))
    };
    Amounts {
        memory: within(
            offered.memory,
            total.memory,
            sample.memory,
            sample.free_memory + held_by_guests.memory,
        ),
        disk: within(offered.disk, total.disk, sample.disk, sample.free_disk + held_by_guests.disk),
        ..offered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_other_programs_hold_is_not_lent() {
        let memory = |memory| Amounts { memory, ..Amounts::default() };
        let lent = |configured, free_memory, held| {
            let sample = Sample { memory: 1280, free_memory, ..Sample::default() };
            at_hand(memory(640), &memory(configured), &sample, &memory(held)).memory
        };
        assert_eq!(
            [lent(1280, 900, 0), lent(1280, 305, 0), lent(1280, 305, 400), lent(5000, 305, 0)],
            [640, 300, 640, 640]
        );
    }
}
