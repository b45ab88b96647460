//! The `potluck` binary: reads the arguments, runs one command, and turns its end into an exit status.

mod deliveries;
mod demo;
mod job;
mod manual;
mod node;
mod output;
mod project;
mod sim;
mod temporary_node;
mod via;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::{CommandFactory, Parser, Subcommand};
use potluck_client::{Client, ClientError, Node, NodeOptions, TEMPORARY_NODE_COMMAND};
use potluck_resources::launcher;

/// Any error that is not a count of failed tasks.
const ERROR: u8 = 255;
/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;
/// The same for Ctrl-C.
const INTERRUPTED: u8 = 130;

/// A peer-to-peer compute grid: pool machines, barter for them, run bags of tasks.
#[derive(Parser)]
#[command(name = "potluck", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    /// The node's folder [default: ~/.local/share/potluck]
    #[arg(long, global = true, env = "POTLUCK_HOME", value_name = "DIR", help_heading = "Global options")]
    home: Option<std::ffi::OsString>,

    /// Print one JSON value on stdout, and nothing else
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    /// Use this member's node for jobs, by name or id, so that they go on without this machine; `none` for your own
    /// [env: POTLUCK_VIA]
    #[arg(long, global = true, value_name = "NODE", help_heading = "Global options")]
    via: Option<String>,

    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  potluck demo                            See a grid of four nodes at work
  potluck run gzip ::: *.txt              Run a bag of tasks, with or without a grid
  potluck init --closed && potluck node   Start a grid";

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Job(job::JobCommand),
    #[command(flatten)]
    Project(project::ProjectCommand),
    #[command(flatten)]
    Node(node::NodeCommand),

    /// Run a real bag of tasks on four real nodes on this machine, and clean up
    #[command(after_help = "It leaves your own node and its home alone.\n\nExample:\n  potluck demo")]
    Demo,

    /// Print the script that completes Potluck's commands in a shell
    #[command(after_help = "Example:\n  source <(potluck completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Write a man page for each command to a folder
    #[command(after_help = "Example:\n  potluck man ~/.local/share/man/man1 && man potluck-run")]
    Man { dir: PathBuf },

    /// Run this same engine on a simulated grid of up to thousands of nodes
    Sim(Box<sim::SimArgs>),
}

/// What every command is given.
pub struct Context {
    /// Absolute. It may not exist yet.
    pub home: PathBuf,
    pub json: bool,
    /// As the command line has it.
    pub via: Option<String>,
}

impl Context {
    pub fn connect(&self) -> Result<Client, ClientError> {
        Client::connect(&self.home)
    }

    pub fn node_options(&self) -> NodeOptions {
        Node::options().home(&self.home).on_notice(output::notice)
    }
}

fn main() -> ExitCode {
    // Programs start these, so neither the help nor the completions know them.
    match std::env::args_os().nth(1) {
        Some(first) if first == launcher::SUBCOMMAND => return launcher::serve(),
        Some(first) if first == TEMPORARY_NODE_COMMAND => return exit_status(temporary_node::serve()),
        _ => {}
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { ERROR.into() } else { ExitCode::SUCCESS };
        }
    };
    exit_status(run(cli))
}

fn exit_status(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return CLOSED_PIPE.into();
        }
        output::notice(format_args!("{error:#}"));
        ERROR.into()
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let home = match cli.home.filter(|home| !home.is_empty()) {
        Some(home) => PathBuf::from(home),
        None => potluck_client::default_home().context("you have no home folder; name one with --home")?,
    };
    let home = std::path::absolute(home).context("cannot read the current folder")?;
    let context = Context { home, json: cli.json, via: cli.via };
    anyhow::ensure!(
        context.via.is_none() || matches!(cli.command, Command::Job(_) | Command::Project(_)),
        "--via is only for commands about jobs"
    );
    match cli.command {
        Command::Job(command) => job::execute(command, &context),
        Command::Project(command) => command.run(&context),
        Command::Node(command) => command.run(&context),
        Command::Sim(args) => sim::run(*args, context.json),
        Command::Demo => demo::run(context.json),
        Command::Completions { shell } => {
            manual::completions(Cli::command(), shell).map(|()| ExitCode::SUCCESS)
        }
        Command::Man { dir } => manual::man_pages(Cli::command(), &dir).map(|()| ExitCode::SUCCESS),
    }
}

/// A broken connection to the node is a real error, and so is not counted here.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let local = match cause.downcast_ref() {
            Some(ClientError::Local(error)) => Some(error),
            _ => cause.downcast_ref::<io::Error>(),
        };
        local.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    })
}
