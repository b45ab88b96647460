//! Joins this process's stdin, stdout and stderr to a command's. The command may be another machine's doing, so it gets
//! pipes or a terminal of its own, and never the user's.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{self, OptionalActions, Termios};

pub struct Attachment {
    printers: Vec<JoinHandle<()>>,
    /// Of the user's terminal, while that passes every key on.
    settings: Option<Termios>,
}

fn pass_on(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static) -> JoinHandle<()> {
    // As `dyn`, they are not spliced, which would let stdout and stderr write over each other in one file.
    thread::spawn(move || _ = io::copy(&mut from as &mut dyn Read, &mut to as &mut dyn Write))
}

/// With no buffer in between.
fn own(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl Attachment {
    /// Also returns the command's three.
    pub fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            return Self::with_terminal();
        }
        let ((stdin, input), (output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        pass_on(own(io::stdin())?, input);
        let printers = vec![pass_on(output, own(io::stdout())?), pass_on(errors, own(io::stderr())?)];
        Ok((Self { printers, settings: None }, [stdin.into(), stdout.into(), stderr.into()]))
    }

    fn with_terminal() -> io::Result<(Self, [OwnedFd; 3])> {
        let ours = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        grantpt(&ours).and_then(|()| unlockpt(&ours))?;
        let theirs = rustix::fs::open(
            ptsname(&ours, [])?,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        termios::tcsetwinsize(&ours, termios::tcgetwinsize(io::stdout())?)?;
        let stdio = [theirs.try_clone()?, theirs.try_clone()?, theirs];
        pass_on(own(io::stdin())?, ours.try_clone()?);
        let printers = vec![pass_on(ours, own(io::stdout())?)];
        let settings = termios::tcgetattr(io::stdin())?;
        let mut raw = settings.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok((Self { printers, settings: Some(settings) }, stdio))
    }

    /// Call it once the command has gone, and nothing else has its three.
    pub fn finish(self) {
        self.printers.into_iter().for_each(|printer| _ = printer.join());
        if let Some(settings) = self.settings {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings);
        }
    }
}
