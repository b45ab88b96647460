//! One task of a recipe as a recipe of its own, which can then inherit what no other task gets.

use potluck_project::Snapshot;
use potluck_proto::{Bag, Blob, InputKind, TaskNumber, TaskSet};

use crate::details::InputDetails;
use crate::extras::Extras;
use crate::recipe::Recipe;
use crate::remaining::Remaining;

pub(crate) fn only(recipe: &Recipe, task: TaskNumber) -> Recipe {
    let sequence = recipe.sequence(task);
    let inputs = recipe.task(task, 1).inputs;
    let details = recipe.details.as_ref().map(|all| InputDetails {
        umask: all.umask,
        by_path: inputs
            .iter()
            .map(|input| input.path.as_bytes())
            .map(|it| (it.into(), all.get(it)))
            .collect(),
    });
    let extras = Extras {
        tasks_before: task - 1,
        numbers_before: recipe.number(sequence) - 1,
        computed: recipe.extras.computed.iter().map(|list| list.only(sequence as usize - 1)).collect(),
        caches: recipe.extras.caches,
        ..Extras::default()
    };
    Recipe {
        command: recipe.command.clone(),
        quoted: recipe.quoted,
        append_arguments: recipe.append_arguments,
        sources: recipe.sources.only(sequence),
        columns: recipe.columns.clone(),
        env: recipe.env.clone(),
        inputs: recipe.inputs.clone(),
        outputs: recipe.outputs.clone(),
        folder: recipe.folder.clone(),
        caller_env: recipe.caller_env.clone(),
        snapshot: crate::snapshot::Snapshot(
            inputs.iter().map(|it| (it.path.as_bytes().into(), it.kind)).collect(),
        ),
        links: recipe.links.clone(),
        named_links: recipe.named_links.clone(),
        home_only: Vec::from_iter(recipe.stays_home(task).then_some((1, 1))),
        remaining: Remaining::without(&TaskSet::new(), 1),
        templates: Default::default(),
        searches: Default::default(),
        details,
        project: recipe.project.clone(),
        extras,
    }
}

pub(crate) fn note_handed_on(recipe: &mut Recipe, before: &Recipe) {
    let is_new = |(path, blob): &(&[u8], Blob)| !matches!(before.snapshot.0.get(*path), Some(InputKind::File { blob: own, .. }) if own == blob);
    recipe.extras.handed_on =
        recipe.files().filter(is_new).map(|(_, blob)| blob).max_by_key(|blob| blob.size);
}

pub(crate) fn apply_inherited(recipe: &Recipe, snapshot: &mut Snapshot) {
    let (Some(sharing), umask) = (recipe.sharing(), recipe.details().map_or(0, InputDetails::umask)) else {
        return;
    };
    for (path, change, attributes) in &recipe.extras.inherited {
        snapshot.inherit(&sharing.scope, path, change.clone(), *attributes, umask);
    }
}
