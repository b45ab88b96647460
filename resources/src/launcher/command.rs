//! Turns a task's command into a program, arguments and an environment, as a shell would.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, NulError};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use potluck_proto::{Command, Task, limits, printable};
use rustix::io::Errno;
use rustix::process::Pid;

use super::folder::{LONG_SCRIPT, Slot};
use super::paths::{cannot, path};
use super::sight::Sight;
use super::spawn::{SpawnError, Spawner};
use crate::sandbox::{Sandbox, Tracer};

pub const STANDARD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const PROGRAM_MEMORY: Duration = Duration::from_millis(50);
const NOTES: &str = include_str!("notes.bash");
const PRELUDE: &str = include_str!("prelude.bash");
const FOR_RANKS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ranks.so"));

/// Why a task has no process.
pub enum StartError {
    OverLimit(String),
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

/// The variables that all of a launcher's tasks start from.
pub type Environment = BTreeMap<BString, BString>;

/// Where `PATH` last led. Like a shell's hash, it spares a stream of short tasks the search.
pub struct FoundProgram {
    name: BString,
    search_path: BString,
    program: PathBuf,
    at: Instant,
}

pub struct Invocation<'a> {
    pub slot: &'a Slot,
    pub folder: &'a Path,
    pub env: Environment,
    pub spawner: &'a Spawner<'a>,
    pub last_program: &'a Cell<Option<FoundProgram>>,
    pub tracer: Option<&'a Tracer>,
}

impl Invocation<'_> {
    pub fn start(mut self, task: &Task) -> Result<Pid, StartError> {
        if task.seat.is_some() {
            self.preload_for_ranks()?;
        }
        // A `BASH_ENV` of the user's own takes the place of ours. In a project, no host has other programs.
        let may_hook = !self.env.contains_key(b"BASH_ENV".as_bstr()) && self.spawner.project.is_none();
        if may_hook && may_start_bash(task) {
            let notes = self.write("notes", &self.notes())?;
            self.env.insert("BASH_ENV".into(), notes);
        }
        match &task.command {
            Command::Direct(words) => self.start_direct(words),
            Command::Shell(script) => {
                if may_hook {
                    self.add_prelude(script)?;
                }
                self.start_shell(script)
            }
            Command::Refused(reason) => Err(StartError::OverLimit(reason.clone())),
        }
    }

    /// `finalize.c` and `pmix.c` say why. It follows the user's own libraries, and an empty list switches it off.
    fn preload_for_ranks(&mut self) -> io::Result<()> {
        let library = self.write("ranks.so", FOR_RANKS)?;
        // The loader splits its list at these, and has no quoting.
        if library.find_byteset(": ").is_none() {
            self.env
                .entry("LD_PRELOAD".into())
                .and_modify(|own| {
                    if !own.is_empty() {
                        *own = bstr::join(":", [&*own, &library]).into();
                    }
                })
                .or_insert(library);
        }
        Ok(())
    }

    fn start_direct(&self, words: &[BString]) -> Result<Pid, StartError> {
        let name = words.first().map_or(&[][..], |name| name);
        let program = self.find_again(name).ok_or_else(|| not_found(name))?;
        match self.spawn(&program, words)? {
            Err(Errno::NOEXEC) if self.is_text(&program) => {
                let script = if name.contains(&b'/') { name.into() } else { self.sight().name(&program) };
                self.start_bash([&["--".into(), script], &words[1..]].concat())
            }
            spawned => spawned.map_err(|errno| refusal(name, errno)),
        }
    }

    /// The script that makes a bash note the programs that it does not find.
    fn notes(&self) -> Vec<u8> {
        let quoted = self.sight().name_in_slot(&missing_notes(self.slot)).replace("'", r"'\''");
        NOTES.as_bytes().replace("@NOTES@", [b"'", &quoted[..], b"'"].concat())
    }

    fn add_prelude(&mut self, script: &BString) -> io::Result<()> {
        let prelude = self.write("prelude", &[&self.notes(), PRELUDE.as_bytes()].concat())?;
        if let Some(for_inner_shells) = self.env.insert("BASH_ENV".into(), prelude) {
            self.env.insert("POTLUCK_BASH_ENV".into(), for_inner_shells);
        }
        if self.may_name_a_missing_path(script) {
            self.env.insert("POTLUCK_CHECK_PATHS".into(), "1".into());
        }
        Ok(())
    }

    fn start_shell(&self, script: &BString) -> Result<Pid, StartError> {
        if script.len() < limits::EXEC_ARGUMENT_BYTES {
            self.start_bash(vec!["-c".into(), "--".into(), script.clone()])
        } else {
            self.slot.has_long_script.set(true);
            self.start_bash(vec![self.write(LONG_SCRIPT, script)?])
        }
    }

    fn start_bash(&self, mut words: Vec<BString>) -> Result<Pid, StartError> {
        let name = b"bash";
        let bash = self
            .find(name, STANDARD_PATH.as_bytes())
            .or_else(|| self.find(name, &self.env[b"PATH".as_bstr()]))
            .ok_or_else(|| not_found(name))?;
        words.insert(0, name.into());
        self.spawn(&bash, &words)?.map_err(|errno| refusal(name, errno))
    }

    /// A cheap guess that spares most scripts the prelude's exact check, which slows each command.
    fn may_name_a_missing_path(&self, script: &[u8]) -> bool {
        let commands = script.split(|byte| b"|&;(){`\n".contains(byte));
        let is_keyword = |word: &&[u8]| matches!(*word, b"if" | b"then" | b"else" | b"do" | b"time" | b"!");
        commands
            .filter_map(|command| command.fields().find(|word| !is_keyword(word)))
            .any(|program| program.contains(&b'/') && self.find(program, b"").is_none())
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<BString> {
        let file = self.slot.scripts().join(name);
        if !fs::read(&file).is_ok_and(|present| present == content) {
            let readable = |()| fs::set_permissions(&file, Permissions::from_mode(0o644));
            fs::write(&file, content).and_then(readable).map_err(cannot("write", &file))?;
        }
        Ok(self.sight().name_in_slot(&file))
    }

    fn sight(&self) -> Sight<'_> {
        Sight::of(self.spawner.sandbox, self.spawner.project)
    }

    /// Tells a script without a `#!` line from a program for another kind of machine.
    fn is_text(&self, program: &Path) -> bool {
        !self.sight().head(program, 80).contains(&0)
    }

    fn find_again(&self, name: &[u8]) -> Option<PathBuf> {
        let search_path = &self.env[b"PATH".as_bstr()];
        // What is found from the task's folder differs from task to task.
        let is_relative =
            name.contains(&b'/') || !search_path.split_str(":").all(|entry| entry.starts_with(b"/"));
        if is_relative || self.tracer.is_some() {
            return self.find(name, search_path);
        }
        let last = self.last_program.take().filter(|last| {
            last.name == name && last.search_path == *search_path && last.at.elapsed() < PROGRAM_MEMORY
        });
        let found = last.or_else(|| {
            let program = self.find(name, search_path)?;
            Some(FoundProgram {
                name: name.into(),
                search_path: search_path.clone(),
                program,
                at: Instant::now(),
            })
        })?;
        let program = found.program.clone();
        self.last_program.set(Some(found));
        Some(program)
    }

    /// The first executable file of that name, or else the first file, which will be refused.
    fn find(&self, name: &[u8], search_path: &[u8]) -> Option<PathBuf> {
        if name.contains(&b'/') {
            return Some(self.folder.join(path(name))).filter(|program| self.sight().exists(program));
        }
        let candidates =
            search_path.split_str(":").map(|entry| self.folder.join(path(entry)).join(path(name)));
        let note = |candidate: &PathBuf| {
            self.tracer.iter().for_each(|it| it.note_search(self.sight().name(candidate)))
        };
        let mut files =
            candidates.inspect(note).filter(|candidate| self.sight().is_file(candidate)).peekable();
        let first = files.peek().cloned();
        files.find(|file| self.sight().is_executable(file)).or(first)
    }

    /// The inner error is the kernel's refusal of this program.
    fn spawn(&self, program: &Path, words: &[BString]) -> Result<Result<Pid, Errno>, StartError> {
        self.tracer.iter().for_each(|tracer| tracer.note_program(self.sight().name(program)));
        // A script's `$0` is the path as it was typed.
        let typed = words.first().filter(|name| name.contains(&b'/'));
        let program = CString::new(typed.cloned().unwrap_or_else(|| self.sight().name(program)))?;
        let folder = CString::new(self.sight().name(self.folder))?;
        let words: Vec<_> =
            words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let env = self.env.iter().map(|(name, value)| CString::new(bstr::join("=", [name, value])));
        match self.spawner.spawn(&program, &words, &env.collect::<Result<Vec<_>, _>>()?, &folder) {
            Ok(pid) => Ok(Ok(pid)),
            Err(SpawnError::Exec(errno)) => Ok(Err(errno)),
            Err(SpawnError::Setup(errno)) => {
                Err(cannot("start a process in", self.folder)(errno.into()).into())
            }
        }
    }
}

/// Whether the task brings files, which may be scripts, or names a shell. Any other is spared the hook.
fn may_start_bash(task: &Task) -> bool {
    let names_shell = |text: &BString| text.contains_str("bash") || text.contains_str(".sh");
    !task.inputs.is_empty()
        || match &task.command {
            Command::Direct(words) => words.iter().any(names_shell),
            Command::Shell(script) => names_shell(script),
            Command::Refused(_) => false,
        }
}

/// Whether a task that searches this path can find a program of the machine's by that name.
pub fn is_installed(name: &[u8], search_path: &[u8], sandbox: Option<&Sandbox>) -> bool {
    let mut candidates = search_path.split_str(":").map(|folder| path(folder).join(path(name)));
    candidates.any(|file| file.is_absolute() && file.is_file() && sandbox.is_none_or(|it| it.shows(&file)))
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
        Errno::TOOBIG => StartError::OverLimit(format!(
            "Linux refuses {program} arguments and variables this long (at most {} KiB each); pass long text in a file",
            limits::EXEC_ARGUMENT_BYTES >> 10
        )),
        Errno::NOMEM | Errno::AGAIN | Errno::NFILE | Errno::IO => StartError::Host(errno.into()),
        _ => StartError::CannotRun { message: format!("{program}: {}", io::Error::from(errno)) },
    }
}

fn missing_notes(slot: &Slot) -> PathBuf {
    slot.temporary().join(".potluck-missing")
}

/// The first program that a bash noted as missing. Call it once the task's processes are gone.
pub fn missing_program(slot: &Slot) -> Option<String> {
    let notes = missing_notes(slot);
    fs::symlink_metadata(&notes).ok().filter(fs::Metadata::is_file)?;
    let notes = Sight::Everything.head(&notes, limits::PATH_BYTES);
    notes.split_str("\0").next().map(|name| printable(&name.to_str_lossy()))
}
