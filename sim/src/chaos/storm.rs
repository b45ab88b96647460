//! One run: draws a grid, its jobs and its faults from the world's generator.

use std::time::Duration;

use potluck_engine::{Settings, barter};
use potluck_proto::settings::{NegotiatorKind, SchedulerKind, Workers};
use potluck_proto::{Amounts, Favours, GPUS, JobId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::checker::Checker;
use crate::chance::up_to;
use crate::world::{Job, Links, Node, Notice, Spec, World};

const STEPS: u32 = 30;
const LONGEST_STEP: Duration = Duration::from_secs(4);
const MEMORY: u64 = 100;
/// How long a healed grid has: enough for every task to run alone, one after another.
const PATIENCE: Duration = Duration::from_secs(2400);

pub(super) struct Storm<'a> {
    world: &'a mut World,
    checker: &'a mut Checker,
    peers: Vec<Node>,
    jobs: Vec<(Node, JobId)>,
    /// A node that is to crash the moment that it does a certain thing.
    trap: Option<(Node, Moment)>,
    crashes: u64,
}

#[derive(Clone, Copy)]
enum Moment {
    BeforeCommit,
    AfterCommit,
    AfterAcknowledging,
}

impl<'a> Storm<'a> {
    pub fn new(world: &'a mut World, checker: &'a mut Checker, settings: &Settings) -> Self {
        world.has_services = world.rng.random();
        world.commit_time =
            Duration::from_millis(*[2, 20, 300].choose(&mut world.rng).expect("there are some"));
        let peer_count = world.rng.random_range(3..=5);
        let nodes: Vec<Node> = (0..=peer_count)
            .map(|index| {
                let spec = draw_spec(world, settings, index, (index == peer_count).then_some(Node(1)));
                world.add(spec)
            })
            .collect();
        nodes.iter().for_each(|node| world.start(*node));
        let mut fault = || world.rng.random_range(0.0..0.06);
        let (loss, repeat, hold_up) = (fault(), fault(), fault());
        world.links = Links { jitter: Duration::from_millis(5), loss, repeat, hold_up, ..Links::default() };
        Self { world, checker, peers: nodes[..peer_count].into(), jobs: Vec::new(), trap: None, crashes: 0 }
    }

    /// Returns the number of crashes.
    pub fn run(mut self) -> u64 {
        for _ in 0..STEPS {
            self.strike();
            let pause = up_to(&mut self.world.rng, LONGEST_STEP);
            self.wait(pause);
        }
        // Every run has the crash that a lying disk survives least.
        self.revive(self.peers[0]);
        self.trap = Some((self.peers[0], Moment::AfterAcknowledging));
        self.submit(self.peers[0]);
        self.wait(Duration::from_secs(1));

        (self.trap, self.world.links) = (None, Links::default());
        for node in self.world.nodes() {
            self.world.set_side(node, 0);
            self.revive(node);
            self.world.input(node, barter::Input::Pause(false));
        }
        let give_up = self.world.now() + PATIENCE;
        loop {
            self.wait(Duration::from_secs(4));
            if self.checker.conclude(self.world, self.world.now() >= give_up) {
                return self.crashes;
            }
        }
    }

    fn strike(&mut self) {
        let world = &mut *self.world;
        let node = Node(world.rng.random_range(0..=self.peers.len()));
        match world.rng.random_range(0..14) {
            _ if world.engine(node).is_none() => world.start(node),
            0..=7 if world.is_frozen(node) => world.thaw(node),
            0 => self.crash(node),
            1 => self.trap = Some((node, Moment::BeforeCommit)),
            2 => self.trap = Some((node, Moment::AfterCommit)),
            3 => world.freeze(node),
            4 => world.nodes().for_each(|node| {
                let side = world.rng.random_range(0..2);
                world.set_side(node, side);
            }),
            5 | 6 => world.nodes().for_each(|node| world.set_side(node, 0)),
            7 => {
                let paused = world.rng.random();
                world.input(node, barter::Input::Pause(paused));
            }
            8 => {
                if let Some(&(node, job)) = self.jobs.choose(&mut world.rng) {
                    self.checker.allow_cancelled(job);
                    world.input(node, barter::Input::Cancel(job));
                }
            }
            _ if node == Node(0) || (self.peers.contains(&node) && trades(&world.spec(node).settings)) => {
                self.submit(node)
            }
            _ => {}
        }
    }

    fn submit(&mut self, node: Node) {
        let rng = &mut self.world.rng;
        let work = Duration::from_millis(*[10, 1000, 6000].choose(rng).expect("there are some"));
        let mut job = Job::new(rng.random_range(1..16), work);
        job.failure_rate = if rng.random_bool(0.2) { 0.2 } else { 0.0 };
        let terms = &mut job.terms;
        (terms.needs.cpus, terms.needs.memory) =
            (rng.random_range(1..=2), rng.random_range(0..MEMORY * 2 / 3));
        terms.needs.counted.extend(rng.random_bool(0.15).then(|| (GPUS.into(), 1)));
        (terms.tries, terms.priority) = (rng.random_range(1..=3), rng.random_range(0..2));
        terms.at_once = rng.random_bool(0.1).then_some(3);
        terms.budget = rng.random_bool(0.25).then(|| Favours(rng.random_range(0..30_000_000)));
        if rng.random_bool(0.15) {
            job.tasks = if terms.needs.cpus == 1 && terms.needs.memory <= MEMORY / 2 { 3 } else { 2 };
            (terms.ranks, terms.at_once, terms.tries) = (Some(job.tasks as u32), None, u32::MAX);
        }
        // Whatever an admin's settings say, so that every job can find a seller.
        terms.max_price = Some(Favours(u64::MAX));
        self.jobs.push((node, self.world.submit(node, job)));
    }

    fn crash(&mut self, node: Node) {
        self.world.kill(node);
        self.crashes += 1;
    }

    fn revive(&mut self, node: Node) {
        if self.world.engine(node).is_some() { self.world.thaw(node) } else { self.world.start(node) }
    }

    fn wait(&mut self, duration: Duration) {
        let until = self.world.now() + duration;
        while let Some(first) = self.world.advance(until) {
            let mut sprung = None;
            for (node, notice) in [first].into_iter().chain(self.world.take_notices()) {
                self.checker.observe(self.world, node, &notice);
                let is_sprung = |(trapped, moment): &mut (Node, Moment)| {
                    *trapped == node
                        && matches!(
                            (moment, &notice),
                            (Moment::BeforeCommit, Notice::Writing)
                                | (Moment::AfterCommit, Notice::Committed(_))
                                | (Moment::AfterAcknowledging, Notice::Acknowledged(_))
                        )
                };
                sprung = sprung.or(self.trap.take_if(is_sprung));
            }
            sprung.into_iter().for_each(|(node, _)| self.crash(node));
        }
    }
}

fn trades(settings: &Settings) -> bool {
    settings.barter.scheduler != SchedulerKind::None && settings.barter.negotiator != NegotiatorKind::None
}

/// The first node can run any task, and the second has a worker.
fn draw_spec(world: &mut World, settings: &Settings, index: usize, site: Option<Node>) -> Spec {
    let rng = &mut world.rng;
    let cpus = rng.random_range(if index == 0 || site.is_some() { 2 } else { 0 }..=3);
    let gpus = (index == 0 || rng.random()).then(|| (GPUS.into(), 2));
    let mut spec = Spec { site, ..Spec::new(settings, cpus) };
    spec.set_resources(Amounts { cpus, memory: MEMORY, disk: 0, counted: gpus.into_iter().collect() });
    spec.listing.lendable.cpus -= u32::from(cpus == 3 && rng.random());
    (spec.speed, spec.clock_rate) = (rng.random_range(0.5..2.0), rng.random_range(0.9..1.1));
    let Settings { barter, discovery } = &mut spec.settings;
    (barter.workers, discovery.contacts) = (Workers::Any, vec![Node(0).address(), Node(1).address()]);
    if barter.scheduler == SchedulerKind::Preemptive && rng.random_bool(0.25) {
        barter.scheduler = SchedulerKind::NonPreemptive;
    }
    discovery.gossip_limit *= usize::from(rng.random_bool(0.75));
    spec
}
