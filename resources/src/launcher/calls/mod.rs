//! Runs the turns of one interpreter. Between two, it is stopped, and stays for as long as its caller does.
//!
//! A turn in a shared project ends with the first call that changes the project, so its result has the files of
//! exactly that call. The interpreter then gets a fresh overlay, and so does one whose next turn has a later view.

mod exchange;
mod feed;
mod interpreter;
mod objects;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use potluck_proto::calls::{Hello, Kind};
use potluck_proto::{FileKind, Outcome, codec};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use self::exchange::Exchange;
pub use self::feed::TurnFeed;
use self::interpreter::{Interpreter, Link};
use self::objects::ObjectWriter;
pub use self::objects::{ObjectFolder, ObjectFolders};
use self::watch::Watch;
use super::orders::{CallsSetup, Setup, Update};
use super::pace::STOP_AGAIN;
use super::paths::path;
use super::project::{Handover, ProjectRoot};
use super::run::{Launcher, Start, umask};
use super::signals::Signals;
use super::{descriptors, tree};

pub struct Turns {
    launcher_name: String,
    setup: CallsSetup,
    /// The other end of the node's [`TurnFeed`].
    feed: UnixStream,
    interpreter: Option<Interpreter>,
    /// The last turn's stream.
    caller: Option<Link>,
    /// The overlay holds what has been reported, or lies on an earlier view.
    is_root_spent: bool,
}

impl Turns {
    /// Nothing for a launcher of other tasks.
    pub fn of(setup: &Setup) -> io::Result<Option<Self>> {
        let Some(calls) = setup.calls.clone() else { return Ok(None) };
        let feed = io::stdout().as_fd().try_clone_to_owned()?.into();
        let launcher_name = setup.name.clone();
        Ok(Some(Self {
            launcher_name,
            setup: calls,
            feed,
            interpreter: None,
            caller: None,
            is_root_spent: false,
        }))
    }

    /// Without one, nothing would tell the launcher when to go.
    pub fn has_caller(&self) -> bool {
        self.caller.is_some()
    }

    /// Returns once the node or a signal wants something, or the caller has gone.
    pub fn idle(&mut self, node: &mut UnixStream, signals: &Signals) -> io::Result<()> {
        let period = Timespec::try_from(STOP_AGAIN).map_err(io::Error::other)?;
        while let Some(caller) = &mut self.caller {
            let mut waits = [
                PollFd::new(node, PollFlags::IN),
                PollFd::new(signals, PollFlags::IN),
                caller.wait(true, false),
            ];
            rustix::io::retry_on_intr(|| poll(&mut waits, Some(&period)))?;
            if waits[..2].iter().any(|wait| !wait.revents().is_empty()) {
                break;
            }
            tree::signal_all(Signal::STOP);
            let is_open = caller.inbox.fill(&caller.socket).unwrap_or(false);
            let mut is_sound = true;
            while let Some(frame) = caller.inbox.take().inspect_err(|_| is_sound = false).unwrap_or(None) {
                if frame.kind == Kind::Forget {
                    objects::forget(path(&self.setup.objects.0), frame.id);
                }
            }
            if !is_open || !is_sound {
                self.caller = None;
                self.end_interpreter(node);
                codec::write_frame(node, &Update::Dismissed)?;
            }
        }
        Ok(())
    }

    /// With no outcome, the launcher must quit.
    pub fn run(&mut self, launcher: &mut Launcher, mut start: Start) -> io::Result<Option<Outcome>> {
        let (launch, mut has_new_view) = (start.launch, [0]);
        let channel = descriptors::receive(&self.feed, &mut has_new_view)?.zip(launch.task.turn());
        let (channel, turn) = channel.ok_or_else(|| io::Error::other("a turn came without its socket"))?;
        let mut caller = Link::new(channel.into())?;
        self.caller = None;
        if !self.interpreter.as_mut().is_none_or(Interpreter::is_alive) {
            self.end_interpreter(start.node);
        }
        if let Some(project) = launcher.project() {
            if has_new_view != [0] {
                project.change_view(&mut Handover::to(&self.feed))?;
                self.is_root_spent = true;
            }
            self.prepare_root(project, &mut start)?;
        }
        let interpreter = match &mut self.interpreter {
            Some(interpreter) => interpreter,
            none => match Interpreter::start(launcher, &start, path(&turn.folder))? {
                Ok(interpreter) => none.insert(interpreter),
                Err(outcome) => return Ok(Some(outcome)),
            },
        };
        let (host, (folder, objects)) = (self.setup.host.clone(), &self.setup.objects);
        let hello = Hello { host, objects: *objects, is_prepared: interpreter.is_prepared };
        caller.outbox.push(Kind::Hello, 0, &codec::encode_for_peer(&hello).map_err(io::Error::other)?);
        if interpreter.is_ready {
            caller.outbox.push(Kind::Ready, 0, &[]);
            tree::resume_all();
        }

        let (enforcer, project) = launcher.enforcer(start.limits, launch);
        let writer = ObjectWriter::new(path(folder), &self.launcher_name);
        let exchange =
            Exchange::new(&mut caller, interpreter, (path(folder), writer), project.zip(launch.task.view()));
        let Some((ended, is_in_step)) = Watch::new(exchange, enforcer, start).run()? else { return Ok(None) };
        self.caller = is_in_step.then_some(caller);
        self.interpreter.take_if(|interpreter| !interpreter.is_alive());

        let outcome = launcher.with_effects(ended, &launch.task)?;
        if let Some((project, terms)) = launcher.project().zip(launch.task.view()) {
            // Caches and programs' own state may stay.
            self.is_root_spent = project.has_changes(terms)
                || outcome.files.iter().any(|it| it.kind() != FileKind::LeftBehind);
        }
        Ok(Some(outcome))
    }

    fn prepare_root(&mut self, project: &mut ProjectRoot, start: &mut Start) -> io::Result<()> {
        let is_spent = std::mem::take(&mut self.is_root_spent);
        if let Some(interpreter) = &mut self.interpreter {
            if !is_spent {
                return project.thaw();
            }
            // Only the interpreter itself can be told to find its working folder anew.
            let is_alone = tree::descendants().nth(1).is_none();
            if is_alone && !interpreter.has_prepared_files {
                interpreter.link.iter_mut().for_each(|link| link.outbox.push(Kind::Begin, 0, &[]));
                return project.renew_beneath_processes();
            }
            self.end_interpreter(start.node);
        }
        project.discard()?;
        project.prepare(umask(&start.launch.task).unwrap_or_default())
    }

    fn end_interpreter(&mut self, node: &mut UnixStream) {
        if let Some(mut interpreter) = self.interpreter.take() {
            interpreter.reaper.kill_all(|| _ = codec::write_frame(node, &Update::Stuck));
        }
    }
}
