//! Runs a job's Perl expressions, in one process of the submitter's own `perl`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, bail};
use bstr::{BString, ByteSlice};
use potluck_project::shown;

use super::plus::Task;

#[derive(Default)]
pub struct Perl {
    expressions: Vec<BString>,
    /// From the first value on.
    process: Option<(Child, BufReader<ChildStdout>)>,
}

impl Perl {
    /// Returns its index.
    pub fn add(&mut self, expression: &[u8]) -> usize {
        self.expressions.push(expression.into());
        self.expressions.len() - 1
    }

    /// Nothing if the task is to be skipped.
    pub fn apply(&mut self, index: usize, value: &[u8], task: &Task) -> anyhow::Result<Option<BString>> {
        let (child, answers) = match &mut self.process {
            Some(running) => running,
            none => none.insert(start(&self.expressions)?),
        };
        let total = task.total.map(|total| total.to_string()).unwrap_or_default();
        let mut request = format!("{index}\0").into_bytes();
        request.extend(
            [value, format!("\0{}\0{total}\0{}\0", task.number, task.arguments.len()).as_bytes()].concat(),
        );
        request.extend(task.arguments.iter().flat_map(|argument| argument.iter().chain(b"\0")));
        let mut answer = Vec::new();
        // If it has gone, no answer comes.
        let _ = child.stdin.as_mut().context("perl has no stdin")?.write_all(&request);
        answers.read_until(0, &mut answer)?;
        let expression = || shown(self.expressions[index].trim_ascii());
        match &answer[..] {
            [b'=', value @ .., 0] => Ok(Some(value.into())),
            [b'-', 0] => Ok(None),
            [b'!', error @ .., 0] => {
                bail!("the Perl expression `{}` failed: {}", expression(), shown(error.trim_end()))
            }
            _ => bail!("perl ended in the expression `{}`", expression()),
        }
    }
}

fn start(expressions: &[BString]) -> anyhow::Result<(Child, BufReader<ChildStdout>)> {
    let mut command = Command::new("perl");
    command
        .args(["-e", include_str!("expressions.pl"), "--"])
        .args(expressions.iter().map(|text| OsStr::from_bytes(text)));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run perl, which Perl expressions need")?;
    let answers = BufReader::new(child.stdout.take().context("perl has no stdout")?);
    Ok((child, answers))
}

impl Drop for Perl {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        self.process.iter_mut().for_each(|(child, _)| _ = child.wait());
    }
}
