//! A job whose tasks are one command over lists of arguments, as `potluck run` takes it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use potluck_bag::{Array, Draft, Extras, Layout, List, ListError, Pairing, Recipe, Sealed, Source, Upload};
use potluck_control::Submission;
use potluck_project::Sharing;
use potluck_proto::{Bag, Blob, Halt, Hash, TaskSet};

use crate::client::Client;
use crate::connection::Connection;
use crate::delivery::Start;
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::node::Node;
use crate::notice::Notice;
use crate::options::{JobOptions, bytes, caller_environment};
use crate::pool::Pool;
use crate::processors::Processors;
use crate::stdin::Stdin;
use potluck_proto::place::as_path;

const CHECKPOINTS_LOOKED_AT: usize = 1000;
const NAME_CHARACTERS: usize = 60;
/// So that `{2}/out` is no absolute path in the model of a stream.
const MODEL_CELLS: usize = 32;

/// A command with replacement strings such as `{}`, and the arguments to run it with. The files that its
/// words name travel with its tasks, and those that they write come back, by the rules of `potluck run`.
/// So do this process's locale and time zone, and the variables that the command names, less secrets.
///
/// ```
/// # use potluck_client::Template;
/// let template = Template::shell("sort {} > {.}.sorted").arguments(["a.txt", "b.txt"]);
/// ```
#[derive(Debug)]
#[must_use]
pub struct Template {
    draft: Draft,
    /// Reported when the template is used, so that its methods can be chained.
    bad_arguments: Option<ListError>,
    /// Variables that go along as if the command named them.
    wanted: Vec<BString>,
    has_all_variables: bool,
    stdin: Vec<Stdin>,
}

/// For a front end that parses commands and sources itself. [`JobOptions`] set the draft's folder, whether
/// it is placed and whether it inherits, and this process gives the caller's variables.
impl From<Draft> for Template {
    fn from(draft: Draft) -> Self {
        Self { draft, bad_arguments: None, wanted: Vec::new(), has_all_variables: false, stdin: Vec::new() }
    }
}

impl Template {
    /// A line of bash. Arguments are quoted as they are put in.
    pub fn shell(line: impl AsRef<OsStr>) -> Self {
        Draft { command: vec![bytes(line)], ..Draft::default() }.into()
    }

    /// A program and its arguments, with no shell syntax.
    pub fn words(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Draft { command: words.into_iter().map(bytes).collect(), quoted: true, ..Draft::default() }.into()
    }

    /// A task for each line of bash, which is taken as it is, with no replacement strings.
    pub fn lines(lines: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::from(Draft::default()).arguments(lines)
    }

    /// Adds a source, as `:::` does. There is a task for each combination of the sources' arguments, and
    /// one task if there is no source.
    pub fn arguments(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let arguments: Vec<BString> = arguments.into_iter().map(bytes).collect();
        match List::of(arguments.iter().map(|argument| argument.as_slice()), &Layout::default()) {
            Ok(list) => self.draft.sources.push(Source::List(list), Pairing::Crossed),
            Err(error) => self.bad_arguments = Some(error),
        }
        self
    }

    /// Adds a source of numbers, as `--array` does. A million cost no more than ten.
    pub fn array(mut self, numbers: Array) -> Self {
        self.draft.sources.push(Source::Array(numbers), Pairing::Crossed);
        self
    }

    /// Sends files that the command does not name, as `--in` does.
    pub fn input(mut self, pattern: impl AsRef<OsStr>) -> Self {
        self.draft.inputs.push(bytes(pattern));
        self
    }

    /// Brings these files back in place of any here, as `--out` does.
    pub fn output(mut self, pattern: impl AsRef<OsStr>) -> Self {
        self.draft.outputs.push(bytes(pattern));
        self
    }

    /// Sets a variable for every task.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.draft.env.push((bytes(name), bytes(value)));
        self
    }

    /// Passes on those of these variables that this process has, except secrets and those that Potluck sets.
    pub fn pass_on(mut self, names: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.wanted.extend(names.into_iter().map(bytes));
        self
    }

    /// Passes on all of this process's variables but those of its terminal and login, secrets included. It has an effect
    /// only on a plain job whose terms keep it on this node.
    pub fn pass_on_all_at_home(self) -> Self {
        Self { has_all_variables: true, ..self }
    }

    /// Reuses a task's earlier result for as long as its command, its variables and all that it read are unchanged, as
    /// `--cache` does.
    pub fn cached(mut self) -> Self {
        self.draft.extras.caches = true;
        self
    }

    /// Leaves at least this long between the starts of two tasks, as `--delay` does.
    pub fn delay(mut self, gap: Duration) -> Self {
        self.draft.extras.delay = Some(gap);
        self
    }

    /// Passes a folder from an interrupted attempt to the next, as `--checkpoint` does. A task has `grace` to save after
    /// SIGTERM, and a copy is taken every `period` while it runs.
    pub fn checkpoint(mut self, folder: impl AsRef<OsStr>, grace: Duration, period: Duration) -> Self {
        self.draft.extras.checkpoints =
            Some(potluck_bag::CheckpointTerms { folder: bytes(folder), grace, period });
        self
    }

    /// One for each of its tasks, in a [`Stream`](crate::Stream). The stream's model is given an empty list.
    pub fn stdin(mut self, of_each_task: Vec<Stdin>) -> Self {
        (self.stdin, self.draft.extras.stdin) = (of_each_task, Some(Vec::new()));
        self
    }

    /// For the model of a stream whose tasks have a stdin: the node keeps that, and their stdout, only until
    /// [`Job::release`].
    pub fn passing_through(mut self) -> Self {
        self.draft.extras.passes_through = true;
        self
    }

    /// What a job of this command is called, unless its options say.
    pub fn job_name(command: &[BString]) -> String {
        match command {
            [] => "commands".into(),
            words => bstr::join(" ", words).chars().take(NAME_CHARACTERS).collect(),
        }
    }

    /// Makes it the model of a job that grows. Its one task never runs, and shows what all will name.
    pub(crate) fn into_model(mut self) -> Result<Self> {
        let mut row = List::default();
        row.push(std::iter::repeat_n(&b"potluck-argument"[..], MODEL_CELLS)).map_err(Error::Arguments)?;
        self.draft.extras.computed.fill(row.clone());
        self.draft
            .extras
            .stdin
            .iter_mut()
            .for_each(|stdin| stdin.push(Blob { hash: Hash([0; 32]), size: 0 }));
        (self.draft.sources, self.draft.inputs, self.draft.extras.grows) = (row.into(), Vec::new(), true);
        Ok(self)
    }

    /// Sends its files and its stdin, to make a part of the `model`'s job that follows that many tasks.
    pub(crate) fn as_part(
        &self,
        model: &Recipe,
        before: u64,
        client: &mut Client,
        options: &JobOptions,
    ) -> Result<Sealed> {
        if let Some(error) = &self.bad_arguments {
            return Err(Error::Refused(format!("cannot use the arguments: {error}")));
        }
        let mut blobs: Vec<Blob> = Vec::new();
        for (index, stdin) in self.stdin.iter().enumerate() {
            let repeated = blobs.last().copied().filter(|_| stdin.is_same(&self.stdin[index - 1]));
            blobs.push(repeated.map_or_else(|| stdin.upload(client), Ok)?);
        }
        let extras = Extras {
            tasks_before: before,
            numbers_before: before,
            computed: self.draft.extras.computed.clone(),
            stdin: (model.extras().stdin.is_some() || !blobs.is_empty()).then_some(blobs),
            ..model.extras().clone()
        };
        let part = Self {
            wanted: self.wanted.clone(),
            has_all_variables: self.has_all_variables,
            ..Self::from(Draft { extras, ..self.draft.clone() })
        };
        let upload: &mut Upload = &mut |file, size| client.upload(file, size).map_err(io::Error::other);
        part.seal_in(as_path(model.folder()).into(), model.sharing().cloned(), options, upload)
    }

    /// The tasks that it would make by the plain rules, with no node and no file read. The recipe's hashes are blank.
    pub fn preview(self, options: &JobOptions) -> Result<Sealed> {
        self.seal(options, None, &mut blank_upload)
    }

    /// With a `node`, it heeds the projects of its home.
    pub(crate) fn seal(
        mut self,
        options: &JobOptions,
        node: Option<&Node>,
        upload: &mut Upload,
    ) -> Result<Sealed> {
        let (mut folder, mut notices) = (options.absolute_folder()?, Vec::new());
        let sharing = node.map(|node| options.sharing(node, &mut folder, &mut notices));
        let is_model = self.draft.extras.grows;
        // Only a stream sends it.
        self.draft.extras.stdin.take_if(|_| !is_model);
        let sealed = self.seal_in(folder, sharing.transpose()?.flatten(), options, upload)?;
        notices.extend(sealed.notices.into_iter().filter(|_| !is_model));
        Ok(Sealed { notices, recipe: sealed.recipe })
    }

    fn seal_in(
        self,
        folder: PathBuf,
        sharing: Option<Sharing>,
        options: &JobOptions,
        upload: &mut Upload,
    ) -> Result<Sealed> {
        if let Some(error) = self.bad_arguments {
            return Err(Error::Arguments(error));
        }
        let (terms, environment) = (&options.terms, Environment::of_this_process());
        let mut draft = Draft {
            folder,
            caller_env: caller_environment(),
            placed: terms.local || terms.require.is_some() || terms.probe.is_some(),
            inherits: !options.after.is_empty() || options.after_each.is_some(),
            ..self.draft
        };
        draft.extras.after_each = options.after_each;
        let mut notices = Vec::from_iter(options.warning("--gpus 1").map(|text| format!("warning: {text}")));
        let sealed = match sharing {
            Some(sharing) => {
                notices.extend(environment.add_all_to(&mut draft, terms.ranks.is_some()));
                draft.seal_shared(sharing)?
            }
            None => {
                if self.has_all_variables && terms.local {
                    environment.add_all_for_home(&mut draft);
                }
                notices.extend(environment.add_to(&mut draft, &self.wanted, terms.ranks.is_some()));
                draft.seal(upload)?
            }
        };
        notices.extend(old_checkpoints(&sealed.recipe));
        Ok(Sealed { notices: [notices, sealed.notices].concat(), ..sealed })
    }
}

/// An earlier job may have left them, and a program would take them for its own progress.
fn old_checkpoints(recipe: &Recipe) -> Option<String> {
    recipe.extras().checkpoints.as_ref()?;
    recipe.tasks().take(CHECKPOINTS_LOOKED_AT).find_map(|number| {
        let task = recipe.task(number, 1);
        let folder = &task.checkpointing()?.folder;
        let is_seen = task.view().is_some() || task.inputs.iter().any(|input| input.path.as_path().starts_with(folder));
        let has_files = as_path(recipe.folder()).join(folder).read_dir().ok()?.next().is_some();
        (is_seen && has_files).then(|| {
            format!("warning: {folder} already holds files, and task {number} starts from them; remove them to start afresh")
        })
    })
}

pub(crate) fn blank_upload(_: &mut File, size: u64) -> io::Result<Blob> {
    Ok(Blob { hash: Hash([0; 32]), size })
}

/// A template's job whose files have been sent to the node, and which has not been submitted. It comes
/// from [`Node::prepare`](crate::Node::prepare). Dropping it leaves nothing on the node.
#[must_use = "nothing runs until it is submitted"]
pub struct PreparedJob {
    /// The node holds the files for as long as this is open.
    client: Client,
    pool: Arc<Pool>,
    submission: Submission,
    start: Start,
}

impl PreparedJob {
    pub(crate) fn new(pool: Arc<Pool>, template: Template, mut options: JobOptions) -> Result<Self> {
        let name = options.name.clone().unwrap_or_else(|| Template::job_name(&template.draft.command));
        if template.draft.extras.stdin.is_some() && !template.draft.extras.grows {
            return Err(Error::Refused(
                "only the tasks of a stream can have a stdin; use Node::stream".into(),
            ));
        }
        let start = Start::now(&options.absolute_folder()?);
        let mut client = pool.take_live()?;
        if let Some(via) = &pool.via {
            let node = Node { pool: pool.clone() };
            let trial = Template { wanted: template.wanted.clone(), ..template.draft.clone().into() };
            via.check(&node.preview(trial, &options)?, &options.terms, !options.after.is_empty())?;
        }
        let mut was_interrupted = false;
        let program = template.draft.command.first().and_then(|word| word.fields().next()).map(as_path);
        let mut processors = Processors::of_command(&options.absolute_folder()?, program);
        let upload: &mut Upload = &mut |file, size| {
            processors.note_input(file);
            was_interrupted = pool.callbacks.is_interrupted();
            match was_interrupted {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => client.upload(file, size).map_err(io::Error::other),
            }
        };
        let sealed = template.seal(&options, Some(&Node { pool: pool.clone() }), upload);
        if was_interrupted {
            return Err(Error::Interrupted);
        }
        let Sealed { recipe, notices } = sealed?;
        processors.confine(&mut options.terms);
        notices.into_iter().for_each(|text| pool.callbacks.notify(Notice::Template(text)));
        let submission = Submission {
            name,
            folder: recipe.folder().into(),
            terms: options.terms,
            recipe,
            after: options.after,
        };
        Ok(Self { client, pool, submission, start })
    }

    /// Its tasks: how many they are, and the command and files of each.
    pub fn recipe(&self) -> &Recipe {
        &self.submission.recipe
    }

    /// Leaves out these tasks, and numbers the rest from 1. Each keeps its `{#}`.
    pub fn skip(&mut self, done: &TaskSet) {
        self.submission.recipe.skip(done);
    }

    /// Replaces the rule by which it stops early, for one that depends on how many tasks there are.
    pub fn set_halt(&mut self, halt: Option<Halt>) {
        self.submission.terms.halt = halt;
    }

    /// For each task of a [cached](Template::cached) job, why it would run. Nothing for one whose result would be reused.
    pub fn forecast(&mut self) -> Result<Vec<Option<String>>> {
        self.client.forecast(self.submission.recipe.clone(), self.submission.terms.clone())
    }

    /// Returns once the job is on the node's disk.
    pub fn submit(self) -> Result<Job> {
        let (start, folder) = (self.start, self.submission.folder.clone());
        let job = self.submit_to_follow()?;
        start.publish(&job.connection, OsStr::from_bytes(&folder).as_ref());
        Ok(job)
    }

    /// The same for a caller that follows the job at once, and writes nothing in its folder meanwhile. It
    /// spares a wait of a few milliseconds, after which a file's time shows that it is newer than the job.
    pub fn submit_to_follow(mut self) -> Result<Job> {
        let (via, follows_jobs) = (self.pool.via.clone(), !self.submission.after.is_empty());
        let own = via.map(|via| {
            crate::via::send_snapshot(&mut self.client, &mut self.submission.recipe)?;
            Result::Ok((via, self.submission.recipe.clone()))
        });
        let own = own.transpose()?;
        if !self.client.carries_details() && self.submission.recipe.sharing().is_none() {
            self.pool.callbacks.notify(Notice::NoFileDetails);
        }
        let (id, lack) = self.pool.ask_on(self.client, |client| client.submit_and_hear(self.submission))?;
        if let Some((via, recipe)) = own {
            via.record(id, recipe, Some(crate::delivery::now()), follows_jobs)?;
        }
        lack.into_iter().for_each(|cause| self.pool.callbacks.notify(Notice::NoView(cause)));
        let connection = Connection::new(self.pool, id);
        connection.origin.start.get_or_init(|| self.start);
        Ok(Job { connection })
    }
}
