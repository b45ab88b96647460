//! What a job's command says of the files that its tasks made.

use potluck_bag::Mention;
use potluck_proto::{RelativePath, TaskNumber};

use crate::connection::Connection;
use crate::error::Result;

/// One for each of `files`. Those of one task should stand together.
pub fn of(connection: &Connection, files: &[(TaskNumber, &RelativePath)]) -> Result<Vec<Mention>> {
    let mut mentions = Vec::new();
    for files in files.chunk_by(|a, b| a.0 == b.0) {
        let paths: Vec<_> = files.iter().map(|(_, path)| *path).collect();
        match connection.recipe_of(files[0].0)? {
            Some(recipe) => mentions.extend(recipe.mentions(files[0].0, &paths)),
            None => mentions.extend(paths.iter().map(|_| Mention::default())),
        }
    }
    Ok(mentions)
}
