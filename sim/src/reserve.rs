//! Santoni and Katchabaw's experiment: four weak and four strong peers each run five parallel jobs, one
//! after another, with reservations and without.
//!
//! With them, a job is one that has `--ranks`. Without, every node claims room for everything, and each
//! worker goes to a different peer, chosen by chance. The machines are the same either way: processes share
//! the CPUs equally, and slow down in proportion when they outgrow the memory.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::barter::Record;
use potluck_proto::{Amounts, JobId, RunId, Time};
use rand::seq::SliceRandom;

use crate::Setting;
use crate::mean::Mean;
use crate::world::{Job, Node, Notice, Spec, World};

const MIB: u64 = 1 << 20;
const WEAK: Hardware = Hardware { cpus: 2, speed: 0.5, memory: 512 * MIB };
const STRONG: Hardware = Hardware { cpus: 4, speed: 1.0, memory: 2048 * MIB };
const PEERS_OF_EACH: usize = 4;
const JOBS: u32 = 5;
const REPETITIONS: u64 = 5;
/// What a worker holds apart from its data.
const RUNTIME: u64 = 64 * MIB;
/// Jobs that have not all ended by now never will: the settings forbid the trade.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Copy)]
struct Hardware {
    cpus: u32,
    speed: f64,
    memory: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// The workers trade keys in rounds, so all go at the pace of the slowest.
    Sort,
    /// Rank 0 hands out numbers, so each worker goes at its own.
    Primes,
}

#[derive(Clone, Copy)]
pub struct Reserve {
    pub workload: Workload,
    pub is_large: bool,
    /// Rank 0 only coordinates. The others are the workers.
    pub ranks: u32,
}

/// Seconds for one peer's five jobs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// While all of a job's workers ran.
    pub run: f64,
    /// The rest: searching, waiting for slots, starting, and reporting.
    pub overhead: f64,
}

impl Times {
    pub fn total(self) -> f64 {
        self.run + self.overhead
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub weak: Times,
    pub strong: Times,
}

impl Figures {
    pub fn mean(self) -> Times {
        Times {
            run: (self.weak.run + self.strong.run) / 2.0,
            overhead: (self.weak.overhead + self.strong.overhead) / 2.0,
        }
    }
}

struct Trial {
    experiment: Reserve,
    is_managed: bool,
    world: World,
    users: Vec<User>,
    /// Whose each job is. Without reservations, each worker is a job of its own.
    open: BTreeMap<JobId, Node>,
}

#[derive(Clone, Default)]
struct User {
    submitted: u32,
    running_since: Option<Time>,
    ran: Duration,
    done_at: Option<Time>,
}

impl Reserve {
    /// Nothing if the jobs cannot run under these settings.
    pub fn run(self, setting: &Setting, is_managed: bool) -> Option<Figures> {
        let mut times = [[Mean::default(); 2]; 2];
        for repetition in 0..REPETITIONS {
            let mut trial = Trial::new(self, is_managed, setting, repetition);
            let start = trial.world.now();
            trial.run();
            for (peer, user) in trial.users.iter().enumerate() {
                let [run, overhead] = &mut times[peer / PEERS_OF_EACH];
                run.add(user.ran.as_secs_f64());
                overhead.add((user.done_at? - start - user.ran).as_secs_f64());
            }
        }
        let [weak, strong] = times.map(|[run, overhead]| Times { run: run.get(), overhead: overhead.get() });
        Some(Figures { weak, strong })
    }

    /// One worker's time on a strong CPU, and its memory.
    fn share(self) -> (Duration, u64) {
        let (items, time_for_each, bytes_for_each) = match (self.workload, self.is_large) {
            (Workload::Sort, is_large) => {
                (if is_large { 33_500_000 } else { 8_600_000 }, Duration::from_micros(2), 12)
            }
            (Workload::Primes, is_large) => {
                (if is_large { 10_000 } else { 1000 }, Duration::from_millis(10), 0)
            }
        };
        let items: u32 = items / (self.ranks - 1);
        (time_for_each * items, RUNTIME + u64::from(items) * bytes_for_each)
    }
}

fn hardware(node: Node) -> Hardware {
    if node.0 < PEERS_OF_EACH { WEAK } else { STRONG }
}

impl Trial {
    fn new(experiment: Reserve, is_managed: bool, setting: &Setting, repetition: u64) -> Self {
        let mut world = World::new(setting.seed.wrapping_mul(REPETITIONS).wrapping_add(repetition));
        world.links.jitter = world.links.latency;
        let spec = |node| {
            let Hardware { cpus, speed, memory } = hardware(Node(node));
            let claim = if is_managed { 1 } else { 1000 };
            let mut spec = Spec::new(&setting.settings, 0);
            spec.listing.speed_mhz = (f64::from(spec.listing.speed_mhz) * speed) as u32;
            spec.set_resources(Amounts { memory: memory * u64::from(claim), ..Amounts::cpus(cpus * claim) });
            spec
        };
        let peers = world.join((0..2 * PEERS_OF_EACH).map(spec));
        world.start_all_services(&peers, Duration::ZERO);
        world.run_for(Duration::from_secs(5));
        Self {
            experiment,
            is_managed,
            world,
            users: vec![User::default(); peers.len()],
            open: BTreeMap::new(),
        }
    }

    fn run(&mut self) {
        (0..self.users.len()).for_each(|peer| self.submit(Node(peer)));
        let give_up = self.world.now() + PATIENCE;
        while !self.open.is_empty()
            && let Some((node, notice)) = self.world.advance(give_up)
        {
            match notice {
                Notice::Running(_) => self.set_paces(),
                Notice::Exited(process) => {
                    let owner = self.world.node(process.launch.buyer);
                    let user = &mut self.users[owner.0];
                    user.ran +=
                        user.running_since.take().map_or(Duration::ZERO, |since| self.world.now() - since);
                    self.set_paces();
                }
                Notice::Committed(Record::JobEnded { job, .. }) => {
                    self.open.remove(&job);
                    if self.open.values().all(|owner| *owner != node) {
                        self.submit(node);
                    }
                }
                _ => {}
            }
        }
    }

    fn submit(&mut self, peer: Node) {
        let user = &mut self.users[peer.0];
        if user.submitted == JOBS {
            return user.done_at = Some(self.world.now());
        }
        user.submitted += 1;
        let (ranks, (work, memory)) = (self.experiment.ranks, self.experiment.share());
        let mut job = Job::new(1, work);
        (job.terms.needs.memory, job.terms.copies) = (memory, false);
        if self.is_managed {
            (job.tasks, job.terms.ranks) = (ranks.into(), Some(ranks));
            self.open.insert(self.world.submit(peer, job), peer);
            return;
        }
        let mut others: Vec<usize> = (0..self.users.len()).filter(|other| *other != peer.0).collect();
        others.shuffle(&mut self.world.rng);
        for other in others.iter().cycle().take(ranks as usize - 1) {
            job.terms.require = format!("name = n{other}").parse().ok();
            self.open.insert(self.world.submit(peer, job.clone()), peer);
        }
    }

    /// A job stands still until all its processes are there.
    fn set_paces(&mut self) {
        // Each user's processes, with the pace that a worker could keep by itself.
        let mut processes: Vec<Vec<(Node, RunId, Option<f64>)>> = vec![Vec::new(); self.users.len()];
        for node in (0..self.users.len()).map(Node) {
            let (mut held, Hardware { cpus, speed, memory }) = (Amounts::default(), hardware(node));
            self.world.processes(node).for_each(|(_, process)| held.add(&process.launch.needs));
            let pace = speed
                * (f64::from(cpus) / f64::from(held.cpus)).min(1.0)
                * (memory as f64 / held.memory as f64).min(1.0);
            for (run, process) in self.world.processes(node) {
                let pace = (process.launch.needs.cpus > 0).then_some(pace);
                processes[self.world.node(process.launch.buyer).0].push((node, run, pace));
            }
        }
        let Reserve { workload, ranks, .. } = self.experiment;
        for (user, processes) in self.users.iter_mut().zip(processes) {
            let paces = processes.iter().filter_map(|(.., pace)| *pace);
            let mut pace = match workload {
                Workload::Sort => paces.fold(f64::MAX, f64::min),
                Workload::Primes => paces.sum::<f64>() / f64::from(ranks - 1),
            };
            if processes.len() as u32 == ranks - u32::from(!self.is_managed) {
                user.running_since.get_or_insert(self.world.now());
            } else {
                pace = 0.0;
            }
            processes.into_iter().for_each(|(node, run, _)| self.world.set_pace(node, run, pace));
        }
    }
}
