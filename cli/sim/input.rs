//! Opens the traces and lists that simulations read.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use potluck_sim::InputError;

pub fn read_file<T>(path: &Path, read: fn(File) -> Result<T, InputError>) -> anyhow::Result<T> {
    let contents = File::open(path).map_err(InputError::from).and_then(read);
    contents.with_context(|| format!("cannot read {}", path.display()))
}
