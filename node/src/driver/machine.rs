//! Describes this machine: what the monitor measures, within what the owner has configured.

use std::path::Path;
use std::time::Instant;

use potluck_config::{Config, When};
use potluck_engine::barter::SiteCpus;
use potluck_proto::settings::Role;
use potluck_proto::{Amounts, Ending, Favours, Listing, Outcome, limits};
use potluck_resources::monitor::{Monitor, Sample};

/// The share of the processors, in percent, that other programs may use on a machine that is idle.
const IDLE_LOAD: u32 = 25;
/// How far one run moves the failure rate.
const FAILURE_WEIGHT: f64 = 0.01;

pub struct Machine {
    monitor: Monitor,
    started: Instant,
    failure_rate: f64,
    disk: u64,
    /// Why it lends nothing at present, though its owner has offered it.
    withheld: Option<&'static str>,
}

impl Machine {
    pub fn new(work: &Path) -> Self {
        Self {
            monitor: Monitor::new(work),
            started: Instant::now(),
            failure_rate: 0.0,
            disk: 0,
            withheld: None,
        }
    }

    pub fn disk(&self) -> u64 {
        self.disk
    }

    pub fn withheld(&self) -> Option<&'static str> {
        self.withheld
    }

    pub fn count_run(&mut self, outcome: &Outcome) {
        let failed = f64::from(matches!(outcome.ending, Ending::HostFault(_)));
        self.failure_rate += (failed - self.failure_rate) * FAILURE_WEIGHT;
    }

    pub fn describe(&mut self, config: &Config, name: &str, in_use: SiteCpus) -> Listing {
        let (sample, resources, lend) = (self.monitor.sample(), &config.resources, &config.lend);
        let role = config.discovery.role;
        let cpus = resources.cpus.unwrap_or(sample.cpus).min(limits::CPUS_PER_MACHINE);
        let total = Amounts {
            cpus: if role == Role::Contact { 0 } else { cpus },
            memory: resources.memory.unwrap_or(sample.memory),
            disk: resources.disk.unwrap_or(sample.disk),
            counted: resources.counted.clone(),
        };
        let offered = total.least(&Amounts {
            cpus: lend.cpus.of(total.cpus.into()).try_into().unwrap_or(u32::MAX),
            memory: lend.memory.of(total.memory),
            disk: lend.disk.of(total.disk),
            counted: total.counted.clone(),
        });
        (self.disk, self.withheld) = (total.disk, reason_to_withhold(config, &sample, in_use));
        Listing {
            name: name.into(),
            site: None,
            labels: config.node.labels.clone(),
            free: total.least(&Amounts {
                memory: sample.free_memory,
                disk: sample.free_disk,
                ..total.clone()
            }),
            lendable: if role == Role::Peer && self.withheld.is_none() {
                offered
            } else {
                Amounts::default()
            },
            total,
            arch: sample.arch,
            os: sample.os,
            free_swap: sample.free_swap,
            speed_mhz: sample.speed_mhz,
            score: 0,
            load: sample.load,
            price: Favours::ZERO,
            uptime: self.started.elapsed(),
            failures_per_thousand: (self.failure_rate * 1000.0).round() as u16,
            network: lend.network,
        }
    }
}

fn reason_to_withhold(config: &Config, sample: &Sample, in_use: SiteCpus) -> Option<&'static str> {
    let load_of_tasks = 100 * (in_use.own + in_use.lent) / sample.cpus.max(1);
    match &config.lend.when {
        _ if sample.on_battery && !config.lend.on_battery => Some("the machine is on battery"),
        When::Hours(hours) if !hours.contains(&jiff::ZonedDateTime::now()) => {
            Some("it is outside the lending hours")
        }
        When::Idle if u32::from(sample.load) > load_of_tasks + IDLE_LOAD => {
            Some("other programs are using the machine")
        }
        _ => None,
    }
}
