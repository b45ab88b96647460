//! The commands that set up, run, inspect and steer a node.

mod daemon;
mod diagnose;
pub mod find;
mod home;
mod inspect;
mod invite;
mod join;
mod lender;
mod log_filter;
mod members;
mod steer;

use std::process::ExitCode;

use clap::Subcommand;
use potluck_client::members::ListChange;

use crate::Context;

pub use inspect::ledger;

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Start a new grid: make a home with a key, a grid secret and a config.toml
    #[command(after_help = "Example:\n  potluck init --closed --name ada-lab && potluck node")]
    Init {
        /// Admit only those whom an admin invites, with this node as the first admin
        #[arg(long)]
        closed: bool,

        #[command(flatten)]
        home: home::HomeArgs,
    },

    /// Print a token that lets another machine join this grid
    #[command(
        after_help = "Send the token privately. In an open grid it holds the grid secret, and never expires.\n\n\
        Example:\n  potluck invite | ssh lab-b potluck join -"
    )]
    Invite(invite::InviteArgs),

    /// List the members of a closed grid, close a grid, or make an admin
    #[command(after_help = "Example:\n  potluck members")]
    Members {
        #[command(subcommand)]
        command: Option<members::MembersCommand>,
    },

    /// Put a member out of a closed grid, everywhere, and end its guests
    #[command(after_help = "Its key can never be admitted again.\n\nExample:\n  potluck expel lab-b")]
    Expel {
        #[arg(value_name = "NAME_OR_ID")]
        member: String,
    },

    /// Make a home from an invitation, try its contacts, and show what this node will lend
    #[command(after_help = "Example:\n  potluck join - < invitation.txt && potluck node")]
    Join(join::JoinArgs),

    /// Run a node in the foreground, until SIGTERM or Ctrl-C
    #[command(after_help = "POTLUCK_LOG sets what is logged, and SIGHUP reloads config.toml.\n\n\
        Example:\n  POTLUCK_LOG=potluck=debug potluck node --log-format json")]
    Node(daemon::DaemonArgs),

    /// Add this machine's resources to a peer's site
    #[command(after_help = "That peer must list this machine's id under [node] workers.\n\n\
        Example:\n  potluck worker ada-lab:7450")]
    Worker {
        /// The site's peer, as host:port or a multiaddr
        #[arg(value_name = "PEER_ADDRESS", value_parser = daemon::parse_site)]
        site: String,

        #[command(flatten)]
        daemon: daemon::DaemonArgs,
    },

    /// Show the running node: its addresses, CPUs and neighbours
    #[command(after_help = "Example:\n  until potluck status; do sleep 1; done")]
    Status,

    /// List the peers that this node knows
    #[command(after_help = "Example:\n  potluck peers --json")]
    Peers,

    /// List the live nodes that match a requirement; exit 1 if there are none
    #[command(after_help = "Example:\n  potluck find 'cpus >= 8 && memory >= 16GiB && gpu'")]
    Find(find::FindArgs),

    /// Show the favours given to and received from each peer
    #[command(after_help = "A positive balance means that the peer owes this node.\n\n\
        Example:\n  potluck ledger --history")]
    Ledger {
        /// List the trades minute by minute, oldest first
        #[arg(long)]
        history: bool,
        /// List the homes that have handed jobs to this node, and what it has paid for those
        #[arg(long, conflicts_with = "history")]
        clients: bool,
    },

    /// Show what is held here, for whom, and until when
    #[command(after_help = "Example:\n  potluck reservations")]
    Reservations,

    /// List the other members' tasks that run on this machine
    #[command(after_help = "Example:\n  potluck guests --all")]
    Guests {
        /// Also list those that have ended
        #[arg(long)]
        all: bool,
    },

    /// End one guest, or all of a member's; their tasks run elsewhere
    #[command(after_help = "Example:\n  potluck evict 17")]
    Evict {
        /// A guest's id from `potluck guests`, or a member's name or id
        #[arg(value_name = "ID_OR_MEMBER")]
        target: String,
    },

    /// Show or free the files that this node holds for others
    #[command(
        after_help = "Your own jobs' files and the results of --cache are no part of it.\n\nExample:\n  potluck cache"
    )]
    Cache {
        #[command(subcommand)]
        command: Option<lender::CacheCommand>,
    },

    /// Take the machine back from guests until `resume`, also across restarts
    #[command(after_help = "Example:\n  potluck pause && make -j8; potluck resume")]
    Pause,

    /// Lend the machine again after `pause`
    #[command(after_help = "Example:\n  potluck resume")]
    Resume,

    /// Stop the node once its running tasks have ended, and start no more meanwhile
    #[command(after_help = "Example:\n  potluck drain --timeout 30m && sudo reboot")]
    Drain {
        /// Hand back the tasks that still run after this long
        #[arg(long, value_name = "DURATION", value_parser = potluck_proto::units::parse_duration)]
        timeout: Option<std::time::Duration>,
    },

    /// Apply config.toml to the running node; a bad file changes nothing
    #[command(after_help = "Example:\n  $EDITOR ~/.local/share/potluck/config.toml && potluck reload")]
    Reload,

    /// Print the settings in force, and where each came from
    #[command(after_help = "With no node running, they are those that one would start with.\n\n\
        Example:\n  potluck config | grep -v '# default'")]
    Config,

    /// Check the config, contacts, ports, sandbox, disk and clock, and say how to mend each fault
    #[command(after_help = "It exits 1 if it finds a problem. The node need not be running.\n\n\
        Example:\n  potluck doctor")]
    Doctor(diagnose::DoctorArgs),
}

impl NodeCommand {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init { closed, home } => home::init(context, home, closed)?,
            Self::Invite(args) => invite::invite(context, args)?,
            Self::Members { command } => members::run(context, command)?,
            Self::Expel { member } => members::change(context, ListChange::Expel(member))?,
            Self::Guests { all } => lender::guests(context, all)?,
            Self::Evict { target } => lender::evict(context, &target)?,
            Self::Cache { command } => lender::cache(context, command)?,
            Self::Join(args) => join::join(context, args)?,
            Self::Node(args) => return daemon::run(context, args, None),
            Self::Worker { site, daemon } => return daemon::run(context, daemon, Some(site)),
            Self::Status => inspect::status(context)?,
            Self::Peers => inspect::peers(context)?,
            Self::Find(args) => return find::find(context, args),
            Self::Ledger { clients: true, .. } => inspect::clients(context, &context.connect()?.clients()?)?,
            Self::Ledger { history: false, .. } => inspect::ledger(context)?,
            Self::Ledger { history: true, .. } => inspect::ledger_history(context)?,
            Self::Reservations => inspect::reservations(context)?,
            Self::Pause => steer::set_paused(context, true)?,
            Self::Resume => steer::set_paused(context, false)?,
            Self::Drain { timeout } => steer::drain(context, timeout)?,
            Self::Config => diagnose::config(context)?,
            Self::Doctor(args) => return diagnose::doctor(context, args),
            Self::Reload => steer::reload(context)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
