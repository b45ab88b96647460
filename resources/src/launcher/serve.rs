//! A launcher's life. It is two processes, so that either can clean up when the other is killed: a
//! keeper that only waits, and its child, which runs tasks.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use potluck_proto::{Ending, Outcome, codec};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions};

use super::calls::Turns;
use super::orders::{Launch, Order, Setup, Space, Update};
use super::paths::path;
use super::project::{self, Handover};
use super::run::{Launcher, Start};
use super::signals::Signals;
use super::task_limits::Limits;
use super::{folder, tree};
use crate::open_files;
use crate::sandbox::{self, Identity, checked};

/// Serves the node on the socket that is standard input, until the node closes it or dies.
pub fn serve() -> ExitCode {
    match keep() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("potluck: a task launcher failed: {error}");
            ExitCode::FAILURE
        }
    }
}

fn keep() -> io::Result<()> {
    close_inherited_descriptors()?;
    let mut node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let signals = Signals::take_over()?;
    leave_terminal();
    // Under another name, a launcher survives `killall -9 potluck` and cleans up.
    rustix::thread::set_name(c"task-launcher")?;
    let Ok(setup) = codec::read_frame::<Setup>(&mut node) else { return Ok(()) };
    open_files::set(setup.open_files);
    tree::adopt_orphans()?;
    let terms = setup.role.sandbox.as_ref();
    let identity = terms.map_or(Identity::Unchanged, |_| Identity::of_guests());
    let unshared = match terms {
        Some(terms) if terms.namespaces => sandbox::unshare(terms, identity),
        _ if setup.role.view.is_some() => sandbox::unshare_to_mount(),
        _ => Ok(()),
    };

    // SAFETY: this process has one thread, so the child may do whatever the parent could.
    let served = match checked(unsafe { libc::fork() }).map(Pid::from_raw)? {
        None => {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
            tree::adopt_orphans()?;
            let mut handover = setup.role.view.map(|_| Handover::to(&node));
            let launcher = unshared.and_then(|()| Launcher::new(&setup, identity, handover.as_mut()));
            drop(handover);
            let worked = work(launcher, Turns::of(&setup)?, &mut node, &signals);
            if setup.role.view.is_some() {
                project::unmount_all(path(&setup.slot));
            }
            worked
        }
        child => rustix::process::waitpid(child, WaitOptions::empty()).map(drop).map_err(Into::into),
    };
    tree::kill_all();
    if let Some(cgroup) = &setup.cgroup {
        // This works for the keeper, once the launcher has left it.
        let _ = fs::remove_dir(path(cgroup));
    }
    folder::remove(path(&setup.slot))?;
    served
}

/// A launcher that could not be set up gives that as the outcome of its first task.
fn work(
    mut launcher: io::Result<Launcher>,
    mut turns: Option<Turns>,
    node: &mut UnixStream,
    signals: &Signals,
) -> io::Result<()> {
    let fault = |error: &io::Error| (Outcome::bare(Ending::HostFault(error.to_string())), false);
    let mut next = None;
    loop {
        let task = match next.take() {
            None => await_start(&mut turns, node, signals)?,
            lined_up => lined_up,
        };
        let Some((launch, ceiling)) = task else { return Ok(()) };
        let start = Start { launch: &launch, limits: Limits::new(&launch.needs, ceiling), node, signals };
        let ran = match (&mut launcher, &mut turns) {
            (Ok(launcher), Some(turns)) => {
                turns.run(launcher, start).map(|outcome| Some((outcome?, turns.has_caller())))
            }
            (Ok(launcher), None) => launcher.run(start).map(|outcome| {
                let mut outcome = outcome?;
                launcher.note_complaints(&launch, &mut outcome);
                let reusable = launcher.clear() && launch.task.seat.is_none();
                next = launcher.take_next(&outcome, reusable);
                Some((outcome, reusable))
            }),
            (Err(error), _) => Ok(Some(fault(error))),
        };
        let Some((outcome, reusable)) = ran.unwrap_or_else(|error| Some(fault(&error))) else {
            return Ok(());
        };
        let update = match next {
            Some(_) => Update::WentOn(outcome.into()),
            None => Update::Ended { outcome: outcome.into(), reusable },
        };
        if codec::write_frame(node, &update).is_err() || !reusable {
            return Ok(());
        }
    }
}

/// With nothing, the launcher must quit.
fn await_start(
    turns: &mut Option<Turns>,
    node: &mut UnixStream,
    signals: &Signals,
) -> io::Result<Option<(Box<Launch>, Space)>> {
    loop {
        turns.iter_mut().try_for_each(|turns| turns.idle(node, signals))?;
        let mut waits = [PollFd::new(node, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        let [ordered, signalled] = waits.map(|wait| !wait.revents().is_empty());
        if signalled && signals.ask_to_quit() {
            return Ok(None);
        }
        match ordered.then(|| codec::read_frame(node)) {
            Some(Ok(Order::Start { launch, ceiling, .. })) => return Ok(Some((launch, ceiling))),
            Some(Err(_)) => return Ok(None),
            _ => {}
        }
    }
}

/// Whatever the node inherited without close-on-exec would reach every task.
fn close_inherited_descriptors() -> io::Result<()> {
    let open: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// A task that asked the node's terminal for a password would be stopped, and wait for ever.
fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: this request takes no argument, and the descriptor is open.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}
