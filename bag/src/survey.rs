//! Finds the files that a job's tasks name, and the tasks that must stay at home. Each word is expanded
//! only for the sources that it uses, so the cost does not grow with the product of all of them.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use potluck_proto::{Bag, Blob, InputKind, Outside, RelativePath, TaskNumber, TaskSet, limits};

use crate::details::{InputDetails, attributes_of};
use crate::disk::{Disk, as_path};
use crate::error::{DraftError, shown};
use crate::field::Field;
use crate::glob::Glob;
use crate::placement::{self, Placement, Reason};
use crate::recipe::{Reach, Recipe};
use crate::searches::Searches;
use crate::snapshot::{Found, Snapshot, Tree, join};
use crate::word::{Expansion, Numbers, Role, Word, is_number};

/// Stores an open file of the given size.
pub type Upload<'a> = dyn FnMut(&mut File, u64) -> io::Result<Blob> + 'a;

pub struct Findings {
    pub snapshot: Snapshot,
    pub details: InputDetails,
    pub links: BTreeSet<Outside>,
    pub named_links: BTreeSet<RelativePath>,
    pub home_only: TaskSet,
    /// The first that was found.
    pub reason: Option<Reason>,
    /// The virtual environments that were left out of folders which were taken whole.
    pub environments: Vec<Vec<u8>>,
}

struct Survey<'a, 'u> {
    recipe: &'a Recipe,
    disk: Disk,
    searches: Searches,
    nothing: Arc<Found>,
    placement: Placement,
    upload: &'a mut Upload<'u>,
    /// Folders that are in the snapshot with all that they hold.
    taken: HashSet<Vec<u8>>,
    findings: Findings,
    inherits: bool,
    /// Links out of the job's folder that lie within folders that were taken whole.
    exits: BTreeSet<Vec<u8>>,
}

pub fn survey(
    recipe: &Recipe,
    placement: Placement,
    inherits: bool,
    upload: &mut Upload,
) -> Result<Findings, DraftError> {
    let disk = Disk::new(as_path(&recipe.folder));
    let mut survey = Survey {
        recipe,
        disk,
        searches: Searches::default(),
        nothing: Arc::default(),
        placement,
        upload,
        taken: HashSet::new(),
        findings: Findings {
            snapshot: Snapshot::default(),
            details: InputDetails::of_caller(),
            links: BTreeSet::new(),
            named_links: BTreeSet::new(),
            home_only: TaskSet::new(),
            reason: None,
            environments: Vec::new(),
        },
        inherits,
        exits: BTreeSet::new(),
    };
    survey.patterns()?;
    survey.commands()?;
    Ok(survey.findings)
}

/// How to expand the word, and the sources to go through, to meet every value that it can take.
pub(crate) fn variants(recipe: &Recipe, word: &Word, fields: &[Field], exact: bool) -> (Numbers, Vec<usize>) {
    let sources = &recipe.sources;
    let used: Vec<_> = word.field_indices().map(|index| fields[index]).collect();
    if !exact && used.iter().all(|field| is_number(*field, sources)) {
        return (Numbers::Any, Vec::new());
    }
    let varying = used.iter().flat_map(|field| match field {
        Field::Row(source, _) => *source..source + 1,
        Field::Slot => 0..0,
        Field::Cell(..) | Field::Computed(_) | Field::Task => 0..sources.len(),
    });
    (Numbers::AnySlot, varying.collect())
}

impl Survey<'_, '_> {
    fn patterns(&mut self) -> Result<(), DraftError> {
        let (recipe, templates) = (self.recipe, self.recipe.templates());
        for (flag, words, reach) in
            [("--in", &templates.inputs, Reach::Asked), ("--out", &templates.outputs, Reach::Folders)]
        {
            for word in words {
                let (numbers, varying) = variants(recipe, word, &templates.fields, reach == Reach::Asked);
                for task in recipe.sources.tasks_varying(&varying) {
                    let expansion =
                        Expansion { fields: &templates.fields, values: recipe.values(task, 1), numbers };
                    for glob in word.paths(expansion) {
                        if glob.leaves_its_start() {
                            return Err(DraftError::Outside { flag, path: shown(&glob.text()) });
                        }
                        let found = self.search(&glob);
                        // What a wildcard in `--out` matches today says nothing of what the task will make.
                        let reached = if reach == Reach::Asked {
                            [&found.folders[..], &found.matches].concat()
                        } else {
                            found.named.clone()
                        };
                        let mut exit = reached.into_iter().find(|path| self.disk.leads_out(path));
                        if exit.is_none() {
                            exit = self.gather(&glob, &found, reach)?;
                        }
                        if let Some(exit) = exit {
                            return Err(DraftError::OutsideLink { flag, path: shown(&exit) });
                        }
                        if found.matches.is_empty() && reach == Reach::Asked && !self.inherits {
                            return Err(DraftError::MissingInput(shown(&glob.text())));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn commands(&mut self) -> Result<(), DraftError> {
        let (recipe, count) = (self.recipe, self.recipe.task_count());
        let Some(script) = &recipe.templates().script else {
            for task in 1..=count {
                let script = recipe.script(task);
                for word in script.words() {
                    if self.word(word, script.fields(), task, Numbers::Exact)? {
                        self.findings.home_only.insert(task..task + 1);
                    }
                }
            }
            return Ok(());
        };
        for word in script.words() {
            let (numbers, varying) = variants(recipe, word, script.fields(), false);
            let (mut some_stay, mut all_stay) = (false, true);
            for task in recipe.sources.tasks_varying(&varying) {
                let stays = self.word(word, script.fields(), task, numbers)?;
                (some_stay, all_stay) = (some_stay || stays, all_stay && stays);
            }
            if all_stay {
                self.findings.home_only.insert(1..count + 1);
            } else if some_stay {
                for task in 1..=count {
                    if self.word(word, script.fields(), task, numbers)? {
                        self.findings.home_only.insert(task..task + 1);
                    }
                }
            }
        }
        Ok(())
    }

    /// Gathers what the word names, and returns whether it keeps the task at home.
    fn word(
        &mut self,
        word: &Word,
        fields: &[Field],
        task: TaskNumber,
        numbers: Numbers,
    ) -> Result<bool, DraftError> {
        let values = self.recipe.values(task, 1);
        let mut reason = None;
        for glob in word.file_names(Expansion { fields, values, numbers }) {
            if glob.leaves_its_start() {
                self.findings.links.extend(placement::wild_links(as_path(&self.recipe.folder), &glob));
                reason = reason.or_else(|| self.placement.of_path(&glob, word.under_home));
            } else if let Some(environment) = self.environment(&glob) {
                self.findings.links.extend(placement::link(as_path(&self.recipe.folder), 0, &environment));
                reason = Some(format!("{} is a virtual environment", shown(&environment)));
                continue;
            }
            let found = self.search(&glob);
            if let Some(exit) = self.gather(&glob, &found, Reach::of(word))? {
                reason.get_or_insert_with(|| {
                    format!("{} is a link that leads out of the current folder", shown(&exit))
                });
            }
        }
        if word.role == Role::Program && word.is_known() && reason.is_none() {
            reason =
                word.arguments(fields, values).first().and_then(|program| self.placement.of_program(program));
        }
        let stays = reason.is_some();
        self.findings.reason = self.findings.reason.take().or(reason);
        Ok(stays)
    }

    /// The virtual environment that a path such as `.venv/bin/python` runs from. A copy would not work.
    fn environment(&self, glob: &Glob) -> Option<Vec<u8>> {
        let folder = glob.before_bin()?;
        placement::is_environment(&self.disk.path(&folder)).then_some(folder)
    }

    fn search(&mut self, glob: &Glob) -> Arc<Found> {
        // Most words name no file, and a list may hold millions.
        let first = glob.steps().next().filter(|step| !step.is_wild());
        if first.is_some_and(|step| self.disk.is_folder(&step.text()).is_none()) {
            return self.nothing.clone();
        }
        self.searches.search(&mut self.disk, glob)
    }

    /// Returns a link out of the job's folder that lies within a folder that it took, if there is one.
    fn gather(&mut self, glob: &Glob, found: &Found, reach: Reach) -> Result<Option<Vec<u8>>, DraftError> {
        for path in found.named.iter().filter(|path| self.disk.is_link(path)) {
            self.findings.named_links.extend(RelativePath::tidy(path));
        }
        found.folders.iter().for_each(|folder| self.note_folder(folder));
        let mut open: Vec<_> = found.matches.iter().filter(|path| reach.takes(path)).cloned().collect();
        let (mut files, mut count) = (Vec::new(), 0);
        while let Some(path) = open.pop() {
            count += 1;
            if count > limits::FILES_PER_TASK {
                return Err(DraftError::TooManyFiles(shown(&glob.text())));
            }
            match self.disk.is_folder(&path) {
                Some(true) if self.taken.insert(path.clone()) => {
                    let unreadable = |cause| DraftError::Unreadable { path: shown(&path), cause };
                    std::fs::read_dir(self.disk.path(&path)).map_err(unreadable)?;
                    for inner in self.disk.names(&path, b"").iter().map(|name| join(&path, name)) {
                        let is_folder = self.disk.is_folder(&inner);
                        if is_folder == Some(true) && placement::is_environment(&self.disk.path(&inner)) {
                            self.findings.links.extend(placement::link(
                                as_path(&self.recipe.folder),
                                0,
                                &inner,
                            ));
                            self.findings.environments.push(inner);
                            continue;
                        } else if is_folder.is_some() && self.disk.leads_out(&inner) {
                            self.exits.insert(inner.clone());
                        }
                        open.push(inner);
                    }
                    self.note_folder(&path);
                }
                Some(false) if !self.findings.snapshot.0.contains_key(&path) => files.push(path),
                _ => {}
            }
        }
        for path in files {
            let kind =
                self.store(&path).map_err(|cause| DraftError::Unreadable { path: shown(&path), cause })?;
            self.findings.snapshot.0.insert(path, kind);
        }
        let within = |folder: &Vec<u8>| {
            let prefix = join(folder, b"");
            self.exits.range(prefix.clone()..).next().filter(|exit| exit.starts_with(&prefix)).cloned()
        };
        Ok(found.matches.iter().filter(|path| reach.takes(path)).find_map(within))
    }

    fn note_folder(&mut self, path: &[u8]) {
        if !path.is_empty() && !self.findings.snapshot.0.contains_key(path) {
            self.findings.snapshot.0.insert(path.to_vec(), InputKind::Folder);
            if let Ok(metadata) = self.disk.path(path).metadata() {
                self.findings.details.insert(path, attributes_of(&metadata));
            }
        }
    }

    fn store(&mut self, path: &[u8]) -> io::Result<InputKind> {
        let mut file = File::open(self.disk.path(path))?;
        let metadata = file.metadata()?;
        let executable = metadata.permissions().mode() & 0o100 != 0;
        self.findings.details.insert(path, attributes_of(&metadata));
        Ok(InputKind::File { blob: (self.upload)(&mut file, metadata.len())?, executable })
    }
}
