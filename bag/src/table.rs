//! Reads a table of comma-separated values, in whichever dialect it was saved.

use std::io::Read;

use bstr::ByteSlice;

use crate::lines::Lines;
use crate::list::{BOM, Layout, List, ListError};

/// A row put after a table. The CSV reader takes a quote that is left open to the end without a word.
const END: &[u8] = b"\n\0";
/// What spreadsheets write in place of commas, and how `--colsep` spells it.
const OTHER_SEPARATORS: [(u8, &str); 2] = [(b';', ";"), (b'\t', "\\t")];

pub fn read(text: &[u8], layout: &Layout, has_header: bool) -> Result<Lines, ListError> {
    // Excel names the separator on a line of its own.
    let (declared, text) = match text.strip_prefix(BOM).unwrap_or(text) {
        [b's', b'e', b'p', b'=', separator, b'\r', b'\n', rest @ ..]
        | [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', rest @ ..] => (Some(*separator), rest),
        text => (None, text),
    };
    let separator = match layout.column_separator.as_deref().map(str::as_bytes) {
        None => declared,
        Some(b"\\t") => Some(b'\t'),
        Some([separator] | [b'\\', separator]) => Some(*separator),
        Some(_) => return Err(ListError::CsvSeparator),
    };
    match separator {
        Some(separator) => read_with(text, separator, has_header),
        None => read_with_any(text, has_header),
    }
}

/// Commas part the cells, unless another separator explains the rows and they do not.
fn read_with_any(text: &[u8], has_header: bool) -> Result<Lines, ListError> {
    let by_commas = read_with(text, b',', has_header);
    let first_line = text.trim_ascii_start().lines().next().unwrap_or_default();
    let present = OTHER_SEPARATORS.into_iter().filter(|(other, _)| first_line.contains(other));
    let tried = present.filter_map(|(other, name)| Some((name, read_with(text, other, has_header).ok()?)));
    let mut others: Vec<_> = tried.filter(|(_, lines)| lines.list.first_width() > 1).collect();
    let Some(&(mut name, _)) = others.first() else { return by_commas };

    let is_only_choice = others.len() == 1;
    let commas_split = by_commas.as_ref().is_ok_and(|lines| lines.list.first_width() > 1);
    let header_decides = has_header && is_only_choice && !commas_split;
    others.retain(|(_, lines)| header_decides || lines.list.len() > 1 && lines.list.is_rectangular());
    name = others.first().map_or(name, |(name, _)| *name);
    match by_commas {
        Ok(mut lines) if commas_split => {
            lines.rival_separator = (!others.is_empty()).then_some(name);
            // `Doe, J;1` among rows that have no comma.
            let is_ragged = !lines.list.is_rectangular();
            Ok(if is_ragged && others.len() == 1 { others.remove(0).1 } else { lines })
        }
        _ if others.len() == 1 => Ok(others.remove(0).1),
        _ => Err(ListError::OtherSeparator(name)),
    }
}

fn read_with(text: &[u8], separator: u8, has_header: bool) -> Result<Lines, ListError> {
    match has_header && is_spaced(text, separator) {
        true => parse(&without_spaces(text, separator), separator),
        false => parse(text, separator),
    }
}

/// Whether the header is written as `a, b, c`. Such spaces are then no part of the other rows' values either.
fn is_spaced(text: &[u8], separator: u8) -> bool {
    let header = text.trim_ascii_start().lines().next().unwrap_or_default();
    let mut later_cells = header.split(|byte| *byte == separator).skip(1).peekable();
    separator != b' ' && later_cells.peek().is_some() && later_cells.all(|cell| cell.starts_with(b" "))
}

/// Drops the spaces that begin a cell, so that a quote after them opens it.
fn without_spaces(text: &[u8], separator: u8) -> Vec<u8> {
    let (mut begins_cell, mut is_quoted_cell, mut in_quotes) = (true, false, false);
    let mut kept = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            b' ' if begins_cell => continue,
            _ if begins_cell => (is_quoted_cell, in_quotes) = (byte == b'"', byte == b'"'),
            b'"' if is_quoted_cell => in_quotes = !in_quotes,
            _ => {}
        }
        begins_cell = !in_quotes && (byte == separator || matches!(byte, b'\n' | b'\r'));
        kept.push(byte);
    }
    kept
}

fn parse(text: &[u8], separator: u8) -> Result<Lines, ListError> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.chain(END));
    let mut lines = Lines::from(List { is_table: true, ..List::default() });
    let mut record = csv::ByteRecord::new();
    loop {
        // The reader passes over empty lines.
        (0..empty_lines_at(text, reader.position().byte() as usize)).for_each(|_| lines.note_blank());
        let has_more = reader.read_byte_record(&mut record)?;
        if !has_more || reader.position().byte() == (text.len() + END.len()) as u64 {
            return match has_more && record.as_slice() != &END[1..] {
                true => Err(ListError::OpenQuote(lines.list.len() + 1)),
                false => Ok(lines),
            };
        }
        if record.as_slice().trim_ascii().is_empty() {
            lines.note_blank();
        } else {
            lines.list.push(&record)?;
        }
    }
}

/// `start` follows the first byte of a row's line ending.
fn empty_lines_at(text: &[u8], start: usize) -> usize {
    let is_ending = |at: &usize| matches!(text.get(*at), Some(b'\n' | b'\r'));
    let completes_pair = |at: &usize| text[..=*at].ends_with(b"\r\n");
    (start..).take_while(is_ending).filter(|at| !completes_pair(at)).count()
}
