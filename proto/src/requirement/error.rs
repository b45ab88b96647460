//! What is wrong with an expression, and where.

use std::fmt;
use std::ops::Range;

use crate::printable;

/// The characters shown on each side of the spot.
const CONTEXT: usize = 60;

#[derive(Debug)]
pub(super) struct Fault {
    pub span: Range<usize>,
    pub cause: String,
}

impl Fault {
    pub fn at(span: Range<usize>, cause: impl Into<String>) -> Self {
        Self { span, cause: cause.into() }
    }
}

/// Shown as the cause, then the expression with the spot underlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequirementError {
    cause: String,
    before: String,
    spot: String,
    after: String,
}

impl RequirementError {
    pub(super) fn new(text: &str, Fault { span, cause }: Fault) -> Self {
        let head = |text: &str| printable(&text.chars().take(CONTEXT).collect::<String>());
        let before = &text[..span.start];
        let start = before.char_indices().rev().take(CONTEXT).last().map_or(0, |(start, _)| start);
        Self {
            cause: printable(&cause),
            before: printable(&before[start..]),
            spot: head(&text[span.clone()]),
            after: head(&text[span.end..]),
        }
    }
}

impl fmt::Display for RequirementError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, before, spot, after } = self;
        let indent = " ".repeat(before.chars().count());
        let underline = "^".repeat(spot.chars().count().max(1));
        write!(f, "{cause}\n  {before}{spot}{after}\n  {indent}{underline}")
    }
}

impl std::error::Error for RequirementError {}
