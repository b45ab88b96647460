//! Passes tasks' output on to our own stdout and stderr, byte for byte, or collects it for `--json`.

use std::io::{self, BufWriter, IsTerminal, Write};

use potluck_client::Job;
use potluck_client::views::ResultView;
use potluck_proto::TaskNumber;
use potluck_proto::message::tail::{Offsets, Printed};
use serde::Serialize;

use crate::output;
use potluck_client::views::TaskRow;

/// A task with its output as text.
#[derive(Serialize)]
pub struct Transcript {
    #[serde(flatten)]
    task: TaskRow,
    stdout: String,
    stderr: String,
}

pub struct Printer {
    stdout: Stream<BufWriter<io::Stdout>>,
    stderr: Stream<io::Stderr>,
    shares_terminal: bool,
    /// The running task that printed last, which may go on in the middle of its line.
    running: Option<TaskNumber>,
    /// Takes the place of printing.
    pub transcripts: Option<Vec<Transcript>>,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self {
            stdout: Stream::new(BufWriter::new(io::stdout())),
            stderr: Stream::new(io::stderr()),
            shares_terminal: io::stdout().is_terminal() && io::stderr().is_terminal(),
            running: None,
            transcripts: json.then(Vec::new),
        }
    }

    /// `tag` begins each line.
    pub fn print(&mut self, job: &Job, result: &ResultView, tag: &[u8]) -> anyhow::Result<()> {
        self.print_from(job, result, [0; 2], tag)
    }

    /// Leaves out what has been printed before.
    pub fn print_from(
        &mut self,
        job: &Job,
        result: &ResultView,
        from: Offsets,
        tag: &[u8],
    ) -> anyhow::Result<()> {
        if let Some(transcripts) = &mut self.transcripts {
            let [stdout, stderr] = [&result.stdout, &result.stderr]
                .map(|content| job.read(content).map(|bytes| String::from_utf8_lossy(&bytes).into()));
            transcripts.push(Transcript {
                task: TaskRow::of(&result.task),
                stdout: stdout?,
                stderr: stderr?,
            });
            return Ok(());
        }
        let goes_on = self.running.take() == Some(result.task.task);
        job.download(&result.stdout, from[0].., self.stdout.resume(tag, goes_on))?;
        if result.stderr.size() > 0 {
            self.flush()?;
            job.download(&result.stderr, from[1].., self.stderr.resume(tag, goes_on))?;
        }
        Ok(())
    }

    pub fn print_bytes(&mut self, [stdout, stderr]: &Printed, tag: &[u8]) -> io::Result<()> {
        self.stdout.begin(tag).write_all(stdout)?;
        self.flush()?;
        self.stderr.begin(tag).write_all(stderr)
    }

    pub fn print_running(
        &mut self,
        task: TaskNumber,
        [stdout, stderr]: &Printed,
        tag: &[u8],
    ) -> io::Result<()> {
        let goes_on = self.running.replace(task) == Some(task);
        self.stdout.resume(tag, goes_on).write_all(stdout)?;
        self.flush()?;
        self.stderr.resume(tag, goes_on).write_all(stderr)
    }

    /// Ends a line that a task left open, so that another task's does not run into it.
    pub fn end_lines(&mut self) -> io::Result<()> {
        self.stdout.end_line()?;
        self.stderr.end_line()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }

    /// Whether a task left the cursor in the middle of a line.
    pub fn is_mid_line(&self) -> bool {
        self.stderr.mid_line || self.shares_terminal && self.stdout.mid_line
    }

    /// On a line of its own.
    pub fn notice(&mut self, text: &str) -> io::Result<()> {
        self.flush()?;
        if self.is_mid_line() {
            (self.stdout.mid_line, self.stderr.mid_line) = (false, false);
            io::stderr().write_all(b"\n")?;
        }
        output::notice(text);
        Ok(())
    }
}

struct Stream<W> {
    into: W,
    tag: Vec<u8>,
    owes_tag: bool,
    mid_line: bool,
}

impl<W: Write> Stream<W> {
    fn new(into: W) -> Self {
        Self { into, tag: Vec::new(), owes_tag: true, mid_line: false }
    }

    fn end_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.mid_line) { self.into.write_all(b"\n") } else { Ok(()) }
    }

    fn begin(&mut self, tag: &[u8]) -> &mut Self {
        self.resume(tag, false)
    }

    fn resume(&mut self, tag: &[u8], goes_on: bool) -> &mut Self {
        (self.tag, self.owes_tag) = (tag.to_vec(), self.owes_tag || !goes_on);
        self
    }
}

impl<W: Write> Write for Stream<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(last) = bytes.last() else { return Ok(0) };
        self.mid_line = *last != b'\n';
        if self.tag.is_empty() {
            return self.into.write_all(bytes).map(|()| bytes.len());
        }
        let mut tagged = Vec::new();
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if std::mem::replace(&mut self.owes_tag, line.ends_with(b"\n")) {
                tagged.extend_from_slice(&self.tag);
            }
            tagged.extend_from_slice(line);
        }
        self.into.write_all(&tagged).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.into.flush()
    }
}
