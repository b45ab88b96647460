//! The node's end of one launcher's socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::{Blob, Ending, Outcome, Task, codec, limits};
use potluck_view::{Mount, View};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::calls::{ObjectFolder, TurnFeed};
use super::orders::{CallsSetup, Order, SUBCOMMAND, Setup, Update};
use super::paths::cannot;
use super::project::receive_mount;
use super::roster::SharedRoster;
use crate::blobs::BlobStore;

pub struct Connection {
    pub number: u64,
    pub roster: SharedRoster,
    /// As the launcher sees the store.
    pub blobs: BlobStore,
    pub inbox: UnboundedReceiver<Order>,
    pub view: Option<Arc<View>>,
}

/// What a launcher is started for.
pub enum Purpose {
    Tasks,
    /// One rank, with its socket.
    Rank(OwnedFd),
    Turns {
        host: String,
        objects: Arc<ObjectFolder>,
    },
}

impl Connection {
    /// Starts the launcher, and carries its orders and updates until it is retired or dies.
    pub async fn run(mut self, program: PathBuf, setup: Setup, purpose: Purpose) {
        let last = self.run_launcher(&program, setup, purpose).await;
        let fault = |error: io::Error| Some(Outcome::bare(Ending::HostFault(error.to_string())));
        if let Some(outcome) = last.unwrap_or_else(fault) {
            self.finish(outcome, false).await;
        } else {
            // A task that was cut short may have left some.
            let _ = self.take_in(Vec::new()).await;
        }
    }

    async fn finish(&self, mut outcome: Outcome, reusable: bool) {
        if let Err(error) = self.take_in(outcome.blobs().collect()).await {
            let cause = cannot("store a task's output in", self.blobs.folder())(error).to_string();
            outcome = Outcome { usage: outcome.usage, ..Outcome::bare(Ending::HostFault(cause)) };
        }
        self.roster.lock().finish(self.number, outcome, reusable);
    }

    /// Brings these outputs into the store, and drops any others that the launcher has set aside.
    async fn take_in(&self, outputs: Vec<Blob>) -> io::Result<()> {
        if !outputs.is_empty() || self.blobs.has_files_aside() {
            let blobs = self.blobs.clone();
            let pins = tokio::task::spawn_blocking(move || blobs.take_in(&outputs)).await??;
            self.roster.lock().pin_outputs(self.number, pins);
        }
        Ok(())
    }

    /// A task whose view has failed may have saved what it made of the error.
    async fn take_in_copy(&self, blob: Blob, mount: Option<&Mount>) {
        let blobs = self.blobs.clone();
        match tokio::task::spawn_blocking(move || blobs.take_in_early(blob))
            .await
            .map_err(io::Error::other)
            .flatten()
        {
            Ok(_) if mount.is_some_and(Mount::is_abandoned) => {}
            Ok(pins) => self.roster.lock().report_copy(self.number, blob, pins),
            Err(error) => tracing::warn!("cannot store a task's checkpoint: {error}"),
        }
    }

    /// Returns once the launcher and all that it made are gone, with an outcome still to be reported.
    async fn run_launcher(
        &mut self,
        program: &Path,
        mut setup: Setup,
        purpose: Purpose,
    ) -> io::Result<Option<Outcome>> {
        let (turns, channel) = match purpose {
            Purpose::Tasks => (None, None),
            Purpose::Rank(channel) => (None, Some(channel)),
            Purpose::Turns { host, objects } => {
                setup.calls = Some(CallsSetup { host, objects: objects.name() });
                TurnFeed::new(objects).map(|(feed, theirs)| (Some(feed), Some(theirs)))?
            }
        };
        let (mut child, socket) = spawn_launcher(program, channel)?;
        socket.set_nonblocking(true)?;
        let mut socket = BufReader::new(UnixStream::from_std(socket)?);
        let relayed = self.relay(&mut socket, &setup, turns.as_ref()).await;
        self.roster.lock().retire_if_idle(self.number);
        let _ = socket.shutdown().await;
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        let _ = tokio::task::spawn_blocking(move || child.wait()).await;
        relayed.map_err(|error| io::Error::other(format!("the task's launcher died: {error}")))
    }

    async fn serve_view(&mut self, socket: &UnixStream) -> io::Result<Option<Mount>> {
        let Some(view) = self.view.take() else { return Ok(None) };
        let mounted = socket.async_io(Interest::READABLE, || receive_mount(socket)).await?;
        mounted.map(|(device, owner)| Mount::serve(view, device, owner)).transpose()
    }

    async fn relay(
        &mut self,
        socket: &mut BufReader<UnixStream>,
        setup: &Setup,
        turns: Option<&TurnFeed>,
    ) -> io::Result<Option<Outcome>> {
        socket.write_all(&codec::frame(setup)?).await?;
        let (mut mount, mut task) = (self.serve_view(socket.get_ref()).await?, None);
        let mut is_saving = false;
        // Orders that can wait for the next, and so spare the launcher a wake-up.
        let mut unsent = Vec::new();
        // The owner's own interpreter stays for as long as its caller does.
        let idle_limit = match turns {
            Some(_) if setup.role.yields => limits::INTERPRETER_IDLE,
            Some(_) => Duration::MAX,
            None => limits::LAUNCHER_IDLE,
        };
        loop {
            tokio::select! {
                order = self.inbox.recv() => match order {
                    Some(order @ Order::Acknowledge) => unsent.extend(codec::frame(&order)?),
                    // If the launcher has quit, its last update is still there to be read.
                    Some(mut order) => {
                        match &order {
                            Order::Stop if task.as_deref().and_then(Task::checkpointing).is_some() => (order, is_saving) = (Order::Save, true),
                            Order::Start { launch, .. } => (task, is_saving) = (Some(launch.task.clone()), false),
                            Order::Stop | Order::Evict(_) if task.is_some() => mount.iter().for_each(Mount::stop),
                            _ => {}
                        }
                        unsent.extend(codec::frame(&order)?);
                        let _ = socket.write_all(&std::mem::take(&mut unsent)).await;
                        if let (Order::Start { turn: Some(parts), .. }, Some(turns)) = (order, turns) {
                            turns.hand_over(parts, mount.as_mut()).await?;
                        }
                    }
                    None => return Ok(None),
                },
                readable = socket.fill_buf() => {
                    readable?;
                    let mut frame = vec![0; socket.read_u32().await? as usize];
                    socket.read_exact(&mut frame).await?;
                    match codec::decode(&frame).map_err(io::Error::other)? {
                        Update::Holding(held) => self.roster.lock().note_holding(self.number, held),
                        Update::Computed(cpu) => self.roster.lock().note_computed(self.number, cpu),
                        Update::Printed(printed) => self.roster.lock().pass_on(self.number, printed),
                        Update::Saved(blob) => self.take_in_copy(blob, mount.as_ref()).await,
                        Update::Stuck => mount.iter().for_each(Mount::abandon),
                        Update::Dismissed => self.roster.lock().retire_if_idle(self.number),
                        Update::Declined => self.roster.lock().note_declined(self.number),
                        Update::WentOn(outcome) => self.roster.lock().go_on(self.number, *outcome),
                        Update::Ended { mut outcome, reusable } => {
                            if let Some((mount, terms)) = mount.as_ref().zip(task.take().as_deref().and_then(Task::view)) {
                                // What was saved after a signal may show a read that failed. Any other copy is older than that.
                                let is_older = !is_saving && !matches!(outcome.ending, Ending::OverLimit(_));
                                let checkpoint = outcome.checkpoint.filter(|_| is_older);
                                complete(mount, &mut outcome, &terms.folder).await;
                                outcome.checkpoint = outcome.checkpoint.or(checkpoint);
                            }
                            if !reusable || mount.as_ref().is_some_and(Mount::is_abandoned) {
                                return Ok(Some(*outcome));
                            }
                            self.finish(*outcome, true).await;
                        }
                    }
                }
                // The attempt counts for nothing, whatever its program would make of the error.
                Some(()) = async { mount.as_ref()?.until_broken().await; Some(()) } => match task {
                    Some(_) => drop(socket.write_all(&codec::frame(&Order::Stop)?).await),
                    None => self.roster.lock().retire_if_idle(self.number),
                },
                () = tokio::time::sleep(idle_limit) => self.roster.lock().retire_if_idle(self.number),
            }
        }
    }
}

async fn complete(mount: &Mount, outcome: &mut Outcome, folder: &[u8]) {
    mount.complete(outcome, folder);
    // The buyer listens only while the attempt runs.
    if !mount.is_abandoned() && mount.view().has_unnoted_reads() {
        let view = mount.view().clone();
        let _ = tokio::task::spawn_blocking(move || view.note_reads()).await;
    }
}

/// Not tokio's `Command`, which would hold a second descriptor for each launcher. A rank's
/// channel reaches its launcher as standard output.
pub fn spawn_launcher(
    program: &Path,
    channel: Option<OwnedFd>,
) -> io::Result<(Child, std::os::unix::net::UnixStream)> {
    let spawn = || {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let child = Command::new(program)
            .arg0("potluck")
            .arg(SUBCOMMAND)
            // The node's environment may hold the grid's secret.
            .env_clear()
            .envs(["PATH", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(OwnedFd::from(theirs))
            .stdout(channel.map_or_else(Stdio::null, Stdio::from))
            .process_group(0)
            .spawn()?;
        Ok((child, ours))
    };
    spawn().map_err(cannot("start a launcher from", program))
}
