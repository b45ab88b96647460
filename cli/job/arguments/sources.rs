//! Splits the words after the options into a command and its argument sources, and reads those.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::{Array, Blanks, Draft, Layout, Lines, List, ListError, Pairing, Source};
use potluck_proto::limits;

use super::grouping::continue_lines;
use super::options::SourceOptions;
use crate::job::stdin;
use crate::output;

/// A list that takes longer may have no end.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Arguments {
    /// With only its command and arguments filled in.
    pub draft: Draft,
    /// The columns that a file names, in whatever letter case it was saved.
    pub saved_columns: Vec<usize>,
}

/// The words after the options.
pub struct Words<'a> {
    pub command: Vec<BString>,
    /// Each with whether it is linked to the one before. Those of `-a` come first.
    pub sources: Vec<(Named<'a>, bool)>,
}

pub enum Named<'a> {
    Arguments(&'a [OsString]),
    File(&'a OsStr),
}

impl<'a> Words<'a> {
    pub fn split(words: &'a [OsString], options: &'a SourceOptions) -> anyhow::Result<Self> {
        // Whether it begins files, and whether those are linked.
        let separator = |word: &OsString| {
            let kinds = [(&options.arg_file_sep, true), (&options.arg_sep, false)];
            kinds.into_iter().find_map(|(separator, are_files)| {
                match word.as_bytes().strip_prefix(separator.as_bytes())? {
                    b"" => Some((are_files, false)),
                    b"+" => Some((are_files, true)),
                    _ => None,
                }
            })
        };
        let (command, rest) =
            words.split_at(words.iter().position(|word| separator(word).is_some()).unwrap_or(words.len()));
        let mut sources = Vec::from_iter(options.arg_file.iter().map(|file| (Named::File(file), false)));
        for group in rest.chunk_by(|_, next| separator(next).is_none()) {
            let ((are_files, linked), items) = (separator(&group[0]).unwrap_or_default(), &group[1..]);
            if are_files {
                ensure!(!items.is_empty(), "name a file of arguments after {}", options.arg_file_sep);
                sources.extend(items.iter().map(|file| (Named::File(file), linked)));
            } else {
                sources.push((Named::Arguments(items), linked));
            }
        }
        Ok(Self { command: command.iter().map(|word| word.as_bytes().into()).collect(), sources })
    }

    pub fn has_files(&self) -> bool {
        self.sources.iter().any(|(source, _)| matches!(source, Named::File(_)))
    }

    pub fn take_files(&mut self) -> Vec<&'a OsStr> {
        let files = self.sources.extract_if(.., |(source, _)| matches!(source, Named::File(_))).collect();
        Self { command: Vec::new(), sources: files }.files().unwrap_or_default()
    }

    /// Nothing if a source is no file.
    pub fn files(&self) -> Option<Vec<&'a OsStr>> {
        self.sources
            .iter()
            .map(|(source, _)| if let Named::File(path) = source { Some(*path) } else { None })
            .collect()
    }
}

/// A file of arguments, or stdin for `-`.
pub struct ListFile {
    pub name: String,
    pub content: Box<dyn Read + Send>,
}

impl ListFile {
    pub fn open(path: &OsStr) -> anyhow::Result<Self> {
        if path == "-" {
            return Ok(Self { name: "stdin".into(), content: Box::new(io::stdin()) });
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read arguments from {name}"))?;
        Ok(Self { name, content: Box::new(file) })
    }

    fn read_to_end(&mut self) -> Result<Vec<u8>, ListError> {
        let (mut text, (_reading, ended)) = (Vec::new(), mpsc::channel::<()>());
        let name = self.name.clone();
        std::thread::spawn(move || {
            if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                output::notice(format_args!(
                    "no task starts until the list from {name} ends; to start them as its lines arrive, add --stream"
                ));
            }
        });
        match self.content.by_ref().take(limits::ARGUMENT_LIST_BYTES as u64 + 1).read_to_end(&mut text)? {
            ..=limits::ARGUMENT_LIST_BYTES => Ok(text),
            _ => Err(ListError::TooLarge),
        }
    }
}

impl SourceOptions {
    /// Whole rows of a file.
    pub fn parse(&self, text: &[u8], layout: &Layout, has_header: bool) -> Result<Lines, ListError> {
        match self.delimiter().filter(|delimiter| delimiter != "\0") {
            Some(delimiter) => match text.find_byte(0) {
                Some(at) => Err(ListError::Nul(text[..at].find_iter(&delimiter).count() + 1)),
                None => Lines::read(&text.replace(delimiter, "\0")[..], layout, has_header),
            },
            None => Lines::read(text, layout, has_header),
        }
    }
}

/// `reads_stdin` is false where stdin is the tasks' own.
pub fn read(
    words: Words,
    options: &SourceOptions,
    ranks: Option<u32>,
    reads_stdin: bool,
) -> anyhow::Result<Arguments> {
    let layout = options.layout();
    if layout.splits_words() {
        output::notice(
            "warning: --colsep also matches no text at all, so it splits between letters; write + for a *, and \\| for a |",
        );
    }
    let draft = Draft { command: words.command, ..Draft::default() };
    let mut reader = Reader {
        arguments: Arguments { draft, saved_columns: Vec::new() },
        options,
        layout,
        sources: Vec::new(),
    };

    if let Some(array) = &options.array {
        reader.arguments.draft.columns.extend(options.header.as_ref().map(|_| BString::default()));
        reader.sources.push(Given { rows: Rows::Array(array.clone()), pairing: Pairing::Crossed });
    }
    for (source, linked) in words.sources {
        match source {
            Named::File(path) => reader.add_file(path, linked)?,
            Named::Arguments(items) => {
                let list = List::of(items.iter().map(|item| item.as_bytes()), &reader.layout);
                reader.add(
                    list.context("cannot use the arguments after :::")?.into(),
                    ":::".into(),
                    linked,
                )?;
            }
        }
    }
    if !reader.sources.is_empty() {
        ensure!(
            ranks.is_none(),
            "--ranks runs one command, and takes no ::: list; each rank has $POTLUCK_RANK"
        );
        ensure!(!options.once, "--once takes no arguments; leave out either it or the ::: list");
    } else if reads_stdin && !options.once && ranks.is_none() && !stdin::is_no_list() {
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
    reader.finish()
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
        let mut file = ListFile::open(path)?;
        let lines = file
            .read_to_end()
            .and_then(|text| self.options.parse(&text, &self.layout, self.options.header.is_some()));
        let name = file.name;
        let mut lines = lines.with_context(|| format!("cannot read arguments from {name}"))?;
        if self.options.skip_first_line {
            lines.take_header();
        }
        if self.options.max_lines.is_some() {
            lines = continue_lines(&lines.list)?.into();
        }
        if lines.are_all_blank() {
            output::notice(format_args!("warning: {name} has only blank lines, and those make no tasks"));
        }
        let keeps_spaces = !self.options.minds_spaces() && !self.arguments.draft.command.is_empty();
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
        self.add(lines, name, linked)?;
        self.arguments.saved_columns.extend(before..self.arguments.draft.columns.len());
        Ok(())
    }

    fn add(&mut self, mut lines: Lines, name: String, linked: bool) -> anyhow::Result<()> {
        if self.options.header.is_some() {
            self.arguments.draft.columns.extend(lines.take_header());
        }
        let rows = lines.list.len();
        lines.list = self.options.tidy(std::mem::take(&mut lines.list))?.0;
        if lines.list.len() < rows {
            // Its blank lines are no longer where they were.
            lines = lines.list.into();
        }
        let pairing = match linked {
            true => Pairing::Shortest,
            false if self.options.link => Pairing::Longest,
            false => Pairing::Crossed,
        };
        self.sources.push(Given { rows: Rows::Lines { lines, name }, pairing });
        Ok(())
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
