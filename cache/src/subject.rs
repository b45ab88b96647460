//! The tasks that the cache is asked about, and what it knows a task by before it has run.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use bstr::BString;
use potluck_bag::Recipe;
use potluck_project::Source;
use potluck_proto::message::trade::User;
use potluck_proto::place::{absolute_path, join, upwards};
use potluck_proto::reads::Surroundings;
use potluck_proto::{
    Bag, Content, FileDetails, FileKind, Hash, JobTerms, OutputFile, Task, TaskNumber, codec,
};
use serde::{Deserialize, Serialize};

use crate::facts::OwnOutputs;
use crate::shelf::Shelf;

/// A result as the cache holds it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Kept {
    /// Names the object that holds its [`Variables`].
    pub variables: Hash,
    pub terms: Hash,
    /// The only `{#}` that it holds for, if that may matter.
    pub number: Option<u64>,
    pub surroundings: Surroundings,
    /// Each names an object that holds some of its facts. Tasks that run the same software share most.
    pub facts: Vec<Hash>,
    pub stdout: Content,
    pub stderr: Content,
    pub files: Vec<(OutputFile, Option<FileDetails>)>,
}

/// The hash of each one's value, since that may be a secret.
pub(crate) type Variables = BTreeMap<BString, Hash>;

/// What holds for all the tasks of a job, or of one part of a job that grows.
pub struct Survey {
    recipe: Arc<Recipe>,
    terms: JobTerms,
    user: User,
    /// For a task with the very command of earlier ones, how many those are. Each has a result of its own, since a
    /// command is repeated to get another random one.
    repeats: HashMap<TaskNumber, u64>,
    own_outputs: OnceCell<OwnOutputs>,
}

/// Some of a survey's tasks.
pub struct Subject<'a> {
    pub survey: &'a Survey,
    pub recipe: &'a Recipe,
    /// In a shared project.
    pub source: Option<&'a Source>,
}

impl Survey {
    pub fn new(recipe: Arc<Recipe>, terms: JobTerms, user: User) -> Self {
        let (mut seen, mut repeats) = (HashMap::new(), HashMap::new());
        for task in recipe.tasks() {
            let count = seen.entry(command(&recipe, task)).and_modify(|count| *count += 1).or_insert(0);
            repeats.extend((*count > 0).then_some((task, *count)));
        }
        Self { recipe, terms, user, repeats, own_outputs: OnceCell::new() }
    }

    pub fn covers(&self, task: TaskNumber) -> bool {
        self.recipe.tasks().contains(&task)
    }

    pub(crate) fn is_owners(&self) -> bool {
        self.user == User::Owner
    }

    pub(crate) fn key(&self, task: TaskNumber) -> Hash {
        Hash::of(&codec::encode(&(command(&self.recipe, task), self.user, self.repeats.get(&task))))
    }

    /// The path by which facts know an output.
    pub(crate) fn path_of(&self, file: &OutputFile) -> Option<BString> {
        match self.recipe.sharing() {
            Some(_) => absolute_path(self.recipe.folder(), &file.path),
            None => Some(join(b".", file.path.as_bytes())),
        }
    }

    pub(crate) fn own_outputs(&self, shelf: &Shelf) -> io::Result<&OwnOutputs> {
        if let Some(known) = self.own_outputs.get() {
            return Ok(known);
        }
        let mut outputs = OwnOutputs::new();
        for task in self.recipe.tasks() {
            let results = shelf.results::<Kept>(self.key(task)).map_err(io::Error::other)?;
            for (file, details) in results.iter().flat_map(|(_, kept)| &kept.files) {
                let kind = details.unwrap_or_default().kind;
                let is_made = !matches!(kind, FileKind::Deleted | FileKind::Missed | FileKind::LeftBehind);
                let Some(path) = self.path_of(file).filter(|_| is_made) else { continue };
                upwards(&path).for_each(|folder| _ = outputs.entry(folder.into()).or_default());
                outputs.entry(path).or_default().push(file.content.identity().hash);
            }
        }
        Ok(self.own_outputs.get_or_init(|| outputs))
    }
}

fn command(recipe: &Recipe, task: TaskNumber) -> Hash {
    let line = recipe.command_line(recipe.sequence(task), 1);
    Hash::of(&codec::encode(&(line, recipe.stdin(task), recipe.folder(), recipe.sharing().is_some())))
}

impl Subject<'_> {
    pub(crate) fn variables(&self, task: &Task) -> Variables {
        let all = task.home.env.iter().chain(&task.env);
        let given = all.filter(|(name, _)| name != "PARALLEL_SEQ" && name != "PARALLEL_JOBSLOT");
        given.map(|(name, value)| (name.clone(), Hash::of(value))).collect()
    }

    /// All else that decides what it does, or which hosts' word is taken for that.
    pub(crate) fn terms(&self, number: TaskNumber, task: &Task) -> Hash {
        let JobTerms { needs, require, probe, local, network, replicas, agree, .. } = &self.survey.terms;
        let hosts = (
            require,
            probe,
            local,
            network,
            replicas,
            agree,
            self.recipe.hosts(),
            self.recipe.stays_home(number),
        );
        let umask = task.details.as_ref().map(|details| details.umask);
        let project = task.view().map(|view| &view.project);
        Hash::of(&codec::encode(&(
            needs.cpus,
            &needs.counted,
            hosts,
            umask,
            project,
            &task.required,
            &task.home.outside,
        )))
    }

    pub(crate) fn number(&self, task: TaskNumber) -> u64 {
        self.recipe.number(self.recipe.sequence(task))
    }
}
