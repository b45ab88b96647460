//! A job as the user gave it, and the one look at the disk that makes it a recipe.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use potluck_proto::{Bag, Blob, InputKind, Outside, RelativePath, TaskNumber, TaskSet, limits, printable};

use crate::columns::{check_columns, check_names};
use crate::disk::{Disk, as_path};
use crate::field::Field;
use crate::glob::Glob;
use crate::placement::{self, Placement, Reason};
use crate::recipe::{Reach, Recipe, RecipeError};
use crate::remaining::Remaining;
use crate::snapshot::{Snapshot, Tree, join, search};
use crate::source::Sources;
use crate::word::{Expansion, Numbers, Role, Word, is_number};

#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// With none, each task's arguments are its command.
    pub command: Vec<BString>,
    /// Each word of the command is one argument, not shell text.
    pub quoted: bool,
    /// Add no arguments to a command that has no replacement string.
    pub no_arguments: bool,
    pub sources: Sources,
    /// Names for a task's cells, in order.
    pub columns: Vec<BString>,
    pub env: Vec<(BString, BString)>,
    /// The patterns of `--in`.
    pub inputs: Vec<BString>,
    /// The patterns of `--out`.
    pub outputs: Vec<BString>,
    /// The absolute folder that the job is submitted from.
    pub folder: PathBuf,
    /// The caller's `PATH` and `HOME`.
    pub caller_env: Vec<(BString, BString)>,
    /// The user said where tasks can run, so none is kept at home.
    pub placed: bool,
}

#[derive(Debug)]
pub struct Sealed {
    pub recipe: Recipe,
    pub notices: Vec<String>,
}

/// Stores an open file of the given size.
pub type Upload<'a> = dyn FnMut(&mut File, u64) -> io::Result<Blob> + 'a;

#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error(transparent)]
    Recipe(#[from] RecipeError),
    #[error("--in {0} matches no file or folder; check the name and the current folder")]
    MissingInput(String),
    #[error("{flag} {path} is outside the current folder; run from a folder that holds it")]
    Outside { flag: &'static str, path: String },
    #[error("cannot send {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error(
        "{0} holds over {limit} files, the most that go with a task; name fewer, or pack them in an archive",
        limit = limits::FILES_PER_TASK
    )]
    TooManyFiles(String),
    #[error("the command uses column {wanted}, but the row of task {task} has only {found}: {row}")]
    ShortRow { task: TaskNumber, wanted: usize, found: usize, row: String },
    #[error("{0}; check the name, that the header is the first row, and --colsep or --csv")]
    UnknownColumn(String),
}

pub(crate) fn shown(bytes: &[u8]) -> String {
    printable(&bytes.to_str_lossy())
}

impl Draft {
    /// Calls `upload` once for each file that some task names.
    pub fn seal(self, upload: &mut Upload) -> Result<Sealed, DraftError> {
        let variable =
            |name| self.caller_env.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..]);
        let placement = Placement::new(&self.folder, variable("HOME"), variable("PATH").unwrap_or_default());
        let mut recipe = Recipe {
            command: self.command,
            quoted: self.quoted,
            append_arguments: !self.no_arguments,
            remaining: Remaining::without(&TaskSet::new(), self.sources.task_count()),
            sources: self.sources,
            columns: self.columns,
            env: self.env,
            inputs: self.inputs,
            outputs: self.outputs,
            folder: self.folder.as_os_str().as_bytes().into(),
            caller_env: self.caller_env,
            snapshot: Snapshot::default(),
            links: BTreeSet::new(),
            named_links: BTreeSet::new(),
            home_only: Vec::new(),
            templates: Default::default(),
        };
        recipe.validate()?;
        if recipe.task_count() == 0 {
            return Ok(Sealed { recipe, notices: Vec::new() });
        }
        let mut notices = Vec::from_iter(check_names(&recipe)?);
        notices.extend(check_columns(&recipe)?);
        let mut survey = Survey {
            recipe: &recipe,
            disk: Disk::new(&self.folder),
            placement,
            upload,
            snapshot: Snapshot::default(),
            taken: HashSet::new(),
            links: BTreeSet::new(),
            named_links: BTreeSet::new(),
            home_only: TaskSet::new(),
            reason: None,
        };
        survey.patterns()?;
        survey.commands()?;
        let Survey { snapshot, links, named_links, home_only, reason, .. } = survey;
        (recipe.snapshot, recipe.links, recipe.named_links) = (snapshot, links, named_links);
        if let Some(reason) = reason.filter(|_| !self.placed) {
            recipe.home_only = home_only.iter().map(|tasks| (tasks.start, tasks.end - 1)).collect();
            let staying: u64 = home_only.iter().map(|tasks| tasks.end - tasks.start).sum();
            let which = match recipe.task_count() {
                all if all == staying => "the job stays".into(),
                all => format!("{staying} of {all} tasks will stay"),
            };
            notices.push(format!(
                "{which} on this node, because {reason}; if other nodes have it, say which with --require or --probe"
            ));
        }
        Ok(Sealed { recipe, notices })
    }
}

/// Finds the files that the tasks name, and the tasks that must stay at home.
struct Survey<'a, 'u> {
    recipe: &'a Recipe,
    disk: Disk,
    placement: Placement,
    upload: &'a mut Upload<'u>,
    snapshot: Snapshot,
    /// Folders that are in the snapshot with all that they hold.
    taken: HashSet<Vec<u8>>,
    links: BTreeSet<Outside>,
    named_links: BTreeSet<RelativePath>,
    home_only: TaskSet,
    reason: Option<Reason>,
}

impl Survey<'_, '_> {
    /// How to expand the word, and the sources to go through, to meet every value that it can take.
    fn variants(&self, word: &Word, fields: &[Field], exact: bool) -> (Numbers, Vec<usize>) {
        let sources = &self.recipe.sources;
        let used: Vec<_> = word.field_indices().map(|index| fields[index]).collect();
        if !exact && used.iter().all(|field| is_number(*field, sources)) {
            return (Numbers::Any, Vec::new());
        }
        let varying = used.iter().flat_map(|field| match field {
            Field::Row(source, _) => *source..source + 1,
            Field::Slot => 0..0,
            Field::Cell(..) | Field::Task => 0..sources.len(),
        });
        (Numbers::AnySlot, varying.collect())
    }

    fn patterns(&mut self) -> Result<(), DraftError> {
        let (recipe, templates) = (self.recipe, self.recipe.templates());
        for (flag, words, reach) in
            [("--in", &templates.inputs, Reach::Asked), ("--out", &templates.outputs, Reach::Folders)]
        {
            for word in words {
                let (numbers, varying) = self.variants(word, &templates.fields, reach == Reach::Asked);
                for task in recipe.sources.tasks_varying(&varying) {
                    let expansion =
                        Expansion { fields: &templates.fields, values: recipe.values(task, 1), numbers };
                    for glob in word.paths(expansion) {
                        if glob.inside().is_none() {
                            return Err(DraftError::Outside { flag, path: shown(&glob.text()) });
                        }
                        if !self.gather(&glob, reach)? && reach == Reach::Asked {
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
                        self.home_only.insert(task..task + 1);
                    }
                }
            }
            return Ok(());
        };
        for word in script.words() {
            let (numbers, varying) = self.variants(word, script.fields(), false);
            let (mut some_stay, mut all_stay) = (false, true);
            for task in recipe.sources.tasks_varying(&varying) {
                let stays = self.word(word, script.fields(), task, numbers)?;
                (some_stay, all_stay) = (some_stay || stays, all_stay && stays);
            }
            if all_stay {
                self.home_only.insert(1..count + 1);
            } else if some_stay {
                for task in 1..=count {
                    if self.word(word, script.fields(), task, numbers)? {
                        self.home_only.insert(task..task + 1);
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
            if glob.inside().is_none() {
                self.links.extend(placement::wild_links(as_path(&self.recipe.folder), &glob));
                reason = reason.or_else(|| self.placement.of_path(&glob, word.under_home));
            } else if let Some(environment) = self.environment(&glob) {
                self.links.extend(placement::link(as_path(&self.recipe.folder), 0, &environment));
                reason = Some(format!("{} is a virtual environment", shown(&environment)));
                continue;
            }
            self.gather(&glob, Reach::of(word))?;
        }
        if word.role == Role::Program && word.is_known() && reason.is_none() {
            reason =
                word.arguments(fields, values).first().and_then(|program| self.placement.of_program(program));
        }
        let stays = reason.is_some();
        self.reason = self.reason.take().or(reason);
        Ok(stays)
    }

    /// The virtual environment that a path such as `.venv/bin/python` runs from. A copy would not work.
    fn environment(&self, glob: &Glob) -> Option<Vec<u8>> {
        let folder = glob.before_bin()?;
        placement::is_environment(&self.disk.path(&folder)).then_some(folder)
    }

    /// Returns whether anything matched.
    fn gather(&mut self, glob: &Glob, reach: Reach) -> Result<bool, DraftError> {
        let found = search(&mut self.disk, glob);
        for path in found.named.iter().filter(|path| self.disk.is_link(path)) {
            self.named_links.extend(RelativePath::tidy(path));
        }
        self.snapshot.0.extend(found.folders.into_iter().map(|folder| (folder, InputKind::Folder)));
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
                    open.extend(self.disk.names(&path, b"").iter().map(|name| join(&path, name)));
                    self.snapshot.0.extend((!path.is_empty()).then_some((path, InputKind::Folder)));
                }
                Some(false) if !self.snapshot.0.contains_key(&path) => files.push(path),
                _ => {}
            }
        }
        for path in files {
            let kind =
                self.store(&path).map_err(|cause| DraftError::Unreadable { path: shown(&path), cause })?;
            self.snapshot.0.insert(path, kind);
        }
        Ok(!found.matches.is_empty())
    }

    fn store(&mut self, path: &[u8]) -> io::Result<InputKind> {
        let mut file = File::open(self.disk.path(path))?;
        let metadata = file.metadata()?;
        let executable = metadata.permissions().mode() & 0o100 != 0;
        Ok(InputKind::File { blob: (self.upload)(&mut file, metadata.len())?, executable })
    }
}
