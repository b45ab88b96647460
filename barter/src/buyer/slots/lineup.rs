//! Keeps orders from asking for slots while they could get none.
//!
//! A job with a budget, a deadline or its own memory has its own order, and each request is signed, renewed and dealt
//! at every seller. So like orders stand in a line, and only its front asks. The front has tasks enough for every slot,
//! both of the orders that a seller would serve first, and of the smallest, which fit where those do not.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::trade::OrderId;
use potluck_proto::{Favours, JobId};

/// An order joins the front while those ahead of it have fewer tasks than this for each slot. It leaves only at the
/// second number, so that it does not come and go with each task.
const TASKS_TO_JOIN: u64 = 2;
const TASKS_TO_LEAVE: u64 = 16;

/// What the orders of one line have in common: all but their size and priority, and the most that they will pay.
pub type Kind = (OrderId, Favours);

#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub kind: Kind,
    pub priority: i32,
    pub oldest_job: JobId,
    pub memory: u64,
    pub disk: u64,
    /// Its tasks that would take a slot of any seller that suits it, and the slots that those sellers have.
    pub tasks: u32,
    pub supply: u32,
}

type Place = ([u64; 2], i64, JobId, OrderId);

impl Standing {
    /// By age, by memory and by disk.
    fn places(&self, id: OrderId) -> [Place; 3] {
        [[0, 0], [self.memory, self.disk], [self.disk, self.memory]]
            .map(|size| (size, -i64::from(self.priority), self.oldest_job, id))
    }

    pub fn most_tasks_that_matter(supply: u32) -> u32 {
        supply.saturating_mul(TASKS_TO_JOIN as u32)
    }
}

#[derive(Default)]
pub struct Lineup {
    standings: BTreeMap<OrderId, Standing>,
    lines: BTreeMap<Kind, Line>,
    /// The orders that have joined or left a front through another's change.
    moved: Vec<OrderId>,
}

#[derive(Default)]
struct Line {
    sorted: [BTreeSet<Place>; 3],
    front: BTreeSet<OrderId>,
}

impl Lineup {
    /// Returns whether the order may ask. One with no standing is in no line, and always may.
    pub fn place(&mut self, id: OrderId, standing: Option<Standing>) -> bool {
        let before = match standing {
            Some(standing) => self.standings.insert(id, standing),
            None => self.standings.remove(&id),
        };
        if before != standing {
            for (it, is_present) in [(before, false), (standing, true)] {
                let Some(it) = it else { continue };
                for (sorted, place) in
                    self.lines.entry(it.kind).or_default().sorted.iter_mut().zip(it.places(id))
                {
                    if is_present {
                        sorted.insert(place)
                    } else {
                        sorted.remove(&place)
                    };
                }
            }
            for kind in BTreeSet::from_iter(before.into_iter().chain(standing).map(|it| it.kind)) {
                self.find_front(kind, id);
            }
        }
        standing.is_none_or(|it| self.lines[&it.kind].front.contains(&id))
    }

    fn find_front(&mut self, kind: Kind, changed: OrderId) {
        let Some(line) = self.lines.get_mut(&kind) else { return };
        let mut front = BTreeSet::new();
        for sorted in &line.sorted {
            let (mut ahead, mut supply) = (0, 0);
            for (.., id) in sorted {
                let standing = &self.standings[id];
                supply = supply.max(u64::from(standing.supply));
                if ahead >= supply * if line.front.contains(id) { TASKS_TO_LEAVE } else { TASKS_TO_JOIN } {
                    break;
                }
                front.insert(*id);
                ahead += u64::from(standing.tasks);
            }
        }
        self.moved.extend(front.symmetric_difference(&line.front).filter(|id| **id != changed));
        line.front = front;
        if line.sorted[0].is_empty() {
            self.lines.remove(&kind);
        }
    }

    pub fn take_moved(&mut self) -> Vec<OrderId> {
        std::mem::take(&mut self.moved)
    }
}
