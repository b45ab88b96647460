//! The options that say where a job's arguments come from, and how its command takes them.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;

use bstr::{BString, ByteSlice};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use potluck_bag::{Array, Layout, List, ListError};

use crate::job::options::unescape;

#[derive(Args, Clone)]
#[command(next_help_heading = "Sources")]
pub struct SourceOptions {
    /// Numbers as a source: 1-1000, 0-90:10 or 3,7,20-29
    #[arg(long, value_name = "RANGE")]
    pub array: Option<Array>,

    /// The lines of a file as a source, like `:::: FILE`
    #[arg(short, long, alias = "argfile", value_name = "FILE")]
    pub arg_file: Vec<OsString>,

    /// Run the command once. It leaves stdin unread, or with --pipe gets all of it
    #[arg(long, conflicts_with_all = ["array", "arg_file"])]
    pub once: bool,

    /// Arguments in files and stdin end at a NUL, and are taken exactly
    #[arg(short = '0', long)]
    pub null: bool,

    /// They end at this text instead. Takes \t, \n and \033
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().map(unescape), overrides_with = "null")]
    delimiter: Option<OsString>,

    /// Split each row into the columns {1}, {2}, ... at this regular expression
    #[arg(short = 'C', long, alias = "col-sep", value_name = "REGEX", allow_hyphen_values = true)]
    pub colsep: Option<String>,

    /// Rows are CSV, with quoted cells
    #[arg(long)]
    pub csv: bool,

    /// The first row of each source names its columns, for use as {name}. With --pipe, it begins each block; a number
    /// of lines or a regular expression may then stand for `:`
    #[arg(long, value_name = ":")]
    pub header: Option<String>,

    /// Leave out the first row of each file
    #[arg(long, alias = "skipfirstline")]
    pub skip_first_line: bool,

    /// A list ends at this row
    #[arg(short = 'E', long, short_alias = 'e', value_name = "TEXT")]
    pub eof: Option<OsString>,

    /// Take the spaces off these ends of each argument
    #[arg(long, value_name = "ENDS")]
    trim: Option<Trim>,

    /// Leave out blank arguments, also after ::: and with -0
    #[arg(short = 'r', long, alias = "norunifempty")]
    no_run_if_empty: bool,

    /// Pair the sources row by row; a shorter one starts over
    #[arg(long, alias = "xapply")]
    pub link: bool,

    /// Run the tasks in a random order
    #[arg(long, conflicts_with_all = ["resume", "resume_failed", "after_each"])]
    pub shuf: bool,

    /// Give each task N arguments
    #[arg(short = 'n', long, alias = "maxargs", value_name = "N")]
    pub max_args: Option<u32>,

    /// The same, for use as {1} to {N}. With --pipe, N records
    #[arg(short = 'N', long, alias = "maxreplaceargs", value_name = "N", conflicts_with = "max_args")]
    pub max_replace_args: Option<u32>,

    /// Give each task N lines; one that ends in a space goes on. With --pipe, a record has N lines
    #[arg(short = 'L', long, short_alias = 'l', alias = "maxlines", value_name = "N")]
    pub max_lines: Option<u32>,

    /// Give each task many arguments, sharing them among -j tasks
    #[arg(short = 'm')]
    pub many: bool,

    /// The same, and repeat a word such as pic{}.jpg for each
    #[arg(short = 'X')]
    pub many_in_context: bool,

    /// Give each task as many arguments as fit
    #[arg(long)]
    pub xargs: bool,

    /// With -m, -X or --xargs, keep each command shorter than this [default: 64000]
    #[arg(short = 's', long, alias = "maxchars", value_name = "BYTES")]
    pub max_chars: Option<NonZeroU32>,

    /// Write this for :::
    #[arg(long, alias = "argsep", value_name = "WORD", default_value = ":::", hide_default_value = true)]
    #[arg(allow_hyphen_values = true)]
    pub arg_sep: String,

    /// Write this for ::::
    #[arg(
        long,
        alias = "argfilesep",
        value_name = "WORD",
        default_value = "::::",
        hide_default_value = true
    )]
    #[arg(allow_hyphen_values = true)]
    pub arg_file_sep: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trim {
    N,
    L,
    R,
    #[value(alias = "rl")]
    Lr,
}

#[derive(Args)]
#[command(next_help_heading = "Replacement strings")]
pub struct StringOptions {
    /// Write this for {}, which then is plain text
    #[arg(short = 'I', long, short_alias = 'i', value_name = "TEXT", allow_hyphen_values = true)]
    pub replace: Option<OsString>,

    /// The same for {.}
    #[arg(long, visible_alias = "er", value_name = "TEXT")]
    pub extensionreplace: Option<OsString>,

    /// The same for {/}
    #[arg(long, visible_alias = "bnr", value_name = "TEXT")]
    pub basenamereplace: Option<OsString>,

    /// The same for {//}
    #[arg(long, visible_alias = "dnr", value_name = "TEXT")]
    pub dirnamereplace: Option<OsString>,

    /// The same for {/.}
    #[arg(long, visible_alias = "bner", value_name = "TEXT")]
    pub basenameextensionreplace: Option<OsString>,

    /// The same for {#}
    #[arg(long, value_name = "TEXT")]
    pub seqreplace: Option<OsString>,

    /// The same for {%}
    #[arg(long, value_name = "TEXT")]
    pub slotreplace: Option<OsString>,

    /// Also know {+.}, {..}, {/..}, {##}, {0#}, {:-default}, {%suffix}, {/old/new} and their kin
    #[arg(long)]
    pub plus: bool,

    /// Let TAG stand for what a Perl expression makes of $_. Your own perl runs it
    #[arg(long, value_name = "'TAG PERL'")]
    pub rpl: Vec<OsString>,

    /// Write this text's two halves for {= and =}
    #[arg(long, value_name = "TEXT")]
    pub parens: Option<OsString>,
}

impl SourceOptions {
    /// What ends a row, unless that is any line ending.
    pub fn delimiter(&self) -> Option<BString> {
        let given = self.delimiter.as_ref().map(|text| text.as_bytes()).filter(|text| !text.is_empty());
        given.or(self.null.then_some(b"\0")).map(BString::from)
    }

    /// For rows that end in a NUL if there is a [`Self::delimiter`].
    pub fn layout(&self) -> Layout {
        Layout {
            delimiter: self.delimiter().map(|_| 0),
            column_separator: self.colsep.clone(),
            csv: self.csv,
            untrimmed: self.trim.is_some(),
        }
    }

    /// How many arguments each task gets, if that is a fixed number.
    pub fn per_task(&self) -> Option<u32> {
        self.max_args.or(self.max_replace_args).or(self.max_lines)
    }

    pub fn fills_lines(&self) -> bool {
        self.many || self.many_in_context || self.xargs
    }

    /// Whether a word is repeated for each of a task's arguments.
    pub fn repeats_words(&self) -> bool {
        let is_implied = self.max_replace_args.or(self.max_lines).is_some_and(|count| count > 1);
        self.many_in_context || is_implied && !self.many && !self.xargs
    }

    /// Whether spaces at the end of a value are meant.
    pub fn minds_spaces(&self) -> bool {
        self.trim.is_some() || self.max_lines.is_some() || self.delimiter().is_some()
    }

    /// Applies `--eof`, `-r` and `--trim`. Also tells whether the list has met its `--eof`.
    pub fn tidy(&self, list: List) -> Result<(List, bool), ListError> {
        if self.eof.is_none() && !self.no_run_if_empty && self.trim.is_none() {
            return Ok((list, false));
        }
        let end = self.eof.as_ref().and_then(|eof| list.rows().position(|row| row == [eof.as_bytes()]));
        let rows = list.rows().take(end.unwrap_or(usize::MAX));
        let rows =
            rows.filter(|row| !self.no_run_if_empty || row.iter().any(|cell| !cell.trim_ascii().is_empty()));
        let trim = match self.trim {
            Some(Trim::L) => <[u8]>::trim_ascii_start,
            Some(Trim::R) => <[u8]>::trim_ascii_end,
            Some(Trim::Lr) => <[u8]>::trim_ascii,
            Some(Trim::N) | None => <[u8] as ByteSlice>::as_bytes,
        };
        Ok((list.with_rows(rows.map(|row| Vec::from_iter(row.into_iter().map(trim))))?, end.is_some()))
    }
}
