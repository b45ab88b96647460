//! The commands that submit jobs, follow them and bring their results home.

mod advice;
mod arguments;
mod debug;
mod dry_run;
mod environment;
mod feed;
mod follow;
mod halt;
mod inspect;
mod interrupt;
mod joblog;
mod lacking;
mod logs;
mod missed;
mod options;
mod plan;
mod presenter;
mod printer;
mod progress;
mod results;
mod run;
mod stdin;
pub mod steer;
mod submit;
mod summary;
mod tasks;
mod terminal;
mod undelivered;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use potluck_proto::{JobId, TaskNumber};

use crate::Context;
use options::{JobOptions, RunOptions};

#[derive(Subcommand)]
pub enum JobCommand {
    /// Run a command once for each argument, across the grid, and print its output
    #[command(after_help = RUN_HELP, args = lacking::options(), args_override_self = true)]
    #[command(override_usage = "potluck run [OPTIONS] [COMMAND]... [::: ARG...]... [:::: FILE...]...")]
    Run {
        #[command(flatten)]
        job: Box<JobOptions>,
        #[command(flatten)]
        run: Box<RunOptions>,
    },

    /// Hand a job to the running node, and print its id
    #[command(after_help = SUBMIT_HELP, args = lacking::options(), args_override_self = true)]
    #[command(override_usage = "potluck submit [OPTIONS] [COMMAND]... [::: ARG...]... [:::: FILE...]...")]
    Submit {
        #[command(flatten)]
        job: Box<JobOptions>,
        #[command(flatten)]
        run: Box<RunOptions>,
        /// Have your node put files in place as they come, with no `wait`
        #[arg(long)]
        deliver: bool,
    },

    /// Wait for a job to end, and deliver its files to the folder that it was submitted from
    #[command(after_help = "Example:\n  potluck wait \"$(potluck submit gzip ::: *.txt)\"")]
    Wait { job: JobId },

    /// Print the output of a job's finished tasks, in task order
    #[command(after_help = "Examples:\n  potluck logs 7\n  potluck logs 7 42\n  potluck logs --follow 7")]
    Logs {
        job: JobId,
        task: Option<TaskNumber>,
        /// Print output while tasks run, until the end. With no TASK, each line begins with its task's number
        #[arg(short, long)]
        follow: bool,
    },

    /// Copy the files that a job kept to DIR/<task>/
    #[command(after_help = "Example:\n  potluck fetch 7 kept")]
    Fetch {
        job: JobId,
        #[arg(default_value = ".")]
        dir: PathBuf,
    },

    /// List this node's jobs
    #[command(after_help = "Example:\n  potluck jobs --json | jq -r '.[] | select(.state == \"failed\").id'")]
    Jobs,

    /// List a job's tasks: their arguments, where each ran, how it ended, and its earlier attempts
    #[command(after_help = "Example:\n  potluck tasks 7 --state failed")]
    Tasks {
        job: JobId,
        /// Only those in these states
        #[arg(long, value_delimiter = ',', value_parser = ["queued", "running", "succeeded", "failed", "cancelled"])]
        state: Vec<String>,
    },

    /// Open a shell, or run a command, on this machine in what a task saw. What it writes is dropped
    #[command(after_help = "Examples:\n  potluck debug 7 42\n  potluck debug 7 42 ls -l")]
    Debug {
        job: JobId,
        task: TaskNumber,
        #[arg(trailing_var_arg = true)]
        command: Vec<std::ffi::OsString>,
    },

    /// Stop jobs everywhere
    #[command(after_help = "Example:\n  potluck cancel 7 8")]
    Cancel {
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<JobId>,
    },

    /// Run a job's failed and cancelled tasks again
    #[command(after_help = "Example:\n  potluck retry 7 && potluck wait 7")]
    Retry {
        job: JobId,
        /// On the files as they are now, and not as they were submitted
        #[arg(long)]
        fresh: bool,
    },

    /// Remove ended jobs, with their output and kept files
    #[command(after_help = "Example:\n  potluck forget 7 8")]
    Forget {
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<JobId>,
    },

    /// Say what a job waits for, which nodes come nearest to running it, and why tasks were not cached
    #[command(after_help = "Example:\n  potluck why 7")]
    Why { job: JobId },
}

const RUN_HELP: &str = "\
Replacement strings, for the argument d/a.txt:
  {} d/a.txt   {.} d/a   {/} a.txt   {//} d   {/.} a   {#} task number   {%} slot number
  {2}, {2/.}, {-1} or {name} pick one source or column. With none of these, {} is added.

Examples:
  ls *.txt | potluck run gzip
  potluck run 'sort {} > {.}.sorted' ::: *.txt
  potluck run --array 1-1000 --memory 2G --out 'runs/{}.csv' ./simulate --seed {}
  zcat big.gz | potluck run --pipe --block 10M -k grep -c error
  potluck run --cache './fit {} > {.}.model' ::: data/*.csv
  potluck run --gpus 1 python3 train.py --rate {1} --depth {2} ::: 0.1 0.01 ::: 4 8";

const SUBMIT_HELP: &str = "\
It takes the same commands, sources and replacement strings as `potluck run`.

Example:
  job=$(potluck submit --name frames --array 1-240 --out 'frames/{}.png' ./render {})
  potluck wait \"$job\"";

pub fn execute(command: JobCommand, context: &Context) -> anyhow::Result<ExitCode> {
    match command {
        JobCommand::Run { job, .. } | JobCommand::Submit { job, .. } if job.files.record_env => {
            environment::record()?
        }
        JobCommand::Run { job, run } => return run::run(context, &job, &run),
        JobCommand::Wait { job } => return run::wait(context, job),
        JobCommand::Submit { job, run, deliver } => submit::submit(context, &job, &run, deliver)?,
        JobCommand::Logs { job, task, follow } => logs::logs(context, job, task, follow)?,
        JobCommand::Fetch { job, dir } => steer::fetch(context, job, &dir)?,
        JobCommand::Jobs => inspect::jobs(context)?,
        JobCommand::Tasks { job, state } => tasks::list(context, job, &state)?,
        JobCommand::Debug { job, task, command } => return debug::debug(context, job, task, command),
        JobCommand::Why { job } => inspect::why(context, job)?,
        JobCommand::Retry { job, fresh } => steer::retry(context, job, fresh)?,
        JobCommand::Cancel { jobs } => return steer::cancel(context, &jobs),
        JobCommand::Forget { jobs } => return steer::forget(context, &jobs),
    }
    Ok(ExitCode::SUCCESS)
}
