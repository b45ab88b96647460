//! Gives a job the outputs of the jobs that it follows, as if they had been in its folder when it was
//! submitted. Only those that its tasks name are taken.

use std::collections::BTreeMap;

use potluck_proto::{Bag, InputKind, RelativePath, limits};

use crate::draft::shown;
use crate::glob::Glob;
use crate::recipe::{Reach, Recipe};
use crate::snapshot::{parent, search};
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

impl Recipe {
    pub fn inherit(&mut self, outputs: &BTreeMap<RelativePath, Legacy>) -> Result<(), InheritError> {
        let mut all = self.snapshot.clone();
        for (path, legacy) in outputs {
            let path = path.as_bytes();
            match *legacy {
                Legacy::Replacing(kind) => drop(all.0.insert(path.into(), kind)),
                Legacy::Arriving(kind) => drop(all.0.entry(path.into()).or_insert(kind)),
                // It is only there to be found, and refused.
                Legacy::Appended => drop(all.0.insert(path.into(), InputKind::Folder)),
            }
            for folder in std::iter::successors(Some(parent(path)), |path| Some(parent(path))) {
                if folder.is_empty()
                    || all.0.insert(folder.into(), InputKind::Folder) == Some(InputKind::Folder)
                {
                    break;
                }
            }
        }
        let mut snapshot = self.snapshot.clone();
        self.each_named(|glob, reach| {
            let found = search(&mut &all, glob);
            if reach == Reach::Asked && found.matches.is_empty() {
                return Err(InheritError::MissingInput(shown(&glob.text())));
            }
            let is_appended = |path: &[u8]| {
                RelativePath::tidy(path)
                    .is_ok_and(|path| matches!(outputs.get(&path), Some(Legacy::Appended)))
            };
            let folders = found.folders.into_iter().filter(|folder| !is_appended(folder));
            snapshot.0.extend(folders.map(|folder| (folder, InputKind::Folder)));
            let matches = found.matches.iter().filter(|path| reach.takes(path));
            for (index, (path, kind)) in matches.flat_map(|path| all.subtree(path)).enumerate() {
                if index == limits::FILES_PER_TASK {
                    return Err(InheritError::TooManyFiles(shown(&glob.text())));
                } else if is_appended(path) {
                    return Err(InheritError::Appended(shown(path)));
                }
                snapshot.0.insert(path.into(), kind);
            }
            Ok(())
        })?;
        self.snapshot = snapshot;
        Ok(())
    }

    /// Visits every path that some task names.
    fn each_named<E>(&self, mut visit: impl FnMut(&Glob, Reach) -> Result<(), E>) -> Result<(), E> {
        let templates = self.templates();
        for (words, reach) in [(&templates.inputs, Reach::Asked), (&templates.outputs, Reach::Folders)] {
            let fields = &templates.fields;
            for word in words {
                let (numbers, varying) = self.variants(word, fields, reach == Reach::Asked);
                for values in self.sources.tasks_varying(&varying).map(|task| self.values(task, 1)) {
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
                let (numbers, varying) = self.variants(word, fields, false);
                for values in self.sources.tasks_varying(&varying).map(|task| self.values(task, 1)) {
                    visit_word(word, Expansion { fields, values, numbers })?;
                }
            }
            return Ok(());
        }
        (1..=self.task_count()).map(|task| self.sequence(task)).try_for_each(|task| {
            let (script, values) = (self.script(task), self.values(task, 1));
            let expansion = Expansion { fields: script.fields(), values, numbers: Numbers::Exact };
            script.words().iter().try_for_each(|word| visit_word(word, expansion))
        })
    }
}
