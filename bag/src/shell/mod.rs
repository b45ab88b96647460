//! Reads as much of bash's syntax as it takes to know a template's words and how each replacement
//! string is quoted. It never fails: what is malformed is left for bash to report.

mod commands;
mod reader;
mod variables;
mod words;

use bstr::BString;

use crate::field::{Field, Token};

pub use commands::{is_builtin, is_script_flag, is_shell};
use reader::Reader;
pub use reader::Reading;
pub use variables::Uses;

/// `variables` are those whose values are known before the task starts. One that the script may change
/// is not known after all.
pub fn read(tokens: &[Token], fields: Vec<Field>, variables: &[(BString, BString)]) -> Reading {
    let reading = read_with(tokens, fields.clone(), variables);
    let Uses { changed, changes_any, .. } = &reading.variables;
    let stays = |(name, _): &&(BString, BString)| name == "HOME" || !changes_any && !changed.contains(name);
    match variables.iter().all(|variable| stays(&variable)) {
        true => reading,
        false => read_with(tokens, fields, &Vec::from_iter(variables.iter().filter(stays).cloned())),
    }
}

fn read_with(tokens: &[Token], fields: Vec<Field>, variables: &[(BString, BString)]) -> Reading {
    let mut reading = Reading { quoting: vec![Vec::new(); fields.len()], fields, ..Reading::default() };
    let mut reader = Reader::new(tokens, variables, &mut reading);
    let last = reader.commands(false);
    reading.simple = (!reader.needs_shell).then_some(last);
    reading
}
