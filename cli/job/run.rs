//! `run` and `wait`.

use std::io;
use std::process::ExitCode;

use potluck_node::Embedded;
use potluck_node::control::{Client, ClientError};
use potluck_proto::JobId;

use super::connection::{Connection, Interrupt};
use super::follow::{Follower, Run};
use super::halt::HaltOption;
use super::joblog::Joblog;
use super::kept;
use super::options::{JobOptions, RunOptions};
use super::submit::Plan;
use crate::{Context, output};

pub fn run(context: &Context, job: &JobOptions, options: &RunOptions) -> anyhow::Result<ExitCode> {
    let plan = Plan::new(job)?;
    if job.dry_run {
        return plan.dry_run(context, options).map(|()| ExitCode::SUCCESS);
    }
    let interrupt = Interrupt::catch()?;
    unless_interrupted(run_plan(context, plan, options, job.terms.halt, &interrupt), &interrupt)
}

fn run_plan(
    context: &Context,
    plan: Plan,
    options: &RunOptions,
    halt: HaltOption,
    interrupt: &Interrupt,
) -> anyhow::Result<ExitCode> {
    let embedded;
    let (mut client, home) = match context.connect() {
        Err(ClientError::NotRunning(_)) if plan.after.is_empty() => {
            embedded = Embedded::start(&context.home, plan.cpus_wanted())?;
            (Client::connect(embedded.home())?, embedded.home())
        }
        client => (client?, context.home.as_path()),
    };
    let submission = plan.seal(options, &mut |file, size| match interrupt.status() {
        None => client.upload(file, size).map_err(io::Error::other),
        Some(_) => Err(io::ErrorKind::Interrupted.into()),
    })?;
    let resuming = options.resume || options.resume_failed;
    let joblog = options.joblog.as_ref().map(|path| Joblog::open(path, resuming)).transpose()?;
    let recipe = submission.recipe.clone();
    let job = client.submit(submission)?;

    let mut connection = Connection::new(client, home, job);
    connection.interrupt = interrupt.clone();
    let shelf = (home != context.home).then(|| kept::shelf(&context.home, job));
    if shelf.is_none() {
        connection = connection.across_restarts();
    }
    let outcome = joblog.map(Joblog::begin).transpose().and_then(|joblog| {
        Follower::new(&mut connection, Some(Run { recipe, options, halt, joblog, shelf }), context.json)
            .follow()
    });
    // Nobody is left to read what the job prints.
    if outcome.is_err()
        && Client::connect(home).and_then(|mut client| client.cancel(job)).is_err()
        && home == context.home
    {
        output::notice(format_args!(
            "job {job} could not be cancelled; once the node is back, run `potluck cancel {job}`"
        ));
    }
    outcome
}

pub fn wait(context: &Context, job: JobId) -> anyhow::Result<ExitCode> {
    let mut connection = Connection::new(context.connect()?, &context.home, job).across_restarts();
    connection.interrupt = Interrupt::catch()?;
    let outcome = Follower::new(&mut connection, None, context.json).follow();
    unless_interrupted(outcome, &connection.interrupt)
}

/// An error that follows from Ctrl-C is not news.
fn unless_interrupted(outcome: anyhow::Result<ExitCode>, interrupt: &Interrupt) -> anyhow::Result<ExitCode> {
    interrupt.status().map_or(outcome, |status| Ok(status.into()))
}
