//! Reads as much of bash's syntax as it takes to know a template's words and how each replacement
//! string is quoted. It never fails: what is malformed is left for bash to report.

mod commands;
mod reader;
mod words;

use bstr::BString;

use crate::field::{Field, Token};

pub use commands::{is_builtin, is_script_flag, is_shell};
use reader::Reader;
pub use reader::Reading;

/// `variables` are those whose values are known before the task starts.
pub fn read(tokens: &[Token], fields: Vec<Field>, variables: &[(BString, BString)]) -> Reading {
    let mut reading = Reading { quoting: vec![Vec::new(); fields.len()], fields, ..Reading::default() };
    let mut reader = Reader::new(tokens, variables, &mut reading);
    let last = reader.commands(false);
    reading.simple = (!reader.needs_shell).then_some(last);
    reading
}
