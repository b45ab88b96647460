//! Splits the words after the options into a command and its argument sources, and reads those.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::{Draft, Layout, List, Pairing, Source};

use super::options::SourceOptions;
use crate::output;

/// A draft with only its command and arguments filled in.
pub fn read(words: &[OsString], options: &SourceOptions, ranks: Option<u32>) -> anyhow::Result<Draft> {
    let is_separator = |word: &OsString| matches!(word.as_bytes(), b":::" | b":::+" | b"::::" | b"::::+");
    let (command, rest) = words.split_at(words.iter().position(is_separator).unwrap_or(words.len()));
    let command = command.iter().map(|word| word.as_bytes().into()).collect();
    let layout = Layout {
        delimiter: options.null.then_some(0),
        column_separator: options.colsep.clone(),
        csv: options.csv,
    };
    let mut reader =
        Reader { draft: Draft { command, ..Draft::default() }, options, layout, last_rows: None };

    if let Some(array) = &options.array {
        reader.add(Source::Array(array.clone()), false);
    }
    for file in &options.arg_file {
        reader.add_file(file, false)?;
    }
    for group in rest.chunk_by(|_, next| !is_separator(next)) {
        let (separator, items) = (group[0].as_bytes(), &group[1..]);
        let linked = separator.ends_with(b"+");
        if separator.starts_with(b"::::") {
            ensure!(!items.is_empty(), "name a file of arguments after ::::");
            items.iter().try_for_each(|file| reader.add_file(file, linked))?;
        } else {
            let list = List::of(items.iter().map(|item| item.as_bytes()), &reader.layout);
            reader.add(Source::List(list.context("cannot use the arguments after :::")?), linked);
        }
    }
    if !reader.draft.sources.is_empty() {
        ensure!(
            ranks.is_none(),
            "--ranks runs one command, and takes no ::: list; each rank has $POTLUCK_RANK"
        );
        ensure!(!options.once, "--once takes no arguments; leave out either it or the ::: list");
    } else if !options.once && ranks.is_none() && !stdin_is_no_list() {
        reader.add_file("-".as_ref(), false)?;
    } else if reader.draft.command.is_empty() {
        bail!("there is nothing to run; give a command, as in `potluck run gzip ::: *.txt`");
    } else if let Some(ranks) = ranks {
        // `{}` is the rank.
        reader.draft.sources.push(Source::Array(format!("0-{}", ranks - 1).parse()?), Pairing::Crossed);
        return Ok(Draft { no_arguments: true, ..reader.draft });
    }
    batch(reader.draft, options)
}

fn stdin_is_no_list() -> bool {
    let device = |stat: rustix::fs::Stat| (stat.st_mode, stat.st_rdev);
    io::stdin().is_terminal()
        || rustix::fs::fstat(io::stdin()).map(device) == rustix::fs::stat("/dev/null").map(device)
}

fn batch(mut draft: Draft, options: &SourceOptions) -> anyhow::Result<Draft> {
    match options.max_args.or(options.max_replace_args) {
        Some(0) => draft.no_arguments = true,
        Some(size @ 2..) if !draft.sources.is_empty() => {
            // GNU parallel would repeat such a word for each argument.
            let is_joined = |word: &[u8]| {
                ["{}", "{.}", "{/}", "{//}", "{/.}"]
                    .iter()
                    .any(|all| word.contains_str(all) && word != all.as_bytes())
            };
            let mut words = draft.command.iter().flat_map(|word| word.split(|byte| b" ;|&".contains(byte)));
            if let Some(word) = words.find(|word| is_joined(word)).filter(|_| options.max_args.is_none()) {
                bail!("with -N, say which argument {} means, by its number, as in {{1}}", word.as_bstr());
            }
            draft.sources = draft.sources.in_batches(size.into()).context("cannot group the arguments")?;
        }
        _ => {}
    }
    Ok(draft)
}

struct Reader<'a> {
    draft: Draft,
    options: &'a SourceOptions,
    layout: Layout,
    last_rows: Option<u64>,
}

impl Reader<'_> {
    fn add_file(&mut self, path: &OsStr, linked: bool) -> anyhow::Result<()> {
        let list = if path == "-" {
            List::read(io::stdin().lock(), &self.layout).context("cannot read arguments from stdin")?
        } else {
            let list = File::open(path).map_err(Into::into).and_then(|file| List::read(file, &self.layout));
            list.with_context(|| format!("cannot read arguments from {}", path.display()))?
        };
        if let Some(row) =
            list.first_padded_row().filter(|_| !self.options.null && !self.draft.command.is_empty())
        {
            let source = if path == "-" { "stdin".as_ref() } else { path }.display();
            output::notice(format_args!(
                "warning: row {row} of {source} has spaces around a value, and they are kept"
            ));
        }
        self.add(Source::List(list), linked);
        Ok(())
    }

    fn add(&mut self, mut source: Source, linked: bool) {
        if self.options.header.is_some() {
            self.draft.columns.extend(match &mut source {
                Source::List(list) => list.take_header(),
                Source::Array(_) => vec![BString::default()],
            });
        }
        let rows = source.rows();
        if let Some(before) = self.last_rows.replace(rows).filter(|before| linked && *before != rows) {
            let used = before.min(rows);
            output::notice(format_args!(
                "warning: linked lists have {before} and {rows} rows, so only {used} are used"
            ));
        }
        let link = match linked {
            true => Pairing::Shortest,
            false if self.options.link => Pairing::Longest,
            false => Pairing::Crossed,
        };
        self.draft.sources.push(source, link);
    }
}
