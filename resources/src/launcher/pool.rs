//! The node's side of its launchers: starts them as needed, reuses them, and retires idle ones.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use potluck_proto::{Ending, Outcome, RunId, codec, limits};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::orders::{Launch, Order, Setup};
use super::{SUBCOMMAND, cannot, folder};
use crate::blobs::BlobStore;

pub struct PoolSettings {
    /// An absolute path. Task folders go below it, and whatever is there at the start is removed.
    pub work: PathBuf,
    pub blobs: BlobStore,
    /// The binary that calls [`super::serve`]. `/proc/self/exe` still works after an upgrade.
    pub program: PathBuf,
}

/// Reports exactly one outcome for each start. It lives in a tokio runtime, and never blocks.
pub struct Pool {
    settings: PoolSettings,
    roster: Arc<Mutex<Roster>>,
    outcomes: UnboundedSender<(RunId, Outcome)>,
    attendants: JoinSet<()>,
    launched: u64,
}

/// Holds the only handle on each launcher: dropping one retires that launcher.
#[derive(Default)]
struct Roster {
    busy: HashMap<RunId, Handle>,
    /// The most recently used is last and serves next, so that spare ones reach their timeout.
    idle: Vec<Handle>,
}

struct Handle {
    number: u64,
    orders: UnboundedSender<Order>,
}

fn lock(roster: &Mutex<Roster>) -> MutexGuard<'_, Roster> {
    roster.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    pub fn new(settings: PoolSettings) -> io::Result<(Self, UnboundedReceiver<(RunId, Outcome)>)> {
        folder::prepare_work(&settings.work)?;
        let (outcomes, receiver) = unbounded_channel();
        let pool =
            Self { settings, roster: Arc::default(), outcomes, attendants: JoinSet::new(), launched: 0 };
        Ok((pool, receiver))
    }

    pub fn start(&mut self, run: RunId, launch: Launch) {
        let roster = self.roster.clone();
        let mut roster = lock(&roster);
        let handle = roster.idle.pop().unwrap_or_else(|| self.add_launcher());
        // An attendant takes its handle off the roster before it stops listening.
        let _ = handle.orders.send(Order::Start(Box::new(launch)));
        roster.busy.insert(run, handle);
    }

    pub fn stop(&mut self, run: RunId) {
        self.order(run, Order::Stop);
    }

    pub fn suspend(&mut self, run: RunId) {
        self.order(run, Order::Suspend);
    }

    pub fn resume(&mut self, run: RunId) {
        self.order(run, Order::Resume);
    }

    /// Stops every task, and waits until their outcomes are sent and their folders are gone.
    pub async fn shutdown(mut self) {
        let mut attendants = std::mem::take(&mut self.attendants);
        drop(self);
        let all_done = async { while attendants.join_next().await.is_some() {} };
        if tokio::time::timeout(limits::LAUNCHER_SHUTDOWN, all_done).await.is_err() {
            tracing::warn!("some launchers are still cleaning up after their tasks");
        }
    }

    fn order(&self, run: RunId, order: Order) {
        if let Some(handle) = lock(&self.roster).busy.get(&run) {
            let _ = handle.orders.send(order);
        }
    }

    fn add_launcher(&mut self) -> Handle {
        while self.attendants.try_join_next().is_some() {}
        self.launched += 1;
        let number = self.launched;
        // The launchers of a killed node may still be removing their own folders.
        let slot = self.settings.work.join(format!("{}-{number}", std::process::id()));
        let setup = Setup {
            slot: slot.into_os_string().into_vec().into(),
            blobs: self.settings.blobs.folder().as_os_str().as_bytes().into(),
        };
        let (orders, inbox) = unbounded_channel();
        let attendant =
            Attendant { number, roster: self.roster.clone(), outcomes: self.outcomes.clone(), inbox };
        self.attendants.spawn(attendant.attend(self.settings.program.clone(), setup));
        Handle { number, orders }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (run, _) in std::mem::take(&mut *lock(&self.roster)).busy {
            let _ = self.outcomes.send((run, Outcome::bare(Ending::Stopped)));
        }
    }
}

/// Carries one launcher's orders and outcomes.
struct Attendant {
    number: u64,
    roster: Arc<Mutex<Roster>>,
    outcomes: UnboundedSender<(RunId, Outcome)>,
    inbox: UnboundedReceiver<Order>,
}

impl Attendant {
    async fn attend(mut self, program: PathBuf, setup: Setup) {
        let (mut child, socket) = match spawn_launcher(&program) {
            Ok(launcher) => launcher,
            Err(error) => return self.fail(cannot("start a launcher from", &program)(error).to_string()),
        };
        let mut socket = BufReader::new(socket);
        let relayed = self.relay(&mut socket, &setup).await;
        lock(&self.roster).idle.retain(|handle| handle.number != self.number);
        // The socket closes once the task's processes and folder are gone.
        let _ = socket.shutdown().await;
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        let _ = tokio::task::spawn_blocking(move || child.wait()).await;
        if let Err(error) = relayed {
            self.fail(format!("the task's launcher died: {error}"));
        }
    }

    async fn relay(&mut self, socket: &mut BufReader<UnixStream>, setup: &Setup) -> io::Result<()> {
        socket.write_all(&codec::frame(setup)?).await?;
        loop {
            tokio::select! {
                order = self.inbox.recv() => match order {
                    Some(order) => socket.write_all(&codec::frame(&order)?).await?,
                    None => return Ok(()),
                },
                readable = socket.fill_buf() => {
                    readable?;
                    let mut frame = vec![0; socket.read_u32().await? as usize];
                    socket.read_exact(&mut frame).await?;
                    let outcome = codec::decode(&frame).map_err(io::Error::other)?;
                    let mut roster = lock(&self.roster);
                    let handle = self.report(&mut roster, outcome);
                    roster.idle.extend(handle);
                }
                () = tokio::time::sleep(limits::LAUNCHER_IDLE) => {
                    lock(&self.roster).idle.retain(|handle| handle.number != self.number);
                }
            }
        }
    }

    fn report(&self, roster: &mut Roster, outcome: Outcome) -> Option<Handle> {
        let (run, handle) = roster.busy.extract_if(|_, handle| handle.number == self.number).next()?;
        let _ = self.outcomes.send((run, outcome));
        Some(handle)
    }

    fn fail(&self, cause: String) {
        self.report(&mut lock(&self.roster), Outcome::bare(Ending::HostFault(cause)));
    }
}

/// Not tokio's `Command`, which would hold a second descriptor for each launcher.
fn spawn_launcher(program: &Path) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let socket = UnixStream::from_std(ours)?;
    let child = Command::new(program)
        .arg0("potluck")
        .arg(SUBCOMMAND)
        // The node's environment may hold the grid's secret.
        .env_clear()
        .envs(["PATH", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok((child, socket))
}
