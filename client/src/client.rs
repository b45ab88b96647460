//! One connection to the control socket, with a method for each request. It blocks, so a short command
//! starts no runtime.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_bag::{ExplicitTask, Extras, Recipe, WholeRecipe};
use potluck_control::calls::{CallsOpening, Generation};
use potluck_control::detailed::Detailed;
use potluck_control::lending::{CacheView, GuestView};
use potluck_control::members::{CandidateView, Closing, ListChange, ListChanged};
use potluck_control::protocol::{
    CONTROL_VERSION, FIRST_VERSION, Reply, Request, UNREACHED_REFUSAL, VERSION_REFUSAL, socket_path,
    with_short_socket_path,
};
use potluck_control::views::*;
use potluck_control::{Bookmark, Cursor, Delivery, Find, Opening, Stamp, Submission};
use potluck_project::Sharing;
use potluck_proto::checkpoint::Checkpoint;
use potluck_proto::message::view::{Answer, Ask};
use potluck_proto::via::Want;
use potluck_proto::{Blob, Content, JobId, JobTerms, RelativePath, TaskNumber, codec};
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::steady;
use crate::via::{Known, Via};

const FIRST_WITH_CLIENTS: u32 = 3;

/// One connection to a running node, with a method for each request. It neither reconnects nor delivers
/// files, so use [`Node`](crate::Node) for jobs, and this for the node itself: its status, peers and ledger.
pub struct Client {
    socket: BufReader<UnixStream>,
    node_version: u32,
    has_uploads: bool,
    last_watched: Option<JobId>,
    /// If it leads to another member's node, whose word is not taken.
    via: Option<Arc<Via>>,
}

impl Client {
    /// Connects to the node of this home, whichever release it runs.
    pub fn connect(home: &Path) -> Result<Self> {
        let mut client = Self::greet(home, CONTROL_VERSION)?;
        match client.reply() {
            Ok(node_version) => Ok(Self { node_version, ..client }),
            Err(Error::Refused(text)) if text == VERSION_REFUSAL => {
                client = Self::greet(home, FIRST_VERSION)?;
                client.reply::<()>()?;
                Ok(client)
            }
            Err(error) => Err(error),
        }
    }

    fn greet(home: &Path, version: u32) -> Result<Self> {
        let socket = with_short_socket_path(home, |path| UnixStream::connect(path));
        let mut socket = socket.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Error::NotRunning(home.into()),
            _ => Error::Unreachable { path: socket_path(home), cause },
        })?;
        codec::write_frame(&mut socket, &version).map_err(Error::Lost)?;
        Ok(Self {
            socket: BufReader::new(socket),
            node_version: FIRST_VERSION,
            has_uploads: false,
            last_watched: None,
            via: None,
        })
    }

    pub(crate) fn through(mut self, via: Arc<Via>) -> Result<Self> {
        via.note_found(self.ask(Request::Via(via.member())).map_err(|error| match error {
            Error::Refused(text) if text.starts_with(UNREACHED_REFUSAL) => Error::OutOfReach(text),
            error => error,
        })?)?;
        codec::write_frame(self.socket.get_mut(), &CONTROL_VERSION).map_err(Error::Lost)?;
        // A node that claimed to be older would be asked for what cannot be checked.
        Ok(Self { node_version: self.reply::<u32>()?.max(FIRST_WITH_CLIENTS), via: Some(via), ..self })
    }

    /// This home's record of a job on another node. It has what it inherits only if that is `settled`.
    fn known(&mut self, job: JobId, settled: bool) -> Result<Option<Arc<Known>>> {
        let Some(via) = self.via.clone() else { return Ok(None) };
        let known = via.known(job)?;
        if settled
            && known.is_to_inherit
            && let Some(theirs) = self.ask::<Option<WholeRecipe>>(Request::Part { job, task: 0 })?
        {
            return via.inherit(job, theirs.into()).map(Some);
        }
        Ok(Some(known))
    }

    /// A node never speaks unasked, so anything to read between two requests is the end of the connection.
    pub(crate) fn is_connected(&self) -> bool {
        let mut socket = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
        rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(0)
    }

    /// Whether the node knows that files are more than bytes.
    pub(crate) fn carries_details(&self) -> bool {
        self.node_version > FIRST_VERSION
    }

    pub(crate) fn has_uploads(&self) -> bool {
        self.has_uploads
    }

    pub(crate) fn last_watched(&self) -> Option<JobId> {
        self.last_watched
    }

    /// The node's name, addresses, CPUs and contacts.
    pub fn status(&mut self) -> Result<StatusView> {
        self.ask(Request::Status)
    }

    /// The peers that it knows.
    pub fn peers(&mut self) -> Result<Vec<PeerView>> {
        self.ask(Request::Peers)
    }

    /// The live nodes that match.
    pub fn find(&mut self, find: Find) -> Result<FindView> {
        self.ask(Request::Find(find))
    }

    /// The matches that this connection has not been given yet. It waits a moment for some.
    pub fn find_more(&mut self, find: Find) -> Result<FindView> {
        self.ask(Request::FindMore(find))
    }

    /// The favours given to and received from each peer.
    pub fn ledger(&mut self) -> Result<Vec<LedgerView>> {
        self.ask(Request::Ledger)
    }

    /// Oldest first.
    pub fn ledger_history(&mut self) -> Result<Vec<LedgerEntryView>> {
        self.ask(Request::LedgerHistory)
    }

    /// What is held on this node, and for whom.
    pub fn reservations(&mut self) -> Result<Vec<ReservationView>> {
        self.ask(Request::Reservations)
    }

    /// The guests that run on this machine, and up to `ended` of the latest others. Oldest first.
    pub fn guests(&mut self, ended: u64) -> Result<Vec<GuestView>> {
        self.ask(Request::Guests { ended })
    }

    /// Tells the guest with this id to end, or those of the member with this name or id, and returns them.
    pub fn evict(&mut self, guest_or_member: &str) -> Result<Vec<GuestView>> {
        self.ask(Request::Evict(guest_or_member.into()))
    }

    /// What the node holds on disk for others.
    pub fn cache(&mut self) -> Result<CacheView> {
        self.ask(Request::Cache { clears: false })
    }

    /// Frees that, and returns what running guests still need.
    pub fn clear_cache(&mut self) -> Result<CacheView> {
        self.ask(Request::Cache { clears: true })
    }

    /// Makes this node the first admin of a list of members, and returns them.
    pub fn close_grid(&mut self, closing: Closing) -> Result<Vec<CandidateView>> {
        self.ask(Request::CloseGrid(closing))
    }

    /// Accepts an admin, makes one, or expels a member.
    pub fn change_list(&mut self, change: ListChange) -> Result<ListChanged> {
        self.ask(Request::ChangeList(change))
    }

    /// Takes the machine back from guests, or lends it again.
    pub fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.ask(Request::Pause(paused))
    }

    /// Returns notices, such as the changed keys that need a restart.
    pub fn reload(&mut self) -> Result<Vec<String>> {
        self.ask(Request::Reload)
    }

    /// The settings in force, and where each came from.
    pub fn settings(&mut self) -> Result<Vec<SettingView>> {
        self.ask(Request::Settings)
    }

    /// Returns as the drain begins.
    pub fn drain(&mut self, patience: Option<std::time::Duration>) -> Result<()> {
        self.ask(Request::Drain(patience))
    }

    /// Stores `size` bytes of the file, unless the node has it from before and it has not changed.
    /// They stay at least as long as this connection. A file that changes meanwhile is refused.
    pub fn upload(&mut self, file: &mut File, size: u64) -> Result<Blob> {
        self.has_uploads = true;
        let before = steady::Before::reading(file, size).map_err(Error::Local)?;
        let stamp = Stamp::of(file, size);
        if let Some(stamp) = stamp
            && let Some(blob) = self.ask(Request::Recall(stamp))?
        {
            return Ok(blob);
        }
        // A file that was cut short ends too early, which is not the cause.
        let sent = self.send_content(file, size);
        let blob = sent.map_err(|error| before.check_times(file).map_or_else(Error::Local, |()| error))?;
        before.check(file, blob).map_err(Error::Local)?;
        stamp.map_or(Ok(()), |stamp| self.ask(Request::Remember(stamp, blob)))?;
        Ok(blob)
    }

    /// Stores these bytes, for at least as long as this connection.
    pub fn upload_bytes(&mut self, mut bytes: &[u8]) -> Result<Blob> {
        let size = bytes.len() as u64;
        self.send_content(&mut bytes, size)
    }

    pub(crate) fn send_content(&mut self, content: &mut impl Read, size: u64) -> Result<Blob> {
        self.has_uploads = true;
        self.send(&Request::Upload { size })?;
        copy_exactly(content, self.socket.get_mut(), size, Error::Local, Error::Lost)?;
        self.reply()
    }

    /// Writes a result's stdout, stderr or file.
    pub fn download(&mut self, job: JobId, content: &Content, into: &mut impl Write) -> Result<()> {
        match content {
            Content::Inline(bytes) => into.write_all(bytes).map_err(Error::Local),
            Content::Stored(blob) if self.via.is_some() => {
                self.ask::<()>(Request::Download { job, blob: *blob })?;
                let mut checked = Hashing { hasher: blake3::Hasher::new(), into };
                copy_exactly(&mut self.socket, &mut checked, blob.size, Error::Lost, Error::Local)?;
                let is_sound = *checked.hasher.finalize().as_bytes() == blob.hash.0;
                is_sound
                    .then_some(())
                    .ok_or_else(|| Error::Refused("the node sent other bytes than were asked for".into()))
            }
            Content::Stored(blob) => {
                self.ask::<()>(Request::Download { job, blob: *blob })?;
                copy_exactly(&mut self.socket, into, blob.size, Error::Lost, Error::Local)
            }
        }
    }

    /// Returns once the job is on disk.
    pub fn submit(&mut self, submission: Submission) -> Result<JobId> {
        self.submit_and_hear(submission).map(|(job, _)| job)
    }

    /// For a job in a shared project, also returns why this machine can have no view, if so.
    pub(crate) fn submit_and_hear(&mut self, submission: Submission) -> Result<(JobId, Option<String>)> {
        let request = match (submission.recipe.details().cloned(), submission.recipe.sharing().cloned()) {
            (Some(details), sharing) if *submission.recipe.extras() != Extras::default() => {
                self.has_uploads = true;
                let extras = submission.recipe.extras().clone();
                return self.ask(Request::ExtendedSubmit(Box::new((submission, details, sharing, extras))));
            }
            (Some(details), Some(sharing)) => {
                self.has_uploads = true;
                return self.ask(Request::SharedSubmit(Box::new((submission, details, sharing))));
            }
            (Some(details), None) if self.carries_details() => {
                Request::DetailedSubmit(Box::new((submission, details)))
            }
            _ => Request::Submit(Box::new(submission)),
        };
        self.ask(request).map(|job| (job, None))
    }

    /// What the job shares. Nothing if it follows the plain rules.
    pub fn sharing(&mut self, job: JobId) -> Result<Option<Sharing>> {
        if let Some(known) = self.known(job, false)? {
            return Ok(known.recipe.sharing().cloned());
        }
        if self.carries_details() { self.ask(Request::Sharing(job)) } else { Ok(None) }
    }

    /// One page of the files of its project that hosts have read, from the path `after` on. An empty page is the end.
    pub fn reads(&mut self, job: JobId, after: &[u8]) -> Result<Vec<ReadView>> {
        self.ask(Request::Reads { job, after: after.into() })
    }

    /// The absolute paths that its tasks looked for in their view, and did not find.
    pub fn missed(&mut self, job: JobId) -> Result<Vec<BString>> {
        self.ask(Request::Missed(job))
    }

    /// The bytes of its project that other machines have lately fetched.
    pub fn fetched(&mut self, job: JobId) -> Result<u64> {
        self.ask(Request::Fetched(job))
    }

    /// Starts a job that has no tasks yet, and returns once it is on disk.
    pub fn open(&mut self, opening: Opening) -> Result<JobId> {
        self.ask(Request::Open(Box::new(opening)))
    }

    /// Adds a batch whose first task is number `first`, and returns how many tasks the job has on disk. A
    /// batch that it has already adds nothing. A count below `first` means that the job is full for now.
    /// An empty batch from number 1 only keeps the job from going idle.
    pub fn add(&mut self, job: JobId, first: TaskNumber, tasks: Vec<ExplicitTask>) -> Result<u64> {
        self.ask(Request::Add { job, first, tasks })
    }

    /// As [`add`](Self::add), for a template's job that grows.
    pub(crate) fn add_parts(&mut self, job: JobId, parts: Vec<WholeRecipe>, renews: bool) -> Result<u64> {
        self.has_uploads = true;
        self.ask(Request::AddParts { job, parts, renews })
    }

    pub(crate) fn release(&mut self, job: JobId, tasks: Vec<TaskNumber>) -> Result<()> {
        self.ask(Request::Release { job, tasks })
    }

    pub(crate) fn forecast(&mut self, recipe: Recipe, terms: JobTerms) -> Result<Vec<Option<String>>> {
        self.has_uploads = true;
        self.ask(Request::Forecast(Box::new((recipe.into(), terms))))
    }

    /// The recipe that makes this task, unless the job's were added one by one.
    pub(crate) fn recipe_of(&mut self, job: JobId, task: TaskNumber) -> Result<Option<Recipe>> {
        if let Some(known) = self.known(job, true)? {
            return Ok(Some(known.recipe.clone()));
        }
        match self.ask::<Option<WholeRecipe>>(Request::Part { job, task }) {
            Err(Error::NodeTooOld) => {
                let Some(mut recipe) = self.recipe(job)? else { return Ok(None) };
                self.sharing(job)?.into_iter().for_each(|sharing| recipe.set_sharing(sharing));
                Ok(Some(recipe))
            }
            whole => Ok(whole?.map(Recipe::from)),
        }
    }

    /// Says that the job gets no more tasks, and returns once that is on disk.
    pub fn close(&mut self, job: JobId) -> Result<()> {
        self.ask(Request::Close(job))
    }

    /// Returns the job, why this machine can have no view if so, and the socket on which its turns arrive.
    pub(crate) fn open_calls(mut self, opening: CallsOpening) -> Result<(JobId, Option<String>, UnixStream)> {
        let (job, lack) = self.ask(Request::OpenCalls(Box::new(opening)))?;
        Ok((job, lack, self.socket.into_inner()))
    }

    pub(crate) fn renew(&mut self, job: JobId, generation: Generation) -> Result<Option<Sharing>> {
        self.ask(Request::Renew { job, generation })
    }

    pub(crate) fn add_turns(&mut self, job: JobId, turns: u64, oldest: u64) -> Result<()> {
        self.ask(Request::AddTurns { job, turns, oldest })
    }

    pub(crate) fn end_calls(&mut self, job: JobId) -> Result<()> {
        self.ask(Request::EndCalls(job))
    }

    /// This user's jobs.
    pub fn jobs(&mut self) -> Result<Vec<JobView>> {
        self.ask(Request::Jobs)
    }

    /// One of them.
    pub fn job(&mut self, job: JobId) -> Result<JobView> {
        self.ask(Request::Job(job))
    }

    /// What its tasks are made from, unless they were added one by one.
    pub fn recipe(&mut self, job: JobId) -> Result<Option<Recipe>> {
        self.ask(Request::Recipe(job))
    }

    /// One page of tasks, from number `from` on. An empty page is the end.
    pub fn tasks(&mut self, job: JobId, from: TaskNumber) -> Result<Vec<TaskView>> {
        self.ask(Request::Tasks { job, from })
    }

    /// One page of results in task order, from number `from` on. An empty page is the end.
    pub fn results(&mut self, job: JobId, from: TaskNumber) -> Result<Vec<ResultView>> {
        let mut results: Vec<ResultView> = match self.carries_details() {
            true => self.ask(Request::DetailedResults { job, from }).map(Detailed::into_view)?,
            false => self.ask(Request::Results { job, from })?,
        };
        self.known(job, !results.is_empty())?.map_or(Ok(()), |known| known.correct_results(&mut results))?;
        Ok(results)
    }

    /// What went with a task.
    pub fn inputs(&mut self, job: JobId, task: TaskNumber) -> Result<InputsView> {
        let inputs: InputsView = self.ask(Request::Inputs { job, task })?;
        let folder = self.known(job, false)?.map_or(inputs.folder, |known| known.recipe.folder().into());
        Ok(InputsView { folder, ..inputs })
    }

    /// Returns as soon as there are results past `after` or the job has ended, and within a fifth of a
    /// second in any case. From now until this connection closes, no other process can forget the job.
    pub fn watch(&mut self, job: JobId, after: Cursor) -> Result<ProgressView> {
        self.last_watched = Some(job);
        let mut progress: ProgressView = match self.carries_details() {
            true => self.ask(Request::DetailedWatch { job, after }).map(Detailed::into_view)?,
            false => self.ask(Request::Watch { job, after })?,
        };
        let known = self.known(job, !progress.results.is_empty())?;
        known.map_or(Ok(()), |known| known.correct_progress(job, &mut progress))?;
        Ok(progress)
    }

    /// The new output of the job's running tasks, or of `only` one.
    pub fn tail(
        &mut self,
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    ) -> Result<Vec<TailView>> {
        self.ask(Request::Tail { job, only, bookmarks })
    }

    /// Returns once the marks are on disk.
    pub fn mark(&mut self, job: JobId, files: Vec<(TaskNumber, RelativePath, Delivery)>) -> Result<()> {
        self.ask(Request::Delivered { job, files })
    }

    /// What the job waits for.
    pub fn why(&mut self, job: JobId) -> Result<WhyView> {
        self.ask(Request::Why(job))
    }

    /// Stops the job's tasks everywhere.
    pub fn cancel(&mut self, job: JobId) -> Result<()> {
        self.ask(Request::Cancel(job))
    }

    /// Queues the job's failed and cancelled tasks again, and returns how many they are.
    pub fn retry(&mut self, job: JobId) -> Result<u64> {
        self.ask(Request::Retry(job))
    }

    /// Refused while the job has not ended, or another process follows it.
    pub fn forget(&mut self, job: JobId) -> Result<()> {
        self.ask(Request::Forget(job)).inspect(|()| self.via.iter().for_each(|via| via.forget(job)))
    }

    /// For the same page as [`tasks`](Self::tasks) gives.
    pub fn task_facts(&mut self, job: JobId, from: TaskNumber) -> Result<Vec<TaskFacts>> {
        self.ask(Request::TaskFacts { job, from })
    }

    /// An estimate, from the tasks that have succeeded. An older node gives none.
    pub fn time_left(&mut self, job: JobId) -> Result<Option<Duration>> {
        match self.ask(Request::TimeLeft(job)) {
            Err(Error::NodeTooOld) => Ok(None),
            left => left,
        }
    }

    /// The other homes that have handed jobs to it. An older node has none.
    pub fn clients(&mut self) -> Result<Vec<ClientView>> {
        match self.ask(Request::Clients) {
            Err(Error::NodeTooOld) => Ok(Vec::new()),
            clients => clients,
        }
    }

    pub(crate) fn refresh(&mut self, job: JobId, recipe: Recipe) -> Result<u64> {
        let queued = self.ask(Request::Refresh { job, recipe: Box::new(recipe.clone().into()) })?;
        self.via.as_ref().map_or(Ok(()), |via| via.record(job, recipe, None, false)).map(|()| queued)
    }

    pub(crate) fn setting(&mut self, job: JobId, task: TaskNumber) -> Result<(JobTerms, Option<Checkpoint>)> {
        self.ask(Request::Setting { job, task })
    }

    pub(crate) fn look(&mut self, job: JobId, task: TaskNumber, ask: Ask) -> Result<Answer> {
        self.ask(Request::Look { job, task, ask })
    }

    pub(crate) fn wanted(&mut self, job: JobId, waits: bool) -> Result<Vec<Want>> {
        self.ask(Request::Wanted { job, waits })
    }

    pub(crate) fn supply(&mut self, job: JobId, supplies: Vec<(Want, BString)>) -> Result<()> {
        self.ask(Request::Supply { job, supplies })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.send(&request)?;
        self.reply()
    }

    fn send(&mut self, request: &Request) -> Result<()> {
        if request.since() > self.node_version {
            return Err(Error::NodeTooOld);
        }
        let frame = codec::frame(request).map_err(Error::Local)?;
        self.socket.get_mut().write_all(&frame).map_err(Error::Lost)
    }

    fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        codec::read_frame::<Reply<T>>(&mut self.socket).map_err(Error::Lost)?.map_err(Error::Refused)
    }
}

struct Hashing<W> {
    hasher: blake3::Hasher,
    into: W,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.into.write(bytes).inspect(|written| _ = self.hasher.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.into.flush()
    }
}

/// Unlike `io::copy`, tells which side failed.
fn copy_exactly(
    from: &mut impl Read,
    to: &mut impl Write,
    mut size: u64,
    read_failed: fn(io::Error) -> Error,
    write_failed: fn(io::Error) -> Error,
) -> Result<()> {
    const CHUNK: u64 = 256 << 10;
    let mut buffer = vec![0; size.min(CHUNK) as usize];
    while size > 0 {
        let chunk = &mut buffer[..size.min(CHUNK) as usize];
        from.read_exact(chunk).map_err(read_failed)?;
        to.write_all(chunk).map_err(write_failed)?;
        size -= chunk.len() as u64;
    }
    Ok(())
}
