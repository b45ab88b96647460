//! A list of arguments, and how its rows are split into cells.

use std::io::{self, Read};

use bstr::{BString, ByteSlice};
use potluck_proto::limits;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::lines::Lines;
use crate::table;

/// Rows of one or more cells, in one buffer. No argument can hold a NUL, so NULs part a row's cells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct List {
    pub(crate) text: BString,
    pub(crate) ends: Vec<u32>,
    /// Its rows were split into columns, so a row that lacks one is a mistake.
    pub(crate) is_table: bool,
}

/// How text divides into rows and cells.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Rows end at this and are taken exactly. Without it they are lines, less a BOM, carriage returns
    /// and blank lines.
    pub delimiter: Option<u8>,
    /// A regular expression, or with `csv` one character.
    pub column_separator: Option<String>,
    pub csv: bool,
    /// Cells that the separator parts keep the spaces around them.
    pub untrimmed: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is over {} MiB; split it over several jobs", limits::ARGUMENT_LIST_BYTES >> 20)]
    TooLarge,
    #[error("one task's arguments come to over {} MiB; give a smaller -n or -N", limits::MESSAGE_BYTES >> 20)]
    BatchTooLarge,

    #[error("it is UTF-16 text; save it as UTF-8")]
    Utf16,
    #[error("row {0} holds a NUL byte, which no argument can; if NULs part the arguments, add -0")]
    Nul(usize),
    #[error("--colsep is not a regular expression: {0}")]
    Separator(#[from] regex::Error),
    #[error("with --csv, --colsep is one character, such as ';' or '\\t'")]
    CsvSeparator,
    #[error("its cells seem to be parted by {0}, not commas; add --colsep '{0}', or else --colsep ,")]
    OtherSeparator(&'static str),
    #[error("a quote in row {0} is never closed; write a quote inside a quoted cell as \"\"")]
    OpenQuote(usize),
    #[error(transparent)]
    Csv(#[from] csv::Error),
}

pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";

impl Layout {
    fn separator(&self) -> Result<Option<Regex>, regex::Error> {
        let pattern = self.column_separator.as_deref().filter(|_| !self.csv);
        pattern.map(|text| RegexBuilder::new(text).unicode(false).build()).transpose()
    }

    /// Whether the separator matches between any two letters, as ` *` and `|` do.
    pub fn splits_words(&self) -> bool {
        self.separator().is_ok_and(|separator| separator.is_some_and(|it| it.is_match(b"")))
    }
}

/// As Perl splits, and so GNU parallel: a match of no text makes no cell at the start. It parts no character.
fn cells<'a>(separator: &Regex, row: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let is_between_characters = move |at: usize| at > 0 && row.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let gaps = separator.find_iter(row).map(|found| found.range());
    let gaps = gaps.filter(move |gap| !gap.is_empty() || is_between_characters(gap.start));
    let mut start = 0;
    gaps.chain(std::iter::once(row.len()..row.len()))
        .map(move |gap| &row[std::mem::replace(&mut start, gap.end)..gap.start])
}

impl List {
    /// Arguments from the command line. Each is taken exactly, and split only into columns.
    pub fn of<'a>(arguments: impl IntoIterator<Item = &'a [u8]>, layout: &Layout) -> Result<Self, ListError> {
        if layout.csv {
            return table::read(&bstr::join("\n", arguments), layout, false).map(|lines| lines.list);
        }
        let separator = layout.separator()?;
        let mut list = Self { is_table: separator.is_some(), ..Self::default() };
        for row in arguments {
            match &separator {
                Some(separator) if layout.untrimmed => list.push(cells(separator, row))?,
                Some(separator) => list.push(cells(separator, row).map(<[u8]>::trim_ascii))?,
                None => list.push([row])?,
            }
        }
        Ok(list)
    }

    pub fn read(reader: impl Read, layout: &Layout) -> Result<Self, ListError> {
        Lines::read(reader, layout, false).map(|lines| lines.list)
    }

    pub fn push<'a>(&mut self, cells: impl IntoIterator<Item = &'a [u8]>) -> Result<(), ListError> {
        for (index, cell) in cells.into_iter().enumerate() {
            if cell.contains(&0) {
                return Err(ListError::Nul(self.len() + 1));
            }
            if index > 0 {
                self.text.push(0);
            }
            self.text.extend_from_slice(cell);
        }
        if self.text.len() + self.ends.len() * size_of::<u32>() > limits::ARGUMENT_LIST_BYTES {
            return Err(ListError::TooLarge);
        }
        self.ends.push(self.text.len() as u32);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The row's cells, parted by NULs.
    pub(crate) fn row(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[index] as usize]
    }

    pub(crate) fn only(&self, index: usize) -> Self {
        let text = BString::from(self.row(index));
        Self { ends: vec![text.len() as u32], text, is_table: self.is_table }
    }

    /// Each row's cells.
    pub fn rows(&self) -> impl Iterator<Item = Vec<&[u8]>> {
        (0..self.len()).map(|index| self.row(index).split_str("\0").collect())
    }

    /// A list of the same kind with these rows.
    pub fn with_rows<C: AsRef<[u8]>>(&self, rows: impl Iterator<Item = Vec<C>>) -> Result<Self, ListError> {
        let mut list = Self { is_table: self.is_table, ..Self::default() };
        rows.into_iter().try_for_each(|row| list.push(row.iter().map(C::as_ref))).map(|()| list)
    }

    /// Removes the first row and returns its cells.
    pub fn take_header(&mut self) -> Vec<BString> {
        let Some(&length) = self.ends.first() else { return Vec::new() };
        let names = self.row(0).split_str("\0").map(|name| name.trim_ascii().into()).collect();
        self.text.drain(..length as usize);
        self.ends.remove(0);
        self.ends.iter_mut().for_each(|end| *end -= length);
        names
    }

    /// The number of the first row with a space at the end of a cell, or in a table at its start.
    pub fn first_padded_row(&self) -> Option<usize> {
        let is_padded = |cell: &[u8]| cell.ends_with(b" ") || self.is_table && cell.starts_with(b" ");
        (1..=self.len()).find(|number| self.row(number - 1).split_str("\0").any(is_padded))
    }

    /// How many cells the first row has.
    pub(crate) fn first_width(&self) -> usize {
        self.widths().next().unwrap_or(0)
    }

    pub(crate) fn is_rectangular(&self) -> bool {
        let first = self.first_width();
        self.widths().all(|width| width == first)
    }

    fn widths(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|index| self.row(index).split_str("\0").count())
    }

    pub(crate) fn is_table(&self) -> bool {
        self.is_table
    }

    pub(crate) fn has_columns(&self) -> bool {
        self.text.contains(&0)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.ends.is_sorted() && self.ends.last().is_none_or(|end| *end as usize == self.text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &[u8], layout: &Layout) -> Vec<BString> {
        let list = List::read(text, layout).unwrap();
        (0..list.len()).map(|index| list.row(index).into()).collect()
    }

    #[test]
    fn lines_read_the_same_however_they_were_saved() {
        for text in ["a b\nc\n", "a b\nc", "\u{feff}a b\r\nc\r\n", "\na b\n \n\nc\n\n", "a b\rc\r"] {
            assert_eq!(rows(text.as_bytes(), &Layout::default()), ["a b", "c"], "{text:?}");
        }
    }

    #[test]
    fn a_delimiter_takes_rows_exactly() {
        let layout = Layout { delimiter: Some(0), ..Layout::default() };
        assert_eq!(rows("\u{feff}a\r\n\0\0b\0".as_bytes(), &layout), ["\u{feff}a\r\n", "", "b"]);
    }

    #[test]
    fn a_table_keeps_quoted_cells_and_loses_empty_rows() {
        let layout = Layout { csv: true, ..Layout::default() };
        assert_eq!(rows("\u{feff}a,\"b,\"\"c\"\r\n,\r\nd,e".as_bytes(), &layout), ["a\0b,\"c", "d\0e"]);
        assert!(matches!(List::read(&b"a;b\n"[..], &layout), Err(ListError::OtherSeparator(";"))));
        assert_eq!(rows("\u{feff}sep=;\r\na;b,c\r\n".as_bytes(), &layout), ["a\0b,c"]);
        assert!(matches!(
            List::read(&b"a,5\" disk\nb,\"c\nd,e\n"[..], &layout),
            Err(ListError::OpenQuote(2))
        ));
    }

    #[test]
    fn text_that_is_no_list_is_refused_with_its_cause() {
        let read = |text: &[u8]| List::read(text, &Layout::default());
        assert!(matches!(read(b"\xff\xfea\0\n\0"), Err(ListError::Utf16)));
        assert!(matches!(read(b"a\nb\0c\0"), Err(ListError::Nul(2))));
    }
}
