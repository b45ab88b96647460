//! What a recipe has that release 0.1.0 did not know: its place in a pipeline, and its checkpoints. These types are their own frozen form.

use std::time::Duration;

use bstr::BString;
use potluck_project::{Inherited, Sharing};
use potluck_proto::{Attributes, Blob, JobId};
use serde::{Deserialize, Serialize};

use crate::details::InputDetails;
use crate::list::List;
use crate::recipe::Recipe;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extras {
    /// Its job gets its tasks in parts, which are recipes too.
    pub grows: bool,
    /// Of a part: how many of the job's tasks come before its first, and the same by `{#}`.
    pub tasks_before: u64,
    pub numbers_before: u64,
    /// The values of [`computed_field`](crate::computed_field)s, each with a row for every task.
    pub computed: Vec<List>,
    /// One for each task.
    pub stdin: Option<Vec<Blob>>,
    /// A task's stdin and stdout are kept only until its client has released it.
    pub passes_through: bool,
    /// Each task follows that job's task of the same number.
    pub after_each: Option<JobId>,
    /// What those that it followed did to its shared project, in order.
    pub inherited: Vec<(BString, Inherited, Attributes)>,
    /// The largest file that they gave it.
    pub handed_on: Option<Blob>,
    pub caches: bool,
    /// Between the starts of two tasks.
    pub delay: Option<Duration>,
    pub checkpoints: Option<CheckpointTerms>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointTerms {
    /// Within the task's folder. It takes replacement strings.
    pub folder: BString,
    pub grace: Duration,
    pub period: Duration,
}

impl Extras {
    /// Whether the job's tasks become ready one by one, and not all at its start.
    pub fn is_gradual(&self) -> bool {
        self.grows || self.caches || self.after_each.is_some()
    }

    pub fn inherited_blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.inherited.iter().filter_map(|(_, change, _)| match change {
            Inherited::File { blob, .. } => Some(*blob),
            _ => None,
        })
    }
}

/// A recipe with all that its own encoding leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WholeRecipe {
    recipe: Recipe,
    details: Option<InputDetails>,
    sharing: Option<Sharing>,
    extras: Extras,
}

impl From<Recipe> for WholeRecipe {
    fn from(mut recipe: Recipe) -> Self {
        let (details, extras) = (recipe.details.take(), std::mem::take(&mut recipe.extras));
        Self { sharing: recipe.sharing().cloned(), recipe, details, extras }
    }
}

impl From<WholeRecipe> for Recipe {
    fn from(WholeRecipe { recipe, details, sharing, extras }: WholeRecipe) -> Self {
        let mut recipe = Self { details, extras, project: None, ..recipe };
        sharing.into_iter().for_each(|sharing| recipe.set_sharing(sharing));
        recipe
    }
}
