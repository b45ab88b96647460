//! What commands print: tables or JSON on stdout, notices on stderr. Unlike `println!`, nothing here
//! panics on a closed pipe, and no text can act on the terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use comfy_table::{Table, presets};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use potluck_proto::printable;
use serde::Serialize;

use crate::Context;

/// Prints `rows` as a JSON array under `--json`, else as a table of their `cells`.
pub fn rows<T: Serialize, const N: usize>(
    context: &Context,
    rows: &[T],
    header: [&str; N],
    cells: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if context.json { json(&rows) } else { table(header, rows.iter().map(cells)) }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(WithoutControls(&mut stdout), value)?;
    writeln!(stdout)?;
    stdout.flush()
}

/// JSON may hold the controls from U+0080 to U+009F as they are, and a terminal obeys those too.
/// serde_json never writes part of a character.
pub struct WithoutControls<W>(pub W);

impl<W: Write> Write for WithoutControls<W> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let mut rest = text;
        while let Some(at) = rest.windows(2).position(|pair| matches!(pair, [0xc2, 0x80..0xa0])) {
            self.0.write_all(&rest[..at])?;
            write!(self.0, "\\u{:04x}", rest[at + 1])?;
            rest = &rest[at + 2..];
        }
        self.0.write_all(rest).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    columns(header.map(String::from).into(), rows.into_iter().map(Vec::from))
}

/// A table whose width is not known beforehand.
pub fn columns(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub fn local_time(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// One line of data on stdout.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

/// `potluck: text` on stderr. The text may span lines.
pub fn notice(text: impl Display) {
    let lines: Vec<String> = text.to_string().lines().map(printable).collect();
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(format!("potluck: {}\n", lines.join("\n")).as_bytes());
}
