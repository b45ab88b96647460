//! Why a draft cannot become a recipe.

use std::io;

use bstr::ByteSlice;
use potluck_proto::{TaskNumber, limits, printable};

use crate::recipe::RecipeError;

#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error("{0}")]
    Checkpoint(String),
    #[error(transparent)]
    Recipe(#[from] RecipeError),
    #[error("--in {0} matches no file or folder; check the name and the current folder")]
    MissingInput(String),
    #[error("{flag} {path} is outside the current folder; run from a folder that holds it")]
    Outside { flag: &'static str, path: String },
    #[error(
        "{flag}: {path} is a link that leads out of the current folder; copy it here, or run from a folder that holds both"
    )]
    OutsideLink { flag: &'static str, path: String },
    #[error("cannot send {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error(
        "{0} holds over {limit} files, the most that go with a task; name fewer, or pack them in an archive",
        limit = limits::FILES_PER_TASK
    )]
    TooManyFiles(String),
    #[error("the command uses column {wanted}, but the row of task {task} has only {found}: {row}")]
    ShortRow { task: TaskNumber, wanted: usize, found: usize, row: String },
    #[error("{0}; check the name, that the header is the first row, and --colsep or --csv")]
    UnknownColumn(String),
}

pub(crate) fn shown(bytes: &[u8]) -> String {
    printable(&bytes.to_str_lossy())
}
