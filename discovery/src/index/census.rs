//! Finds out whether the grid has *older* peers, which know only the spatial layout, and so which layout is in use.
//!
//! Each node asks its new neighbours. One that has an older neighbour starts a *term* of the spatial layout and keeps
//! extending it, and the others pass that on. The links join all peers, so the word reaches every newer one.
//!
//! The question is a lookup of a cell that holds nothing, which older peers answer too, with an empty page.
//! A newer node marks its page as refused. Its `next` is how long any seller may yet be in the spatial layout, and
//! its `from` is how long sellers may still take to move there, both in milliseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::index::{Cell, DIMENSIONS, IndexMessage, Lookup, Page, Splits};
use potluck_proto::settings::IndexShape;
use potluck_proto::{NodeId, Time};
use rand::RngExt;

use super::{compact, is_young, walk};
use crate::local::Local;
use crate::membership::Links;

pub(super) const CELL: Cell = Cell {
    shape: IndexShape { f_min: 1, f_max: 1 },
    depth: 0,
    at: [0; DIMENSIONS],
    shard: compact::ARCHITECTURES,
};

const TERM: Duration = Duration::from_secs(600);
/// Sellers move back within the first half of this time after a term.
const LEAVE: Duration = Duration::from_secs(120);
/// Several extensions in a row may be lost without harm.
const EXTEND_EVERY: Duration = Duration::from_secs(150);
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// The time that sellers have to move to the spatial layout. It grows with the grid, as they all go to its centre.
const MOVE: Duration = Duration::from_secs(2);
const MOVE_FOR_EACH_NODE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Census {
    /// When each neighbour that has yet to answer is asked again, and the wait after that.
    unanswered: BTreeMap<NodeId, (Time, Duration)>,
    has_answer: bool,
    older_neighbours: BTreeSet<NodeId>,
    extend_at: Option<Time>,
    /// The latest, until this node has moved back.
    term: Option<Term>,
    /// When every seller has.
    all_left_at: Time,
}

struct Term {
    /// When this node moves its own update, unless it has.
    move_at: Option<Time>,
    /// When every seller has.
    settled_at: Time,
    until: Time,
    /// The end that the neighbours were last told.
    told_until: Time,
    /// How long after the end this node moves back.
    linger: Duration,
}

impl Census {
    pub fn has_older_peers(&self, now: Time) -> bool {
        self.running(now).is_some()
    }

    /// Whether this node's update belongs in the spatial layout.
    pub fn publishes_spatially(&self, now: Time) -> bool {
        self.running(now).is_some_and(|term| term.move_at.is_none())
    }

    /// Whether every seller is in the spatial layout.
    pub fn is_all_spatial(&self, now: Time) -> bool {
        self.running(now).is_some_and(|term| term.settled_at <= now)
    }

    /// Whether no seller is. Nobody tells a leaf of a new term.
    pub fn is_all_compact(&self, local: &Local) -> bool {
        let has_heard = self.has_answer && (self.unanswered.is_empty() || !is_young(local));
        local.is_peer() && has_heard && self.all_left_at <= local.now
    }

    fn running(&self, now: Time) -> Option<&Term> {
        self.term.as_ref().filter(|term| term.until > now)
    }

    pub fn greet(&mut self, local: &mut Local, neighbour: NodeId) {
        if !local.has_services {
            return;
        }
        self.older_neighbours.remove(&neighbour);
        self.unanswered.insert(neighbour, (local.now + ASK_AGAIN, ASK_AGAIN));
        // Only newer nodes ask, so one question tells both. The other waits for it.
        if is_young(local) || local.id() < neighbour {
            ask(local, neighbour);
        }
        if self.all_left_at > local.now && local.is_peer() {
            self.tell(local, neighbour);
        }
    }

    pub fn answer(&mut self, local: &mut Local, asker: NodeId, is_newer: bool) {
        if is_newer && !is_young(local) {
            self.unanswered.remove(&asker);
        }
        self.tell(local, asker);
    }

    fn tell(&self, local: &mut Local, to: NodeId) {
        let (now, term) = (local.now, self.running(local.now));
        let page = Page {
            tag: 0,
            cell: CELL,
            from: term.map_or(0, |term| (term.settled_at - now).as_millis() as u64),
            sellers: Vec::new(),
            next: (self.all_left_at > now).then(|| (self.all_left_at - now).as_millis() as u64),
            splits: Splits::default(),
            children: Vec::new(),
            refused: true,
        };
        local.send_index(to, IndexMessage::Page(page));
    }

    pub fn hear(&mut self, local: &mut Local, links: &Links, from: NodeId, page: &Page) {
        let was_asked = self.unanswered.remove(&from).is_some();
        self.has_answer |= was_asked;
        if was_asked && !page.refused {
            self.older_neighbours.insert(from);
            self.witness(local, links);
        } else if let Some(left) = page.next.filter(|_| page.refused && links.is_neighbour(from)) {
            let left = Duration::from_millis(left).min(TERM + LEAVE);
            self.all_left_at = self.all_left_at.max(local.now + left);
            if left > LEAVE {
                self.extend(local, links, left - LEAVE, Duration::from_millis(page.from).min(TERM));
            }
        }
    }

    fn witness(&mut self, local: &mut Local, links: &Links) {
        self.older_neighbours.retain(|node| links.is_neighbour(*node));
        self.extend_at = (!self.older_neighbours.is_empty()).then(|| local.now + EXTEND_EVERY);
        if self.extend_at.is_some() {
            let to_move = MOVE + MOVE_FOR_EACH_NODE * local.population.min(u32::MAX as usize) as u32;
            self.extend(local, links, TERM, to_move.min(TERM));
        }
    }

    fn extend(&mut self, local: &mut Local, links: &Links, left: Duration, to_move: Duration) {
        let (now, until, settled_at) = (local.now, local.now + left, local.now + to_move);
        self.all_left_at = self.all_left_at.max(until + LEAVE);
        self.term.take_if(|term| term.until <= now);
        let term = self.term.get_or_insert_with(|| {
            // A newcomer may be joining a grid that has long been spatial.
            let share = if is_young(local) { 0.0 } else { local.rng.random_range(0.0..0.5) };
            let linger = LEAVE.mul_f64(local.rng.random_range(0.0..0.5));
            Term { move_at: Some(now + to_move.mul_f64(share)), settled_at, until, told_until: now, linger }
        });
        (term.until, term.settled_at) = (term.until.max(until), term.settled_at.min(settled_at));
        term.move_at = term.move_at.map(|at| at.min(settled_at));
        if term.until - term.told_until >= EXTEND_EVERY / 2 && local.is_peer() {
            term.told_until = term.until;
            for neighbour in links.neighbours().filter(|card| !self.older_neighbours.contains(&card.id)) {
                self.tell(local, neighbour.id);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let ask_at = self.unanswered.values().map(|(at, _)| *at).min();
        let move_at = self.term.as_ref().map(|term| term.move_at.unwrap_or(term.until + term.linger));
        Time::earliest([ask_at, self.extend_at, move_at])
    }

    /// Returns whether it is time to move this node's update to the other layout.
    pub fn tick(&mut self, local: &mut Local, links: &Links) -> bool {
        let now = local.now;
        self.unanswered.retain(|node, _| links.is_neighbour(*node));
        for (node, (at, wait)) in self.unanswered.iter_mut().filter(|(_, (at, _))| *at <= now) {
            *wait = (*wait * 2).min(EXTEND_EVERY);
            *at = now + *wait;
            ask(local, *node);
        }
        if local.is_due(self.extend_at) {
            self.witness(local, links);
        }
        self.term.take_if(|term| term.until + term.linger <= now).is_some()
            || self.term.as_mut().is_some_and(|term| term.move_at.take_if(|at| *at <= now).is_some())
    }
}

fn ask(local: &mut Local, neighbour: NodeId) {
    let lookup =
        Lookup { tag: 0, cell: CELL, requirement: None, salt: walk::salt(0), from: 0, subscribe: None };
    local.send_index(neighbour, IndexMessage::Lookup(lookup));
}
