//! One task in a launcher, from its inputs to its outcome.

use std::cell::Cell;
use std::io;
use std::os::unix::net::UnixStream;

use potluck_proto::{Content, Ending, Outcome, limits};
use rustix::io::fcntl_dupfd_cloexec;

use super::cgroup::Cgroup;
use super::collect::{self, CollectError, Collector, Room};
use super::command::{self, Environment, FoundProgram, Invocation, StartError};
use super::complaints;
use super::describe::Describer;
use super::enforce::Enforcer;
use super::folder::Slot;
use super::locale::Locales;
use super::orders::{CHANNEL_DESCRIPTOR, Launch, Setup, Space};
use super::paths::path;
use super::priority::{Priority, ThreadCount};
use super::signals::Signals;
use super::spawn::Spawner;
use super::stage::Staged;
use super::supervise::{Stream, Supervisor};
use super::task_limits::Limits;
use super::times;
use crate::blobs::BlobStore;
use crate::sandbox::{Folders, Identity, Sandbox};

/// A pipe's capacity, so that one read empties it.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Launcher {
    slot: Slot,
    blobs: BlobStore,
    sandbox: Option<Sandbox>,
    identity: Identity,
    cgroup: Option<Cgroup>,
    /// Only for tasks that yield.
    priority: Option<Priority>,
    env: Environment,
    locales: Locales,
    last_program: Cell<Option<FoundProgram>>,
    thread_count: ThreadCount,
    buffer: Vec<u8>,
}

impl Launcher {
    pub fn new(setup: &Setup, identity: Identity) -> io::Result<Self> {
        let role = &setup.role;
        let cgroup =
            setup.cgroup.as_ref().map(|cgroup| Cgroup::join(path(cgroup), role.yields)).transpose()?;
        let priority = role.yields.then(Priority::lower).transpose()?;
        let slot = Slot::create(path(&setup.slot), identity)?;
        let folders = Folders {
            root: slot.root(),
            writable: &slot.writable(),
            temporary: &slot.temporary(),
            scripts: &slot.scripts(),
        };
        let sandbox =
            role.sandbox.as_ref().map(|terms| Sandbox::build(terms, identity, &folders)).transpose()?;
        let env = command::base_environment(&slot, &role.software, sandbox.as_ref());
        let blobs = BlobStore::at(path(&setup.blobs)).setting_aside(&setup.name);
        Ok(Self {
            slot,
            blobs,
            sandbox,
            identity,
            cgroup,
            priority,
            env,
            locales: Locales::default(),
            last_program: Cell::default(),
            thread_count: ThreadCount::default(),
            buffer: vec![0; BUFFER_BYTES],
        })
    }

    /// Removes the last task's files, and tells whether another task may follow.
    pub fn clear(&mut self) -> bool {
        self.slot.clear(self.sandbox.is_some())
    }

    /// Notes a program or a library that the task's output shows this machine to lack.
    pub fn note_complaints(&self, launch: &Launch, outcome: &mut Outcome) {
        let home = launch.home.iter().filter(|_| self.sandbox.is_none()).flat_map(|home| &home.env);
        let own_path = home.chain(&launch.task.env).rfind(|(name, _)| name == "PATH").map(|(_, path)| path);
        let is_here = |name: &[u8]| {
            let search_path = own_path.or(self.env.get(bstr::BStr::new("PATH")));
            search_path
                .is_some_and(|search_path| command::is_installed(name, search_path, self.sandbox.as_ref()))
        };
        if outcome.missing_program.is_none() {
            outcome.missing_program = complaints::find(&launch.task, outcome, &self.blobs, is_here);
        }
    }

    /// Leaves no process behind. With no outcome, the launcher must quit.
    pub fn run(
        &mut self,
        launch: &Launch,
        ceiling: Space,
        node: &mut UnixStream,
        signals: &Signals,
    ) -> io::Result<Option<Outcome>> {
        // The caller's files are out of a sandbox's reach.
        let home = launch.home.as_ref().filter(|_| self.sandbox.is_none());
        let outside = home.map_or(&[][..], |home| &home.outside);
        let task = &launch.task;
        let staged =
            Staged::new(&mut self.slot, task, outside, self.identity, &self.blobs, &mut self.buffer)?;

        let limits = Limits::new(&launch.needs, ceiling);
        self.cgroup.as_mut().map_or(Ok(()), |cgroup| cgroup.limit(&limits))?;
        let (stdout, stdout_end) = Stream::open(&self.blobs, self.identity)?;
        let (stderr, stderr_end) = Stream::open(&self.blobs, self.identity)?;
        let channel = task.seat.as_ref().map(|_| fcntl_dupfd_cloexec(io::stdout(), CHANNEL_DESCRIPTOR + 1));
        // The task itself must be able to use the files that it makes.
        let umask = task.details.as_ref().map(|details| details.umask & 0o077);
        // These ends of the pipes stay open here too: their closing would only be one more wake-up.
        let spawner = Spawner {
            stdout: stdout_end,
            stderr: stderr_end,
            channel: channel.transpose()?,
            sandbox: self.sandbox.as_ref(),
            nice: self.priority.as_mut().map(Priority::begin_task),
            umask,
            user_threads: launch.guest.then(|| self.thread_count.limit(limits.threads)),
        };
        let mut env = self.env.clone();
        env.extend(home.iter().flat_map(|home| &home.env).chain(&task.env).cloned());
        env.extend(launch.env.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())));
        // At home a task has what the caller's shell has.
        if launch.home.is_none() {
            self.locales.adapt(&mut env, &spawner.stderr)?;
        }
        let invocation = Invocation {
            slot: &self.slot,
            folder: &staged.folder,
            env,
            spawner: &spawner,
            last_program: &self.last_program,
        };
        let main = match invocation.start(task) {
            Ok(main) => main,
            Err(StartError::NotFound { program, message }) => {
                return Ok(Some(Outcome { missing_program: Some(program), ..refused(127, message) }));
            }
            Err(StartError::CannotRun { message }) => return Ok(Some(refused(126, message))),
            Err(StartError::OverLimit(reason)) => return Ok(Some(Outcome::bare(Ending::OverLimit(reason)))),
            Err(StartError::Host(error)) => return Err(error),
        };

        let (priority, cgroup) = (self.priority.as_mut(), self.cgroup.as_mut());
        let mut enforcer = Enforcer::new(limits, launch, &self.slot, self.identity, priority, cgroup);
        let supervisor = Supervisor::new(
            main,
            self.identity,
            launch.time,
            &mut enforcer,
            [stdout, stderr],
            &mut self.buffer,
        );
        let Some((mut outcome, leftovers)) = supervisor.run_launcher(node, signals)? else { return Ok(None) };
        if task.inputs.is_empty()
            && task.required.is_empty()
            && self.slot.is_untouched(self.sandbox.is_some())
        {
            return Ok(Some(outcome));
        }
        outcome.missing_program = command::missing_program(&self.slot);
        if outcome.ending == Ending::Stopped || enforcer.is_out_of_disk() {
            return Ok(Some(outcome));
        }

        let printed = collect::inline_size(&outcome.stdout) + collect::inline_size(&outcome.stderr);
        let room = Room { inline: limits::INLINE_BYTES_PER_RESULT - printed, disk: enforcer.disk_room() };
        let around = self.slot.around_task();
        collect::unlock_folder(&around)?;
        let describer = umask.map(|umask| Describer {
            times: &staged.times,
            // A task with no sandbox may have removed its folders, and then has no files to date.
            end: times::file_clock(&around).unwrap_or_default(),
            umask,
            leftovers: leftovers.as_ref(),
            seen_folder: self
                .sandbox
                .as_ref()
                .map_or_else(|| staged.folder.clone(), |it| it.seen(&staged.folder)),
        });
        let collector =
            Collector { staged: &staged, describer, blobs: &self.blobs, room, buffer: &mut self.buffer };
        let fault = match collector.collect(&self.slot) {
            Ok(files) => {
                outcome.files = files;
                let mut required = task.required.iter();
                required
                    .find_map(|path| collect::fault_of_required(&staged.folder, path, task, &outcome.files))
                    .map(Ending::BadOutput)
            }
            Err(CollectError::Host(error)) => return Err(error),
            Err(CollectError::TooLarge(size)) => Some(Ending::OverLimit(enforcer.left_too_much(size))),
            Err(fault) => Some(Ending::BadOutput(fault.to_string())),
        };
        if let Some(fault) = fault.filter(|_| outcome.succeeded()) {
            outcome.ending = fault;
        }
        Ok(Some(outcome))
    }
}

/// What a shell reports for a command that it cannot start.
fn refused(status: i32, message: String) -> Outcome {
    let mut line = message.into_bytes();
    line.truncate(limits::INLINE_BYTES - 1);
    line.push(b'\n');
    Outcome { stderr: Content::Inline(line.into()), ..Outcome::bare(Ending::Exited(status)) }
}
