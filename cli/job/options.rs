//! The options of `run` and `submit`.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, value_parser};
use potluck_proto::units::{parse_duration, parse_size};
use potluck_proto::{Amounts, Favours, GPUS, JobId, JobTerms, Requirement, limits};

use super::arguments::{SourceOptions, StringOptions};
use super::feed::FeedOptions;
use super::halt::HaltOption;

#[derive(Args)]
pub struct JobOptions {
    /// The command, then its sources. Options end at its first word
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub words: Vec<OsString>,

    /// What `potluck jobs` calls the job [default: its command]
    #[arg(long)]
    pub name: Option<String>,

    /// Start once these jobs have succeeded, and see their outputs as files in this folder
    #[arg(long, value_name = "JOB", value_delimiter = ',', conflicts_with = "fed")]
    pub after: Vec<JobId>,

    /// Start each task once that job's task of its number has succeeded, with its outputs. With no source, take that job's
    #[arg(long, value_name = "JOB", conflicts_with_all = ["fed", "ranks", "resume", "resume_failed"])]
    pub after_each: Option<JobId>,

    /// Reuse a task's earlier result while its command, its variables and all that it read are unchanged
    #[arg(long, conflicts_with = "ranks")]
    pub cache: bool,

    /// Print each task's command, tell what would travel, and run nothing
    #[arg(long, aliases = ["dryrun", "dr"])]
    pub dry_run: bool,

    /// Take each word of the command as it is, not as shell text
    #[arg(short, long)]
    pub quote: bool,

    /// Options of GNU parallel that ask for what Potluck does anyway.
    #[arg(long, hide = true, aliases = ["no-notice", "gnu", "bar", "progress", "eta", "group", "willcite", "nn", "nonotice", "plain", "silent", "compress", "exit"], short = 'x')]
    will_cite: bool,

    #[command(flatten)]
    pub sources: SourceOptions,

    #[command(flatten)]
    pub strings: StringOptions,

    #[command(flatten)]
    pub feed: FeedOptions,

    #[command(flatten)]
    pub files: FileOptions,

    #[command(flatten)]
    pub terms: TermOptions,
    #[command(flatten)]
    pub checkpoints: CheckpointOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Long tasks")]
pub struct CheckpointOptions {
    /// Pass this folder from an interrupted attempt to the next. The task first gets SIGTERM. Takes replacement strings
    #[arg(long, value_name = "DIR", conflicts_with_all = ["cache", "ranks", "replicas"])]
    pub checkpoint: Option<OsString>,
    /// How long a task has to save after SIGTERM. Its host may allow less [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "checkpoint")]
    pub grace: Option<Duration>,
    /// How often the folder is also copied while the task runs [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "checkpoint")]
    pub checkpoint_every: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Files and environment")]
pub struct FileOptions {
    /// Send files that the command does not name. Takes replacement strings
    #[arg(long = "in", value_name = "GLOB")]
    pub inputs: Vec<OsString>,

    /// Bring these files back, in place of any here. Takes replacement strings
    #[arg(long = "out", value_name = "GLOB")]
    pub outputs: Vec<OsString>,

    /// Let this job's hosts see the folder and your software, as `potluck share` does for all
    #[arg(long, overrides_with = "no_share")]
    pub share: bool,

    /// Send only the files that the command names, even in a shared project
    #[arg(long)]
    pub no_share: bool,

    /// Set a variable, or pass on yours. `_` passes on all that --record-env did not see, less secrets
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,

    /// Note which variables this shell has, for `--env _`, and run nothing
    #[arg(long, alias = "recordenv", conflicts_with = "words")]
    pub record_env: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Needs and limits")]
pub struct TermOptions {
    /// CPUs for one task
    #[arg(long, value_name = "N", default_value = "1")]
    cpus: NonZeroU32,

    /// Memory for one task, such as 512M or 2GiB [default: what is spare]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,

    /// Disk space for one task [default: what is spare]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk: Option<u64>,

    /// End a task that runs longer, such as 90s or 1h30m
    #[arg(long, visible_alias = "timeout", value_name = "DURATION", value_parser = parse_limit)]
    time: Option<Duration>,

    /// GPUs for one task
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,

    /// Another counted thing that a task holds, such as matlab=1
    #[arg(long, value_name = "NAME=N", value_parser = parse_counted)]
    uses: Vec<(String, u32)>,

    /// Run only on nodes that match, such as 'memory >= 16GiB && arch = arm64'
    #[arg(long, value_name = "EXPR")]
    require: Option<Requirement>,

    /// Run only on nodes where this command succeeds
    #[arg(long, value_name = "COMMAND", value_parser = crate::node::find::parse_probe)]
    probe: Option<String>,

    /// Run only on this node
    #[arg(long)]
    local: bool,

    /// Tasks need the network, so run only where it is allowed
    #[arg(long)]
    network: bool,

    /// Run at most N tasks at once; 0 is no limit
    #[arg(short, long, short_alias = 'P', aliases = ["max-procs", "maxprocs"], value_name = "N")]
    #[arg(value_parser = parse_jobs, allow_hyphen_values = true)]
    jobs: Option<u32>,

    /// Leave at least this long between the starts of two tasks, such as 0.5 or 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["ranks", "replicas"])]
    pub delay: Option<Duration>,

    /// Give a failing task N attempts in all
    #[arg(long, value_name = "N", default_value = "1")]
    retries: NonZeroU32,

    /// Stop early: now,fail=1 or soon,fail=10% or now,success=1
    #[arg(long, aliases = ["halt-on-error", "haltonerror"], value_name = "WHEN", default_value = "never")]
    pub halt: HaltOption,

    /// Never run a second copy of a slow task, as it has side effects
    #[arg(long)]
    no_copies: bool,

    /// Run the command as N processes that start together, as for MPI
    #[arg(
        long,
        value_name = "N",
        value_parser = value_parser!(u32).range(1..=i64::from(limits::RANKS)),
        conflicts_with_all = ["array", "arg_file", "jobs", "halt", "deadline", "agree", "fed"]
    )]
    pub ranks: Option<u32>,

    /// Run each task, or each rank but the first, on R different nodes
    #[arg(
        long,
        value_name = "R",
        value_parser = value_parser!(u32).range(1..=i64::from(limits::REPLICAS)),
        conflicts_with_all = ["local", "no_copies"]
    )]
    replicas: Option<u32>,

    /// Fail a task unless all its replicas give the same stdout and files
    #[arg(long, requires = "replicas")]
    agree: bool,

    /// Order among this node's jobs; higher goes first
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    priority: i32,

    /// The most to pay for a core-second
    #[arg(long, value_name = "FAVOURS", allow_negative_numbers = true)]
    max_price: Option<Favours>,

    /// The most to pay for the whole job
    #[arg(long, value_name = "FAVOURS", allow_negative_numbers = true)]
    budget: Option<Favours>,

    /// Buy dearer slots if that is what it takes to end within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_limit)]
    deadline: Option<Duration>,
}

/// What is done with results as they come. That takes a `run` to watch them.
#[derive(Args, Clone)]
#[command(next_help_heading = "Results (run only)")]
pub struct RunOptions {
    /// Print output in task order
    #[arg(short, long, alias = "keeporder")]
    pub keep_order: bool,

    /// Print whole lines while tasks run
    #[arg(long, visible_alias = "lb", aliases = ["linebuffer", "line-buffered", "linebuffered"])]
    pub line_buffer: bool,

    /// The same
    #[arg(short, long)]
    pub ungroup: bool,

    /// Print each task's command on stderr, before its output
    #[arg(short = 't', long)]
    pub verbose: bool,

    /// The same on stdout
    #[arg(short = 'v')]
    pub echo_commands: bool,

    /// Save each task's stdout in a temporary file, and print that file's name
    #[arg(long = "files", aliases = ["output-as-files", "outputasfiles"], conflicts_with_all = ["results", "line_buffer", "ungroup"])]
    pub to_files: bool,

    /// Where --files saves [default: $TMPDIR]
    #[arg(long, alias = "tempdir", value_name = "DIR")]
    pub tmpdir: Option<PathBuf>,

    /// Begin each line with the task's arguments and a tab
    #[arg(long)]
    pub tag: bool,

    /// The same, with this text. Takes replacement strings, \t, \n and \033
    #[arg(long, alias = "tag-string", value_name = "TEXT", value_parser = OsStringValueParser::new().map(unescape))]
    pub tagstring: Option<OsString>,

    /// Write a line for each finished task, in GNU parallel's format
    #[arg(long, alias = "jl", value_name = "FILE")]
    pub joblog: Option<PathBuf>,

    /// Skip the tasks that are in the joblog
    #[arg(long, requires = "joblog", conflicts_with = "fed")]
    pub resume: bool,

    /// Skip the tasks that succeeded in the joblog
    #[arg(long, alias = "resumefailed", requires = "joblog", conflicts_with = "fed")]
    pub resume_failed: bool,

    /// Save each task's stdout and stderr under this folder, in place of printing them. In a shared project, a name that
    /// ends in .csv or .tsv is one table
    #[arg(long, aliases = ["result", "res"], value_name = "DIR", allow_hyphen_values = true)]
    pub results: Option<OsString>,
}

impl RunOptions {
    /// The texts that take replacement strings.
    pub fn templates(&self) -> Vec<&[u8]> {
        self.tagstring.iter().chain(&self.results).map(|text| text.as_bytes()).collect()
    }

    /// `logs` is always in task order, so `-k` is not one.
    pub fn first_needing_a_watcher(&self) -> Option<&'static str> {
        let given = [
            ("--tag", self.tag),
            ("--tagstring", self.tagstring.is_some()),
            ("--joblog", self.joblog.is_some()),
            ("--results", self.results.is_some()),
            ("--line-buffer", self.line_buffer),
            ("--ungroup", self.ungroup),
            ("--verbose", self.verbose),
            ("-v", self.echo_commands),
            ("--files", self.to_files),
        ];
        given.into_iter().find_map(|(option, given)| given.then_some(option))
    }
}

impl TermOptions {
    /// How many tasks GNU parallel would run at once, by which some options divide the work.
    pub fn slots(&self) -> u32 {
        self.jobs.filter(|jobs| *jobs > 0).unwrap_or_else(own_cpus)
    }

    /// A `--halt` may be a share of the job, so it is set once the tasks have been counted.
    pub fn terms(&self) -> JobTerms {
        let counted = self.uses.iter().cloned().chain(self.gpus.map(|count| (GPUS.into(), count)));
        JobTerms {
            needs: Amounts {
                cpus: self.cpus.get(),
                memory: self.memory.unwrap_or(0),
                disk: self.disk.unwrap_or(0),
                counted: counted.filter(|(_, count)| *count > 0).collect(),
            },
            time: self.time,
            require: self.require.clone(),
            probe: self.probe.clone(),
            local: self.local,
            network: self.network,
            tries: self.retries.get(),
            at_once: self.jobs.filter(|jobs| *jobs > 0),
            priority: self.priority,
            max_price: self.max_price,
            budget: self.budget,
            deadline: self.deadline,
            copies: !self.no_copies,
            halt: None,
            ranks: self.ranks,
            replicas: self.replicas.unwrap_or(1),
            agree: self.agree,
        }
    }
}

/// The escapes that GNU parallel knows. Any other backslash is text.
pub fn unescape(text: OsString) -> OsString {
    let (mut plain, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = match *rest {
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4)
            }
            [b'\\', digit @ b'0'..=b'7', ..] => (digit & 7, 2),
            _ => (first, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(plain)
}

fn parse_limit(text: &str) -> anyhow::Result<Duration> {
    anyhow::ensure!(
        !text.ends_with('%'),
        "potluck lacks GNU parallel's limits in percent; give a time, such as 90s"
    );
    let limit = parse_duration(text)?;
    anyhow::ensure!(!limit.is_zero(), "nothing can run in no time; leave the option out for no limit");
    Ok(limit)
}

fn parse_counted(text: &str) -> Result<(String, u32), &'static str> {
    let (name, count) = text.split_once('=').unwrap_or((text, "1"));
    match (name.trim(), count.trim().parse()) {
        ("", _) | (_, Err(_)) => Err("write a name and a count, such as matlab=1"),
        (name, Ok(count)) => Ok((name.into(), count)),
    }
}

fn own_cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u32
}

/// `50%`, `+2` and `-1` count from this machine's CPUs.
fn parse_jobs(text: &str) -> Result<u32, &'static str> {
    let cpus = own_cpus();
    let jobs = match (text.strip_suffix('%'), text.strip_prefix('+')) {
        _ if let Some(fewer) = text.strip_prefix('-') => {
            fewer.parse().map(|fewer| cpus.saturating_sub(fewer).max(1))
        }
        (Some(share), _) => share.parse().map(|share: u32| (share.saturating_mul(cpus) / 100).max(1)),
        (_, Some(more)) => more.parse().map(|more: u32| more.saturating_add(cpus)),
        _ => text.parse(),
    };
    jobs.map_err(|_| "write a count such as 8, or a share of this machine's CPUs such as 50%")
}
