//! `run` and `wait`.

use std::process::ExitCode;
use std::sync::Arc;

use potluck_client::{Error, Job};
use potluck_proto::JobId;

use super::dry_run::dry_run;
use super::feed::Window;
use super::follow::{Follower, Run};
use super::interrupt::Interrupt;
use super::options::{JobOptions, RunOptions};
use super::plan::{Plan, Tasks};
use super::presenter::Logs;
use crate::temporary_node::InProcess;
use crate::{Context, output, via};

pub fn run(context: &Context, job: &JobOptions, options: &RunOptions) -> anyhow::Result<ExitCode> {
    let (plan, _stdin) = Plan::new(context, job, options)?;
    if job.dry_run {
        return dry_run(context, plan.job, plan.tasks).map(|()| ExitCode::SUCCESS);
    }
    let interrupt = Interrupt::default();
    interrupt.catch()?;
    unless_interrupted(run_plan(context, plan, &interrupt), &interrupt)
}

fn run_plan(context: &Context, plan: Plan, interrupt: &Interrupt) -> anyhow::Result<ExitCode> {
    let Plan { job: whole, tasks, run: options, has_table } = plan;
    let node = context.node_options().interrupt_when(interrupt.check());
    let node = match via::for_new_job(
        context,
        context.node_options().interrupt_when(interrupt.check()),
        whole.terms.local,
        &whole.earlier,
    )? {
        Some(other) => other,
        None if !whole.earlier.is_empty() => node.connect()?,
        None => node.connect_or_start_with(|home| InProcess::start(home, whole.cpus_wanted()))?,
    };
    let (halt, node_is_temporary) = (whole.halt, node.is_temporary());
    let follow = |job: &Job, recipe, logs: Logs, window| {
        let run = Run { recipe: Arc::new(recipe), options: &options, halt, window, node_is_temporary };
        let outcome =
            logs.begin().and_then(|logs| Follower::of_run(job, interrupt, run, logs, context.json).follow());
        // Nobody is left to read what the job prints.
        if outcome.is_err() && job.cancel().is_err() && !node_is_temporary {
            output::notice(format_args!(
                "job {0} could not be cancelled; once the node is back, run `potluck cancel {0}`",
                job.id()
            ));
        }
        outcome
    };
    match tasks {
        Tasks::Listed(listed) => {
            let prepared = listed.prepare(&node, whole)?;
            let (logs, recipe) = (Logs::open(&options, has_table)?, prepared.recipe().clone());
            follow(&prepared.submit_to_follow()?, recipe, logs, None)
        }
        Tasks::Fed(fed) => {
            let (logs, window) = (Logs::open(&options, has_table)?, Window::default());
            let (stream, feed) = fed.open(&node, whole, true)?;
            let (job, model) = (stream.job(), stream.model().clone());
            std::thread::scope(|scope| {
                let feeding = scope.spawn(|| feed.run(stream, Some(&window)));
                let outcome = follow(&job, model, logs, Some(&window));
                window.close();
                let fed = feeding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                // A feed that fails leaves its job open. One that finds its job ended has nothing to add to that.
                match (outcome, fed) {
                    (Err(error), Err(cause)) if matches!(error.downcast_ref(), Some(Error::LeftOpen(_))) => {
                        Err(cause.context("the input was not read to its end"))
                    }
                    (outcome, _) => outcome,
                }
            })
        }
    }
}

pub fn wait(context: &Context, job: JobId) -> anyhow::Result<ExitCode> {
    let interrupt = Interrupt::default();
    let options = context.node_options().interrupt_when(interrupt.check());
    let job = via::node_of(context, options, job)?.job(job);
    // Only a node that has answered once is waited for.
    job.status()?;
    interrupt.catch()?;
    unless_interrupted(Follower::new(&job, &interrupt, context.json).follow(), &interrupt)
}

/// An error that follows from Ctrl-C is not news.
fn unless_interrupted(outcome: anyhow::Result<ExitCode>, interrupt: &Interrupt) -> anyhow::Result<ExitCode> {
    interrupt.status().map_or(outcome, |status| Ok(status.into()))
}
