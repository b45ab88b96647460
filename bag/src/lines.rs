//! A list as it was read from a file, with what the list itself leaves out: where its blank lines were.
//! They mean nothing in one list, but hold the rows of linked lists together.

use std::io::Read;

use bstr::{BString, ByteSlice};
use potluck_proto::limits;

use crate::list::{BOM, Layout, List, ListError};
use crate::table;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Lines {
    pub list: List,
    /// It is a table that was split at commas, and this separator would have done as well.
    pub rival_separator: Option<&'static str>,
    /// How many blank lines stand before each of these rows, in order.
    blanks: Vec<(usize, usize)>,
}

/// What [`Lines::align`] made of one list's blank lines. Rows count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blanks {
    /// No row's partner depends on them.
    Harmless,
    /// Those beside a value in another list are empty values, the first in this row.
    Empty(usize),
    /// The lists are equally long only without them, so they were skipped.
    Skipped,
}

impl From<List> for Lines {
    fn from(list: List) -> Self {
        Self { list, ..Self::default() }
    }
}

impl Lines {
    pub fn read(reader: impl Read, layout: &Layout, has_header: bool) -> Result<Self, ListError> {
        let mut text = Vec::new();
        if reader.take(limits::ARGUMENT_LIST_BYTES as u64 + 1).read_to_end(&mut text)?
            > limits::ARGUMENT_LIST_BYTES
        {
            return Err(ListError::TooLarge);
        }
        if let Some(delimiter) = layout.delimiter {
            return List::of(ended_by(&text, delimiter), layout).map(Self::from);
        }
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(ListError::Utf16);
        }
        if layout.csv {
            return table::read(&text, layout, has_header);
        }
        let (mut lines, mut rows) = (Self::default(), 0);
        let without_returns = ended_by(&text, b'\n').map(|line| line.trim_end_with(|last| last == '\r'));
        // Any line may begin with a BOM, since lists are often several files joined by `cat`.
        let all = without_returns.flat_map(|line| line.split(|byte| *byte == b'\r'));
        let filled = all.map(|line| line.strip_prefix(BOM).unwrap_or(line)).filter(|line| {
            let is_blank = line.trim_ascii().is_empty();
            match is_blank {
                true => lines.note_blank_before(rows),
                false => rows += 1,
            }
            !is_blank
        });
        let list = List::of(filled, layout)?;
        Ok(Self { list, ..lines })
    }

    pub(crate) fn note_blank(&mut self) {
        self.note_blank_before(self.list.len());
    }

    fn note_blank_before(&mut self, row: usize) {
        match self.blanks.last_mut() {
            Some((last, count)) if *last == row => *count += 1,
            _ => self.blanks.push((row, 1)),
        }
    }

    pub fn are_all_blank(&self) -> bool {
        self.list.is_empty() && !self.blanks.is_empty()
    }

    /// Removes the first row, and returns its cells.
    pub fn take_header(&mut self) -> Vec<BString> {
        self.blanks.retain(|(row, _)| *row > 0);
        self.blanks.iter_mut().for_each(|(row, _)| *row -= 1);
        self.list.take_header()
    }

    /// Gives linked lists rows in place of their blank lines, so that the lines of one number stay together.
    /// A line that is blank in them all is dropped. `numbers` has the lengths of the linked arrays.
    pub fn align(lists: &mut [&mut Self], numbers: &[u64]) -> Result<Vec<Blanks>, ListError> {
        let mut verdicts = vec![Blanks::Harmless; lists.len()];
        if lists.len() + numbers.len() < 2 || lists.iter().all(|lines| lines.blanks.is_empty()) {
            return Ok(verdicts);
        }
        let lengths = |length: fn(&Self) -> usize| -> Vec<u64> {
            lists.iter().map(|lines| length(lines) as u64).chain(numbers.iter().copied()).collect()
        };
        let are_equal = |lengths: Vec<u64>| lengths.windows(2).all(|pair| pair[0] == pair[1]);
        let (filled, all) = (lengths(|lines| lines.list.len()), lengths(|lines| lines.rows().count()));
        let used = lengths(Self::lines_to_last_row);
        let longest = used.iter().copied().max().unwrap_or(0);
        if are_equal(filled) && !are_equal(all.clone()) && !are_equal(used.clone()) {
            for (verdict, lines) in verdicts.iter_mut().zip(lists) {
                if lines.lines_to_last_row() > lines.list.len() {
                    *verdict = Blanks::Skipped;
                }
            }
            return Ok(verdicts);
        }

        // Blank lines at a list's end are rows only if they make it as long as the longest.
        let length = |at: usize| if all[at] >= longest { longest } else { used[at] } as usize;
        let mut has_value = vec![false; (0..lists.len()).map(length).max().unwrap_or(0)];
        let counted = has_value.len().min(numbers.iter().copied().max().unwrap_or(0) as usize);
        has_value[..counted].fill(true);
        for lines in lists.iter() {
            has_value.iter_mut().zip(lines.rows()).for_each(|(has, row)| *has |= row.is_some());
        }
        for (at, lines) in lists.iter_mut().enumerate() {
            let mut list = List { is_table: lines.list.is_table, ..List::default() };
            let width = lines.list.first_width().max(1);
            for (row, _) in lines.rows().take(length(at)).zip(&has_value).filter(|(_, has)| **has) {
                match row {
                    Some(row) => list.push(row.split_str("\0"))?,
                    None => list.push(std::iter::repeat_n(&b""[..], width))?,
                }
                if row.is_none() && verdicts[at] == Blanks::Harmless {
                    verdicts[at] = Blanks::Empty(list.len());
                }
            }
            **lines = list.into();
        }
        Ok(verdicts)
    }

    /// Each line's row, if it is not blank.
    fn rows(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut blanks = self.blanks.iter().peekable();
        (0..=self.list.len()).flat_map(move |index| {
            let before = blanks.next_if(|(row, _)| *row == index).map_or(0, |(_, count)| *count);
            let row = (index < self.list.len()).then(|| Some(self.list.row(index)));
            std::iter::repeat_n(None, before).chain(row)
        })
    }

    fn lines_to_last_row(&self) -> usize {
        let inner = self.blanks.iter().filter(|(row, _)| *row < self.list.len());
        self.list.len() + inner.map(|(_, count)| count).sum::<usize>()
    }
}

fn ended_by(text: &[u8], end: u8) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(move |byte| *byte == end).map(move |row| row.strip_suffix(&[end]).unwrap_or(row))
}
