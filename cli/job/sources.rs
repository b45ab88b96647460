//! Splits the words after the options into a command and its argument sources, and reads those.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::{Array, Blanks, Draft, Layout, Lines, List, Pairing, Source};

use super::options::SourceOptions;
use super::stdin;
use crate::output;

pub struct Arguments {
    /// With only its command and arguments filled in.
    pub draft: Draft,
    /// The columns that a file names, in whatever letter case it was saved.
    pub saved_columns: Vec<usize>,
}

pub fn read(words: &[OsString], options: &SourceOptions, ranks: Option<u32>) -> anyhow::Result<Arguments> {
    let is_separator = |word: &OsString| matches!(word.as_bytes(), b":::" | b":::+" | b"::::" | b"::::+");
    let (command, rest) = words.split_at(words.iter().position(is_separator).unwrap_or(words.len()));
    let command = command.iter().map(|word| word.as_bytes().into()).collect();
    let layout = Layout {
        delimiter: options.null.then_some(0),
        column_separator: options.colsep.clone(),
        csv: options.csv,
    };
    if layout.splits_words() {
        output::notice(
            "warning: --colsep also matches no text at all, so it splits between letters; write + for a *, and \\| for a |",
        );
    }
    let arguments = Arguments { draft: Draft { command, ..Draft::default() }, saved_columns: Vec::new() };
    let mut reader = Reader { arguments, options, layout, sources: Vec::new() };

    if let Some(array) = &options.array {
        reader.arguments.draft.columns.extend(options.header.as_ref().map(|_| BString::default()));
        reader.sources.push(Given { rows: Rows::Array(array.clone()), pairing: Pairing::Crossed });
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
            reader.add(list.context("cannot use the arguments after :::")?.into(), ":::".into(), linked);
        }
    }
    if !reader.sources.is_empty() {
        ensure!(
            ranks.is_none(),
            "--ranks runs one command, and takes no ::: list; each rank has $POTLUCK_RANK"
        );
        ensure!(!options.once, "--once takes no arguments; leave out either it or the ::: list");
    } else if !options.once && ranks.is_none() && !stdin::is_no_list() {
        reader.add_file("-".as_ref(), false)?;
    } else if reader.arguments.draft.command.is_empty() {
        bail!("there is nothing to run; give a command, as in `potluck run gzip ::: *.txt`");
    } else if let Some(ranks) = ranks {
        // `{}` is the rank.
        let draft = &mut reader.arguments.draft;
        draft.sources.push(Source::Array(format!("0-{}", ranks - 1).parse()?), Pairing::Crossed);
        draft.no_arguments = true;
        return Ok(reader.arguments);
    }
    let arguments = reader.finish()?;
    Ok(Arguments { draft: batch(arguments.draft, options)?, ..arguments })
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
    arguments: Arguments,
    options: &'a SourceOptions,
    layout: Layout,
    sources: Vec<Given>,
}

struct Given {
    rows: Rows,
    pairing: Pairing,
}

enum Rows {
    Lines { lines: Lines, name: String },
    Array(Array),
}

impl Reader<'_> {
    fn add_file(&mut self, path: &OsStr, linked: bool) -> anyhow::Result<()> {
        let has_header = self.options.header.is_some();
        let (name, lines) = if path == "-" {
            ("stdin".into(), Lines::read(io::stdin().lock(), &self.layout, has_header))
        } else {
            let file = File::open(path).map_err(Into::into);
            (path.display().to_string(), file.and_then(|file| Lines::read(file, &self.layout, has_header)))
        };
        let lines = lines.with_context(|| format!("cannot read arguments from {name}"))?;
        let keeps_spaces = !self.options.null && !self.arguments.draft.command.is_empty();
        if let Some(row) = lines.list.first_padded_row().filter(|_| keeps_spaces) {
            output::notice(format_args!(
                "warning: row {row} of {name} has spaces around a value, and they are kept"
            ));
        }
        if let Some(rival) = lines.rival_separator {
            output::notice(format_args!(
                "warning: {name} is split at commas, but each row also has a {rival}; say which with --colsep , or --colsep '{rival}'"
            ));
        }
        let before = self.arguments.draft.columns.len();
        self.add(lines, name, linked);
        self.arguments.saved_columns.extend(before..self.arguments.draft.columns.len());
        Ok(())
    }

    fn add(&mut self, mut lines: Lines, name: String, linked: bool) {
        if self.options.header.is_some() {
            self.arguments.draft.columns.extend(lines.take_header());
        }
        let pairing = match linked {
            true => Pairing::Shortest,
            false if self.options.link => Pairing::Longest,
            false => Pairing::Crossed,
        };
        self.sources.push(Given { rows: Rows::Lines { lines, name }, pairing });
    }

    fn finish(mut self) -> anyhow::Result<Arguments> {
        self.sources.chunk_by_mut(|_, next| next.pairing != Pairing::Crossed).try_for_each(align)?;
        let mut last_rows = None;
        for Given { rows, pairing } in self.sources {
            let source = match rows {
                Rows::Lines { lines, .. } => Source::List(lines.list),
                Rows::Array(array) => Source::Array(array),
            };
            let rows = source.rows();
            if let Some(before) =
                last_rows.replace(rows).filter(|it| pairing == Pairing::Shortest && *it != rows)
            {
                let used = before.min(rows);
                output::notice(format_args!(
                    "warning: linked lists have {before} and {rows} rows, so only {used} are used"
                ));
            }
            self.arguments.draft.sources.push(source, pairing);
        }
        Ok(self.arguments)
    }
}

/// Keeps the rows of linked sources together, whatever blank lines they have.
fn align(linked: &mut [Given]) -> anyhow::Result<()> {
    let (mut lists, mut names, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
    for given in linked {
        match &mut given.rows {
            Rows::Lines { lines, name } => {
                lists.push(lines);
                names.push(name);
            }
            Rows::Array(array) => numbers.push(Source::Array(array.clone()).rows()),
        }
    }
    let verdicts = Lines::align(&mut lists, &numbers).context("cannot link the lists")?;
    for (blanks, name) in verdicts.into_iter().zip(names) {
        match blanks {
            Blanks::Harmless => {}
            Blanks::Empty(row) => output::notice(format_args!(
                "warning: row {row} of {name} is blank and its linked row is not, so it gives an empty value"
            )),
            Blanks::Skipped => output::notice(format_args!(
                "the blank lines of {name} are skipped, as the linked lists are equally long without them"
            )),
        }
    }
    Ok(())
}
