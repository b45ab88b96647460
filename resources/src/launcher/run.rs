//! One task in a launcher, from its inputs to its outcome.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use potluck_proto::calls::OBJECTS_VARIABLE;
use potluck_proto::message::view::ViewTerms;
use potluck_proto::reads::Surroundings;
use potluck_proto::{Content, Ending, HomeContext, Outcome, OutputFile, RelativePath, Task, codec, limits};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::Pid;

use super::capture::Capture;
use super::cgroup::Cgroup;
use super::checkpoint::Checkpointer;
use super::collect::{self, Collector};
use super::command::{self, Environment, FoundProgram, Invocation, StartError};
use super::complaints;
use super::describe::Describer;
use super::ended::Ended;
use super::enforce::Enforcer;
use super::folder::Slot;
use super::gather::Gathering;
use super::locale::Locales;
use super::next_task::NextTask;
use super::orders::{CHANNEL_DESCRIPTOR, Launch, Setup, Space};
use super::paths::{bytes, path};
use super::priority::{Priority, ThreadCount};
use super::project::{Handover, OBJECTS, ProjectRoot};
use super::sight::Sight;
use super::signals::Signals;
use super::spares::Spares;
use super::spawn::Spawner;
use super::stage::{Staged, Supply};
use super::stdin::Feeding;
use super::supervise::{Stream, Supervisor};
use super::task_limits::Limits;
use super::{times, variables};
use crate::blobs::BlobStore;
use crate::sandbox::{Folders, Identity, Sandbox, Setting, Tracer, trace_unconfined};

/// A pipe's capacity, so that one read empties it.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Launcher {
    slot: Slot,
    blobs: BlobStore,
    sandbox: Option<Sandbox>,
    project: Option<ProjectRoot>,
    tracer: Option<Tracer>,
    spares: Spares,
    identity: Identity,
    cgroup: Option<Cgroup>,
    /// Only for tasks that yield.
    priority: Option<Priority>,
    env: Environment,
    locales: Locales,
    last_program: Cell<Option<FoundProgram>>,
    thread_count: ThreadCount,
    buffer: Vec<u8>,
    next: NextTask,
}

pub struct Start<'a> {
    pub launch: &'a Launch,
    pub limits: Limits,
    pub node: &'a mut UnixStream,
    pub signals: &'a Signals,
}

/// A task's own ends of its pipes and its socket.
pub struct Ends {
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub channel: Option<OwnedFd>,
}

impl Ends {
    fn from_channel(identity: Identity) -> io::Result<Self> {
        let next = || {
            let end =
                super::descriptors::receive(io::stdout(), &mut [0])?.ok_or(io::ErrorKind::UnexpectedEof)?;
            identity.give_open(&end).map(|()| end)
        };
        Ok(Self { stdin: Some(next()?), stdout: next()?, stderr: next()?, channel: None })
    }
}

impl Launcher {
    pub fn new(setup: &Setup, identity: Identity, handover: Option<&mut Handover>) -> io::Result<Self> {
        let role = &setup.role;
        let cgroup =
            setup.cgroup.as_ref().map(|cgroup| Cgroup::join(path(cgroup), role.yields)).transpose()?;
        let priority = role.yields.then(Priority::lower).transpose()?;
        let mut slot = Slot::create(path(&setup.slot), identity)?;
        slot.objects = setup.calls.as_ref().map(|calls| path(&calls.objects.0).into());
        let tracer = role.traces.then(Tracer::new);
        let (mut sandbox, mut project) = match handover {
            Some(handover) => {
                let (project, sandbox) = ProjectRoot::build(&slot, role, identity, handover, tracer.clone())?;
                (sandbox, Some(project))
            }
            None => {
                let completed = |name| {
                    Some((name, setup.account.added_to(name, &std::fs::read(format!("/etc/{name}")).ok()?)?))
                };
                let folders = Folders {
                    settings: &Vec::from_iter(["passwd", "group"].into_iter().filter_map(completed)),
                    root: slot.root(),
                    writable: &slot.writable(),
                    temporary: &slot.temporary(),
                    scripts: &slot.scripts(),
                };
                match &role.sandbox {
                    Some(terms) => (Some(Sandbox::build(terms, identity, &folders, tracer.clone())?), None),
                    None => tracer.clone().map_or(Ok(()), trace_unconfined).map(|()| (None, None))?,
                }
            }
        };
        let of_project = project.as_mut().and_then(ProjectRoot::take_shared_memory);
        slot.shared_memory = of_project.or(sandbox.as_mut().and_then(|it| it.shared_memory.take()));
        let env = variables::base(&slot, setup, Sight::of(sandbox.as_ref(), project.as_ref()));
        let blobs = BlobStore::at(path(&setup.blobs)).setting_aside(&setup.name);
        Ok(Self {
            spares: Spares::new(slot.spares()),
            slot,
            blobs,
            sandbox,
            project,
            tracer,
            identity,
            cgroup,
            priority,
            env,
            locales: Locales::default(),
            last_program: Cell::default(),
            thread_count: ThreadCount::default(),
            buffer: vec![0; BUFFER_BYTES],
            next: NextTask::default(),
        })
    }

    /// Removes the last task's files, and tells whether another task may follow.
    pub fn clear(&mut self) -> bool {
        if self.project.is_some() {
            self.slot.is_untouched(true);
        }
        self.slot.clear(self.sandbox.is_some() || self.project.is_some())
            && self.project.as_mut().is_none_or(|it| it.clear().is_ok())
    }

    /// The task that was lined up behind the one that has ended, if it may start now. The node takes in all that has been
    /// set aside as that of the ended task, so there must be nothing.
    pub fn take_next(&mut self, ended: &Outcome, reusable: bool) -> Option<(Box<Launch>, Space)> {
        self.next.take(|| reusable && ended.blobs().next().is_none() && !self.blobs.has_files_aside())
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
        if outcome.missing_program.is_none() && launch.task.view().is_none() {
            outcome.missing_program = complaints::find(&launch.task, outcome, &self.blobs, is_here);
        }
    }

    /// Leaves no process behind. With no outcome, the launcher must quit.
    pub fn run(&mut self, start: Start) -> io::Result<Option<Outcome>> {
        match start.launch.task.view() {
            None => self.run_in_fresh_folder(start),
            Some(terms) if self.project.is_some() => self.run_in_view(start, terms),
            Some(terms) => self.run_in_real_folder(start, path(&terms.folder)),
        }
    }

    fn run_in_fresh_folder(&mut self, start: Start) -> io::Result<Option<Outcome>> {
        let (task, outside) =
            (&start.launch.task, self.home(start.launch).map_or(&[][..], |home| &home.outside));
        let supply = Supply { blobs: &self.blobs, spares: &mut self.spares, buffer: &mut self.buffer };
        let staged = Staged::new(&mut self.slot, task, outside, self.identity, supply)?;
        let Some(mut ended) = self.execute(start, &staged.folder)? else { return Ok(None) };
        if !ended.had_process
            || task.inputs.is_empty()
                && task.required.is_empty()
                && self.slot.is_untouched(self.sandbox.is_some())
        {
            return Ok(Some(ended.outcome));
        }
        ended.outcome.missing_program = command::missing_program(&self.slot);
        if !ended.has_files_worth_keeping {
            return Ok(Some(ended.outcome));
        }
        let around = self.slot.around_task();
        collect::unlock_folder(&around)?;
        let describer = umask(task).map(|umask| Describer {
            times: &staged.times,
            // A task with no sandbox may have removed its folders, and then has no files to date.
            end: times::file_clock(&around).unwrap_or_default(),
            umask,
            leftovers: ended.leftovers.as_ref(),
            seen_folder: self
                .sandbox
                .as_ref()
                .map_or_else(|| staged.folder.clone(), |it| it.seen(&staged.folder)),
        });
        let gathering = Gathering::new(&self.blobs, ended.room(), &mut self.buffer);
        let files =
            Collector { staged: &staged, describer, gathering, implied: Vec::new() }.collect(&self.slot);
        let outcome = ended.with_files(files, task, |required, files| {
            collect::fault_of_required(&staged.folder, required, task, files)
        });
        staged.leave_spares(&mut self.spares);
        outcome.map(Some)
    }

    fn run_in_view(&mut self, start: Start, terms: &ViewTerms) -> io::Result<Option<Outcome>> {
        let task = &start.launch.task;
        self.project.iter_mut().try_for_each(|project| project.prepare(umask(task).unwrap_or_default()))?;
        let Some(ended) = self.execute(start, path(&terms.folder))? else { return Ok(None) };
        self.with_effects(ended, task).map(Some)
    }

    /// On the submitter's own machine, if that can have no view.
    fn run_in_real_folder(&mut self, start: Start, folder: &Path) -> io::Result<Option<Outcome>> {
        let task = &start.launch.task;
        let Some(ended) = self.execute(start, folder)? else { return Ok(None) };
        let fault = |required: &RelativePath, _: &[OutputFile]| {
            (!folder.join(required).exists()).then(|| collect::not_made(required))
        };
        ended.with_files(Ok(Vec::new()), task, fault).map(Some)
    }

    /// The caller's files are out of a sandbox's reach, and a shared project's tasks bring their own variables.
    fn home<'l>(&self, launch: &'l Launch) -> Option<&'l HomeContext> {
        launch.home.as_ref().filter(|_| self.sandbox.is_none() && launch.task.view().is_none())
    }

    /// What the paths of a task in `folder` mean.
    fn setting(&self, launch: &Launch, folder: &Path) -> io::Result<Setting> {
        let sight = Sight::of(self.sandbox.as_ref(), self.project.as_ref());
        // A tracer sees paths with their links resolved.
        let real = |folder: &Path| match sight.name_in_slot(folder) {
            name if path(&name) == folder => folder.canonicalize().map(bytes),
            name => Ok(bytes(std::path::PathBuf::from_iter(path(&name).components()))),
        };
        let surroundings = match self.project {
            Some(_) => Surroundings::View,
            None if launch.home.is_some() && self.sandbox.is_none() => Surroundings::Home,
            None => Surroundings::Host,
        };
        Ok(Setting {
            surroundings,
            slot: real(self.slot.root())?,
            task_folder: launch.task.view().is_none().then(|| real(folder)).transpose()?,
            has_network: launch.network || self.sandbox.is_none(),
        })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn project(&mut self) -> Option<&mut ProjectRoot> {
        self.project.as_mut()
    }

    /// What holds processes that have started to their limits, and their root.
    pub fn enforcer<'a>(
        &'a mut self,
        limits: Limits,
        launch: &'a Launch,
    ) -> (Enforcer<'a>, Option<&'a ProjectRoot>) {
        let (priority, cgroup) = (self.priority.as_mut(), self.cgroup.as_mut());
        (Enforcer::new(limits, launch, &self.slot, self.identity, priority, cgroup), self.project.as_ref())
    }

    /// Adds what has been done in the view, if there is one, to the outcome.
    pub fn with_effects(&mut self, ended: Ended, task: &Task) -> io::Result<Outcome> {
        let Some((project, terms)) =
            self.project.as_ref().zip(task.view()).filter(|_| ended.has_files_worth_keeping)
        else {
            return Ok(ended.outcome);
        };
        let gathering = Gathering::new(&self.blobs, ended.room(), &mut self.buffer);
        let files = project.effects(terms, ended.leftovers.as_ref(), gathering);
        let is_there =
            |required: &RelativePath| project.metadata(&path(&terms.folder).join(required)).is_ok();
        ended
            .with_files(files, task, |required, _| (!is_there(required)).then(|| collect::not_made(required)))
    }

    /// Starts the task's first process, or gives the outcome of a task that can have none. The `ends` come back,
    /// since closing them here would only be one more wake-up.
    pub fn start_process(
        &mut self,
        launch: &Launch,
        limits: Limits,
        folder: &Path,
        Ends { stdin, stdout, stderr, channel }: Ends,
    ) -> io::Result<Result<(Pid, Ends), Outcome>> {
        let (task, home) = (&launch.task, self.home(launch));
        self.cgroup.as_mut().map_or(Ok(()), |cgroup| cgroup.limit(&limits))?;
        let spawner = Spawner {
            stdin,
            stdout,
            stderr,
            channel: channel.map(|it| fcntl_dupfd_cloexec(it, CHANNEL_DESCRIPTOR + 1)).transpose()?,
            sandbox: self.sandbox.as_ref(),
            nice: self.priority.as_mut().map(Priority::begin_task),
            project: self.project.as_ref(),
            umask: umask(task),
            takes_terminal: launch.is_attached,
            user_threads: launch.guest.then(|| self.thread_count.limit(limits.threads)),
        };
        let mut env = self.env.clone();
        if let Some(objects) = &self.slot.objects {
            // In the real folder, an interpreter's temporary files are its caller's to use.
            env.retain(|name, _| name == "PATH" || self.project.is_some());
            let seen = if self.project.is_some() { OBJECTS.into() } else { bytes(objects) };
            env.insert(OBJECTS_VARIABLE.into(), seen);
        }
        env.extend(home.iter().flat_map(|home| &home.env).chain(&task.env).cloned());
        variables::add_sizes(&mut env, &launch.needs);
        env.extend(launch.env.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())));
        if let Some(terms) = task.view() {
            env.insert("PWD".into(), terms.folder.clone());
            self.project.iter().for_each(|project| project.add_gpu_driver(&mut env));
        } else if launch.home.is_none() {
            // At home a task has what the caller's shell has.
            self.locales.adapt(&mut env, &spawner.stderr)?;
        }
        let invocation = Invocation {
            slot: &self.slot,
            folder,
            env,
            spawner: &spawner,
            last_program: &self.last_program,
            tracer: self.tracer.as_ref(),
        };
        Ok(match invocation.start(task) {
            Ok(main) => Ok((
                main,
                Ends { stdin: None, stdout: spawner.stdout, stderr: spawner.stderr, channel: None },
            )),
            Err(error) => Err(without_process(error, task)?),
        })
    }

    /// The inner error is the outcome of a task whose folder for checkpoints will not do, on any machine.
    fn begin_checkpoints(
        &self,
        task: &Task,
        folder: &Path,
        limits: Limits,
    ) -> io::Result<Result<Option<Checkpointer>, Outcome>> {
        let Some(terms) = task.checkpointing() else { return Ok(Ok(None)) };
        let opened =
            self.project.as_ref().map_or_else(|| std::fs::File::open(folder), |it| it.open(folder))?;
        let place = (opened.into(), task.view().is_some() && self.project.is_none());
        let reason = |cause| format!("cannot use {} for checkpoints: {cause}", terms.folder);
        match Checkpointer::begin(terms, place, &self.blobs, self.identity, limits.space.disk) {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::Other | io::ErrorKind::NotADirectory) => {
                Ok(Err(Outcome::bare(Ending::OverLimit(reason(cause)))))
            }
            begun => begun.map(Some).map(Ok).map_err(|cause| io::Error::other(reason(cause))),
        }
    }

    fn execute(
        &mut self,
        Start { launch, limits, node, signals }: Start,
        folder: &Path,
    ) -> io::Result<Option<Ended>> {
        let checkpointer = match self.begin_checkpoints(&launch.task, folder, limits)? {
            Ok(checkpointer) => checkpointer,
            Err(outcome) => return Ok(Some(Ended::unstarted(outcome, limits))),
        };
        let blobs = self.blobs.clone();
        let (stdout, stdout_end) = Stream::open(&blobs, self.identity)?;
        let (stderr, stderr_end) = Stream::open(&blobs, self.identity)?;
        let channel = launch.task.seat.as_ref().map(|_| io::stdout().as_fd().try_clone_to_owned());
        let feeding = launch.task.stdin().map(|blob| Feeding::start(&blobs, blob, self.identity));
        let (feeding, stdin) = feeding.transpose()?.unzip();
        if let Some(tracer) = &self.tracer {
            tracer.begin(self.setting(launch, folder)?);
        }
        let (ends, _unused) = match launch.is_attached {
            true => (Ends::from_channel(self.identity)?, Some((stdout_end, stderr_end))),
            false => {
                (Ends { stdin, stdout: stdout_end, stderr: stderr_end, channel: channel.transpose()? }, None)
            }
        };
        let (main, _ends) = match self.start_process(launch, limits, folder, ends)? {
            Ok(started) => started,
            Err(outcome) => return Ok(Some(Ended::unstarted(outcome, limits))),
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
        )
        .with_checkpoints(checkpointer.filter(|_| !launch.is_attached));
        let Some((mut outcome, leftovers)) = supervisor.run_launcher(node, signals, &mut self.next)? else {
            return Ok(None);
        };
        if outcome.succeeded() {
            feeding.map_or(Ok(()), Feeding::finish)?;
            if let Some(reads) = self.tracer.as_ref().and_then(Tracer::finish) {
                let mut capture = Capture::new(&blobs, limits::INLINE_BYTES);
                capture.push(&codec::encode(&reads))?;
                outcome.reads = Some(capture.finish()?);
            }
        }
        let has_files_worth_keeping =
            outcome.ending != Ending::Stopped && !launch.is_attached && !enforcer.is_out_of_disk();
        Ok(Some(Ended {
            outcome,
            leftovers,
            had_process: true,
            has_files_worth_keeping,
            limits,
            printed: enforcer.printed(),
        }))
    }
}

/// The task itself must be able to use the files that it makes.
pub fn umask(task: &Task) -> Option<u32> {
    task.details.as_ref().map(|details| details.umask & 0o077)
}

fn without_process(error: StartError, task: &Task) -> io::Result<Outcome> {
    Ok(match error {
        // Every host of a shared project has the same programs.
        StartError::NotFound { program, message } => {
            Outcome { missing_program: task.view().is_none().then_some(program), ..refused(127, message) }
        }
        StartError::CannotRun { message } => refused(126, message),
        StartError::OverLimit(reason) => Outcome::bare(Ending::OverLimit(reason)),
        StartError::Host(error) => return Err(error),
    })
}

/// What a shell reports for a command that it cannot start.
fn refused(status: i32, message: String) -> Outcome {
    let mut line = message.into_bytes();
    line.truncate(limits::INLINE_BYTES - 1);
    line.push(b'\n');
    Outcome { stderr: Content::Inline(line.into()), ..Outcome::bare(Ending::Exited(status)) }
}
