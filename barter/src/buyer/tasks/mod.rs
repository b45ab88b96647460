//! Runs a job whose tasks each get a result of their own. An outcome goes to the judge, who says whether it
//! is the task's doing, then to the job's copies or replicas, and then becomes a retry or the result.

mod copies;
mod judge;
mod pace;
mod redundancy;
mod replicas;
mod retries;
mod waits;

use std::collections::BTreeMap;

pub use copies::Copies;
use judge::{Circumstances, Judge, Ruling};
use pace::Budget;
use potluck_proto::message::trade::Place;
use potluck_proto::units::show_duration;
use potluck_proto::{Blob, NodeId, State, TaskNumber, TaskSet, limits, printable};
use redundancy::{Redundancy, TriedTask};
pub use replicas::Replicas;
use retries::Retries;

use super::attempts::{Attempt, Destination};
use super::counted::tasks_between;
use super::finish::Finish;
use super::job::Job;
use super::queues::QueueKind;
use super::runner::{BENCHED, Demand, JobEvent, JobScope, JobView, Runner};
use super::slots::OrderSpec;
use super::status::JobStatus;

pub struct SeparateTasks {
    judge: Judge,
    redundancy: Box<dyn Redundancy>,
    retries: Retries,
    home_only: TaskSet,
    /// The tasks that wait for a file from the job's client, each with the reason that names it.
    unsupplied: BTreeMap<TaskNumber, String>,
    /// As of the latest outcome.
    has_other_machines: bool,
    is_out_of_budget: bool,
}

impl SeparateTasks {
    pub fn new(redundancy: impl Redundancy + 'static) -> Self {
        let redundancy = Box::new(redundancy);
        let (judge, retries, home_only, unsupplied) = Default::default();
        Self {
            judge,
            redundancy,
            retries,
            home_only,
            unsupplied,
            has_other_machines: false,
            is_out_of_budget: false,
        }
    }

    fn queue(&mut self, job: &mut Job, mut tasks: TaskSet) {
        if tasks.is_empty() {
            return;
        }
        let home_only = job.bag.home_only_among(&tasks);
        home_only.iter().for_each(|range| tasks.remove(range.clone()));
        job.queues.extend(QueueKind::Home, &home_only);
        job.queues.extend(QueueKind::Main, &tasks);
        self.home_only.extend(home_only);
    }

    /// Passes news of a task on to its copies or replicas, unless it has its result by now.
    fn tell(
        &mut self,
        scope: &mut JobScope,
        number: TaskNumber,
        news: impl FnOnce(&mut dyn Redundancy, TriedTask),
    ) {
        if scope.job.results.is_open(number) {
            let is_home_only = self.home_only.contains(&number);
            let first = if is_home_only { QueueKind::Home } else { QueueKind::Main };
            let queue = self.judge.queue_for(number, self.retries.queue_for(number).unwrap_or(first));
            let stays_home = is_home_only || scope.job.terms.local;
            news(
                &mut *self.redundancy,
                TriedTask { job: scope.job, attempts: scope.attempts, number, queue, stays_home },
            );
        }
    }

    fn requeue(&mut self, scope: &mut JobScope, task: TaskNumber) {
        self.tell(scope, task, |redundancy, task| redundancy.requeue(task));
    }

    /// An attempt has come to nothing, or stands still. Another takes its place, unless one is running.
    fn replace(&mut self, scope: &mut JobScope, task: TaskNumber) {
        self.requeue(scope, task);
        self.tell(scope, task, |redundancy, task| redundancy.note_suspension(task));
    }

    /// Whether there is another machine, and the task may go there.
    fn may_move(&self, job: &Job, task: TaskNumber) -> bool {
        self.has_other_machines && !job.terms.local && !self.home_only.contains(&task)
    }

    fn take_finish(&mut self, scope: &mut JobScope, task: TaskNumber, finish: Box<Finish>) {
        if let Some(reason) = finish.outcome.ending.awaited().filter(|_| scope.job.user.is_client()) {
            self.unsupplied.insert(task, reason.into());
            return;
        }
        let Job { terms, results, .. } = &*scope.job;
        let known = Circumstances {
            may_move: self.may_move(scope.job, task),
            may_repeat_success: terms.copies,
            tasks_in_job: results.known_tasks(),
            is_turn: scope.job.takes_calls,
        };
        self.judge.take_finish(scope.context.now, task, finish, known);
        self.follow_rulings(scope);
        self.resolve_doubts(scope);
    }

    fn resolve_doubts(&mut self, scope: &mut JobScope) {
        for place in self.judge.doubted_places() {
            let running = scope.attempts.of_job(scope.job.id).filter(|attempt| attempt.is_running());
            let others_succeed = scope.job.spending.mean_task_time().is_some();
            self.judge.resolve_doubt(
                scope.context.now,
                place,
                others_succeed,
                running.filter_map(Attempt::place),
            );
            self.follow_rulings(scope);
        }
    }

    fn follow_rulings(&mut self, scope: &mut JobScope) {
        while let Some(ruling) = self.judge.poll_ruling() {
            match ruling {
                // An earlier ruling may have ended the job.
                _ if scope.job.results.has_ended() => {}
                Ruling::Stands(task, finish) => {
                    self.accept(scope, task, *finish);
                    self.end_if_due(scope);
                }
                Ruling::Again(task) => self.replace(scope, task),
                Ruling::Held(task) => self.requeue(scope, task),
                Ruling::Moved { host, cause } => scope.job.remarks.note_move(&host, &cause),
                Ruling::Avoidance => scope.job.queues.reconsider(),
            }
        }
    }

    /// The outcome is the task's own doing: it is the result, unless the task has tries left.
    fn accept(&mut self, scope: &mut JobScope, task: TaskNumber, finish: Finish) {
        let Some(finish) = self.redundancy.combine(task, finish) else { return self.requeue(scope, task) };
        let JobScope { context, job, attempts, .. } = scope;
        let number = attempts.numbering(job.id).map_or(0, |numbering| numbering.latest(task));
        let verdict = if finish.outcome.succeeded() {
            job.results.claim(&finish.outcome, finish.fates(&*job.bag, task))
        } else if job.results.try_again(&mut context.out, task, number) {
            // Replicas are spread as it is, and may need every machine.
            if self.may_move(job, task) && job.terms.replicas == 1 {
                self.retries.note_failure(task, finish.place, &job.queues);
            }
            return self.replace(scope, task);
        } else {
            Err(finish.failure_reason())
        };
        attempts.close_task(context, job.id, task);
        job.queues.remove(task);
        job.remarks.note_result(&finish);
        job.checkpoints.iter_mut().filter(|_| verdict.is_ok()).for_each(|it| it.forget(task));
        job.results.record(&mut context.out, task, number, finish, verdict);
        self.judge.forget(task);
        self.retries.forget(task);
        self.redundancy.forget(task);
    }

    /// A job that halts keeps the results of the tasks that had ended, which the judge may still hold.
    fn end_if_due(&mut self, scope: &mut JobScope) {
        let JobScope { job, attempts, .. } = &*scope;
        if job.results.is_halting() && job.results.due_end(|| attempts.tasks_in_flight(job.id) > 0).is_some()
        {
            self.judge.let_failures_stand();
            while let Some(ruling) = self.judge.poll_ruling() {
                if let Ruling::Stands(task, finish) = ruling {
                    self.accept(scope, task, *finish);
                }
            }
        }
        scope.end_if_due();
    }

    fn stop_avoiding(&mut self, scope: &mut JobScope, queue: &QueueKind) {
        if *queue == QueueKind::Main {
            self.judge.clear_bench();
            self.follow_rulings(scope);
        }
        while matches!(queue, QueueKind::Retry(_))
            && let Some(task) = scope.job.queues.first(queue)
        {
            scope.job.queues.remove(task);
            self.retries.give_way(task);
            self.requeue(scope, task);
        }
        while matches!(queue, QueueKind::Elsewhere(_))
            && let Some(task) = scope.job.queues.first(queue)
        {
            scope.job.queues.remove(task);
            self.judge.let_stand(task);
            self.follow_rulings(scope);
        }
    }

    fn review(&mut self, scope: &mut JobScope) {
        self.resolve_doubts(scope);
        let running = scope.attempts.of_job(scope.job.id).filter(|attempt| attempt.is_running());
        let places = running.filter_map(Attempt::place);
        for queue in self.retries.take_overdue(scope.context.now, &scope.job.queues, places) {
            self.stop_avoiding(scope, &queue);
        }
        match pace::check_budget(&scope.view()) {
            None => {}
            Some(Budget::Suffices) => self.is_out_of_budget = false,
            Some(Budget::Exhausted) => self.is_out_of_budget = true,
            Some(Budget::Fails(reason)) => scope.end(State::Failed, Some(reason)),
            Some(Budget::Overrun(attempts)) => {
                for attempt in attempts {
                    scope.attempts.withdraw(scope.context, attempt);
                    self.requeue(scope, attempt.task);
                }
            }
        }
        pace::keep_deadline(scope);
        for task in pace::stragglers(&scope.view()) {
            self.tell(scope, task, |redundancy, task| redundancy.note_straggler(task));
        }
        // A halting job's last attempt may have been lost, and brought no result.
        self.end_if_due(scope);
    }
}

impl Runner for SeparateTasks {
    fn demand(&self) -> &dyn Demand {
        &*self.redundancy
    }

    fn shape(&self, job: &Job, queue: &QueueKind, spec: &mut OrderSpec) -> bool {
        let mut avoid = if spec.order.home { Default::default() } else { self.judge.avoided(queue) };
        match queue {
            QueueKind::Copy(slow) => avoid.extend(slow),
            QueueKind::Retry(failed) => avoid.extend(failed),
            _ => {}
        }
        spec.order.avoid = avoid.into_iter().take(limits::AVOIDED_PLACES).collect();
        let is_spread = self.redundancy.spreads(job, queue);
        spec.spread_job = is_spread.then_some(job.id);
        is_spread || job.terms.at_once.is_some() || job.terms.halt.is_some() || job.bag.spacing().is_some()
    }

    fn send(&mut self, scope: &mut JobScope, to: Destination, task: TaskNumber) {
        let JobScope { context, job, attempts, .. } = scope;
        if let Some(checkpoints) = &job.checkpoints {
            // There is an idle slot, so it moves in place of being copied.
            if attempts.ask_to_move(context, job.id, task) {
                return job.queues.remove(task);
            } else if checkpoints.has(task) {
                job.remarks.note_resumed();
            }
        }
        scope.send(to, task, None, |task| task);
        self.tell(scope, task, |redundancy, task| redundancy.note_attempt(task));
    }

    fn adopts(&self) -> bool {
        true
    }

    fn take(&mut self, scope: &mut JobScope, event: JobEvent) {
        match event {
            JobEvent::Ready(tasks) => {
                self.queue(scope.job, tasks);
                scope.end_if_due();
            }
            JobEvent::Reopened(task) => self.queue(scope.job, tasks_between(task, task)),
            JobEvent::Adopted(task) => {
                scope.job.queues.remove(task);
                self.tell(scope, task, |redundancy, task| redundancy.note_attempt(task));
            }
            JobEvent::Suspension(task) => {
                scope.job.queues.remove(task);
                self.replace(scope, task);
            }
            JobEvent::Lost(task, _) => self.replace(scope, task),
            JobEvent::Finished { task, finish, has_other_machines } => {
                self.has_other_machines = has_other_machines;
                self.take_finish(scope, task, finish)
            }
            JobEvent::NowhereElse(queue) => self.stop_avoiding(scope, &queue),
            JobEvent::Supplied => {
                std::mem::take(&mut self.unsupplied).into_keys().for_each(|task| self.replace(scope, task))
            }
            JobEvent::Review => self.review(scope),
        }
    }

    fn awaits_review(&self) -> bool {
        self.judge.has_doubts() || !self.retries.is_empty()
    }

    fn describe(&self, view: &JobView, status: &mut JobStatus) {
        if let Some((notice, _)) = self.redundancy.too_few_nodes(view).filter(|_| status.running == 0) {
            status.notices.push(notice);
        }
        let unsupplied = self.unsupplied.iter().filter(|(task, _)| view.job.results.is_open(**task));
        status.waits.extend(unsupplied.take(limits::REMARKS).map(|(task, reason)| {
            printable(&format!(
                "task {task} waits, as {reason}; `potluck wait {}` there sends it",
                view.job.id
            ))
        }));
        waits::describe_queues(view, self.demand(), status);
        if let Some(budget) = view.job.terms.budget.filter(|_| self.is_out_of_budget) {
            status.notices.push(format!("the budget of {budget} favours buys no more slots on other nodes"));
        }
        if let Some(deadline) = view.job.deadline.as_ref().filter(|deadline| deadline.will_be_missed()) {
            let deadline = show_duration(deadline.whole());
            let notice =
                format!("the job will miss its deadline of {deadline} with the slots that it can buy");
            status.notices.push(notice);
        }
    }

    fn obstacles(&self, view: &JobView, seller: NodeId, is_suitable: bool) -> Vec<String> {
        let too_few =
            self.redundancy.too_few_nodes(view).filter(|_| is_suitable && seller == view.context.me);
        let benched = self.judge.is_benched(Place { seller, machine: seller }).then_some(BENCHED);
        too_few.map(|(_, obstacle)| obstacle).into_iter().chain(benched).map(String::from).collect()
    }

    fn awaiting_results(&self) -> Vec<(TaskNumber, &Finish)> {
        Vec::new()
    }

    fn blobs(&self) -> Vec<Blob> {
        self.judge.blobs().chain(self.redundancy.blobs()).collect()
    }
}
