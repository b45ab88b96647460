//! The tasks of a stream, as a thread reads them from its input. That thread may wait for a writer that never ends, so
//! it holds nothing that must be dropped.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bstr::BString;
use potluck_bag::Sources;
use potluck_client::Stdin;
use potluck_proto::limits;

use super::blocks::{Cutter, PartedFile};
use super::lines;
use super::options::FeedOptions;
use crate::job::arguments::{ListFile, SourceOptions, Words};
use crate::job::stdin;

/// Of stdin or arguments in one batch, unless one task has more. As much again may wait for its turn.
const BATCH_BYTES: u64 = 8 << 20;
/// The file that holds a block for `--cat`. A descriptor's name is the same in every kind of quotes.
const BLOCK_FILE: &str = "/dev/fd/9";
pub const SAVE_BLOCK: &str =
    r#"cat > "$TMPDIR/block" || exit; exec 9< "$TMPDIR/block" < /dev/null; rm "$TMPDIR/block";"#;

pub enum Item {
    /// The names of the columns.
    Header(Vec<BString>),
    /// Its arguments, and its stdin.
    Task(Vec<BString>, Option<Stdin>),
}

impl Item {
    fn bytes(&self) -> u64 {
        let Self::Task(cells, stdin) = self else { return 0 };
        cells.iter().map(|cell| cell.len() as u64).sum::<u64>() + stdin.as_ref().map_or(0, Stdin::size)
    }
}

/// Where a stream's tasks come from.
pub enum Input {
    Lines(ListFile, Box<SourceOptions>),
    /// Each with the argument that its tasks have.
    Blocks(Cutter, BString),
    Parts(Cutter, BString, Vec<PartedFile>),
    /// The blocks, dealt out to that many tasks.
    Dealt(Cutter, BString, u32),
    /// All of it for each of these tasks. With no file, it is stdin.
    Whole(Option<PartedFile>, Sources),
}

impl Input {
    pub fn of_lines(words: &Words, options: &SourceOptions) -> anyhow::Result<Self> {
        let path = match words.files().as_deref() {
            Some([]) => "-".as_ref(),
            Some(&[path]) => path,
            _ => bail!(
                "--stream takes one list, from stdin or a file; leave out the other sources, or --stream"
            ),
        };
        Ok(Self::Lines(ListFile::open(path)?, options.clone().into()))
    }

    /// `tasks` are those of `--tee`.
    pub fn of_blocks(
        files: &[&std::ffi::OsStr],
        tasks: Sources,
        (feed, sources): (&FeedOptions, &SourceOptions),
        slots: u32,
    ) -> anyhow::Result<Self> {
        let mut files =
            files.iter().map(|path| PartedFile::open(path)).collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(!feed.pipepart || !files.is_empty(), "--pipepart needs a file; name it with -a FILE");
        ensure!(
            feed.pipepart || !stdin::is_terminal(),
            "--pipe reads stdin, which is a terminal; pipe the data in, or add < FILE"
        );
        let argument = BString::from(if feed.cat {
            BLOCK_FILE
        } else if feed.fifo {
            "/dev/stdin"
        } else {
            ""
        });
        if feed.tee {
            ensure!(files.len() <= 1, "--tee takes one input");
            return Ok(Self::Whole(files.pop(), tasks));
        } else if sources.once {
            return Ok(Self::Whole(
                None,
                potluck_bag::List::default().with_rows([vec![argument]].into_iter())?.into(),
            ));
        }
        let cutter = Cutter::new(feed, sources, slots)?;
        Ok(match () {
            _ if feed.pipepart => Self::Parts(cutter, argument, files),
            _ if feed.round_robin => Self::Dealt(cutter, argument, slots),
            _ => Self::Blocks(cutter, argument),
        })
    }

    fn read(self, mut take: impl FnMut(Item) -> bool) -> anyhow::Result<()> {
        let block = |argument: &BString, stdin| Item::Task(vec![argument.clone()], Some(stdin));
        match self {
            Self::Lines(file, options) => lines::read(file, &options, take)?,
            Self::Blocks(cutter, argument) => {
                cutter.cut_stream(io::stdin().lock(), |header, bytes| {
                    Ok(take(block(&argument, [header, bytes].concat().into())))
                })?;
            }
            Self::Parts(cutter, argument, files) => {
                for file in files {
                    let cut = cutter.cut_file(&file.file, |stdin| take(block(&argument, stdin)));
                    cut.with_context(|| format!("cannot read {}", file.name))?;
                }
            }
            Self::Dealt(cutter, argument, tasks) => {
                let (mut spools, mut turns) = (Vec::new(), (0..tasks as usize).cycle());
                cutter.cut_stream(io::stdin().lock(), |header, bytes| {
                    let turn = turns.next().unwrap_or(0);
                    if turn == spools.len() {
                        spools.push(spool(&mut &header[..])?);
                    }
                    spools[turn].write_all(bytes).with_context(cannot_spool).map(|()| true)
                })?;
                for spool in spools {
                    take(block(&argument, all_of(spool.into())?));
                }
            }
            Self::Whole(file, tasks) => {
                let whole = all_of(
                    file.map_or_else(|| spool(&mut io::stdin().lock()).map(Arc::new), |it| Ok(it.file))?,
                )?;
                let mut items =
                    (1..=tasks.task_count()).map(|task| Item::Task(tasks.cells(task), Some(whole.clone())));
                items.all(take);
            }
        }
        Ok(())
    }
}

fn cannot_spool() -> String {
    format!(
        "cannot hold the input in {}; set TMPDIR to a folder that has room",
        std::env::temp_dir().display()
    )
}

fn spool(content: &mut impl io::Read) -> anyhow::Result<File> {
    tempfile::tempfile()
        .and_then(|mut file| io::copy(content, &mut file).map(|_| file))
        .with_context(cannot_spool)
}

fn all_of(file: Arc<File>) -> io::Result<Stdin> {
    let size = (&*file).seek(io::SeekFrom::End(0))?;
    Ok(Stdin::default().then(file, 0..size))
}

pub struct Supply {
    items: Receiver<anyhow::Result<Item>>,
    /// The bytes that have been taken, for the reader to know how far ahead it is.
    taken: mpsc::Sender<u64>,
    files: Vec<PartedFile>,
    /// It is reported after the tasks that came before it.
    fault: Option<anyhow::Error>,
}

impl Supply {
    pub fn start(input: Input) -> Self {
        let files = match &input {
            Input::Parts(.., files) => files.clone(),
            Input::Whole(file, _) => Vec::from_iter(file.clone()),
            _ => Vec::new(),
        };
        let ((sender, items), (taken, receipts)) =
            (mpsc::sync_channel(limits::TASKS_PER_BATCH), mpsc::channel());
        std::thread::spawn(move || {
            let mut ahead = 0;
            let read = input.read(|item| {
                ahead += item.bytes();
                let is_wanted = sender.send(Ok(item)).is_ok();
                ahead -= receipts.try_iter().sum::<u64>();
                while ahead >= BATCH_BYTES
                    && let Ok(bytes) = receipts.recv()
                {
                    ahead -= bytes;
                }
                is_wanted
            });
            read.err().map(|fault| sender.send(Err(fault)));
        });
        Self { items, taken, files, fault: None }
    }

    /// What has arrived, up to `most`, after waiting that long for the first. Nothing at the end.
    pub fn next_batch(&mut self, most: usize, patience: Duration) -> anyhow::Result<Option<Vec<Item>>> {
        self.fault.take().map_or(Ok(()), Err)?;
        let first = match self.items.recv_timeout(patience) {
            Ok(first) => first?,
            Err(RecvTimeoutError::Timeout) => return Ok(Some(Vec::new())),
            Err(RecvTimeoutError::Disconnected) => {
                return self.files.iter().try_for_each(PartedFile::check_unchanged).map(|()| None);
            }
        };
        let (mut bytes, mut batch) = (first.bytes(), vec![first]);
        while batch.len() < most.min(limits::TASKS_PER_BATCH) && bytes < BATCH_BYTES {
            match self.items.try_recv() {
                Ok(Ok(item)) => {
                    bytes += item.bytes();
                    batch.push(item);
                }
                other => {
                    self.fault = other.ok().and_then(Result::err);
                    break;
                }
            }
        }
        // The reader may have ended.
        let _ = self.taken.send(bytes);
        Ok(Some(batch))
    }
}
