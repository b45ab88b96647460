//! A job's argument sources, and which row of each a task gets.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bstr::{BString, ByteSlice};
use potluck_proto::{TaskNumber, limits};
use serde::{Deserialize, Serialize};

use crate::list::{List, ListError};

/// The numbers of `--array`, such as `1-1000`, `0-90:10` or `3,7,20-29`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Array {
    pub(crate) spans: Vec<Span>,
    /// `001-100` pads to three digits.
    pub(crate) width: u8,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) step: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("write a rising range such as 1-1000, 0-90:10 or 3,7,20-29")]
pub struct ArrayError;

impl Span {
    fn len(self) -> u64 {
        ((self.last - self.first) / self.step).saturating_add(1)
    }
}

impl FromStr for Array {
    type Err = ArrayError;

    fn from_str(text: &str) -> Result<Self, ArrayError> {
        let number = |text: &str| text.trim().parse::<u64>().map_err(|_| ArrayError);
        let span = |text: &str| {
            let (range, step) = text.split_once(':').unwrap_or((text, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Ok(Span { first: number(first)?, last: number(last)?, step: number(step)? })
        };
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let width = if text.starts_with('0') { u8::try_from(digits).map_err(|_| ArrayError)? } else { 0 };
        let array = Self { spans: text.split(',').map(span).collect::<Result<_, _>>()?, width };
        if array.is_sound() { Ok(array) } else { Err(ArrayError) }
    }
}

impl Array {
    fn is_sound(&self) -> bool {
        self.spans.iter().all(|span| span.first <= span.last && span.step > 0)
    }

    fn number(&self, mut index: u64) -> Option<u64> {
        for span in &self.spans {
            if index < span.len() {
                return Some(span.first + index * span.step);
            }
            index -= span.len();
        }
        None
    }

    fn value(&self, index: u64) -> Vec<u8> {
        self.number(index).map(|number| format!("{number:00$}", self.width.into()).into()).unwrap_or_default()
    }

    fn bounds(&self) -> RangeInclusive<u64> {
        let lowest = self.spans.iter().map(|span| span.first).min();
        lowest.unwrap_or(0)..=self.spans.iter().map(|span| span.last).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    List(List),
    Array(Array),
}

impl Source {
    pub fn rows(&self) -> u64 {
        match self {
            Self::List(list) => list.len() as u64,
            Self::Array(array) => array.spans.iter().fold(0, |sum, span| span.len().saturating_add(sum)),
        }
    }
}

/// How a source combines with the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Every row with every row.
    Crossed,
    /// Row by row, until the shorter ends.
    Shortest,
    /// Row by row, and the shorter starts over.
    Longest,
}

/// Tasks count through the axes like an odometer, the last fastest. Linked sources share an axis.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    pub(crate) axes: Vec<u64>,
    pub(crate) sources: Vec<(usize, Source)>,
}

impl From<List> for Sources {
    fn from(list: List) -> Self {
        Self { axes: vec![list.len() as u64], sources: vec![(0, Source::List(list))] }
    }
}

impl Sources {
    pub fn push(&mut self, source: Source, pairing: Pairing) {
        let rows = source.rows();
        match (self.axes.last_mut(), pairing) {
            (Some(axis), Pairing::Longest) if *axis > 0 && rows > 0 => *axis = rows.max(*axis),
            (Some(axis), Pairing::Shortest | Pairing::Longest) => *axis = rows.min(*axis),
            _ => self.axes.push(rows),
        }
        self.sources.push((self.axes.len() - 1, source));
    }

    /// One source, each row of which holds the arguments of `size` tasks.
    pub fn in_batches(&self, size: u64) -> Result<Self, ListError> {
        let count = self.task_count();
        let firsts = (1..=count).step_by(size.max(1) as usize);
        self.in_groups(firsts.map(|first| first..=count.min(first.saturating_add(size.max(1) - 1))))
    }

    /// One source, with a row for each group that holds the arguments of its tasks.
    pub fn in_groups(
        &self,
        groups: impl Iterator<Item: Iterator<Item = TaskNumber>>,
    ) -> Result<Self, ListError> {
        let mut list = List::default();
        for tasks in groups {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            for row in tasks.flat_map(|task| self.rows(task)) {
                bytes += row.len() + 1;
                if bytes > limits::MESSAGE_BYTES {
                    return Err(ListError::BatchTooLarge);
                }
                rows.push(row);
            }
            list.push(rows.iter().flat_map(|row| row.split_str("\0")))?;
        }
        Ok(list.into())
    }

    /// The task's arguments, one for each cell.
    pub fn cells(&self, task: TaskNumber) -> Vec<BString> {
        let cells = |row: &[u8]| row.split_str("\0").map(BString::from).collect::<Vec<_>>();
        self.rows(task).flat_map(|row| cells(&row)).collect()
    }

    /// The same sources, with only the rows of this task.
    pub(crate) fn only(&self, task: TaskNumber) -> Self {
        let narrow = |(at, (axis, source)): (usize, &(usize, Source))| {
            let index = self.index(at, task);
            let source = match source {
                Source::List(list) => Source::List(list.only(index as usize)),
                Source::Array(array) => {
                    let spans =
                        array.number(index).map(|number| Span { first: number, last: number, step: 1 });
                    Source::Array(Array { spans: spans.into_iter().collect(), width: array.width })
                }
            };
            (*axis, source)
        };
        Self {
            axes: vec![1; self.axes.len()],
            sources: self.sources.iter().enumerate().map(narrow).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.sources.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// With no source there is one task.
    pub fn task_count(&self) -> u64 {
        self.axes.iter().fold(1, |count, rows| rows.saturating_mul(count))
    }

    /// The cells that `task` gets from one source, parted by NULs.
    pub(crate) fn row(&self, source: usize, task: TaskNumber) -> Cow<'_, [u8]> {
        if self.task_count() == 0 {
            return Cow::default();
        }
        let index = self.index(source, task);
        match &self.sources[source].1 {
            Source::List(list) => list.row(index as usize).into(),
            Source::Array(array) => array.value(index).into(),
        }
    }

    fn index(&self, source: usize, task: TaskNumber) -> u64 {
        let (axis, source) = &self.sources[source];
        task.saturating_sub(1) / self.stride(*axis) % self.axes[*axis] % source.rows()
    }

    pub(crate) fn rows(&self, task: TaskNumber) -> impl Iterator<Item = Cow<'_, [u8]>> {
        (0..self.len()).map(move |source| self.row(source, task))
    }

    /// Each row of each list, once.
    pub(crate) fn list_rows(&self) -> impl Iterator<Item = &[u8]> {
        let lists = self.sources.iter().filter_map(|(_, source)| match source {
            Source::List(list) => Some(list),
            Source::Array(_) => None,
        });
        lists.flat_map(|list| (0..list.len()).map(|index| list.row(index)))
    }

    pub(crate) fn cell_count(&self, task: TaskNumber) -> usize {
        self.rows(task).map(|row| row.split_str("\0").count()).sum()
    }

    fn stride(&self, axis: usize) -> u64 {
        self.axes[axis + 1..].iter().product()
    }

    /// One task for each combination of rows from the `chosen` sources.
    pub(crate) fn tasks_varying(&self, chosen: &[usize]) -> impl Iterator<Item = TaskNumber> + use<> {
        let varies = |axis: &usize| chosen.iter().any(|source| self.sources[*source].0 == *axis);
        let axes: Vec<_> = (0..self.axes.len())
            .rev()
            .filter(varies)
            .map(|axis| (self.axes[axis], self.stride(axis)))
            .collect();
        (0..axes.iter().map(|(rows, _)| rows).product()).map(move |mut rest: u64| {
            axes.iter().fold(1, |task, (rows, stride)| {
                let index = rest % rows;
                rest /= rows;
                task + index * stride
            })
        })
    }

    /// The lowest and highest value of a source that is an array.
    pub(crate) fn bounds(&self, source: usize) -> Option<RangeInclusive<u64>> {
        match &self.sources[source].1 {
            Source::Array(array) => Some(array.bounds()),
            Source::List(_) => None,
        }
    }

    pub(crate) fn is_table(&self) -> bool {
        self.sources.iter().any(|(_, source)| matches!(source, Source::List(list) if list.is_table()))
    }

    pub(crate) fn has_columns(&self) -> bool {
        self.sources.iter().any(|(_, source)| matches!(source, Source::List(list) if list.has_columns()))
    }

    pub(crate) fn is_sound(&self) -> bool {
        let source_is_sound = |(axis, source): &(usize, Source)| {
            let whole = match source {
                Source::List(list) => list.is_sound(),
                Source::Array(array) => array.is_sound(),
            };
            whole && self.axes.get(*axis).is_some_and(|rows| *rows == 0 || source.rows() > 0)
        };
        self.sources.iter().all(source_is_sound) && self.task_count() <= limits::TASKS_PER_JOB
    }
}
