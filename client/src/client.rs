//! The CLI's end of the control socket. It blocks, so a short command starts no runtime.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use potluck_proto::{Blob, Content, JobId, RelativePath, TaskNumber, codec};
use serde::de::DeserializeOwned;

use potluck_control::protocol::{FIRST_VERSION, Reply, Request, socket_path, with_short_socket_path};
use potluck_control::views::*;
use potluck_control::{Bookmark, Cursor, Delivery, Find, Stamp, Submission};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no node is running in {}; start one with `potluck node`", .0.display())]
    NotRunning(PathBuf),
    #[error("cannot open {}: {cause}", path.display())]
    Unreachable { path: PathBuf, cause: io::Error },
    #[error("the node stopped answering: {0}")]
    Lost(io::Error),
    /// The node's own words.
    #[error("{0}")]
    Refused(String),
    /// Reading the file being uploaded, or writing the one being downloaded, failed. The connection
    /// is of no further use.
    #[error(transparent)]
    Local(io::Error),
}

type Answer<T> = Result<T, ClientError>;

pub struct Client {
    socket: BufReader<UnixStream>,
}

impl Client {
    pub fn connect(home: &Path) -> Answer<Self> {
        let socket = with_short_socket_path(home, |path| UnixStream::connect(path)).map_err(|cause| {
            match cause.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    ClientError::NotRunning(home.into())
                }
                _ => ClientError::Unreachable { path: socket_path(home), cause },
            }
        })?;
        let mut client = Self { socket: BufReader::new(socket) };
        codec::write_frame(client.socket.get_mut(), &FIRST_VERSION).map_err(ClientError::Lost)?;
        client.reply::<()>()?;
        Ok(client)
    }

    pub fn status(&mut self) -> Answer<StatusView> {
        self.ask(Request::Status)
    }

    pub fn peers(&mut self) -> Answer<Vec<PeerView>> {
        self.ask(Request::Peers)
    }

    pub fn find(&mut self, find: Find) -> Answer<FindView> {
        self.ask(Request::Find(find))
    }

    /// The matches that this connection has not been given yet. It waits a moment for some.
    pub fn find_more(&mut self, find: Find) -> Answer<FindView> {
        self.ask(Request::FindMore(find))
    }

    pub fn ledger(&mut self) -> Answer<Vec<LedgerView>> {
        self.ask(Request::Ledger)
    }

    /// Oldest first.
    pub fn ledger_history(&mut self) -> Answer<Vec<LedgerEntryView>> {
        self.ask(Request::LedgerHistory)
    }

    pub fn reservations(&mut self) -> Answer<Vec<ReservationView>> {
        self.ask(Request::Reservations)
    }

    pub fn set_paused(&mut self, paused: bool) -> Answer<()> {
        self.ask(Request::Pause(paused))
    }

    /// Returns notices, such as the changed keys that need a restart.
    pub fn reload(&mut self) -> Answer<Vec<String>> {
        self.ask(Request::Reload)
    }

    pub fn settings(&mut self) -> Answer<Vec<SettingView>> {
        self.ask(Request::Settings)
    }

    /// Returns as the drain begins.
    pub fn drain(&mut self, patience: Option<std::time::Duration>) -> Answer<()> {
        self.ask(Request::Drain(patience))
    }

    /// Stores `size` bytes of the file, unless the node has it from before and it has not changed.
    /// They stay at least as long as this connection.
    pub fn upload(&mut self, file: &mut File, size: u64) -> Answer<Blob> {
        let Some(stamp) = Stamp::of(file, size) else { return self.send_content(file, size) };
        if let Some(blob) = self.ask(Request::Recall(stamp))? {
            return Ok(blob);
        }
        let blob = self.send_content(file, size)?;
        self.ask::<()>(Request::Remember(stamp, blob))?;
        Ok(blob)
    }

    fn send_content(&mut self, content: &mut impl Read, size: u64) -> Answer<Blob> {
        self.send(&Request::Upload { size })?;
        copy_exactly(content, self.socket.get_mut(), size, ClientError::Local, ClientError::Lost)?;
        self.reply()
    }

    pub fn download(&mut self, job: JobId, content: &Content, into: &mut impl Write) -> Answer<()> {
        match content {
            Content::Inline(bytes) => into.write_all(bytes).map_err(ClientError::Local),
            Content::Stored(blob) => {
                self.ask::<()>(Request::Download { job, blob: *blob })?;
                copy_exactly(&mut self.socket, into, blob.size, ClientError::Lost, ClientError::Local)
            }
        }
    }

    /// Returns once the job is on disk.
    pub fn submit(&mut self, submission: Submission) -> Answer<JobId> {
        self.ask(Request::Submit(Box::new(submission)))
    }

    pub fn jobs(&mut self) -> Answer<Vec<JobView>> {
        self.ask(Request::Jobs)
    }

    pub fn job(&mut self, job: JobId) -> Answer<JobView> {
        self.ask(Request::Job(job))
    }

    /// One page of tasks, from number `from` on. An empty page is the end.
    pub fn tasks(&mut self, job: JobId, from: TaskNumber) -> Answer<Vec<TaskView>> {
        self.ask(Request::Tasks { job, from })
    }

    /// One page of results in task order, from number `from` on. An empty page is the end.
    pub fn results(&mut self, job: JobId, from: TaskNumber) -> Answer<Vec<ResultView>> {
        self.ask(Request::Results { job, from })
    }

    /// Returns as soon as there are results past `after` or the job has ended, and within a fifth of a
    /// second in any case.
    pub fn watch(&mut self, job: JobId, after: Cursor) -> Answer<ProgressView> {
        self.ask(Request::Watch { job, after })
    }

    /// The new output of the job's running tasks, or of `only` one.
    pub fn tail(
        &mut self,
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    ) -> Answer<Vec<TailView>> {
        self.ask(Request::Tail { job, only, bookmarks })
    }

    /// Returns once the marks are on disk.
    pub fn mark(&mut self, job: JobId, files: Vec<(TaskNumber, RelativePath, Delivery)>) -> Answer<()> {
        self.ask(Request::Delivered { job, files })
    }

    pub fn why(&mut self, job: JobId) -> Answer<WhyView> {
        self.ask(Request::Why(job))
    }

    pub fn cancel(&mut self, job: JobId) -> Answer<()> {
        self.ask(Request::Cancel(job))
    }

    /// Queues the job's failed and cancelled tasks again, and returns how many they are.
    pub fn retry(&mut self, job: JobId) -> Answer<u64> {
        self.ask(Request::Retry(job))
    }

    /// Refused while the job has not ended.
    pub fn forget(&mut self, job: JobId) -> Answer<()> {
        self.ask(Request::Forget(job))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Answer<T> {
        self.send(&request)?;
        self.reply()
    }

    fn send(&mut self, request: &Request) -> Answer<()> {
        let frame = codec::frame(request).map_err(ClientError::Local)?;
        self.socket.get_mut().write_all(&frame).map_err(ClientError::Lost)
    }

    fn reply<T: DeserializeOwned>(&mut self) -> Answer<T> {
        codec::read_frame::<Reply<T>>(&mut self.socket)
            .map_err(ClientError::Lost)?
            .map_err(ClientError::Refused)
    }
}

/// Unlike `io::copy`, tells which side failed.
fn copy_exactly(
    from: &mut impl Read,
    to: &mut impl Write,
    mut size: u64,
    read_failed: fn(io::Error) -> ClientError,
    write_failed: fn(io::Error) -> ClientError,
) -> Answer<()> {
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
