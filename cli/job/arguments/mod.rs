//! From the words after the options to a job's command and its tasks' arguments.

mod grouping;
mod options;
mod perl;
mod plus;
mod replacements;
mod sources;

pub use grouping::{continue_lines, group};
pub use options::{SourceOptions, StringOptions};
pub use replacements::Replacements;
pub use sources::{Arguments, ListFile, Words, read};
