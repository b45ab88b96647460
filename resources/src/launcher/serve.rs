//! A launcher's life. It is two processes, so that either can clean up when the other is killed: a
//! keeper that only waits, and its child, which runs tasks.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use potluck_proto::codec;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions};

use super::folder::{self, Slot};
use super::orders::{Order, Setup};
use super::run::Launcher;
use super::signals::Signals;
use super::{path, tree};
use crate::blobs::BlobStore;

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
    tree::adopt_orphans()?;

    // SAFETY: this process has one thread, so the child may do whatever the parent could.
    let served = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => work(&mut node, &signals, &setup),
        child => {
            rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty()).map(drop).map_err(Into::into)
        }
    };
    tree::kill_all();
    served.and(folder::remove(path(&setup.slot)))
}

fn work(node: &mut UnixStream, signals: &Signals, setup: &Setup) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
    tree::adopt_orphans()?;
    let mut launcher = Launcher::new(Slot::at(path(&setup.slot).into()), BlobStore::at(path(&setup.blobs)));
    loop {
        let mut waits = [PollFd::new(node, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        let [ordered, signalled] = waits.map(|wait| !wait.revents().is_empty());
        if signalled && signals.ask_to_quit() {
            return Ok(());
        }
        if !ordered {
            continue;
        }
        let launch = match codec::read_frame(node) {
            Ok(Order::Start(launch)) => launch,
            Ok(Order::Stop | Order::Suspend | Order::Resume) => continue,
            Err(_) => return Ok(()),
        };
        let outcome = launcher.run(&launch, node, signals);
        if outcome.is_none_or(|outcome| codec::write_frame(node, &outcome).is_err()) {
            return Ok(());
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
