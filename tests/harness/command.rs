//! Runs one program to its end, or in the background, and keeps what it printed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::time::Duration;
use std::{fmt, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Folder, PATIENCE, poll};

pub const BUILT_BINARY: &str = env!("CARGO_BIN_EXE_potluck");

/// The built binary. Unless told otherwise it has an empty home, in an empty folder, with no stdin.
pub fn potluck(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    Command::new(BUILT_BINARY).args(args)
}

pub struct Command {
    inner: process::Command,
    scratch: Folder,
    stdin: Option<Vec<u8>>,
    patience: Duration,
}

impl Command {
    /// Any program, without the caller's Potluck settings. `$POTLUCK` is the built binary, for scripts.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let scratch = Folder::new();
        fs::create_dir(scratch.join("current")).unwrap();
        let mut inner = process::Command::new(program);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"POTLUCK_") {
                inner.env_remove(name);
            }
        }
        inner.env("POTLUCK", BUILT_BINARY).env("POTLUCK_HOME", scratch.join("home"));
        inner.current_dir(scratch.join("current")).stdin(Stdio::null());
        inner.stdout(File::create(scratch.join("stdout")).unwrap());
        inner.stderr(File::create(scratch.join("stderr")).unwrap());
        Self { inner, scratch, stdin: None, patience: PATIENCE }
    }

    pub fn bash(script: &str) -> Self {
        Self::new("bash").args(["-c", script])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    pub fn home(self, home: impl AsRef<Path>) -> Self {
        self.env("POTLUCK_HOME", home.as_ref())
    }

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.inner.current_dir(folder);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.inner.stdin(Stdio::piped());
        self.stdin = Some(bytes.into());
        self
    }

    /// Gives the program a stdin that closes only when it is dropped, or the tests are killed.
    pub fn open_stdin(mut self) -> Self {
        self.inner.stdin(Stdio::piped());
        self
    }

    pub fn timeout(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn spawn(mut self) -> Running {
        let words = [self.inner.get_program()].into_iter().chain(self.inner.get_args().take(40));
        let title = words.collect::<Vec<_>>().join(" ".as_ref()).display().to_string();
        let mut child = self.inner.spawn().unwrap_or_else(|error| panic!("cannot start {title}: {error}"));
        if let Some(bytes) = self.stdin {
            let mut stdin = child.stdin.take().unwrap();
            thread::spawn(move || stdin.write_all(&bytes));
        }
        Running { title, child, scratch: self.scratch, patience: self.patience }
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it, and asserts that it succeeds.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.run().exits(0)
    }

    /// Runs it, and asserts exit status 255 and an error that holds `cause`.
    #[track_caller]
    pub fn fails(self, cause: &str) -> Output {
        self.run().exits(255).says(cause)
    }
}

/// Killed when dropped.
pub struct Running {
    title: String,
    child: Child,
    scratch: Folder,
    patience: Duration,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended:\n{}", self.title, self.stderr());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.join("stdout")).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.join("stderr")).unwrap()).into()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let Some(status) = poll(self.patience, || self.child.try_wait().unwrap()) else {
            panic!("gave up waiting for {} to end:\n{}", self.title, self.stderr());
        };
        Output {
            title: self.title.clone(),
            code: status.code(),
            bytes: fs::read(self.scratch.join("stdout")).unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    title: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Stdout, exactly.
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit status {code} of {self:?}");
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on the stderr of {self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|error| panic!("{error}, in the JSON of {self:?}"))
    }

    pub fn lines(&self) -> Vec<&str> {
        self.stdout.lines().collect()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, code, stdout, stderr, .. } = self;
        write!(
            f,
            "{title}\n--- exit status {code:?}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.16000}"
        )
    }
}
