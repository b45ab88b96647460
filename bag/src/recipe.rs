//! A job's tasks, held as what they are made from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bstr::BString;
use potluck_project::{Effect, Inherited, Sharing};
use potluck_proto::checkpoint::Checkpointing;
use potluck_proto::{
    Attributes, Bag, Blob, Command, Fate, Feature, Features, HomeContext, Input, InputKind, JobFeatures,
    NodeId, OutputFile, Outside, RelativePath, Task, TaskDetails, TaskNumber, TaskSet, limits,
};
use serde::{Deserialize, Serialize};

use crate::details::InputDetails;
use crate::disk::as_path;
use crate::draft::{self, Draft};
use crate::extras::Extras;
use crate::field::{Field, Syntax, Values};
use crate::glob::{Glob, Step};
use crate::inherit::{self, EarlierOutputs, InheritError, Legacy};
use crate::mention::{self, Mention};
use crate::remaining::Remaining;
use crate::script::Script;
use crate::searches::Searches;
use crate::shared::{self, Project};
use crate::snapshot::Snapshot;
use crate::source::Sources;
use crate::word::{Atom, Expansion, Numbers, Role, Word};
use crate::{part, placement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// If it is empty, each task's arguments are its command.
    pub(crate) command: Vec<BString>,
    pub(crate) quoted: bool,
    pub(crate) append_arguments: bool,
    pub(crate) sources: Sources,
    pub(crate) columns: Vec<BString>,
    pub(crate) env: Vec<(BString, BString)>,
    pub(crate) inputs: Vec<BString>,
    pub(crate) outputs: Vec<BString>,
    pub(crate) folder: BString,
    pub(crate) caller_env: Vec<(BString, BString)>,
    pub(crate) snapshot: Snapshot,
    /// Links that cannot be told from a task's words alone. Every task gets them at home.
    pub(crate) links: BTreeSet<Outside>,
    /// Symbolic links in the job's folder that it names outright, and so may be written through.
    pub(crate) named_links: BTreeSet<RelativePath>,
    pub(crate) home_only: Vec<(TaskNumber, TaskNumber)>,
    pub(crate) remaining: Remaining,
    #[serde(skip)]
    pub(crate) templates: OnceLock<Templates>,
    /// Of the snapshot. Whoever changes that replaces this.
    #[serde(skip)]
    pub(crate) searches: Arc<Mutex<Searches>>,
    /// A recipe of release 0.1.0 has none.
    #[serde(skip)]
    pub(crate) details: Option<InputDetails>,
    /// Only in a shared project. It too is sent and stored beside the recipe.
    #[serde(skip)]
    pub(crate) project: Option<Project>,
    /// So are these.
    #[serde(skip)]
    pub(crate) extras: Extras,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum RecipeError {
    #[error("the job would have over {} tasks; split it into several", limits::TASKS_PER_JOB)]
    TooManyTasks,
    #[error("the command nests over {} levels deep; put it in a script", limits::SHELL_NESTING)]
    TooDeep,
    #[error("the job's description is damaged; submit it again")]
    Damaged,
}

#[derive(Clone, Debug)]
pub(crate) struct Templates {
    syntax: Syntax,
    variables: Vec<(BString, BString)>,
    pub script: Option<Arc<Script>>,
    /// Those of `inputs` and `outputs`.
    pub fields: Vec<Field>,
    pub inputs: Vec<Word>,
    pub outputs: Vec<Word>,
}

/// How much of what a path names goes with the task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Only the folders that lead to it.
    Folders,
    /// It too, unless it is `.`.
    Named,
    /// All that `--in` matches.
    Asked,
}

impl Reach {
    pub fn of(word: &Word) -> Self {
        match word.role {
            Role::Program | Role::Argument if word.is_known() => Self::Named,
            _ => Self::Folders,
        }
    }

    pub fn takes(self, path: &[u8]) -> bool {
        self == Self::Asked || self == Self::Named && !path.is_empty()
    }
}

impl Recipe {
    /// After this has passed, no method panics.
    pub fn validate(&self) -> Result<(), RecipeError> {
        if self.sources.task_count() > limits::TASKS_PER_JOB {
            return Err(RecipeError::TooManyTasks);
        }
        let is_task = |number| (1..=self.task_count()).contains(number);
        let rows = self.sources.task_count() as usize;
        let sound = self.sources.is_sound()
            && self.extras.tasks_before <= limits::TASKS_PER_JOB
            && self.extras.computed.iter().all(|list| list.is_sound() && list.len() == rows)
            && self.extras.stdin.as_ref().is_none_or(|blobs| blobs.len() == rows)
            && self.remaining.is_sound(self.sources.task_count())
            && self.home_only.is_sorted_by(|earlier, later| earlier.1 < later.0)
            && self.home_only.iter().all(|(first, last)| first <= last && is_task(first) && is_task(last))
            && self.snapshot.0.keys().all(|path| RelativePath::try_from(BString::from(&path[..])).is_ok());
        if !sound {
            return Err(RecipeError::Damaged);
        }
        match &self.templates().script {
            Some(script) if script.is_too_deep() => Err(RecipeError::TooDeep),
            _ => Ok(()),
        }
    }

    /// The content of every input, or of a shared project's snapshot.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        let of_project = self.sharing().into_iter().flat_map(|sharing| sharing.blobs.iter().copied());
        self.files().map(|(_, blob)| blob).chain(of_project).chain(self.extras.inherited_blobs())
    }

    /// Those of all its tasks. [`Self::blobs`] leaves them out.
    pub fn stdin_blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.extras.stdin.iter().flatten().copied()
    }

    pub fn stdin(&self, task: TaskNumber) -> Option<Blob> {
        self.extras.stdin.as_ref()?.get(self.sequence(task).checked_sub(1)? as usize).copied()
    }

    pub fn extras(&self) -> &Extras {
        &self.extras
    }

    /// Call it before [`Self::set_sharing`].
    pub fn set_extras(&mut self, extras: Extras) {
        self.extras = extras;
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// Their numbers in the job.
    pub fn tasks(&self) -> Range<TaskNumber> {
        self.extras.tasks_before + 1..self.extras.tasks_before + self.task_count() + 1
    }

    pub fn stays_home(&self, task: TaskNumber) -> bool {
        let own = task.saturating_sub(self.extras.tasks_before);
        let after = self.home_only.partition_point(|(_, last)| *last < own);
        self.home_only.get(after).is_some_and(|(first, _)| *first <= own)
    }

    /// Whether its job has no other.
    pub(crate) fn is_only_task(&self) -> bool {
        self.sources.task_count() == 1 && self.extras.tasks_before == 0 && !self.extras.grows
    }

    /// Every input file, by its path.
    pub fn files(&self) -> impl Iterator<Item = (&[u8], Blob)> {
        self.snapshot.files()
    }

    /// The first release's forms of a recipe leave these out, so they are sent and stored beside it.
    pub fn details(&self) -> Option<&InputDetails> {
        self.details.as_ref()
    }

    pub fn set_details(&mut self, details: InputDetails) {
        self.details = Some(details);
    }

    pub fn named_links(&self) -> impl Iterator<Item = &RelativePath> {
        self.named_links.iter()
    }

    pub fn columns(&self) -> &[BString] {
        &self.columns
    }

    /// Leaves out the tasks that are `done`, and numbers the rest from 1. Each keeps its `{#}`.
    pub fn skip(&mut self, done: &TaskSet) {
        let home_only = self.home_only();
        self.remaining = Remaining::without(done, self.sources.task_count());
        self.home_only = self.remaining.renumber(&home_only);
    }

    /// The task's place among its sources, by which [`Self::command_line`], [`Self::fill`] and
    /// [`Self::arguments`] know it. Except in a part, that is its `{#}`.
    pub fn sequence(&self, task: TaskNumber) -> u64 {
        self.remaining.sequence(task.saturating_sub(self.extras.tasks_before))
    }

    /// The `{#}` of the task at that place.
    pub fn number(&self, sequence: u64) -> u64 {
        self.values(sequence, 1).number()
    }

    /// The task's command as a line of shell.
    pub fn command_line(&self, task: TaskNumber, slot: u32) -> BString {
        self.script(task).text(self.values(task, slot)).into()
    }

    /// `template` with the task's values in place of its replacement strings, unquoted.
    pub fn fill(&self, template: &[u8], task: TaskNumber) -> BString {
        let mut fields = Vec::new();
        let atoms =
            self.templates().syntax.tokens(template, &mut fields).into_iter().map(Atom::from).collect();
        Word { atoms, ..Word::default() }.arguments(&fields, self.values(task, 1)).concat().into()
    }

    /// The task's arguments, one for each cell.
    pub fn arguments(&self, task: TaskNumber) -> Vec<BString> {
        self.sources.cells(task)
    }

    /// One for each of `paths`.
    pub fn mentions(&self, number: TaskNumber, paths: &[&RelativePath]) -> Vec<Mention> {
        mention::mentions(self, number, paths)
    }

    /// What would make the same tasks from the files as they are now. Give the new recipe to [`Self::renewed`].
    pub fn redraft(&self) -> Draft {
        draft::redraft(self)
    }

    /// Leaves the same tasks out of `fresh` as this one does.
    pub fn renewed(&self, mut fresh: Self) -> Self {
        fresh.home_only = self.remaining.renumber(&fresh.home_only());
        Self { remaining: self.remaining.clone(), ..fresh }
    }

    /// With the inputs of `other`, which is the same job once it has inherited.
    pub fn with_inputs_of(self, other: Self) -> Self {
        Self { snapshot: other.snapshot, searches: Default::default(), details: other.details, ..self }
    }

    pub fn inherit(&mut self, outputs: &BTreeMap<RelativePath, Legacy>) -> Result<(), InheritError> {
        let outputs: BTreeMap<_, _> =
            outputs.iter().map(|(path, legacy)| (path.as_bytes(), *legacy)).collect();
        self.inherit_from(&outputs)
    }

    pub fn inherit_from(&mut self, outputs: &impl EarlierOutputs) -> Result<(), InheritError> {
        inherit::inherit_from(self, outputs)
    }

    pub fn sharing(&self) -> Option<&Sharing> {
        self.project.as_ref().map(|project| &project.sharing)
    }

    pub fn set_sharing(&mut self, sharing: Sharing) {
        shared::set_sharing(self, sharing)
    }

    /// The absolute folder that it was submitted from.
    pub fn folder(&self) -> &[u8] {
        &self.folder
    }

    /// The files of a task in a shared project, each with its absolute path and how the command names it.
    pub fn effects<'a>(
        &self,
        number: TaskNumber,
        files: impl IntoIterator<Item = &'a OutputFile>,
    ) -> Vec<Effect<'a>> {
        shared::effects(self, number, files)
    }

    /// It makes the very same task, under the same number.
    pub fn only(&self, task: TaskNumber) -> Self {
        part::only(self, task)
    }

    /// Shows its tasks these changes to its shared project.
    pub fn inherit_changes(&mut self, changes: Vec<(BString, Inherited, Attributes)>) {
        self.extras.inherited = changes;
        self.extras.handed_on = self.extras.inherited_blobs().max_by_key(|blob| blob.size);
        self.sharing().cloned().into_iter().for_each(|sharing| self.set_sharing(sharing));
    }

    /// Notes the largest of the plain files that it has and `before` had not.
    pub fn note_handed_on(&mut self, before: &Self) {
        part::note_handed_on(self, before)
    }

    /// Turns the snapshot of its [`sharing`](Self::sharing) into what its tasks see.
    pub fn apply_inherited(&self, snapshot: &mut potluck_project::Snapshot) {
        part::apply_inherited(self, snapshot)
    }

    /// The error says why the task's folder for checkpoints will not do.
    pub(crate) fn checkpointing(&self, sequence: u64) -> Result<Option<Checkpointing>, String> {
        let Some(terms) = &self.extras.checkpoints else { return Ok(None) };
        let name = self.fill(&terms.folder, sequence);
        let folder = RelativePath::tidy(&name).map_err(|_| {
            format!(
                "--checkpoint must name a folder within the working folder, such as `state`, and not {name:?}"
            )
        })?;
        Ok(Some(Checkpointing { folder, grace: terms.grace, period: terms.period, resume: None }))
    }

    pub(crate) fn templates(&self) -> &Templates {
        self.templates.get_or_init(|| {
            let syntax = Syntax::new(&self.sources, &self.columns);
            // What `--env` sets is text, not a word of the command, so it names no file. A variable that
            // travels because the command names it is among the caller's too, and does.
            let variables: Vec<_> =
                self.caller_env.iter().filter(|(name, _)| name != "PATH").cloned().collect();
            let append = self.append_arguments && !self.sources.is_empty();
            let script = (!self.command.is_empty()).then(|| {
                Script::from_template(&self.command, self.quoted, append, &syntax, &variables).into()
            });
            let mut fields = Vec::new();
            let [inputs, outputs] = [&self.inputs, &self.outputs].map(|patterns| {
                let words =
                    patterns.iter().map(|pattern| Word::from_pattern(&syntax.tokens(pattern, &mut fields)));
                words.flat_map(Word::alternatives).collect()
            });
            Templates { syntax, variables, script, fields, inputs, outputs }
        })
    }

    pub(crate) fn script(&self, task: TaskNumber) -> Arc<Script> {
        let templates = self.templates();
        templates.script.clone().unwrap_or_else(|| {
            Script::from_line(&bstr::join(" ", self.arguments(task)), &templates.variables).into()
        })
    }

    pub(crate) fn values(&self, task: TaskNumber, slot: u32) -> Values<'_> {
        Values { sources: &self.sources, extras: &self.extras, task, slot }
    }

    /// The paths of `--in` or `--out`.
    pub(crate) fn patterns(&self, words: &[Word], values: Values) -> Vec<Glob> {
        let expansion = Expansion { fields: &self.templates().fields, values, numbers: Numbers::Exact };
        words.iter().flat_map(|word| word.paths(expansion)).collect()
    }

    fn named_files(&self, script: &Script, values: Values) -> Vec<(Glob, Reach)> {
        let expansion = Expansion { fields: script.fields(), values, numbers: Numbers::Exact };
        let mut named = Vec::new();
        for word in script.words() {
            named.extend(word.file_names(expansion).into_iter().map(|glob| (glob, Reach::of(word))));
        }
        let templates = self.templates();
        for (words, reach) in [(&templates.inputs, Reach::Asked), (&templates.outputs, Reach::Folders)] {
            named.extend(self.patterns(words, values).into_iter().map(|glob| (glob, reach)));
        }
        named
    }

    fn sent(&self, named: &[(Glob, Reach)]) -> BTreeMap<&[u8], InputKind> {
        let mut sent = BTreeMap::new();
        if self.snapshot.0.is_empty() {
            return sent;
        }
        let mut searches = self.searches.lock().unwrap_or_else(PoisonError::into_inner);
        for (glob, reach) in named {
            // Matching `--out '*.png'` against every file, for every task, would be quadratic.
            let is_output_pattern =
                *reach == Reach::Folders && glob.steps().last().is_some_and(Step::is_wild);
            let folder = is_output_pattern.then(|| glob.clone().folder());
            let found = searches.search(&mut &self.snapshot, folder.as_ref().unwrap_or(glob));
            sent.extend(found.folders.iter().filter_map(|folder| self.snapshot.entry(folder)));
            for path in found.matches.iter().filter(|path| reach.takes(path)) {
                sent.extend(self.snapshot.subtree(path));
            }
        }
        sent
    }

    fn links(&self, named: &[(Glob, Reach)]) -> Vec<Outside> {
        let mut links = self.links.clone();
        for (glob, _) in named.iter().filter(|(glob, _)| !glob.is_absolute()) {
            if let (up @ 1.., steps) = glob.resolve()
                && let Some(step) = steps.first().filter(|step| !step.is_wild())
            {
                links.extend(placement::link(as_path(&self.folder), up, &step.text()));
            }
        }
        links.into_iter().collect()
    }
}

impl Bag for Recipe {
    fn task_count(&self) -> u64 {
        self.remaining.count()
    }

    fn task(&self, number: TaskNumber, slot: u32) -> Task {
        let sequence = self.sequence(number);
        let (script, values) = (self.script(sequence), self.values(sequence, slot));
        let named = if self.project.is_some() { Vec::new() } else { self.named_files(&script, values) };
        let view = self.project.as_ref().map(|project| project.terms.clone());
        let checkpointing = match self.checkpointing(sequence) {
            Ok(terms) => terms,
            Err(reason) => return Task::new(Command::Refused(reason)),
        };
        let input = |(path, kind)| Some(Input { path: RelativePath::tidy(path).ok()?, kind });
        let required = |glob: &Glob| {
            let steps = glob.inside().filter(|_| !glob.is_wild())?;
            RelativePath::tidy(&bstr::join("/", steps.iter().map(|step| step.text()))).ok()
        };
        // Only bash knows an exported function.
        let has_functions = self.env.iter().any(|(name, _)| name.starts_with(b"BASH_FUNC_"));
        let inputs: Vec<Input> = self.sent(&named).into_iter().filter_map(input).collect();
        // A recipe of release 0.1.0 makes the very tasks that it made.
        let numbers = script.numbers(values).filter(|_| self.details.is_some());
        Task {
            command: if has_functions {
                Command::Shell(script.text(values).into())
            } else {
                script.command(values)
            },
            env: numbers.chain(self.env.iter().cloned()).collect(),
            details: self.details.as_ref().map(|details| TaskDetails {
                view,
                stdin: self.stdin(number),
                notes_reads: self.extras.caches,
                checkpointing,
                ..details.for_task(&inputs)
            }),
            inputs,
            required: self.patterns(&self.templates().outputs, values).iter().filter_map(required).collect(),
            seat: None,
            home: HomeContext { env: self.caller_env.clone(), outside: self.links(&named) },
        }
        .or_refusal()
    }

    fn features(&self) -> JobFeatures {
        let mut features = JobFeatures::default();
        if self.details.is_some() {
            features.optional = Features::default().with(Feature::FILE_DETAILS);
        }
        if self.project.is_some() {
            features.required =
                std::mem::take(&mut features.optional).with(Feature::VIEWS).with(Feature::view_mounts());
        }
        let reads_own_outputs = self.project.is_some() && self.extras.after_each.is_some();
        if self.extras.stdin.is_some() || self.extras.caches || reads_own_outputs {
            features.required = features.required.with(Feature::PIPELINES);
        }
        if self.extras.checkpoints.is_some() {
            features.required = features.required.with(Feature::CHECKPOINTS);
        }
        features
    }

    fn spacing(&self) -> Option<Duration> {
        self.extras.delay
    }

    fn handed_on(&self, _: TaskNumber) -> Option<Blob> {
        self.extras.handed_on
    }

    fn home_only_among(&self, tasks: &TaskSet) -> TaskSet {
        let before = self.extras.tasks_before;
        let mut among = TaskSet::new();
        for asked in tasks.iter() {
            let from = self.home_only.partition_point(|(_, last)| before + last < asked.start);
            let runs = self.home_only[from..].iter().map(|(first, last)| before + first..before + last + 1);
            let overlapping = runs.take_while(|run| run.start < asked.end);
            among.extend(overlapping.map(|run| run.start.max(asked.start)..run.end.min(asked.end)));
        }
        among
    }

    fn hosts(&self) -> Option<&[NodeId]> {
        self.sharing()?.scope.with.as_deref()
    }

    fn uses_slot(&self) -> bool {
        let templates = self.templates();
        templates.fields.contains(&Field::Slot)
            || templates.script.as_ref().is_some_and(|script| script.uses_slot())
    }

    fn home_only(&self) -> TaskSet {
        let before = self.extras.tasks_before;
        self.home_only.iter().map(|(first, last)| before + first..before + last + 1).collect()
    }

    fn fates(&self, number: TaskNumber, slot: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        if paths.is_empty() {
            return Vec::new();
        }
        let sequence = self.sequence(number);
        let (script, values) = (self.script(sequence), self.values(sequence, slot));
        let expansion = Expansion { fields: script.fields(), values, numbers: Numbers::Exact };
        let (mut written, mut appended, mut beginnings) = (Vec::new(), Vec::new(), Vec::new());
        for word in script.words() {
            // `> "$x"` could be any file, which is no ground to replace every one.
            let is_definite = word.atoms.iter().any(|atom| *atom != Atom::Unknown);
            match word.role {
                Role::Written if is_definite => written.extend(word.paths(expansion)),
                Role::Appended if is_definite => appended.extend(word.paths(expansion)),
                Role::Program | Role::Argument if word.atoms.first() == Some(&Atom::Unknown) => continue,
                _ => {}
            }
            beginnings.extend(word.names(expansion).iter().filter_map(Glob::with_any_ending));
        }
        for targets in [&mut written, &mut appended] {
            targets.retain(|glob| glob.steps().next().is_some());
        }
        let outputs = self.patterns(&self.templates().outputs, values);
        let sent = self.sent(&self.named_files(&script, values));
        // Every task may have the same folder for its checkpoints.
        let checkpoints = self.checkpointing(sequence).ok().flatten().map(|terms| terms.folder);
        let is_checkpoint =
            |path| checkpoints.as_ref().is_some_and(|folder| as_path(path).starts_with(folder));
        let fate = |path| {
            let among = |globs: &[Glob]| globs.iter().any(|glob| glob.covers(path));
            match sent.get(path) {
                _ if is_checkpoint(path) && !among(&outputs) => Fate::Keep,
                _ if among(&written) => Fate::Replace,
                Some(InputKind::File { blob, .. }) if among(&appended) => Fate::Append { skip: blob.size },
                _ if among(&appended) => Fate::Append { skip: 0 },
                _ if among(&outputs) => Fate::Replace,
                None if among(&beginnings) => Fate::Arrive,
                _ => Fate::Keep,
            }
        };
        paths.iter().map(|path| fate(path.as_bytes())).collect()
    }
}
