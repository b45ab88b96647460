//! The calls that have no answer yet, and the news for their caller. A call may run more than once, and its
//! first answer counts.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::call::{Answer, Call, CallEvent};

/// How far one call moves the mean time.
const TIME_WEIGHT: f64 = 1.0 / 16.0;
/// A job that writes a held file in every call must not drown its user in notices.
const NOTICES: usize = 20;

pub struct Backlog {
    calls: HashMap<u64, Pending>,
    /// Those that wait for a turn, the oldest first.
    queue: BTreeSet<u64>,
    /// How many attempts at a call may fail.
    tries: u32,
    mean_time: Option<Duration>,
    notices: HashSet<String>,
    pub events: Vec<CallEvent>,
    /// How many attempts at calls have run to their end.
    pub ended: u64,
}

pub struct Pending {
    pub call: Call,
    /// It must see the project as of this one or a later one.
    pub generation: u64,
    failures: u32,
    /// How many turns have been sent it and have not given it back.
    attempts: u32,
}

impl Backlog {
    pub fn new(tries: u32) -> Self {
        let (calls, queue, mean_time, notices, events) = Default::default();
        Self { calls, queue, tries, mean_time, notices, events, ended: 0 }
    }

    pub fn add(&mut self, id: u64, call: Call, generation: u64) {
        self.calls.insert(id, Pending { call, generation, failures: 0, attempts: 0 });
        self.queue.insert(id);
    }

    /// Every call must see this generation, or a later one.
    pub fn require(&mut self, generation: u64) {
        self.calls.values_mut().for_each(|pending| pending.generation = generation);
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn has(&self, id: u64) -> bool {
        self.calls.contains_key(&id)
    }

    pub fn first(&self) -> Option<(u64, &Pending)> {
        self.queue.first().and_then(|id| Some((*id, self.calls.get(id)?)))
    }

    pub fn note_sent(&mut self, id: u64) {
        self.queue.remove(&id);
        self.calls.entry(id).and_modify(|pending| pending.attempts += 1);
    }

    /// It is to be sent again, unless it has its answer.
    pub fn requeue(&mut self, id: u64, may_have_started: bool) {
        if let Some(pending) = self.calls.get_mut(&id) {
            pending.attempts = pending.attempts.saturating_sub((!may_have_started).into());
            self.queue.insert(id);
        }
    }

    pub fn may_have_started(&self, id: u64) -> bool {
        self.calls.get(&id).is_none_or(|pending| pending.attempts > 0)
    }

    /// Returns whether it was still unanswered.
    pub fn remove(&mut self, id: u64) -> bool {
        self.queue.remove(&id);
        self.calls.remove(&id).is_some()
    }

    pub fn clear(&mut self) {
        (self.calls, self.queue) = Default::default();
    }

    /// Counts a failure, and returns whether the call has been queued for another attempt.
    pub fn try_again(&mut self, id: u64) -> bool {
        let Some(pending) = self.calls.get_mut(&id) else { return false };
        pending.failures += 1;
        let has_tries_left = pending.failures < self.tries;
        self.queue.extend(has_tries_left.then_some(id));
        has_tries_left
    }

    pub fn answer(&mut self, id: u64, answer: Answer) {
        if self.remove(id) {
            self.events.push(CallEvent::Answered(id, answer));
        }
    }

    pub fn fail(&mut self, id: u64, host: Arc<str>, reason: String) {
        if self.remove(id) {
            self.events.push(CallEvent::Failed { id, host, reason });
        }
    }

    pub fn notice(&mut self, text: String) {
        if self.notices.len() < NOTICES && self.notices.insert(text.clone()) {
            self.events.push(CallEvent::Notice(text));
            let last =
                (self.notices.len() == NOTICES).then(|| "no more notices are given for this job".into());
            self.events.extend(last.map(CallEvent::Notice));
        }
    }

    pub fn note_time(&mut self, took: Duration) {
        self.ended += 1;
        // A host may claim any time.
        let took = took.min(Duration::from_secs(1));
        self.mean_time = Some(
            self.mean_time.map_or(took, |mean| mean.mul_f64(1.0 - TIME_WEIGHT) + took.mul_f64(TIME_WEIGHT)),
        );
    }

    /// How many calls are likely to fit in that time.
    pub fn calls_in(&self, time: Duration) -> usize {
        self.mean_time.map_or(0, |mean| time.div_duration_f64(mean) as usize)
    }
}
