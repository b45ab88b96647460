//! Joins queued tasks with slots. It files queues under orders, sends tasks to the slots that are granted,
//! short ones a few ahead, and takes those back when another slot is idle.

use std::ops::Bound;
use std::time::Duration;

use potluck_proto::message::trade::OrderId;
use potluck_proto::{JobId, NodeId, TaskNumber, limits};

use super::attempts::{Attempts, Destination};
use super::job::{Job, Jobs};
use super::payment::Deadline;
use super::runner::{Demand, JobScope, Queued, Runner};
use super::runners::Runners;
use super::slots::{Deal, Limits, Need, OpenOrder, QueueId, Slots};
use crate::context::Context;

/// How long a busy node may take to turn a result into the next task, apart from the network.
const TURNAROUND: Duration = Duration::from_millis(10);
/// A task this many times longer than the wait for the next is not worth sending ahead.
const LONG_TASK: u32 = 50;
/// How far a seller's slot looks for a task whose input is there already.
const QUEUES_SEARCHED: usize = 8;
const TASKS_SEARCHED: usize = 64;

/// Puts each of the job's queues that has tasks under the order that it now calls for.
pub fn file_queues(context: &Context, slots: &mut Slots, job: &mut Job, runner: Option<&dyn Runner>) {
    let mut orders = Vec::new();
    for (kind, queue) in job.queues.iter() {
        let id = (job.id, kind.clone());
        if let Some(runner) = runner.filter(|_| !queue.tasks.is_empty()) {
            let mut spec = job.order_spec(context, kind);
            let holds_back = runner.shape(job, kind, &mut spec);
            orders.push(Some(slots.file(context, id, queue.order, spec, holds_back)));
        } else {
            queue.order.into_iter().for_each(|order| slots.unfile(&id, order));
            orders.push(None);
        }
    }
    job.queues.set_orders(orders);
}

pub struct Placement<'a> {
    pub context: &'a mut Context,
    pub jobs: &'a mut Jobs,
    pub runners: &'a mut Runners,
    pub attempts: &'a mut Attempts,
    pub slots: &'a mut Slots,
    /// Whether any task may be sent now.
    pub may_send: bool,
}

impl Placement<'_> {
    /// Fills the order's slots and brings its requests up to date. Returns its queues if nothing but the
    /// machines that it avoids could run their tasks.
    pub fn serve(&mut self, id: OrderId) -> Vec<QueueId> {
        let waiting = Waiting { jobs: self.jobs, runners: self.runners, attempts: self.attempts };
        if let Some(moved) = self.slots.take_moved(id, |open, enough| waiting.ready(open, enough)) {
            moved.into_iter().for_each(|seller| self.fill(id, Some(seller)));
            return Vec::new();
        }
        self.fill(id, None);
        let waiting = Waiting { jobs: self.jobs, runners: self.runners, attempts: self.attempts };
        let Some(open) = self.slots.order(id) else { return Vec::new() };
        let need = Need {
            ready: &|open, enough| waiting.ready(open, enough),
            share: &|open, seller| waiting.share(open, seller),
            limits: Limits {
                maker: waiting.with_makers(open, self.slots).next().map(|(.., maker)| maker),
                ..waiting.limits(self.context, open)
            },
        };
        self.slots.negotiate(self.context, id, &need)
    }

    fn waiting(&self) -> Waiting<'_> {
        Waiting { jobs: self.jobs, runners: self.runners, attempts: self.attempts }
    }

    /// Sends tasks to every seller, or `only` to one.
    fn fill(&mut self, id: OrderId, only: Option<NodeId>) {
        let Some(open) = self.slots.order(id).filter(|open| self.may_send && open.spec.reservation.is_none())
        else {
            return;
        };
        if open.queues.is_empty() && open.deals.values().all(|deal| deal.load.waiting == 0) {
            return;
        }
        let Limits { mut purse, called_for, large_input, .. } = self.waiting().limits(self.context, open);
        let (me, borrows) = (self.context.me, self.slots.borrows(self.context));
        let ceiling = open.price_ceiling(me, called_for);
        let is_usable = |&(&seller, deal): &(&NodeId, &Deal)| {
            deal.granted > 0 && (seller == me || (borrows && deal.price <= ceiling))
        };
        let sellers = match only {
            Some(seller) => {
                Vec::from_iter(open.deals.get_key_value(&seller).filter(is_usable).map(|_| seller))
            }
            None => self.slots.by_preference(self.context, open.deals.iter().filter(is_usable), large_input),
        };

        for &seller in &sellers {
            while let Some((to, deal)) = self.deal(id, seller)
                && purse.affords(to.price, deal.idle()) > 0
                && let Some((job, task)) = self.task_made_for(to)
            {
                purse.spend(to.price, 1);
                self.send(to, job, task);
            }
        }
        let (mut cursor, mut idle) = (None, 0);
        for &seller in &sellers {
            let Some((to, deal)) = self.deal(id, seller) else { continue };
            let mut room = purse.affords(to.price, deal.idle());
            purse.spend(to.price, room);
            while room > 0
                && let Some(((job, _), task)) = self.next_task(to, &mut cursor)
            {
                self.send(to, job, task);
                room -= 1;
            }
            idle += room;
        }
        for &seller in &sellers {
            while let Some((to, deal)) = self.deal(id, seller)
                && let Some((queue, task)) = self.next_task(to, &mut cursor)
                && deal.backlog() < self.depth(to, deal, &queue)
            {
                self.send(to, queue.0, task);
            }
        }
        if idle > 0 {
            self.retract(id, idle);
        }
    }

    fn deal(&self, order: OrderId, seller: NodeId) -> Option<(Destination, &Deal)> {
        let deal = self.slots.order(order)?.deals.get(&seller)?;
        Some((Destination { order, seller, price: deal.price }, deal))
    }

    /// A task whose input that seller has made.
    fn task_made_for(&self, to: Destination) -> Option<(JobId, TaskNumber)> {
        let mut tasks = self.waiting().with_makers(self.slots.order(to.order)?, self.slots);
        tasks.find(|(.., maker)| *maker == to.seller).map(|(job, task, _)| (job, task))
    }

    /// The queues before `cursor` have been found to have nothing for anyone, and are not looked at again.
    fn next_task(&self, to: Destination, cursor: &mut Option<QueueId>) -> Option<(QueueId, TaskNumber)> {
        let (open, waiting) = (self.slots.order(to.order)?, self.waiting());
        let start = cursor.as_ref().map_or(Bound::Unbounded, Bound::Included);
        let found = open.queues.range((start, Bound::Unbounded)).find_map(|id| {
            let (demand, queued) = waiting.queue(id)?;
            Some((id.clone(), demand.next_task(&queued, to.seller)?))
        });
        if open.spec.spread_job.is_none() {
            *cursor = found.as_ref().map(|(id, _)| id).or(open.queues.last()).cloned();
        }
        found
    }

    /// How many tasks should wait at the seller, so that its slots do not.
    fn depth(&self, to: Destination, deal: &Deal, queue: &QueueId) -> u32 {
        let Some((demand, Queued { job, kind, .. })) = self.waiting().queue(queue) else { return 0 };
        let may_wait = demand.may_send_ahead(job, kind)
            && job.terms.budget.is_none()
            && job.terms.halt.is_none()
            && job.bag.spacing().is_none()
            && !job.bag.uses_slot();
        let wait = TURNAROUND + self.slots.round_trip(to.seller) * 2;
        let mean = job.spending.mean_task_time().filter(|mean| may_wait && *mean < wait * LONG_TASK);
        let Some(mean) = mean else { return 0 };
        let depth = f64::from(deal.granted) * wait.div_duration_f64(mean.max(TURNAROUND / 20));
        (depth.ceil() as u32).min(limits::BACKLOG_PER_CONTRACT / 2)
    }

    fn send(&mut self, to: Destination, job: JobId, task: TaskNumber) {
        if let Some((runner, job)) = self.runners.get_mut(job).zip(self.jobs.edit(job)) {
            let scope =
                &mut JobScope { context: self.context, job, attempts: self.attempts, slots: self.slots };
            runner.send(scope, to, task);
        }
    }

    /// Asks for as many waiting tasks back as there are `idle` slots, from the longest backlogs.
    fn retract(&mut self, id: OrderId, idle: u32) {
        let Some(open) = self.slots.order(id) else { return };
        let on_their_way: u32 = open.deals.values().map(|deal| deal.load.retracting).sum();
        for _ in on_their_way..idle {
            let deals = self.slots.order(id).into_iter().flat_map(|open| &open.deals);
            let longest = deals.filter(|(_, deal)| deal.backlog() > 0).max_by_key(|(_, deal)| deal.backlog());
            let Some((&seller, _)) = longest else { return };
            let Some(load) = self.attempts.retract(self.context, id, seller) else { return };
            self.slots.note_placement(id, seller, load);
        }
    }
}

/// The tasks that wait under orders, as their jobs' runners count them.
#[derive(Clone, Copy)]
struct Waiting<'a> {
    jobs: &'a Jobs,
    runners: &'a Runners,
    attempts: &'a Attempts,
}

impl<'a> Waiting<'a> {
    fn queue(&self, (id, kind): &'a QueueId) -> Option<(&'a dyn Demand, Queued<'a>)> {
        let job = self.jobs.get(*id)?;
        let queued = Queued { job, kind, tasks: &job.queues.get(kind)?.tasks, attempts: self.attempts };
        Some((self.runners.get(*id)?.demand(), queued))
    }

    /// Those of the order's first tasks that could start now, and have an input whose maker is known.
    fn with_makers(
        self,
        open: &'a OpenOrder,
        slots: &'a Slots,
    ) -> impl Iterator<Item = (JobId, TaskNumber, NodeId)> {
        let is_worth_a_look = !slots.makers.is_empty() && open.spec.spread_job.is_none();
        let queues = open.queues.iter().take(if is_worth_a_look { QUEUES_SEARCHED } else { 0 });
        let queues = queues.filter_map(move |id| self.queue(id)).filter(|(demand, it)| demand.wanted(it) > 0);
        queues.flat_map(move |(_, Queued { job, tasks, .. })| {
            let maker = move |task| Some((job.id, task, slots.makers.of(job.bag.handed_on(task)?)?));
            tasks.iter().take(TASKS_SEARCHED).filter_map(maker)
        })
    }

    /// How many of the order's tasks could start now, counted no further than `enough`.
    fn ready(&self, open: &OpenOrder, enough: u32) -> u32 {
        if !open.holds_back && open.queues.len() >= enough as usize {
            return enough;
        }
        let mut ready = 0;
        for (demand, queued) in open.queues.iter().filter_map(|id| self.queue(id)) {
            ready += demand.wanted(&queued);
            if ready >= enough.into() {
                return enough;
            }
        }
        ready as u32
    }

    fn share(&self, open: &OpenOrder, seller: NodeId) -> u32 {
        let Some(job) = open.spec.spread_job else { return u32::MAX };
        let queues: Vec<Queued> = open.queues.iter().filter_map(|id| Some(self.queue(id)?.1)).collect();
        self.runners.get(job).map_or(0, |runner| runner.demand().share(&queues, seller))
    }

    fn limits(&self, context: &Context, open: &OpenOrder) -> Limits {
        let large_input = open.queues.first().and_then(|(job, _)| self.jobs.get(*job)?.large_input());
        let Some(job) = open.spec.paced_job.and_then(|job| self.jobs.get(job)) else {
            return Limits { large_input, ..Limits::default() };
        };
        Limits {
            purse: job.purse(context.now, self.attempts),
            is_purse_final: self.attempts.of_job(job.id).next().is_none(),
            called_for: job.deadline.as_ref().map(Deadline::ceiling),
            large_input,
            maker: None,
        }
    }
}
