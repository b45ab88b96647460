//! Says how a job stands, and why its tasks wait.

use std::collections::BTreeSet;
use std::ops::Range;

use potluck_proto::{JobId, JobTerms, Offer, TaskNumber};

use super::attempts::{Attempt, Attempts, Stage};
use super::queues::QueueKind;
use super::runner::{JobView, Runner};
use super::slots::{self, Deal};
use super::status::{JobStatus, OpenTask};

/// To the user, a task whose files are still on their way is running.
fn shows_as_running(attempt: &&Attempt) -> bool {
    !attempt.withdrawn && matches!(attempt.stage, Stage::Running | Stage::Ended)
}

/// `turn` says that the job waits for its turn among others, if it does.
pub fn status(view: &JobView, runner: &dyn Runner, turn: Option<String>) -> JobStatus {
    let running = view.attempts.of_job(view.job.id).filter(shows_as_running).map(Attempt::task_number);
    let ended = runner.awaiting_results().into_iter().map(|(task, _)| task);
    let running = running.chain(ended).collect::<BTreeSet<_>>().len() as u64;
    let mut status = JobStatus { running, ..JobStatus::default() };
    status.notices.extend(view.job.omissions.notice());
    status.notices.extend(view.job.remarks.notices());
    if view.job.results.is_idle() {
        return status;
    }
    runner.describe(view, &mut status);
    status.waits.extend(turn);
    if view.attempts.of_job(view.job.id).any(|attempt| attempt.stage == Stage::Suspended) {
        status.waits.push("some of its tasks are suspended while a machine's owner uses it, or ranks that held their slots first".into());
    }
    status
}

pub fn open_tasks(
    all: &Attempts,
    job: JobId,
    runner: &dyn Runner,
    numbers: Range<TaskNumber>,
) -> Vec<OpenTask> {
    let ended = runner.awaiting_results();
    let describe = |(task, started): (TaskNumber, u32)| {
        let mut attempts = all.live(job, task);
        let mut running = attempts.clone().filter(shows_as_running);
        let running = running.find_map(|it| Some((it.host.as_ref()?.name.clone(), it.started?)));
        let finish = ended.binary_search_by_key(&task, |(task, _)| *task).ok().map(|index| ended[index].1);
        OpenTask {
            task,
            attempts: started,
            running: running.or(finish.map(|finish| (finish.node.clone(), finish.started))),
            is_suspended: attempts.any(|attempt| attempt.stage == Stage::Suspended),
        }
    };
    all.started(job, numbers).into_iter().map(describe).collect()
}

/// Why the job's tasks do not run at the offer's site. Empty if they can.
pub fn obstacles(view: &JobView, runner: Option<&dyn Runner>, offer: &Offer) -> Vec<String> {
    let (job, seller) = (view.job, offer.seller.id);
    if job.results.is_idle() {
        return Vec::new();
    }
    let (spec, is_own) = (job.order_spec(view.context, &QueueKind::Main), seller == view.context.me);
    let each = offer.machines.iter().map(|machine| (slots::obstacles(&spec, machine, is_own), machine));
    // Of two machines that are equally near, the one that an upgrade would mend is the one to name.
    let nearest =
        each.min_by_key(|(obstacles, machine)| (obstacles.len(), machine.has_features(&spec.required)));
    let mut obstacles = nearest.map(|(obstacles, _)| obstacles).unwrap_or_default();
    let all_stay_home = job.queues.iter().map(|(kind, _)| kind).eq([&QueueKind::Home]);
    if !is_own && (job.terms.local || all_stay_home) {
        obstacles.push("the tasks must stay on the submitting node".into());
    }
    if !is_own && !spec.admits(seller) {
        obstacles.push("the project is not shared with it; `potluck share --with` adds it".into());
    }
    if !is_own && obstacles.is_empty() && spec.order.probe.is_none() {
        let deal = view.main_order().and_then(|open| open.deals.get(&seller));
        obstacles.extend(deal.and_then(why_nothing_is_granted).map(String::from));
    }
    if let Some(runner) = runner {
        obstacles.extend(runner.obstacles(view, seller, obstacles.is_empty()));
    }
    obstacles
}

fn why_nothing_is_granted(deal: &Deal) -> Option<&'static str> {
    if deal.capacity == 0 {
        Some(
            "it lends this member nothing for these tasks; its owner may have just evicted them, or set that in [lend.members]",
        )
    } else if deal.wanted > 0 && deal.is_short && deal.granted == 0 && deal.busy() == 0 {
        Some("it has no slot free for them now")
    } else {
        None
    }
}

pub fn unknown_names(terms: &JobTerms, offers: &[Offer]) -> Vec<String> {
    let labels = offers.iter().flat_map(|offer| &offer.machines).flat_map(|machine| machine.labels.keys());
    let requirement = terms.require.as_ref();
    requirement.map(|requirement| requirement.warnings(labels.map(String::as_str))).unwrap_or_default()
}
