//! `--joblog`, in GNU parallel's format, and what `--resume` learns from one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bstr::ByteSlice;
use potluck_bag::Recipe;
use potluck_client::views::ResultView;
use potluck_proto::{Bag, State, TaskSet, printable};

pub const HEADER: &str = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n";

pub struct Joblog {
    file: File,
    path: PathBuf,
    appends: bool,
}

/// `+FILE` asks to append.
fn without_plus(path: &Path) -> Option<&Path> {
    path.as_os_str().as_bytes().strip_prefix(b"+").map(|rest| Path::new(OsStr::from_bytes(rest)))
}

/// One task is one line.
fn logged_command(recipe: &Recipe, sequence: u64) -> Vec<u8> {
    recipe.command_line(sequence, 1).replace("\n", "\0")
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the joblog {}", path.display())
}

impl Joblog {
    /// Changes nothing in an existing file, as the job may yet be refused.
    pub fn open(path: &Path, resuming: bool) -> anyhow::Result<Self> {
        let (path, appends) = without_plus(path).map_or((path, resuming), |path| (path, true));
        let file =
            File::options().create(true).append(true).open(path).with_context(|| cannot_write(path))?;
        Ok(Self { file, path: path.into(), appends })
    }

    pub fn begin(mut self) -> anyhow::Result<Self> {
        let mut begin = || {
            let is_empty = self.file.metadata()?.len() == 0;
            if is_empty || !self.appends {
                if !is_empty {
                    self.file.set_len(0)?;
                }
                self.file.write_all(HEADER.as_bytes())?;
            } else if !fs::read(&self.path)?.ends_with(b"\n") {
                self.file.write_all(b"\n")?;
            }
            io::Result::Ok(())
        };
        begin().with_context(|| cannot_write(&self.path))?;
        Ok(self)
    }

    pub fn record(&mut self, result: &ResultView, recipe: &Recipe) -> anyhow::Result<()> {
        let mut cells = cells(result, recipe);
        cells[3] = format!("{:>10}", cells[3]);
        let command = logged_command(recipe, recipe.sequence(result.task.task));
        let line = [cells.join("\t").as_bytes(), b"\t", &command, b"\n"].concat();
        self.file.write_all(&line).with_context(|| cannot_write(&self.path))
    }
}

/// Those of [`HEADER`] before the command.
pub fn cells(result: &ResultView, recipe: &Recipe) -> [String; 8] {
    let task = &result.task;
    let [started, ended] =
        [task.started, task.ended].map(|time| time.map_or(0.0, |time| time.as_duration().as_secs_f64()));
    // As in GNU parallel, a failure shows as 0 only if the task met a signal that was not ours.
    let is_told_by_signal = task.signal.is_some() && task.reason.is_none();
    let status = match task.exit_code.unwrap_or(0) {
        0 if task.state == State::Failed && !is_told_by_signal => -1,
        code => code,
    };
    [
        recipe.number(recipe.sequence(task.task)).to_string(),
        printable(task.node.as_deref().unwrap_or(":")),
        format!("{started:.3}"),
        format!("{:.3}", (ended - started).max(0.0)),
        recipe.task(task.task, 1).blobs().map(|blob| blob.size).sum::<u64>().to_string(),
        result.stdout.size().to_string(),
        status.to_string(),
        task.signal.unwrap_or(0).to_string(),
    ]
}

/// The tasks that need not run again. A log of any other command is refused.
pub fn finished(path: &Path, recipe: &Recipe, only_succeeded: bool) -> anyhow::Result<TaskSet> {
    let path = without_plus(path).unwrap_or(path);
    let text = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text.with_context(|| format!("cannot read the joblog {}", path.display()))?,
    };
    let mut done = TaskSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim_ascii().is_empty() || line.ends_with(HEADER.trim_end().as_bytes()) {
            continue;
        }
        let place = format!("line {number} of the joblog {}", path.display());
        let columns: Vec<_> = line.splitn_str(9, "\t").collect();
        let sequence =
            columns[0].to_str().ok().and_then(|text| text.parse::<u64>().ok()).filter(|number| *number > 0);
        let (Some(sequence), [_, _, _, _, _, _, status, signal, command]) = (sequence, &columns[..]) else {
            bail!("{place} is not a task's line; mend or remove it, or name another joblog");
        };
        if sequence > recipe.task_count() {
            continue;
        }
        let expected = logged_command(recipe, sequence);
        // GNU parallel and Potluck quote a few values differently.
        let unquoted = |command: &[u8]| {
            command.iter().copied().filter(|byte| !b"'\"\\\r".contains(byte)).collect::<Vec<_>>()
        };
        if !recipe.uses_slot() && unquoted(command) != unquoted(&expected) {
            bail!(
                "{place} is from another command: task {sequence} was `{}`, and would now be `{}`; name another joblog",
                command.as_bstr(),
                expected.as_bstr(),
            );
        }
        if !only_succeeded || (*status, *signal) == (b"0", b"0") {
            done.insert(sequence..sequence + 1);
        }
    }
    Ok(done)
}
