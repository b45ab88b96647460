//! What a job's command says of the files that its tasks made. The node is asked for the job's recipe once,
//! and only if that matters.

use potluck_bag::{Mention, Recipe};
use potluck_proto::{RelativePath, TaskNumber};

use crate::connection::Connection;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Mentions {
    /// An open job has none, and a node of release 0.1.0 does not hand it out.
    recipe: Option<Recipe>,
    was_asked_for: bool,
}

impl Mentions {
    pub fn recipe(&mut self, connection: &Connection) -> Result<Option<&Recipe>> {
        if !self.was_asked_for {
            self.recipe = match connection.ask(|client, job| client.recipe(job)) {
                Err(Error::NodeTooOld) => None,
                recipe => recipe?,
            };
            self.was_asked_for = true;
        }
        Ok(self.recipe.as_ref())
    }

    /// One for each of `files`. Those of one task should stand together.
    pub fn of(
        &mut self,
        connection: &Connection,
        files: &[(TaskNumber, &RelativePath)],
    ) -> Result<Vec<Mention>> {
        let mut mentions = Vec::new();
        for files in files.chunk_by(|a, b| a.0 == b.0) {
            let paths: Vec<_> = files.iter().map(|(_, path)| *path).collect();
            match self.recipe(connection)? {
                Some(recipe) => mentions.extend(recipe.mentions(files[0].0, &paths)),
                None => mentions.extend(paths.iter().map(|_| Mention::default())),
            }
        }
        Ok(mentions)
    }
}
