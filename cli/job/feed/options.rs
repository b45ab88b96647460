//! The options of a job whose tasks come as its input arrives.

use std::ffi::OsString;

use clap::{ArgGroup, Args};

#[derive(Args, Clone)]
#[command(next_help_heading = "Streams")]
#[command(group(ArgGroup::new("fed").args(["stream", "pipe", "pipepart"])))]
#[command(group(ArgGroup::new("piped").args(["pipe", "pipepart"])))]
pub struct FeedOptions {
    /// Start tasks as the lines of stdin, or of one file, arrive
    #[arg(long, conflicts_with_all = ["once", "array", "shuf", "many", "many_in_context", "xargs"])]
    pub stream: bool,

    /// Split stdin into blocks of whole records, and give each to one task as its stdin
    #[arg(long, alias = "spreadstdin")]
    pub pipe: bool,

    /// The same for the files of -a or ::::, which are not read in order
    #[arg(long, alias = "pipe-part", conflicts_with_all = ["once", "max_args", "max_replace_args", "max_lines", "csv"])]
    pub pipepart: bool,

    /// The size of a block, such as 10M. With --pipepart, -2 makes two for each of -j [default: 1M]
    #[arg(long, aliases = ["block-size", "blocksize"], value_name = "SIZE", requires = "piped")]
    #[arg(allow_hyphen_values = true, value_parser = parse_block)]
    pub block: Option<i64>,

    /// A record begins with this text
    #[arg(long, value_name = "TEXT", requires = "piped", allow_hyphen_values = true)]
    pub recstart: Option<OsString>,

    /// A record ends with this text [default: \n, unless there is --recstart]
    #[arg(long, value_name = "TEXT", requires = "piped", allow_hyphen_values = true)]
    pub recend: Option<OsString>,

    /// Those two are regular expressions
    #[arg(long, alias = "regex", requires = "piped")]
    pub regexp: bool,

    /// Take them out of the blocks
    #[arg(long, aliases = ["rrs", "removerecsep"], requires = "pipe", conflicts_with = "pipepart")]
    pub remove_rec_sep: bool,

    /// Deal the blocks out to -j tasks, which start once all has been read
    #[arg(long, aliases = ["roundrobin", "round"], requires = "pipe", conflicts_with_all = ["once", "tee", "pipepart"])]
    pub round_robin: bool,

    /// Give all the input to each task of the ::: lists
    #[arg(long, requires = "piped", conflicts_with_all = ["once", "cat", "fifo"])]
    pub tee: bool,

    /// {} is a file that holds the block
    #[arg(long, requires = "piped", conflicts_with_all = ["fifo", "quote"])]
    pub cat: bool,

    /// {} is a pipe that gives the block
    #[arg(long, requires = "piped")]
    pub fifo: bool,
}

impl FeedOptions {
    pub fn is_piped(&self) -> bool {
        self.pipe || self.pipepart
    }
}

/// As in GNU parallel, `K` is 1024 and `k` is 1000.
fn parse_block(text: &str) -> Result<i64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let letter = unit.strip_suffix('i').map_or_else(|| unit.into(), str::to_uppercase);
    let power = ["", "K", "M", "G", "T"].iter().position(|known| known.eq_ignore_ascii_case(&letter));
    let base: f64 = if letter.chars().all(char::is_uppercase) { 1024.0 } else { 1000.0 };
    let bytes = number
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * base.powi(power as i32)) as i64);
    bytes.filter(|bytes| *bytes != 0).ok_or("write a size such as 100k or 10M")
}
