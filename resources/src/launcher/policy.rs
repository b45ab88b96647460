//! The owner's terms for tasks, and the trial that finds out how this machine can isolate guests.

use std::io::{self, Write};
use std::net::Shutdown;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use potluck_proto::message::view::ViewTerms;
use potluck_proto::{
    Amounts, Command, Content, Ending, GPUS, Input, InputKind, Outcome, RelativePath, Task, TaskDetails,
    codec, limits, printable,
};
use potluck_view::{Mount, empty_view};

use super::connection::spawn_launcher;
use super::folder;
use super::orders::{Launch, Order, Role, Setup, Space, Update};
use super::paths::bytes;
use super::project::receive_mount;
use crate::account::Account;
use crate::blobs::BlobStore;
use crate::gpus::Grant;
use crate::open_files;
use crate::sandbox::{self, Identity, Isolation, Terms};

const CUDA_CHECK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuda-check"));
/// A GPU that nothing holds open takes many seconds to wake.
const CUDA_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Whether guests run in the sandbox.
    pub isolate: bool,
    /// Folders that guests may read, and whose `bin` is on their `PATH`.
    pub software: Vec<PathBuf>,
    /// Files and folders that guests may not read, even below a system path or in `software`.
    pub private: Vec<PathBuf>,
    /// What all tasks may use together.
    pub total: Amounts,
    /// What guests may use together.
    pub lendable: Amounts,
}

pub struct PoolSettings {
    /// An absolute path. Task folders go below it, and whatever is there at the start is removed.
    pub work: PathBuf,
    pub blobs: BlobStore,
    /// The binary that calls [`super::serve`]. `/proc/self/exe` still works after an upgrade.
    pub program: PathBuf,
}

/// What a trial found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosting {
    pub isolation: Isolation,
    /// The folders in `software` that are missing, or that a guest's user may not enter.
    pub unreadable: Vec<String>,
}

impl Hosting {
    pub(super) fn without_guests(isolation: Isolation) -> Self {
        Self { isolation, unreadable: Vec::new() }
    }
}

impl Policy {
    /// The kind of launcher that a task needs, or why it cannot have one.
    pub(super) fn role(
        &self,
        launch: &Launch,
        view: Option<u64>,
        isolation: &Isolation,
        settings: &PoolSettings,
    ) -> Result<Role, String> {
        if launch.task.view().is_some() && view.is_none() && (launch.guest || launch.home.is_none()) {
            return Err("this machine cannot show a shared project".into());
        }
        if launch.task.turn().is_some() && view.is_none() && (launch.guest || launch.home.is_none()) {
            return Err("outside a shared project, calls run only for this machine's owner".into());
        }
        let (uses_gpus, traces) = (launch.needs.count(GPUS) > 0, launch.task.notes_reads());
        let namespaces = match isolation {
            _ if !launch.guest => return Ok(Role { view, uses_gpus, traces, ..Role::default() }),
            Isolation::Unavailable(cause) => return Err(format!("no sandbox for a guest: {cause}")),
            Isolation::Off if launch.task.resumes_from_foreign() && launch.is_submitters => {
                return Err(
                    "its checkpoint is from another machine, and [lend] isolate has switched the sandbox off"
                        .into(),
                );
            }
            Isolation::Off => None,
            Isolation::Sandbox { namespaces, .. } => Some(*namespaces),
        };
        let software: Vec<_> = self.software.iter().map(bytes).collect();
        let own = [bytes(&settings.work), bytes(settings.blobs.folder())];
        let sandbox = namespaces.map(|namespaces| Terms {
            namespaces,
            network: launch.network,
            gpu_devices: launch.gpu_devices.iter().map(bytes).collect(),
            software: software.clone(),
            private: self.private.iter().map(bytes).chain(own).collect(),
        });
        Ok(Role { yields: true, software, sandbox, uses_gpus, view, interpreter: None, traces })
    }

    /// Runs a guest with namespaces and, if that fails, without. Nothing less tells: a kernel may let a
    /// process make namespaces and then forbid it to use them.
    pub(super) fn try_out(&self, settings: &PoolSettings) -> Hosting {
        if !self.isolate {
            return Hosting::without_guests(Isolation::Off);
        }
        let tried = sandbox::landlock_version().and_then(|landlock| {
            self.trial(Isolation::Sandbox { landlock, namespaces: true }, settings).or_else(|error| {
                tracing::debug!("guests get no namespaces: {error}");
                self.trial(Isolation::Sandbox { landlock, namespaces: false }, settings)
            })
        });
        tried.unwrap_or_else(|error| Hosting::without_guests(Isolation::Unavailable(error.to_string())))
    }

    /// Mounts a view of nothing, as for a `guest` or for the owner, and looks for a program there.
    pub(super) fn try_view(
        &self,
        guest: bool,
        isolation: &Isolation,
        settings: &PoolSettings,
    ) -> Result<(), String> {
        let view = Some(ViewTerms { folder: "/".into(), ..ViewTerms::default() }.into());
        let task = Task {
            details: Some(TaskDetails { view, ..TaskDetails::default() }),
            ..Task::new(Command::Direct(vec!["/none".into()]))
        };
        let launch = trial_launch(task, guest);
        let role = Role { yields: false, ..self.role(&launch, Some(0), isolation, settings)? };
        match run_once(settings, &setup(settings, role, 0), launch, limits::LAUNCHER_TRIAL)
            .map_err(|error| error.to_string())?
            .ending
        {
            Ending::Exited(127) => Ok(()),
            Ending::HostFault(cause) => Err(cause),
            ending => Err(format!("a trial ended strangely ({ending:?})")),
        }
    }

    /// Has a guest with this grant use CUDA, and returns its GPU's model.
    pub(super) fn try_cuda(
        &self,
        grant: Grant,
        isolation: &Isolation,
        settings: &PoolSettings,
    ) -> io::Result<String> {
        let (mut writer, name) = (settings.blobs.writer()?, "./cuda-check");
        writer.write_all(CUDA_CHECK)?;
        let program = Input {
            path: RelativePath::tidy(name.as_bytes()).map_err(io::Error::other)?,
            kind: InputKind::File { blob: writer.finish()?, executable: true },
        };
        let task = Task { inputs: vec![program], ..Task::new(Command::Direct(vec![name.into()])) };
        let launch = Launch { env: grant.env, gpu_devices: grant.devices, ..trial_launch(task, true) };
        let role = self.role(&launch, None, isolation, settings).map_err(io::Error::other)?;
        let outcome = run_once(settings, &setup(settings, role, 0), launch, CUDA_PATIENCE)?;
        let text = |content: &Content| match content {
            Content::Inline(bytes) => printable(bytes.to_str_lossy().trim()),
            Content::Stored(_) => String::new(),
        };
        match outcome.ending {
            Ending::Exited(0) => Ok(text(&outcome.stdout)),
            Ending::Exited(_) => Err(io::Error::other(text(&outcome.stderr))),
            ending => Err(io::Error::other(format!("the trial ended strangely ({ending:?})"))),
        }
    }

    fn trial(&self, isolation: Isolation, settings: &PoolSettings) -> io::Result<Hosting> {
        let script = r#"for folder; do [[ -r $folder ]] || printf '%s\0' "$folder"; done"#;
        let words =
            ["bash", "-c", script, "bash"].map(Into::into).into_iter().chain(self.software.iter().map(bytes));
        let launch = trial_launch(Task::new(Command::Direct(words.collect())), true);
        // The node waits for this task, so it does not yield.
        let role = Role {
            yields: false,
            ..self.role(&launch, None, &isolation, settings).map_err(io::Error::other)?
        };
        let outcome = run_once(settings, &setup(settings, role, 0), launch, limits::LAUNCHER_TRIAL)?;
        match (outcome.ending, outcome.stdout) {
            (Ending::Exited(0), Content::Inline(listed)) => {
                let unreadable = listed.split_str("\0").filter(|folder| !folder.is_empty());
                Ok(Hosting { isolation, unreadable: unreadable.map(|it| it.to_str_lossy().into()).collect() })
            }
            (Ending::HostFault(cause), _) => Err(io::Error::other(cause)),
            (ending, _) => Err(io::Error::other(format!("bash does not run in the sandbox ({ending:?})"))),
        }
    }
}

fn trial_launch(task: Task, guest: bool) -> Launch {
    Launch {
        task: Arc::new(task),
        home: None,
        env: Vec::new(),
        needs: Amounts::cpus(1),
        time: None,
        guest,
        is_submitters: false,
        is_attached: false,
        network: false,
        gpu_devices: Vec::new(),
    }
}

pub(super) fn setup(settings: &PoolSettings, role: Role, number: u64) -> Setup {
    // The launchers of a killed node may still be removing their own folders.
    let name = format!("{}-{number}", std::process::id());
    let sees_host = role.sandbox.as_ref().is_some_and(|terms| !terms.namespaces);
    let slot = if sees_host && Identity::of_guests() == Identity::Nobody {
        folder::public_slot(&settings.work, &name)
    } else {
        settings.work.join(&name)
    };
    Setup {
        name,
        slot: bytes(slot),
        blobs: bytes(settings.blobs.folder()),
        cgroup: None,
        account: Account::of_tasks(role.sandbox.is_some()).clone(),
        open_files: open_files::original(),
        role,
        calls: None,
    }
}

fn run_once(
    settings: &PoolSettings,
    setup: &Setup,
    launch: Launch,
    patience: Duration,
) -> io::Result<Outcome> {
    let (mut child, mut socket) = spawn_launcher(&settings.program, None)?;
    let converse = || {
        socket.set_read_timeout(Some(patience))?;
        codec::write_frame(&mut socket, setup)?;
        let mounted = setup.role.view.map(|_| receive_mount(&socket)).transpose()?.flatten();
        let _mount = mounted.map(|(device, owner)| Mount::serve(empty_view(), device, owner)).transpose()?;
        // A launcher that could not be set up still answers this.
        codec::write_frame(
            &mut socket,
            &Order::Start { launch: launch.into(), ceiling: Space::UNLIMITED, turn: None },
        )?;
        loop {
            if let Update::Ended { outcome, .. } = codec::read_frame(&mut socket)? {
                return Ok(*outcome);
            }
        }
    };
    let outcome = converse();
    let _ = socket.shutdown(Shutdown::Both);
    child.wait()?;
    outcome
}
