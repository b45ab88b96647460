//! `run` and `wait`.

use std::process::ExitCode;

use potluck_proto::JobId;

use super::follow::{Follower, Run};
use super::halt::HaltOption;
use super::interrupt::Interrupt;
use super::joblog::Joblog;
use super::options::{JobOptions, RunOptions};
use super::stdin::UnreadStdin;
use super::submit::Plan;
use crate::temporary_node::InProcess;
use crate::{Context, output};

pub fn run(context: &Context, job: &JobOptions, options: &RunOptions) -> anyhow::Result<ExitCode> {
    let plan = Plan::new(job, options)?;
    let _stdin = UnreadStdin::watch();
    if job.dry_run {
        return plan.dry_run(context, options).map(|()| ExitCode::SUCCESS);
    }
    let interrupt = Interrupt::default();
    interrupt.catch()?;
    unless_interrupted(run_plan(context, plan, options, job.terms.halt, &interrupt), &interrupt)
}

fn run_plan(
    context: &Context,
    plan: Plan,
    options: &RunOptions,
    halt: HaltOption,
    interrupt: &Interrupt,
) -> anyhow::Result<ExitCode> {
    let node = context.node_options().interrupt_when(interrupt.check());
    let node = match plan.follows_jobs() {
        true => node.connect()?,
        false => node.connect_or_start_with(|home| InProcess::start(home, plan.cpus_wanted()))?,
    };
    let prepared = plan.prepare(&node, options)?;
    let resuming = options.resume || options.resume_failed;
    let joblog = options.joblog.as_ref().map(|path| Joblog::open(path, resuming)).transpose()?;
    let recipe = prepared.recipe().clone();
    let job = prepared.submit_to_follow()?;

    let node_is_temporary = node.is_temporary();
    let outcome = joblog.map(Joblog::begin).transpose().and_then(|joblog| {
        let run = Run { recipe, options, halt, joblog, node_is_temporary };
        Follower::new(&job, interrupt, Some(run), context.json).follow()
    });
    // Nobody is left to read what the job prints.
    if outcome.is_err() && job.cancel().is_err() && !node_is_temporary {
        output::notice(format_args!(
            "job {0} could not be cancelled; once the node is back, run `potluck cancel {0}`",
            job.id()
        ));
    }
    outcome
}

pub fn wait(context: &Context, job: JobId) -> anyhow::Result<ExitCode> {
    let interrupt = Interrupt::default();
    let job = context.node_options().interrupt_when(interrupt.check()).connect()?.job(job);
    interrupt.catch()?;
    unless_interrupted(Follower::new(&job, &interrupt, None, context.json).follow(), &interrupt)
}

/// An error that follows from Ctrl-C is not news.
fn unless_interrupted(outcome: anyhow::Result<ExitCode>, interrupt: &Interrupt) -> anyhow::Result<ExitCode> {
    interrupt.status().map_or(outcome, |status| Ok(status.into()))
}
