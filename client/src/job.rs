//! A handle to one job.

use std::fmt;
use std::io::Write;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use potluck_bag::Recipe;
use potluck_control::Cursor;
use potluck_control::views::{JobView, ReadView, ResultView, TaskFacts, TaskView, WhyView};
use potluck_proto::message::view::{Answer, Ask};
use potluck_proto::{Content, JobId, RelativePath, TaskNumber};

use crate::changed_inputs;
use crate::connection::{Connection, Pages};
use crate::delivery::{self, Undone, kept};
use crate::error::Result;
use crate::follow::{Outcome, Updates};
use crate::forgetting::{self, Dropped, Following};
use crate::missed;
use crate::peek::Peek;
use crate::refresh;
use crate::rehearsal::{self, Rehearsal};
use crate::tail::Tail;
use crate::via::{self, HandedOver};

/// A job on a node. It is cheap to clone, and any number of threads may use it at once. Dropping it leaves
/// the job running.
///
/// [`follow`](Self::follow), [`wait`](Self::wait) and [`tail`](Self::tail) wait for a node that has stopped
/// to come back. The other calls fail at once, except on a handle from
/// [`across_restarts`](Self::across_restarts).
#[derive(Clone)]
pub struct Job {
    pub(crate) connection: Connection,
}

impl Job {
    /// The id by which `potluck jobs` lists it.
    pub fn id(&self) -> JobId {
        self.connection.job
    }

    /// A handle whose every call waits for a stopped node to come back, unless that node is temporary.
    pub fn across_restarts(&self) -> Self {
        Self { connection: self.connection.across_restarts() }
    }

    /// Its state, and how many of its tasks are in each.
    pub fn status(&self) -> Result<JobView> {
        self.connection.ask(|client, job| client.job(job))
    }

    /// What it waits for, and which nodes come nearest to running it.
    pub fn why(&self) -> Result<WhyView> {
        self.connection.ask(|client, job| client.why(job))
    }

    /// Its news, from its first result to its end. Reading them delivers its files.
    pub fn follow(&self) -> Updates {
        Updates::new(self.connection.across_restarts())
    }

    /// Waits for its end, and delivers its files on the way.
    pub fn wait(&self) -> Result<Outcome> {
        self.follow().wait()
    }

    /// What its tasks print, while they run.
    pub fn tail(&self) -> Tail {
        Tail::new(self.connection.across_restarts())
    }

    /// All its tasks, whatever their state.
    pub fn tasks(&self) -> Pages<TaskView> {
        self.connection.tasks(1)
    }

    /// The tasks that have succeeded or failed so far, from number `from` on.
    pub fn results(&self, from: TaskNumber) -> Pages<ResultView> {
        self.connection.results(from)
    }

    /// Nothing if the task has not succeeded or failed yet.
    pub fn result(&self, task: TaskNumber) -> Result<Option<ResultView>> {
        let first = self.results(task).next().transpose()?;
        Ok(first.filter(|result| result.task.task == task))
    }

    /// What a task that has a result was made from, unless the job's were added one by one.
    pub fn recipe_of(&self, task: TaskNumber) -> Result<Option<Arc<Recipe>>> {
        self.connection.recipe_of(task)
    }

    /// Says that the output of these tasks has been taken. If the job's data
    /// [passes through](crate::Template::passing_through), the node then drops their stdin and their stdout.
    pub fn release(&self, tasks: &[TaskNumber]) -> Result<()> {
        self.connection.ask(|client, job| client.release(job, tasks.into()))
    }

    /// What its running tasks print, for a caller that [follows](Self::follow) the job itself.
    pub fn peek(&self) -> Peek {
        Peek::new(self.connection.across_restarts())
    }

    /// The bytes of a result's stdout, stderr or file.
    pub fn read(&self, content: &Content) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.download(content, .., &mut bytes)?;
        Ok(bytes)
    }

    /// Writes `part` of a result's stdout, stderr or file, without holding it all in memory.
    pub fn download(
        &self,
        content: &Content,
        part: impl RangeBounds<u64>,
        into: &mut impl Write,
    ) -> Result<()> {
        let start = match part.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match part.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.connection.download(content, start..end, into)
    }

    /// Copies the files that were not delivered, and the old content of those that were
    /// [replaced](crate::Replaced), to `folder/<task>/`, and returns their paths. It needs no node for
    /// the job of a temporary one that has gone.
    pub fn fetch(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let _following = Following::begin(&self.connection);
        // This keeps the job from being forgotten meanwhile. If it fails, so does the fetch, or it needs no node.
        let _ = self.connection.pool.ask(|client| client.watch(self.id(), Cursor(i64::MAX)));
        kept::fetch(&self.connection, folder.as_ref())
    }

    /// The files in the job's folder that did not go with this task, and that its errors point to: a
    /// module, a header, an index. It is a guess, for a task that has failed.
    pub fn missed_files(&self, result: &ResultView) -> Result<Vec<RelativePath>> {
        missed::missed_files(&self.connection, result)
    }

    /// Whether it follows the rules of a shared project.
    pub fn is_shared(&self) -> Result<bool> {
        Ok(self.connection.ask(|client, job| client.sharing(job))?.is_some())
    }

    /// The files of its shared project that hosts have read, in the order of their paths.
    pub fn files_read(&self) -> Result<Vec<ReadView>> {
        delivery::files_read(&self.connection)
    }

    /// The bytes of its shared project that other machines have lately fetched, to show progress by.
    pub fn fetched(&self) -> Result<u64> {
        self.connection.ask(|client, job| client.fetched(job))
    }

    /// Takes back what it has made, changed and deleted in its shared project, but for what has been touched
    /// since. It needs no node.
    pub fn undo(&self) -> Result<Undone> {
        delivery::undo(&self.connection)
    }

    /// Stops its tasks everywhere. A job that has ended stays as it is.
    pub fn cancel(&self) -> Result<()> {
        self.connection.ask(|client, job| client.cancel(job))
    }

    /// Queues its failed and cancelled tasks again, and returns how many they are.
    pub fn retry(&self) -> Result<u64> {
        self.connection.ask(|client, job| client.retry(job))
    }

    /// The same for a job that has ended, on its files as they are now. Deliver its results first.
    pub fn retry_fresh(&self) -> Result<u64> {
        refresh::retry_fresh(self)
    }

    /// Some of the files that its unfinished tasks use, and that a [`retry`](Self::retry) would see as they were.
    pub fn changed_files(&self) -> Result<Vec<PathBuf>> {
        refresh::changed_files(self).map(Vec::from_iter)
    }

    /// Each task's arguments, command and earlier attempts, in the order of [`tasks`](Self::tasks).
    pub fn task_facts(&self) -> Pages<TaskFacts> {
        self.connection.task_facts()
    }

    /// An estimate, once a task has succeeded and while others run.
    pub fn time_left(&self) -> Result<Option<Duration>> {
        self.connection.ask(|client, job| client.time_left(job))
    }

    /// A task as its next attempt would get it.
    pub fn rehearse(&self, task: TaskNumber) -> Result<Rehearsal> {
        rehearsal::of(self, task)
    }

    /// Reads a task's view of its shared project, as a host does.
    pub fn look(&self, task: TaskNumber, ask: Ask) -> Result<Answer> {
        self.connection.ask(|client, job| client.look(job, task, ask.clone()))
    }

    /// For a job in a shared project on another member's node, sends the project's large files, and whatever a first task
    /// reads. It returns once the job can do without this machine. For any other job it returns nothing, at once.
    pub fn hand_over(&self) -> Result<Option<HandedOver>> {
        via::hand_over(&self.connection.across_restarts())
    }

    /// The inputs of a template's task that have been changed here since the job was submitted. A
    /// [`retry`](Self::retry) would use them as they were.
    pub fn changed_inputs(&self, task: TaskNumber) -> Result<Vec<RelativePath>> {
        changed_inputs::find(&self.connection, task)
    }

    /// Says that an open job has all its tasks, for a program that does not hold its
    /// [`OpenJob`](crate::OpenJob). Closing it again does nothing.
    pub fn close(&self) -> Result<()> {
        self.connection.ask(|client, job| client.close(job))?;
        self.connection.adding.is_closed.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Removes a job that has ended, with its output and kept files, and says which files went with it.
    /// It first waits for any other process that follows or fetches the job.
    pub fn forget(&self) -> Result<Dropped> {
        forgetting::forget(&self.connection)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("id", &self.id()).field("home", &self.connection.pool.home()).finish()
    }
}
