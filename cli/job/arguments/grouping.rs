//! Deals a job's arguments out to fewer tasks, or in another order.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use anyhow::{Context, ensure};
use bstr::ByteSlice;
use potluck_bag::{Draft, List, ListError, Sources};
use potluck_proto::{TaskNumber, limits, shell_word};

use super::options::SourceOptions;

/// As in GNU parallel. It leaves room for the variables, which share the kernel's limit.
const LINE_BYTES: usize = 64_000;

/// A row that ends in a space goes on in the next.
pub fn continue_lines(list: &List) -> Result<List, ListError> {
    let mut joined: Vec<Vec<Vec<u8>>> = Vec::new();
    for row in list.rows() {
        match joined.last_mut().map(|last| &mut last[..]) {
            Some([open]) if open.ends_with(b" ") && row.len() == 1 => open.extend(row[0]),
            _ => joined.push(row.into_iter().map(Vec::from).collect()),
        }
    }
    list.with_rows(joined.into_iter())
}

/// `slots` is how many tasks the last of `-m` is shared among. `cost` gives a command's length with no argument, how
/// often it has each, and what else each adds.
pub fn group(
    draft: &mut Draft,
    options: &SourceOptions,
    slots: u32,
    cost: (usize, usize, usize),
) -> anyhow::Result<()> {
    draft.no_arguments |= options.per_task() == Some(0);
    if draft.sources.is_empty() {
        return Ok(());
    }
    let count = draft.sources.task_count();
    if options.shuf || options.fills_lines() {
        ensure!(
            count <= limits::ARGUMENT_LIST_BYTES as u64 / 4,
            "there are too many arguments to deal out; split them over several jobs"
        );
    }
    if options.shuf {
        let (mut order, chance) = (Vec::from_iter(1..=count), RandomState::new());
        order.sort_by_cached_key(|task| chance.hash_one(task));
        draft.sources = draft.sources.in_groups(order.into_iter().map(std::iter::once))?;
    }
    let grouped = match options.per_task() {
        Some(size @ 2..) => draft.sources.in_batches(size.into()),
        None if options.fills_lines() => {
            draft.sources.in_groups(full_lines(&draft.sources, options, slots, cost).into_iter())
        }
        _ => return Ok(()),
    };
    draft.sources = grouped.context("cannot group the arguments")?;
    Ok(())
}

fn full_lines(
    sources: &Sources,
    options: &SourceOptions,
    slots: u32,
    (bare, copies, around): (usize, usize, usize),
) -> Vec<Range<TaskNumber>> {
    let most = options.max_chars.map_or(LINE_BYTES, |bytes| bytes.get() as usize);
    let (mut lines, mut first, mut length) = (Vec::new(), 1, bare);
    let end = sources.task_count() + 1;
    for task in 1..end {
        let cells = sources.cells(task);
        let added: usize =
            cells.iter().map(|cell| copies * (shell_word(&cell.to_str_lossy()).len() + 1) + around).sum();
        if length + added >= most && task > first {
            lines.push(first..task);
            (first, length) = (task, bare);
        }
        length += added;
    }
    let size = (end - first).div_ceil(if options.xargs { 1 } else { slots.into() }).max(1);
    lines.extend((first..end).step_by(size as usize).map(|start| start..end.min(start + size)));
    lines
}
