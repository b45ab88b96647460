//! Cuts a piped input into the blocks that tasks get, at the places where GNU parallel does.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use anyhow::{Context, ensure};
use bstr::ByteSlice;
use potluck_client::Stdin;
use potluck_proto::limits;
use potluck_proto::units::show_size;
use regex::bytes::Regex;

use super::options::FeedOptions;
use super::records::{self, Records};
use crate::job::arguments::SourceOptions;

const BLOCK_BYTES: i64 = 1 << 20;
const READ_BYTES: usize = 128 << 10;

pub struct Cutter {
    records: Records,
    /// If it is negative, how many blocks a file has for each slot.
    block: i64,
    slots: u32,
    /// How many records a block has.
    count: Option<usize>,
    /// How many lines a record has.
    lines: Option<usize>,
    header: Option<Regex>,
    skips_first_line: bool,
    separators: Option<Regex>,
}

impl Cutter {
    pub fn new(feed: &FeedOptions, sources: &SourceOptions, slots: u32) -> anyhow::Result<Self> {
        let block = feed.block.unwrap_or(BLOCK_BYTES);
        ensure!(
            block > 0 || feed.pipepart,
            "only --pipepart knows the size of its input, and so takes a negative --block"
        );
        ensure!(
            feed.pipepart || block <= limits::RECORD_BYTES as i64,
            "a block of --pipe is held in memory, and can be at most {}; --pipepart has no limit",
            show_size(limits::RECORD_BYTES as u64)
        );
        let header = sources.header.as_deref().map(|header| match header.parse::<u32>() {
            _ if header == ":" => r"\A.*\n".into(),
            Ok(lines) => format!(r"\A(?:.*\n){{{lines}}}"),
            Err(_) => format!(r"\A(?s:.)*?(?:{header})"),
        });
        let positive = |count: Option<u32>| count.filter(|count| *count > 0).map(|count| count as usize);
        Ok(Self {
            records: Records::new(feed, sources.csv)?,
            block,
            slots,
            count: positive(sources.max_replace_args.or(sources.max_args)),
            lines: positive(sources.max_lines),
            header: header.map(|text| records::pattern(&text)).transpose()?,
            skips_first_line: sources.skip_first_line,
            separators: feed.remove_rec_sep.then(|| records::separators(feed)).transpose()?,
        })
    }

    /// Hands over the header and each block, until `take` returns false.
    pub fn cut_stream(
        &self,
        mut input: impl Read,
        mut take: impl FnMut(&[u8], &[u8]) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let (mut data, block) = (Vec::new(), self.block as usize);
        let (_, header) = self.read_head(&mut input, &mut data)?;
        let mut input = io::Cursor::new(std::mem::take(&mut data)).chain(input);
        // Bytes that are known to hold no end of a block. Searching a long record anew at each read would be quadratic.
        let mut searched = 0;
        loop {
            let wanted = block - data.len() % block;
            // Where a count ends a block, the size of a read decides nothing, so a slow writer need not be waited for.
            let has_ended = match self.count {
                Some(_) => read_some(&mut input, &mut data)? == 0,
                None => input.by_ref().take(wanted as u64).read_to_end(&mut data)? < wanted,
            };
            let mut done = 0;
            if has_ended || data.len() < block.saturating_mul(4) || data.len() >= searched * 2 {
                for end in self.ends(&data, has_ended) {
                    let bytes = &data[std::mem::replace(&mut done, end)..end];
                    let stripped =
                        self.separators.as_ref().map(|separators| separators.replace_all(bytes, b""));
                    if !bytes.is_empty() && !take(&header, stripped.as_deref().unwrap_or(bytes))? {
                        return Ok(());
                    }
                }
                searched = data.len() - done;
            }
            data.drain(..done);
            if has_ended {
                return Ok(());
            }
            check_record(searched)?;
        }
    }

    /// Where the whole blocks in `data` end.
    fn ends(&self, data: &[u8], has_ended: bool) -> Vec<usize> {
        let mut ends = match (self.count, self.lines) {
            (Some(count), lines) => {
                let each = count.saturating_mul(lines.unwrap_or(1));
                self.records.starts(data).skip(each - 1).step_by(each).collect()
            }
            (None, Some(lines)) => {
                Vec::from_iter(data.find_iter("\n").skip(lines - 1).step_by(lines).last().map(|at| at + 1))
            }
            (None, None) => Vec::from_iter(self.records.last_start(data).filter(|_| !has_ended)),
        };
        ends.extend(has_ended.then_some(data.len()));
        ends
    }

    /// Returns how many bytes come before the first record, and the header among them. What it has read beyond those
    /// stays in `data`.
    fn read_head(&self, input: &mut impl Read, data: &mut Vec<u8>) -> anyhow::Result<(u64, Vec<u8>)> {
        let mut take = |find: &dyn Fn(&[u8]) -> Option<usize>, is_required: bool| loop {
            // A pattern such as `(#.*\n)*` has its whole match only once another line follows.
            if let Some(end) = find(data)
                .filter(|end| data[*end..].contains(&b'\n') || data.len() - end > BLOCK_BYTES as usize)
            {
                return anyhow::Ok(Vec::from_iter(data.drain(..end)));
            }
            check_record(data.len())?;
            if read_some(input, data)? == 0 {
                let end = find(data);
                ensure!(
                    end.is_some() || !is_required || !data.trim_ascii_end().contains(&b'\n'),
                    "the input ends before its --header does"
                );
                return Ok(Vec::from_iter(data.drain(..end.unwrap_or(data.len()))));
            }
        };
        let skipped = if self.skips_first_line {
            take(&|data| Some(data.find_byte(b'\n')? + 1), false)?.len()
        } else {
            0
        };
        let header = self.header.as_ref().map(|header| take(&|data| Some(header.find(data)?.end()), true));
        let header = header.transpose()?.unwrap_or_default();
        Ok(((skipped + header.len()) as u64, header))
    }

    /// Hands over each block with its header, until `take` returns false. Only their edges are read.
    pub fn cut_file(&self, file: &Arc<File>, mut take: impl FnMut(Stdin) -> bool) -> anyhow::Result<()> {
        let (mut start, header) = self.read_head(&mut &**file, &mut Vec::new())?;
        let (size, header) = ((&**file).seek(SeekFrom::End(0))?, Stdin::from(header));
        let block = match self.block {
            ..0 => size / (self.block.unsigned_abs().saturating_mul(self.slots.into())) + 1,
            bytes => bytes.unsigned_abs(),
        };
        while start < size {
            let end = self.next_start(file, start.saturating_add(block), size)?;
            if !take(header.clone().then(file.clone(), start..end)) {
                break;
            }
            start = end;
        }
        Ok(())
    }

    fn next_start(&self, file: &File, from: u64, size: u64) -> anyhow::Result<u64> {
        if from >= size || self.records.are_bytes() {
            return Ok(from.min(size));
        }
        let mut data = Vec::new();
        while from + (data.len() as u64) < size {
            check_record(data.len())?;
            data.resize((data.len() * 2).max(READ_BYTES / 32).min((size - from) as usize), 0);
            file.read_exact_at(&mut data, from)?;
            if let Some(start) = self.records.starts(&data).next() {
                return Ok(from + start as u64);
            }
        }
        Ok(size)
    }
}

/// A file of `--pipepart`.
#[derive(Clone)]
pub struct PartedFile {
    pub name: String,
    pub file: Arc<File>,
    stamp: (u64, i64, i64),
}

fn stamp(file: &File) -> io::Result<(u64, i64, i64)> {
    file.metadata().map(|found| (found.len(), found.mtime(), found.mtime_nsec()))
}

impl PartedFile {
    pub fn open(path: &OsStr) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let is_file = std::fs::metadata(path).with_context(|| format!("cannot read {name}"))?.is_file();
        ensure!(is_file, "--pipepart needs a plain file, which {name} is not; give it to --pipe as stdin");
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, stamp: stamp(&file)?, file: file.into() })
    }

    pub fn check_unchanged(&self) -> anyhow::Result<()> {
        ensure!(
            stamp(&self.file)? == self.stamp,
            "{} changed while it was read, so tasks may have had parts of two versions",
            self.name
        );
        Ok(())
    }
}

fn check_record(bytes: usize) -> anyhow::Result<()> {
    ensure!(
        bytes <= limits::RECORD_BYTES,
        "a record is over {}; say where records end with --recend, or write --recend '' to cut anywhere",
        show_size(limits::RECORD_BYTES as u64)
    );
    Ok(())
}

/// Adds what there is to read, and returns how much that is.
pub fn read_some(input: &mut impl Read, data: &mut Vec<u8>) -> io::Result<usize> {
    let mut piece = [0; READ_BYTES];
    loop {
        match input.read(&mut piece) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => return read.inspect(|length| data.extend_from_slice(&piece[..*length])),
        }
    }
}
