//! The recipes of one job's tasks, asked of the node as they are needed. Most jobs have one, and a stream has many.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use potluck_bag::Recipe;
use potluck_proto::TaskNumber;

use crate::connection::Connection;
use crate::error::{Error, Result};

const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Recipes(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The latest first.
    recipes: VecDeque<Arc<Recipe>>,
    /// Its tasks are explicit, or the node is of release 0.1.0, which hands out none.
    has_none: bool,
}

impl Recipes {
    /// Call it only for a task that has a result. Before that, its recipe may yet inherit.
    pub fn of(&self, connection: &Connection, task: TaskNumber) -> Result<Option<Arc<Recipe>>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known.recipes.iter().find(|recipe| recipe.tasks().contains(&task));
        if known.has_none || found.is_some() {
            return Ok(found.cloned());
        }
        let recipe = match connection.ask(|client, job| client.recipe_of(job, task)) {
            Err(Error::NodeTooOld) => None,
            recipe => recipe?.map(Arc::new),
        };
        known.has_none = recipe.is_none();
        // Such a model stands in only for a task that never got its part.
        if let Some(recipe) = recipe.as_ref().filter(|recipe| recipe.extras().after_each.is_none()) {
            known.recipes.truncate(REMEMBERED - 1);
            known.recipes.push_front(recipe.clone());
        }
        Ok(recipe)
    }
}
