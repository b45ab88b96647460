//! The commands that set up, run, inspect and steer a node.

mod inspect;
mod steer;

use std::process::ExitCode;

use clap::Subcommand;

use crate::Context;

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Show the running node: its addresses, CPUs and neighbours
    #[command(after_help = "Example:\n  until potluck status; do sleep 1; done")]
    Status,

    /// List the peers that this node knows
    #[command(after_help = "Example:\n  potluck peers --json")]
    Peers,

    /// List the live nodes that match a requirement; exit 1 if there are none
    #[command(after_help = "Example:\n  potluck find 'cpus >= 8 && memory >= 16GiB && gpu'")]
    Find(inspect::FindArgs),

    /// Show the favours given to and received from each peer
    #[command(after_help = "A positive balance means that the peer owes this node.\n\n\
        Example:\n  potluck ledger --history")]
    Ledger {
        /// List the trades minute by minute, oldest first
        #[arg(long)]
        history: bool,
    },

    /// Show what is held here, for whom, and until when
    #[command(after_help = "Example:\n  potluck reservations")]
    Reservations,

    /// Take the machine back from guests until `resume`, also across restarts
    #[command(after_help = "Example:\n  potluck pause && make -j8; potluck resume")]
    Pause,

    /// Lend the machine again after `pause`
    #[command(after_help = "Example:\n  potluck resume")]
    Resume,

    /// Apply config.toml to the running node; a bad file changes nothing
    #[command(after_help = "Example:\n  $EDITOR ~/.local/share/potluck/config.toml && potluck reload")]
    Reload,
}

impl NodeCommand {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status => inspect::status(context)?,
            Self::Peers => inspect::peers(context)?,
            Self::Find(args) => return inspect::find(context, args),
            Self::Ledger { history: false } => inspect::ledger(context)?,
            Self::Ledger { history: true } => inspect::ledger_history(context)?,
            Self::Reservations => inspect::reservations(context)?,
            Self::Pause => steer::set_paused(context, true)?,
            Self::Resume => steer::set_paused(context, false)?,
            Self::Reload => steer::reload(context)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
