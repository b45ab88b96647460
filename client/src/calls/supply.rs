//! What the node has been asked for: the job's generations, and its turns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use potluck_proto::{TaskNumber, TaskSet, limits};

use super::call::Interpreter;
use crate::delivery::TurnView;

/// Turns that may wait for a slot while few are running. With more running, as many again may.
const FIRST_TURNS: usize = 4;
/// After a turn whose interpreter did not start, so that a broken host is not tried in a loop.
pub const PAUSE: Duration = Duration::from_millis(200);

/// The project and the interpreter as they were at one moment.
pub struct Generation {
    pub number: u64,
    pub interpreter: Arc<Interpreter>,
    pub interpreter_number: u64,
    /// Set once the node has answered. There is none outside a shared project.
    pub view: OnceLock<Option<TurnView>>,
}

pub enum Order {
    Renew(Arc<Generation>),
    AddTurns { turns: u64, oldest: u64 },
}

/// How the calls and the turns stand.
pub struct Demand {
    pub waiting_calls: usize,
    /// The generation that the first of those needs.
    pub needed: u64,
    pub live_turns: usize,
    pub coming_turns: usize,
    /// Of any turn that may yet deliver files.
    pub oldest_in_use: u64,
}

#[derive(Default)]
pub struct Supply {
    /// The generation that a call needs which is submitted now.
    pub wanted: u64,
    interpreter: Option<Arc<Interpreter>>,
    pub interpreter_number: u64,
    generations: BTreeMap<u64, Arc<Generation>>,
    /// The turns that have been asked for, and those of them that have not come.
    asked: TaskNumber,
    awaited: BTreeSet<TaskNumber>,
    with_result: TaskSet,
    paused_until: Option<Instant>,
}

impl Supply {
    pub fn set_interpreter(&mut self, interpreter: Interpreter) {
        self.interpreter = Some(interpreter.into());
        self.interpreter_number += 1;
        self.wanted += 1;
    }

    /// For a new job.
    pub fn start_over(&mut self) {
        let Self { wanted, interpreter, interpreter_number, .. } = std::mem::take(self);
        *self = Self { wanted, interpreter, interpreter_number, ..Self::default() };
    }

    /// That of the turns which the node sends out now.
    pub fn current(&self) -> u64 {
        self.generations.values().rfind(|it| it.view.get().is_some()).map_or(0, |it| it.number)
    }

    /// The generation that the turn must be served in. If its own has been released, that is none.
    pub fn note_arrival(&mut self, task: TaskNumber, generation: u64) -> Option<Arc<Generation>> {
        self.awaited.remove(&task);
        self.generations.get(&generation).cloned()
    }

    pub fn latest(&self) -> Option<Arc<Generation>> {
        self.generations.values().next_back().cloned()
    }

    pub fn note_result(&mut self, task: TaskNumber) {
        self.awaited.remove(&task);
        self.with_result.insert(task..task + 1);
    }

    pub fn has_result(&self, task: TaskNumber) -> bool {
        self.with_result.contains(&task)
    }

    pub fn pause(&mut self) {
        self.paused_until = Some(Instant::now() + PAUSE);
    }

    pub fn has_order(&self, demand: &Demand) -> bool {
        self.interpreter.is_some()
            && demand.waiting_calls > 0
            && (self.is_behind(demand) || self.turns_lacking(demand) > 0)
    }

    fn is_behind(&self, demand: &Demand) -> bool {
        self.generations.last_key_value().is_none_or(|(number, _)| *number < demand.needed)
    }

    fn turns_lacking(&self, demand: &Demand) -> usize {
        let useful = demand.waiting_calls.saturating_sub(demand.coming_turns);
        let room =
            limits::INTERPRETERS.saturating_sub(demand.live_turns).min(demand.live_turns.max(FIRST_TURNS));
        useful.min(room).saturating_sub(self.awaited.len())
    }

    /// It counts as given.
    pub fn take_order(&mut self, demand: &Demand) -> Option<Order> {
        let is_paused = self.paused_until.is_some_and(|until| Instant::now() < until);
        let interpreter = self.interpreter.clone().filter(|_| !is_paused && self.has_order(demand))?;
        if self.is_behind(demand) {
            let (number, interpreter_number) = (self.wanted, self.interpreter_number);
            let generation =
                Arc::new(Generation { number, interpreter, interpreter_number, view: OnceLock::new() });
            self.generations.insert(number, generation.clone());
            return Some(Order::Renew(generation));
        }
        let (turns, oldest) = (self.turns_lacking(demand) as u64, demand.oldest_in_use.min(self.current()));
        self.awaited.extend(self.asked + 1..=self.asked + turns);
        self.asked += turns;
        self.generations.retain(|number, _| *number >= oldest);
        Some(Order::AddTurns { turns, oldest })
    }
}
