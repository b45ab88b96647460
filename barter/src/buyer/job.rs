//! One job: what was submitted, beside the parts that each keep one side of its state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_proto::message::probe::Probe;
use potluck_proto::message::trade::{Order, OrderId, User};
use potluck_proto::{Bag, Favours, Feature, Hash, JobId, JobTerms, TaskNumber, Time, limits};

use super::attempts::Attempts;
use super::checkpoints::Checkpoints;
use super::omissions::Omissions;
use super::payment::{Deadline, Purse, Spending};
use super::queues::{QueueKind, Queues};
use super::remarks::Remarks;
use super::results::{Results, Source};
use super::slots::OrderSpec;
use super::tracked::Tracked;
use crate::NewJob;
use crate::context::Context;

/// A job stays here after its end until its last attempt is settled, so that the sellers are paid.
pub type Jobs = Tracked<JobId, Job>;

pub struct Job {
    pub id: JobId,
    pub user: User,
    pub terms: JobTerms,
    pub bag: Arc<dyn Bag>,
    /// Its tasks are turns, which last for as long as their caller likes.
    pub takes_calls: bool,
    /// Only if its tasks save them.
    pub checkpoints: Option<Checkpoints>,
    pub omissions: Omissions,
    pub remarks: Remarks,
    sample: Option<Sample>,
    pub queues: Queues,
    pub results: Results,
    pub spending: Spending,
    pub deadline: Option<Deadline>,
    /// While its bag's spacing holds its next task back.
    pub next_start: Option<Time>,
}

/// What the first ready task says of them all.
struct Sample {
    /// It stands for what a seller would have to fetch.
    large_input: Option<Hash>,
    /// What the probe runs in at home.
    home_env: Vec<(BString, BString)>,
}

impl Job {
    pub fn new(now: Time, new: &NewJob, source: Source) -> Self {
        let &NewJob { id, user, ref terms, ref bag, ref past } = new;
        let mut results = Results::new(id, source, terms, past);
        results.is_shared = bag.features().required.contains(&Feature::VIEWS);
        let takes_calls = bag.features().required.contains(&Feature::CALLS);
        let mut spending = Spending::new(id, terms, past.cost);
        spending.are_tasks_alike = !takes_calls;
        Self {
            id,
            user,
            takes_calls,
            terms: terms.clone(),
            bag: bag.clone(),
            checkpoints: bag
                .features()
                .required
                .contains(&Feature::CHECKPOINTS)
                .then(|| Checkpoints::new(id, past)),
            omissions: Omissions::new(bag.features().optional),
            remarks: Remarks::default(),
            sample: None,
            queues: Queues::default(),
            results,
            spending,
            deadline: terms.deadline.map(|whole| Deadline::new(now, whole, past.age)),
            next_start: None,
        }
    }

    /// Looks at this ready task, if it has not seen one yet.
    pub fn sample(&mut self, task: TaskNumber) {
        self.sample.get_or_insert_with(|| {
            let task = self.bag.task(task, 1);
            let largest = task.blobs().max_by_key(|blob| blob.size);
            let large_input =
                largest.filter(|blob| blob.size >= limits::LARGE_INPUT_BYTES).map(|blob| blob.hash);
            Sample { large_input, home_env: task.home.env }
        });
    }

    pub fn large_input(&self) -> Option<Hash> {
        self.sample.as_ref()?.large_input
    }

    /// The order that the job's terms alone call for.
    pub fn order_spec(&self, context: &Context, queue: &QueueKind) -> OrderSpec {
        let terms = &self.terms;
        let home_env = || self.sample.as_ref().map(|sample| sample.home_env.clone()).unwrap_or_default();
        let order = Order {
            needs: terms.needs.clone(),
            require: terms.require.clone(),
            probe: terms.probe.clone().map(|command| Probe { command, home: home_env() }),
            network: terms.network,
            // A second opinion goes first, because a machine waits to be benched or cleared by it. So does
            // a retry, which would otherwise give up on the other machines while they run the job's later tasks.
            priority: terms
                .priority
                .saturating_add(matches!(queue, QueueKind::Elsewhere(_) | QueueKind::Retry(_)).into()),
            user: self.user,
            home: terms.local || *queue == QueueKind::Home,
            spare: matches!(queue, QueueKind::Copy(_)),
            gang: false,
            avoid: BTreeSet::new(),
        };
        OrderSpec {
            order,
            max_price: terms.max_price.unwrap_or(context.settings.max_price),
            paced_job: (terms.budget.is_some() || terms.deadline.is_some()).then_some(self.id),
            required: self.bag.features().required,
            hosts: self.bag.hosts().map(|hosts| (self.id, hosts.into())),
            spread_job: None,
            reservation: None,
        }
    }

    pub fn main_order(&self) -> Option<OrderId> {
        self.queues.get(&QueueKind::Main)?.order
    }

    pub fn allow_next_start(&mut self) {
        self.next_start = None;
        self.queues.reconsider();
    }

    /// How many more tasks `-j`, `--halt` and `--delay` let be in flight.
    pub fn room_to_start(&self, attempts: &Attempts) -> u64 {
        let room = match self.terms.at_once {
            _ if self.results.is_halting() || self.next_start.is_some() => 0,
            Some(most) => u64::from(most).saturating_sub(attempts.tasks_in_flight(self.id)),
            None => u64::MAX,
        };
        if self.bag.spacing().is_some() { room.min(1) } else { room }
    }

    pub fn purse(&self, now: Time, attempts: &Attempts) -> Purse {
        self.spending.purse(self.costs_in_flight(now, attempts))
    }

    pub fn has_overrun_budget(&self, now: Time, attempts: &Attempts) -> bool {
        self.spending.is_overrun(self.costs_in_flight(now, attempts))
    }

    fn costs_in_flight(&self, now: Time, attempts: &Attempts) -> impl Iterator<Item = (Favours, Duration)> {
        attempts.of_job(self.id).map(move |attempt| (attempt.ticket.price, attempt.running_for(now)))
    }
}
