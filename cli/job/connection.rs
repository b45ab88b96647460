//! A connection to the node that outlasts its restarts, and the signals that end the waiting.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use potluck_node::control::views::ResultView;
use potluck_node::control::{Client, ClientError};
use potluck_proto::{Content, JobId, TaskNumber};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::output;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
pub const WHOLE: Range<u64> = 0..u64::MAX;

/// Holds the exit status that Ctrl-C or SIGTERM has asked for.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on the first signal is only noted, so that the job can be wound up. A second ends the process.
    pub fn catch() -> io::Result<Self> {
        let (interrupt, again) = (Self::default(), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, again.clone())?;
            flag::register(signal, again.clone())?;
            flag::register_usize(signal, interrupt.0.clone(), 128 + signal as usize)?;
        }
        Ok(interrupt)
    }

    pub fn status(&self) -> Option<u8> {
        Some(self.0.load(Ordering::Relaxed) as u8).filter(|status| *status != 0)
    }
}

/// Serves one job.
pub struct Connection {
    pub job: JobId,
    pub interrupt: Interrupt,
    home: PathBuf,
    client: Option<Client>,
    /// A node that runs inside this process will not come back.
    node_restarts: bool,
}

impl Connection {
    pub fn new(client: Client, home: &Path, job: JobId) -> Self {
        Self {
            job,
            interrupt: Interrupt::default(),
            home: home.into(),
            client: Some(client),
            node_restarts: false,
        }
    }

    pub fn across_restarts(self) -> Self {
        Self { node_restarts: true, ..self }
    }

    /// `request` is made again if the node went away before it answered.
    pub fn ask<T>(
        &mut self,
        mut request: impl FnMut(&mut Client, JobId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let mut told = false;
        loop {
            let answer =
                self.client.take().map_or_else(|| Client::connect(&self.home), Ok).and_then(|mut client| {
                    let answer = request(&mut client, self.job);
                    self.client = matches!(answer, Ok(_) | Err(ClientError::Refused(_))).then_some(client);
                    answer
                });
            let is_away = matches!(answer, Err(ClientError::Lost(_) | ClientError::NotRunning(_)));
            if !is_away || !self.node_restarts || self.interrupt.status().is_some() {
                return answer;
            }
            if !std::mem::replace(&mut told, true) {
                output::notice(format_args!(
                    "the node has stopped; job {} goes on when it is back",
                    self.job
                ));
            }
            std::thread::sleep(RECONNECT_PAUSE);
        }
    }

    /// Writes each byte of `part` of the content once, however often the download starts over.
    pub fn download(
        &mut self,
        content: &Content,
        part: Range<u64>,
        into: &mut impl Write,
    ) -> Result<(), ClientError> {
        let mut window = Window { at: 0, wanted: part, into };
        self.ask(|client, job| {
            window.at = 0;
            client.download(job, content, &mut window)
        })
    }

    /// Calls `act` with each result from task `from` on, in task order, for as long as it returns true.
    pub fn each_result(
        &mut self,
        mut from: TaskNumber,
        mut act: impl FnMut(&mut Self, ResultView) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        loop {
            let page = self.ask(|client, job| client.results(job, from))?;
            let Some(last) = page.last() else { return Ok(()) };
            from = last.task.task + 1;
            for result in page {
                if !act(self, result)? {
                    return Ok(());
                }
            }
        }
    }
}

struct Window<W> {
    at: u64,
    wanted: Range<u64>,
    into: W,
}

impl<W: Write> Write for Window<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let index = |offset: u64| offset.saturating_sub(self.at).min(bytes.len() as u64) as usize;
        let (start, end) = (index(self.wanted.start), index(self.wanted.end));
        if start < end {
            self.into.write_all(&bytes[start..end])?;
            self.wanted.start = self.at + end as u64;
        }
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.into.flush()
    }
}
