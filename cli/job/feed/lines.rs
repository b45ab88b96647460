//! Reads a list as its lines arrive, by the rules of a list that is read whole.

use anyhow::{Context, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::List;
use potluck_proto::limits;
use potluck_proto::units::show_size;

use super::blocks::read_some;
use super::records::Records;
use super::supply::Item;
use crate::job::arguments::{ListFile, SourceOptions, continue_lines};

/// Hands over the header, if there is one, and each task's arguments, until `take` returns false.
pub fn read(
    mut file: ListFile,
    options: &SourceOptions,
    mut take: impl FnMut(Item) -> bool,
) -> anyhow::Result<()> {
    let mut layout = options.layout();
    // A table's dialect cannot be told from its first rows alone.
    if layout.csv {
        layout.column_separator.get_or_insert(",".into());
    }
    let (mut data, mut rows_before) = (Vec::new(), 0);
    let (mut skips, mut awaits_header) = (options.skip_first_line, options.header.is_some());
    let (size, mut group, mut rows_in_group) =
        (options.per_task().unwrap_or(1).max(1), Vec::<BString>::new(), 0);
    loop {
        let mut has_ended = read_some(&mut file.content, &mut data)
            .with_context(|| format!("cannot read {}", file.name))?
            == 0;
        let whole = if has_ended { data.len() } else { whole_rows(&data, options) };
        ensure!(
            data.len() - whole <= limits::MESSAGE_BYTES,
            "a row of {} is over {}; to give tasks data and not arguments, use --pipe",
            file.name,
            show_size(limits::MESSAGE_BYTES as u64)
        );
        let parsed = options.parse(&data[..whole], &layout, false);
        let mut lines = parsed.with_context(|| {
            format!("cannot read arguments from {}, counting after its row {rows_before}", file.name)
        })?;
        data.drain(..whole);
        rows_before += lines.list.len();
        if !lines.list.is_empty() && std::mem::take(&mut skips) {
            lines.take_header();
        }
        if !lines.list.is_empty()
            && std::mem::take(&mut awaits_header)
            && !take(Item::Header(lines.take_header()))
        {
            return Ok(());
        }
        let list: List = if options.max_lines.is_some() { continue_lines(&lines.list)? } else { lines.list };
        let (list, has_met_eof) = options.tidy(list)?;
        has_ended |= has_met_eof;
        for row in list.rows() {
            group.extend(row.into_iter().map(BString::from));
            rows_in_group = (rows_in_group + 1) % size;
            if rows_in_group == 0 && !take(Item::Task(std::mem::take(&mut group), None)) {
                return Ok(());
            }
        }
        if has_ended {
            if !group.is_empty() {
                take(Item::Task(group, None));
            }
            return Ok(());
        }
    }
}

/// How many of the bytes are rows that have ended.
fn whole_rows(data: &[u8], options: &SourceOptions) -> usize {
    let goes_on = |end: &usize| {
        options.max_lines.is_some() && data[..*end].trim_end_with(|last| last == '\r').ends_with(b" ")
    };
    let end = match options.delimiter() {
        Some(delimiter) => data.find_iter(&delimiter).last().map(|at| at + delimiter.len()),
        None if options.csv => Records::Csv.last_start(data),
        None => data.rfind_iter("\n").find(|end| !goes_on(end)).map(|at| at + 1),
    };
    end.unwrap_or(0)
}
