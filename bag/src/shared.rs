//! A job in a shared project. Its tasks have a view in place of inputs, and its words only show hidden files
//! and vouch for changes.

use std::sync::Arc;

use bstr::BString;
use potluck_project::{Effect, Naming, Sharing};
use potluck_proto::message::view::ViewTerms;
use potluck_proto::place::{as_bytes, as_path, join, split};
use potluck_proto::{OutputFile, TaskNumber};

use crate::details::InputDetails;
use crate::disk::Disk;
use crate::draft::{Draft, Sealed};
use crate::error::{DraftError, shown};
use crate::glob::Glob;
use crate::recipe::{Reach, Recipe};
use crate::searches::Searches;
use crate::word::{Atom, Expansion, Numbers, Role};

/// Paths outside the job's folder are noted only to give better advice.
const OUTSIDE_PATHS_NOTED: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub sharing: Sharing,
    pub terms: Arc<ViewTerms>,
}

impl Draft {
    /// Reads no file. The draft's folder must pass through no link.
    pub fn seal_shared(self, mut sharing: Sharing) -> Result<Sealed, DraftError> {
        let inherits = self.inherits;
        let Sealed { mut recipe, notices } = self.into_recipe()?;
        let (mut disk, mut searches, mut outside) = (Disk::new("/".as_ref()), Searches::default(), 0);
        let named = &mut sharing.scope.named;
        named.insert(recipe.folder.clone());
        let mut note = |glob: &Glob, reach| {
            let is_outside = glob.leaves_its_start() && outside < OUTSIDE_PATHS_NOTED;
            if reach == Reach::Folders || reach == Reach::Named && !glob.names_hidden() && !is_outside {
                return Ok(());
            }
            outside += usize::from(is_outside);
            let found = searches.search(&mut disk, &glob.rooted(&recipe.folder));
            if found.matches.is_empty() && reach == Reach::Asked && !inherits {
                return Err(DraftError::MissingInput(shown(&glob.text())));
            }
            let most = if glob.names_hidden() { usize::MAX } else { 1 };
            named.extend(found.matches.iter().take(most).filter_map(|path| in_real_folder(&join(b"", path))));
            Ok(())
        };
        if recipe.remaining.count() > 0 {
            crate::inherit::each_named(&recipe, &mut note)?;
        }
        recipe.details = Some(InputDetails::of_caller());
        recipe.set_sharing(sharing);
        Ok(Sealed { recipe, notices })
    }
}

/// A word that names a link names the link, and not what it leads to.
fn in_real_folder(path: &[u8]) -> Option<BString> {
    let (folder, name) = split(path);
    Some(join(as_bytes(&as_path(folder).canonicalize().ok()?), name))
}

pub(crate) fn set_sharing(recipe: &mut Recipe, sharing: Sharing) {
    // Hosts tell a job's views apart by this time, and a task that has inherited needs one of its own.
    let offset = if recipe.extras.inherited.is_empty() { 0 } else { recipe.tasks().start.cast_signed() };
    let terms = sharing.scope.terms(&recipe.folder, sharing.taken.saturating_add(offset)).into();
    recipe.project = Some(Project { sharing, terms });
}

pub(crate) fn effects<'a>(
    recipe: &Recipe,
    number: TaskNumber,
    files: impl IntoIterator<Item = &'a OutputFile>,
) -> Vec<Effect<'a>> {
    let sequence = recipe.sequence(number);
    let (script, values) = (recipe.script(sequence), recipe.values(sequence, 1));
    let expansion = Expansion { fields: script.fields(), values, numbers: Numbers::AnySlot };
    let rooted = |glob: &Glob| glob.rooted(&recipe.folder);
    // A word such as `.` vouches for nothing.
    let narrow = |globs: Vec<Glob>| {
        Vec::from_iter(globs.iter().map(rooted).filter(|glob| !glob.covers(&recipe.folder[1..])))
    };
    let are_all_own = recipe.is_only_task() || recipe.command.is_empty();
    let [mut redirected, mut replaced, mut begun, mut own] = [const { Vec::new() }; 4];
    for word in script.words() {
        let varies = word.is_known() && word.field_indices().next().is_some();
        if matches!(word.role, Role::Written | Role::Appended)
            && word.atoms.iter().any(|atom| *atom != Atom::Unknown)
        {
            redirected.extend(narrow(word.paths(expansion)));
        }
        if word.atoms.first() == Some(&Atom::Unknown) {
            continue;
        }
        let beginnings = narrow(word.names(expansion).iter().filter_map(Glob::with_any_ending).collect());
        if varies {
            replaced.extend(narrow(word.names(expansion)));
        }
        if varies || word.is_known() && are_all_own {
            own.extend(beginnings.clone());
        }
        begun.extend(beginnings);
    }
    let outputs = Vec::from_iter(recipe.patterns(&recipe.templates().outputs, values).iter().map(rooted));
    let effect = |file: &'a OutputFile| {
        let path = Effect::unnamed(&recipe.folder, file).path;
        let among = |globs: &[Glob]| globs.iter().any(|glob| glob.covers(&path[1..]));
        let naming = Naming {
            by_out: among(&outputs),
            by_redirection: among(&redirected),
            by_replacement: among(&replaced),
            after_word: among(&begun),
            after_own_word: among(&own),
        };
        Effect { path, file, naming }
    };
    files.into_iter().map(effect).collect()
}
