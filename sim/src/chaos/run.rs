//! One run: random faults and requests for a minute, and then a healed grid that must finish its work.
//! Last, one ledger is restored from a backup.

use std::time::Duration;

use potluck_engine::{Settings, barter};
use rand::RngExt;

use super::admins::Admins;
use super::checker::Checker;
use super::grid::{can_submit, start_grid, start_visitors};
use super::users::Users;
use crate::chance::up_to;
use crate::world::{Links, Node, Notice, World};

const STEPS: u32 = 30;
const LONGEST_STEP: Duration = Duration::from_secs(4);
/// How long a healed grid has: enough for every task to run alone, one after another.
const PATIENCE: Duration = Duration::from_secs(2400);
/// How long a ledger that is restored from a backup has to agree with the others again.
const CATCHING_UP: Duration = Duration::from_secs(4);

pub(super) struct Run<'a> {
    world: &'a mut World,
    checker: &'a mut Checker,
    peers: usize,
    users: Users,
    /// A node that is to crash the moment that it does a certain thing.
    planned_crash: Option<(Node, Moment)>,
    crashes: u64,
}

#[derive(Clone, Copy)]
enum Moment {
    BeforeCommit,
    AfterCommit,
    AfterAcknowledging,
}

impl Moment {
    fn is_at(self, notice: &Notice) -> bool {
        match self {
            Self::BeforeCommit => matches!(notice, Notice::Writing),
            Self::AfterCommit => matches!(notice, Notice::Committed(_)),
            Self::AfterAcknowledging => {
                matches!(notice, Notice::Acknowledged(_) | Notice::TasksAcknowledged { .. })
            }
        }
    }
}

impl<'a> Run<'a> {
    pub fn new(world: &'a mut World, checker: &'a mut Checker, settings: &Settings, is_closed: bool) -> Self {
        let peers = start_grid(world, settings);
        if is_closed {
            let visitors = start_visitors(world, settings);
            checker.admins = Admins::close(world, visitors);
        }
        Self { world, checker, peers, users: Users::default(), planned_crash: None, crashes: 0 }
    }

    /// Returns the number of crashes.
    pub fn finish(mut self) -> u64 {
        let mut backups = Vec::new();
        for step in 0..STEPS {
            let node = Node(step as usize % self.peers);
            backups.push((node, self.world.disk(node).accounts.clone()));
            self.act();
            self.checker.admins.act(self.world);
            self.users.go_on(self.world, self.checker);
            let pause = up_to(&mut self.world.rng, LONGEST_STEP);
            self.wait(pause);
        }
        // Every run has the crash that a lying disk survives least.
        self.revive(Node(0));
        self.planned_crash = Some((Node(0), Moment::AfterAcknowledging));
        self.users.submit(self.world, self.checker, Node(0));
        self.wait(Duration::from_secs(1));

        self.heal();
        let give_up = self.world.now() + PATIENCE;
        loop {
            self.checker.admins.choose(self.world);
            self.users.go_on(self.world, self.checker);
            self.wait(Duration::from_secs(4));
            if self.checker.conclude(self.world, self.world.now() >= give_up) {
                break;
            }
        }
        if self.checker.breaches.0.is_empty() {
            let (node, mut accounts) = backups.swap_remove(self.world.rng.random_range(0..backups.len()));
            // Only the other side can bring an account up to date, which it cannot once either is put out.
            let world = &*self.world;
            let is_cut = |other: Node| world.has_cut_off(node, other) || world.has_cut_off(other, node);
            accounts.extend(
                world.disk(node).accounts.clone().into_iter().filter(|(id, _)| is_cut(world.node(*id))),
            );
            self.world.restore_ledger(node, accounts);
            // Meanwhile a payee does count more than its payer has committed.
            self.world.run_for(CATCHING_UP);
            self.checker.check_ledgers(self.world);
        }
        self.crashes
    }

    fn act(&mut self) {
        let world = &mut *self.world;
        let node = Node(world.rng.random_range(0..=self.peers + self.checker.admins.visitors.len()));
        match world.rng.random_range(0..15) {
            _ if world.engine(node).is_none() => world.start(node),
            0..=8 if world.is_frozen(node) => world.thaw(node),
            0 => self.crash(node),
            1 => self.planned_crash = Some((node, Moment::BeforeCommit)),
            2 => self.planned_crash = Some((node, Moment::AfterCommit)),
            3 => self.planned_crash = Some((node, Moment::AfterAcknowledging)),
            4 => world.freeze(node),
            5 => world.nodes().for_each(|node| {
                let side = world.rng.random_range(0..2);
                world.set_side(node, side);
            }),
            6 | 7 => world.nodes().for_each(|node| world.set_side(node, 0)),
            8 => {
                let paused = world.rng.random();
                world.input(node, barter::Input::Pause(paused));
            }
            9 => self.users.cancel_one(world, self.checker),
            10 => self.users.submit_follower(world, self.checker),
            _ if can_submit(world, node) => self.users.submit(world, self.checker, node),
            _ => self.users.submit_follower(world, self.checker),
        }
    }

    fn heal(&mut self) {
        self.planned_crash = None;
        (self.world.links, self.world.read_failures) = (Links::default(), 0.0);
        for node in self.world.nodes() {
            self.world.set_side(node, 0);
            self.revive(node);
            self.world.input(node, barter::Input::Pause(false));
        }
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
            let (mut due_crash, mut answered) = (None, Vec::new());
            for (node, notice) in [first].into_iter().chain(self.world.take_notices()) {
                self.checker.observe(self.world, node, &notice);
                answered.extend(self.users.hear(&mut self.world.rng, node, &notice));
                let is_due =
                    |(planned, moment): &mut (Node, Moment)| *planned == node && moment.is_at(&notice);
                due_crash = due_crash.or(self.planned_crash.take_if(is_due));
            }
            due_crash.into_iter().for_each(|(node, _)| self.crash(node));
            answered.into_iter().for_each(|job| self.users.go_on_with(self.world, self.checker, job));
        }
        self.checker.admins.check_guests(self.world, &mut self.checker.breaches);
    }
}
