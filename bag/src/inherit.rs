//! Gives a job the outputs of the jobs that it follows, as if they had been in its folder when it was
//! submitted. Only those that its tasks name are taken.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use bstr::ByteSlice;
use potluck_proto::{Attributes, InputKind, limits};

use crate::error::shown;
use crate::glob::Glob;
use crate::recipe::{Reach, Recipe};
use crate::searches::Searches;
use crate::snapshot::{Snapshot, Tree, folders_above, join};
use crate::word::{Expansion, Numbers, Word};

/// What earlier jobs left at one path.
#[derive(Clone, Copy, Debug)]
pub enum Legacy {
    Replacing(InputKind),
    /// It gives way to a file that is there.
    Arriving(InputKind),
    /// Pieces for the end of a file, of which any number may have been delivered.
    Appended,
}

#[derive(Debug, thiserror::Error)]
pub enum InheritError {
    #[error("--in {0} matches no file here, and no output of the jobs that this one follows")]
    MissingInput(String),
    #[error("{0} is written with >>, which --after cannot pass on; let each task write a file of its own")]
    Appended(String),
    #[error("{0} holds over {limit} files, the most that go with a task", limit = limits::FILES_PER_TASK)]
    TooManyFiles(String),
}

/// The outputs of the jobs that one follows, by their paths in its folder. They are asked for by name,
/// so a job pays only for those that it takes.
pub trait EarlierOutputs {
    fn at(&self, path: &[u8]) -> Option<Legacy>;

    /// Of the output that [`Self::at`] gives.
    fn attributes(&self, _path: &[u8]) -> Attributes {
        Attributes::default()
    }

    fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = (&[u8], Legacy)>;
}

impl EarlierOutputs for BTreeMap<&[u8], Legacy> {
    fn at(&self, path: &[u8]) -> Option<Legacy> {
        self.get(path).copied()
    }

    fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = (&[u8], Legacy)> {
        let from = self.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(path, _)| path.starts_with(prefix)).map(|(path, legacy)| (*path, *legacy))
    }
}

/// The job's folder as it would be with the outputs delivered.
struct Delivered<'a, O> {
    own: &'a Snapshot,
    outputs: &'a O,
    /// Whether outputs lie beneath each path. Finding the first may mean passing many of other jobs.
    holds_outputs: RefCell<BTreeMap<Vec<u8>, bool>>,
}

impl<O: EarlierOutputs> Delivered<'_, O> {
    fn kind(&self, path: &[u8]) -> Option<InputKind> {
        let look = || !path.is_empty() && self.outputs.starting_with(&join(path, b"")).next().is_some();
        if *self.holds_outputs.borrow_mut().entry(path.into()).or_insert_with(look) {
            return Some(InputKind::Folder);
        }
        let own = self.own.0.get(path).copied();
        match self.outputs.at(path) {
            None => own,
            Some(Legacy::Replacing(kind)) => Some(kind),
            Some(Legacy::Arriving(kind)) => own.or(Some(kind)),
            // It is only there to be found, and refused.
            Some(Legacy::Appended) => Some(InputKind::Folder),
        }
    }

    fn is_appended(&self, path: &[u8]) -> bool {
        matches!(self.outputs.at(path), Some(Legacy::Appended))
    }

    /// Those of the output at `path`, unless the job's own file stays there.
    fn inherited_attributes(&self, path: &[u8]) -> Option<Attributes> {
        match self.outputs.at(path)? {
            Legacy::Arriving(_) if self.own.0.contains_key(path) => None,
            Legacy::Appended => None,
            Legacy::Replacing(_) | Legacy::Arriving(_) => Some(self.outputs.attributes(path)),
        }
    }

    /// The entry at `top` and all beneath it.
    fn subtree(&self, top: &[u8]) -> Vec<(Vec<u8>, InputKind)> {
        let beneath = join(top, b"");
        let mut paths: BTreeSet<&[u8]> = self.own.subtree(top).map(|(path, _)| path).collect();
        paths.insert(top);
        for (path, _) in self.outputs.starting_with(&beneath) {
            paths.insert(path);
            paths.extend(folders_above(path).take_while(|folder| folder.len() > top.len()));
        }
        paths.into_iter().filter_map(|path| Some((path.to_vec(), self.kind(path)?))).collect()
    }
}

impl<O: EarlierOutputs> Tree for Delivered<'_, O> {
    fn is_folder(&mut self, path: &[u8]) -> Option<bool> {
        self.kind(path).map(|kind| kind == InputKind::Folder)
    }

    fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>> {
        let (start, prefixed) = (join(folder, b"").len(), join(folder, prefix));
        let mut names = self.own.names(folder, prefix);
        let outputs = self.outputs.starting_with(&prefixed);
        names.extend(outputs.filter_map(|(path, _)| path[start..].split_str("/").next()).map(<[u8]>::to_vec));
        names.sort_unstable();
        names.dedup();
        names
    }
}

pub(crate) fn inherit_from(recipe: &mut Recipe, outputs: &impl EarlierOutputs) -> Result<(), InheritError> {
    let mut all = Delivered { own: &recipe.snapshot, outputs, holds_outputs: RefCell::default() };
    let (mut snapshot, mut searches) = (recipe.snapshot.clone(), Searches::default());
    each_named(recipe, |glob, reach| {
        let found = searches.search(&mut all, glob);
        // A task may yet get it from the one that it follows.
        if reach == Reach::Asked && found.matches.is_empty() && recipe.extras.after_each.is_none() {
            return Err(InheritError::MissingInput(shown(&glob.text())));
        }
        let folders = found.folders.iter().filter(|folder| !all.is_appended(folder));
        snapshot.0.extend(folders.map(|folder| (folder.clone(), InputKind::Folder)));
        let matches = found.matches.iter().filter(|path| reach.takes(path));
        for (index, (path, kind)) in matches.flat_map(|path| all.subtree(path)).enumerate() {
            if index == limits::FILES_PER_TASK {
                return Err(InheritError::TooManyFiles(shown(&glob.text())));
            } else if all.is_appended(&path) {
                return Err(InheritError::Appended(shown(&path)));
            }
            snapshot.0.insert(path, kind);
        }
        Ok(())
    })?;
    if let Some(details) = &mut recipe.details {
        for path in snapshot.0.keys() {
            all.inherited_attributes(path).into_iter().for_each(|inherited| details.insert(path, inherited));
        }
    }
    (recipe.snapshot, recipe.searches) = (snapshot, Default::default());
    Ok(())
}

/// Visits every path that some task names.
pub(crate) fn each_named<E>(
    recipe: &Recipe,
    mut visit: impl FnMut(&Glob, Reach) -> Result<(), E>,
) -> Result<(), E> {
    let templates = recipe.templates();
    for (words, reach) in [(&templates.inputs, Reach::Asked), (&templates.outputs, Reach::Folders)] {
        let fields = &templates.fields;
        for word in words {
            let (numbers, varying) = crate::survey::variants(recipe, word, fields, reach == Reach::Asked);
            for values in recipe.sources.tasks_varying(&varying).map(|task| recipe.values(task, 1)) {
                word.paths(Expansion { fields, values, numbers })
                    .iter()
                    .try_for_each(|glob| visit(glob, reach))?;
            }
        }
    }
    let mut visit_word = |word: &Word, expansion: Expansion| {
        word.file_names(expansion).iter().try_for_each(|glob| visit(glob, Reach::of(word)))
    };
    if let Some(script) = &templates.script {
        let fields = script.fields();
        for word in script.words() {
            let (numbers, varying) = crate::survey::variants(recipe, word, fields, false);
            for values in recipe.sources.tasks_varying(&varying).map(|task| recipe.values(task, 1)) {
                visit_word(word, Expansion { fields, values, numbers })?;
            }
        }
        return Ok(());
    }
    recipe.tasks().map(|task| recipe.sequence(task)).try_for_each(|task| {
        let (script, values) = (recipe.script(task), recipe.values(task, 1));
        let expansion = Expansion { fields: script.fields(), values, numbers: Numbers::Exact };
        script.words().iter().try_for_each(|word| visit_word(word, expansion))
    })
}
