//! Turns a task's command into a program, arguments and an environment, as a shell would.

use std::collections::BTreeMap;
use std::ffi::{CString, NulError};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use potluck_proto::{Command, limits, printable};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::Pid;

use super::folder::{LONG_SCRIPT, Slot};
use super::orders::Launch;
use super::spawn::{SpawnError, Spawner};
use super::{cannot, path};

const STANDARD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const PRELUDE: &str = include_str!("prelude.bash");

/// Why a task has no process.
pub enum StartError {
    NotFound { program: String, message: String },
    CannotRun { message: String },
    Host(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

impl From<NulError> for StartError {
    fn from(_: NulError) -> Self {
        Self::CannotRun { message: "a command or its environment cannot hold a NUL byte".into() }
    }
}

pub struct Invocation<'a> {
    slot: &'a Slot,
    folder: &'a Path,
    env: BTreeMap<BString, BString>,
}

fn bytes(path: PathBuf) -> BString {
    path.into_os_string().into_vec().into()
}

fn inherited(name: &str, default: &str) -> BString {
    std::env::var_os(name).map_or_else(|| default.into(), |value| value.into_vec().into())
}

impl<'a> Invocation<'a> {
    pub fn new(launch: &Launch, slot: &'a Slot, folder: &'a Path) -> Self {
        let mut env = BTreeMap::from([
            ("PATH".into(), inherited("PATH", STANDARD_PATH)),
            ("LANG".into(), inherited("LANG", "C.UTF-8")),
            ("HOME".into(), bytes(slot.home())),
            ("TMPDIR".into(), bytes(slot.temporary())),
        ]);
        env.extend(launch.home.iter().flat_map(|home| &home.env).chain(&launch.task.env).cloned());
        env.extend(launch.env.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())));
        Self { slot, folder, env }
    }

    pub fn start(mut self, command: &Command, spawner: &mut Spawner) -> Result<Pid, StartError> {
        match command {
            Command::Direct(words) => self.start_direct(words, spawner),
            Command::Shell(script) => self.start_shell(script, spawner),
        }
    }

    fn start_direct(&self, words: &[BString], spawner: &mut Spawner) -> Result<Pid, StartError> {
        let name = words.first().map_or(&[][..], |name| name);
        let program = self.find(name, &self.env[b"PATH".as_bstr()]).ok_or_else(|| not_found(name))?;
        match self.spawn(&program, words, spawner)? {
            Err(Errno::NOEXEC) if is_text(&program) => {
                self.start_bash([&[bytes(program)], &words[1..]].concat(), spawner)
            }
            spawned => spawned.map_err(|errno| refusal(name, errno)),
        }
    }

    fn start_shell(&mut self, script: &BString, spawner: &mut Spawner) -> Result<Pid, StartError> {
        let prelude = self.write("prelude", PRELUDE.as_bytes())?;
        self.env.entry("BASH_ENV".into()).or_insert(prelude);
        self.env.insert("POTLUCK_MISSING".into(), bytes(missing_notes(self.slot)));
        if self.may_name_a_missing_path(script) {
            self.env.insert("POTLUCK_CHECK_PATHS".into(), "1".into());
        }
        if script.len() < limits::EXEC_ARGUMENT_BYTES {
            self.start_bash(vec!["-c".into(), "--".into(), script.clone()], spawner)
        } else {
            self.start_bash(vec![self.write(LONG_SCRIPT, script)?], spawner)
        }
    }

    fn start_bash(&self, mut words: Vec<BString>, spawner: &mut Spawner) -> Result<Pid, StartError> {
        let name = b"bash";
        let bash = self
            .find(name, STANDARD_PATH.as_bytes())
            .or_else(|| self.find(name, &self.env[b"PATH".as_bstr()]))
            .ok_or_else(|| not_found(name))?;
        words.insert(0, name.into());
        self.spawn(&bash, &words, spawner)?.map_err(|errno| refusal(name, errno))
    }

    /// A cheap guess that spares most scripts the prelude's exact check, which slows each command.
    fn may_name_a_missing_path(&self, script: &[u8]) -> bool {
        let commands = script.split(|byte| b"|&;(){`\n".contains(byte));
        let is_keyword = |word: &&[u8]| matches!(*word, b"if" | b"then" | b"else" | b"do" | b"time" | b"!");
        commands
            .filter_map(|command| command.fields().find(|word| !is_keyword(word)))
            .any(|program| program.contains(&b'/') && !self.folder.join(path(program)).exists())
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<BString> {
        let file = self.slot.scripts().join(name);
        if !fs::read(&file).is_ok_and(|present| present == content) {
            fs::write(&file, content).map_err(cannot("write", &file))?;
        }
        Ok(bytes(file))
    }

    /// The first executable file of that name, or else the first file, which will be refused.
    fn find(&self, name: &[u8], search_path: &[u8]) -> Option<PathBuf> {
        if name.contains(&b'/') {
            return Some(self.folder.join(path(name))).filter(|program| program.exists());
        }
        let candidates =
            search_path.split_str(":").map(|entry| self.folder.join(path(entry)).join(path(name)));
        let mut files = candidates.filter(|candidate| candidate.is_file()).peekable();
        let first = files.peek().cloned();
        files.find(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok()).or(first)
    }

    /// The inner error is the kernel's refusal of this program.
    fn spawn(
        &self,
        program: &Path,
        words: &[BString],
        spawner: &mut Spawner,
    ) -> Result<Result<Pid, Errno>, StartError> {
        let program = CString::new(program.as_os_str().as_bytes())?;
        let folder = CString::new(self.folder.as_os_str().as_bytes())?;
        let words: Vec<_> =
            words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let env = self.env.iter().map(|(name, value)| CString::new(bstr::join("=", [name, value])));
        match spawner.spawn(&program, &words, &env.collect::<Result<Vec<_>, _>>()?, &folder) {
            Ok(pid) => Ok(Ok(pid)),
            Err(SpawnError::Exec(errno)) => Ok(Err(errno)),
            Err(SpawnError::Setup(errno)) => {
                Err(cannot("start a process in", self.folder)(errno.into()).into())
            }
        }
    }
}

fn not_found(name: &[u8]) -> StartError {
    let program = printable(&name.to_str_lossy());
    StartError::NotFound { message: format!("{program}: command not found"), program }
}

fn refusal(name: &[u8], errno: Errno) -> StartError {
    let program = printable(&name.to_str_lossy());
    match errno {
        Errno::NOENT => StartError::NotFound {
            message: format!("{program}: its interpreter was not found; check its #! line and line endings"),
            program,
        },
        Errno::NOMEM | Errno::AGAIN | Errno::NFILE | Errno::IO => StartError::Host(errno.into()),
        _ => StartError::CannotRun { message: format!("{program}: {}", io::Error::from(errno)) },
    }
}

fn head(file: &Path, length: usize) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(length as u64).read_to_end(&mut head));
    head
}

/// Tells a script without a `#!` line from a program for another kind of machine.
fn is_text(program: &Path) -> bool {
    !head(program, 80).contains(&0)
}

fn missing_notes(slot: &Slot) -> PathBuf {
    slot.temporary().join(".potluck-missing")
}

/// The first program that the prelude noted as missing. Call it once the task's processes are gone.
pub fn missing_program(slot: &Slot) -> Option<String> {
    let notes = missing_notes(slot);
    fs::symlink_metadata(&notes).ok().filter(fs::Metadata::is_file)?;
    let notes = head(&notes, limits::PATH_BYTES);
    notes.split_str("\0").next().map(|name| printable(&name.to_str_lossy()))
}
