//! What a task's command says of the files that the task made. Delivery asks when a name is taken.

use std::collections::HashMap;

use potluck_proto::{Bag, Blob, InputKind, RelativePath, TaskNumber};

use crate::glob::Glob;
use crate::recipe::Recipe;
use crate::word::{Atom, Expansion, Numbers, Role};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mention {
    /// The content that the task was given under that name.
    pub sent: Option<Blob>,
    /// `>` names it and `>>` does not, so the command means to drop what was there.
    pub is_truncated: bool,
    /// It begins with a word that no other task need have: one with a replacement string, or any of a job's
    /// only task.
    pub is_own: bool,
}

pub(crate) fn mentions(recipe: &Recipe, number: TaskNumber, paths: &[&RelativePath]) -> Vec<Mention> {
    let sequence = recipe.sequence(number);
    let script = recipe.script(sequence);
    let expansion =
        Expansion { fields: script.fields(), values: recipe.values(sequence, 1), numbers: Numbers::AnySlot };
    // With no command, each line is a task's argument.
    let are_all_own = recipe.is_only_task() || recipe.command.is_empty();
    let (mut written, mut appended, mut own) = (Vec::new(), Vec::new(), Vec::new());
    for word in script.words() {
        let is_definite = word.atoms.iter().any(|atom| *atom != Atom::Unknown);
        match word.role {
            Role::Written if is_definite => written.extend(word.paths(expansion)),
            Role::Appended => appended.extend(word.paths(expansion)),
            _ => {}
        }
        if word.is_known() && (are_all_own || word.field_indices().next().is_some()) {
            own.extend(word.names(expansion).iter().filter_map(Glob::with_any_ending));
        }
    }
    let inputs = recipe.task(number, 1).inputs;
    let sent: HashMap<_, _> = inputs.iter().map(|input| (&input.path, &input.kind)).collect();
    let mention = |path: &RelativePath| {
        let among = |globs: &[Glob]| globs.iter().any(|glob| glob.covers(path.as_bytes()));
        let sent = if let Some(InputKind::File { blob, .. }) = sent.get(path) { Some(*blob) } else { None };
        Mention { sent, is_truncated: among(&written) && !among(&appended), is_own: among(&own) }
    };
    paths.iter().map(|path| mention(path)).collect()
}
