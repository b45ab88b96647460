//! Says what a job's queued tasks wait for.

use potluck_proto::STRANDED;

use crate::buyer::queues::QueueKind;
use crate::buyer::runner::{Demand, JobView, Queued};
use crate::buyer::slots::OpenOrder;
use crate::buyer::status::JobStatus;

pub fn describe_queues(view: &JobView, demand: &dyn Demand, status: &mut JobStatus) {
    let JobView { job, attempts, slots, .. } = *view;
    if job.queues.iter().any(|(kind, _)| matches!(kind, QueueKind::Retry(_) | QueueKind::Elsewhere(_))) {
        status.waits.push("tasks that failed on one machine wait for a slot on another".into());
    }
    for (kind, queue) in
        job.queues.iter().filter(|(kind, _)| matches!(kind, QueueKind::Home | QueueKind::Main))
    {
        let Some(open) = queue.order.and_then(|order| slots.order(order)) else { continue };
        if open.is_hopeless && open.spec.order.avoid.is_empty() {
            status.notices.push(why_hopeless(view, open));
        } else if demand.wanted(&Queued { job, kind, tasks: &queue.tasks, attempts }) == 0 {
            status.waits.push("as many of its tasks are running as -j allows".into());
        } else if let Some((first, _)) = open.queues.first().filter(|(first, _)| *first != job.id) {
            status.waits.push(format!("its tasks are queued behind those of job {first}"));
        } else {
            status.waits.push(match queue.tasks.len() {
                1 => "1 task waits for a free slot".into(),
                tasks => format!("{tasks} tasks wait for a free slot"),
            });
        }
    }
}

fn why_hopeless(&JobView { context, slots, .. }: &JobView, open: &OpenOrder) -> String {
    let order = &open.spec.order;
    match open.capable().map(|(_, deal)| deal.price).min() {
        _ if order.probe.is_some() && !slots.roams(context, open) => {
            "this node fails the probe, or has no room for its tasks, and no other may run them".into()
        }
        _ if order.home => STRANDED.into(),
        _ if !slots.is_networked() => "this node cannot run its tasks, and is in no grid".into(),
        _ if !context.trades() => "this node cannot run its tasks, and is set not to borrow".into(),
        Some(price) => format!(
            "the cheapest node that could run its tasks asks a price of {price}, over the --max-price of {}",
            open.spec.max_price
        ),
        None if open.spec.required != open.spec.required.of_release() => {
            "waiting for a node that can run its tasks and show them a shared project".into()
        }
        None if !open.spec.required.is_empty() => {
            format!("waiting for a node that can run its tasks and has {}", open.spec.required)
        }
        None if order.probe.is_some() => {
            "waiting for a node that can run its tasks and passes the probe".into()
        }
        None => "waiting for a node that can run its tasks".into(),
    }
}
