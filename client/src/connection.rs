//! Requests about one job, which can outlast a restart of the node.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use potluck_bag::Recipe;
use potluck_control::views::{ResultView, TaskFacts, TaskView};
use potluck_proto::{Content, JobId, TaskNumber};

use crate::client::Client;
use crate::delivery::Origin;
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::pool::Pool;
use crate::recipes::Recipes;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
pub const WHOLE: Range<u64> = 0..u64::MAX;

#[derive(Clone)]
pub struct Connection {
    pub job: JobId,
    pub pool: Arc<Pool>,
    pub adding: Arc<Adding>,
    pub origin: Arc<Origin>,
    recipes: Arc<Recipes>,
    waits_for_node: bool,
}

/// What this process has done with a job that it opened.
#[derive(Default)]
pub struct Adding {
    pub is_dropped: AtomicBool,
    pub is_closed: AtomicBool,
}

impl Adding {
    pub fn was_left_open(&self) -> bool {
        self.is_dropped.load(Ordering::SeqCst) && !self.is_closed.load(Ordering::SeqCst)
    }
}

impl Connection {
    pub fn new(pool: Arc<Pool>, job: JobId) -> Self {
        Self {
            job,
            pool,
            adding: Arc::default(),
            origin: Arc::default(),
            recipes: Arc::default(),
            waits_for_node: false,
        }
    }

    /// A temporary node will not come back, so nothing waits for one.
    pub fn across_restarts(&self) -> Self {
        Self { waits_for_node: !self.pool.is_temporary(), ..self.clone() }
    }

    /// Across restarts, `request` is made again if the node went away before it answered.
    pub fn ask<T>(&self, mut request: impl FnMut(&mut Client, JobId) -> Result<T>) -> Result<T> {
        let mut request = |client: &mut Client| request(client, self.job);
        let answer = match self.waits_for_node {
            true => self.ask_until_answered(&mut request),
            false => self.pool.ask(request),
        };
        answer.map_err(|error| self.classify(error))
    }

    fn ask_until_answered<T>(&self, request: &mut impl FnMut(&mut Client) -> Result<T>) -> Result<T> {
        let mut told = false;
        loop {
            let answer = self.pool.take().and_then(|client| self.pool.ask_on(client, &mut *request));
            if !matches!(answer, Err(Error::Lost(_) | Error::NotRunning(_) | Error::OutOfReach(_))) {
                return answer;
            }
            self.pool.check_interrupt()?;
            if !std::mem::replace(&mut told, true) {
                self.pool.callbacks.notify(Notice::NodeStopped(self.job));
            }
            std::thread::sleep(RECONNECT_PAUSE * if self.pool.via.is_some() { 10 } else { 1 });
        }
    }

    /// A node refuses in words, and these are the same in every release.
    fn classify(&self, error: Error) -> Error {
        match error {
            Error::Refused(text) if text == Error::NoSuchJob(self.job).to_string() => {
                Error::NoSuchJob(self.job)
            }
            error => error,
        }
    }

    /// Writes each byte of `part` of the content once, however often the download starts over.
    pub fn download(&self, content: &Content, part: Range<u64>, into: &mut impl Write) -> Result<()> {
        let mut window = Window { at: 0, wanted: part, into };
        if let Content::Inline(bytes) = content {
            return window.write_all(bytes).map_err(Error::Local);
        }
        self.ask(|client, job| {
            window.at = 0;
            client.download(job, content, &mut window)
        })
    }

    /// Of a task that has a result.
    pub fn recipe_of(&self, task: TaskNumber) -> Result<Option<Arc<Recipe>>> {
        self.recipes.of(self, task)
    }

    pub fn tasks(&self, from: TaskNumber) -> Pages<TaskView> {
        Pages::new(self.clone(), from, Client::tasks, |task| task.task)
    }

    pub fn task_facts(&self) -> Pages<TaskFacts> {
        Pages::new(self.clone(), 1, Client::task_facts, |facts| facts.task)
    }

    pub fn results(&self, from: TaskNumber) -> Pages<ResultView> {
        Pages::new(self.clone(), from, Client::results, |result| result.task.task)
    }
}

type PageRequest<T> = fn(&mut Client, JobId, TaskNumber) -> Result<Vec<T>>;

/// A job's tasks or results in task order. A job may have millions, so they are fetched a page at a time.
/// It ends after its first error.
pub struct Pages<T> {
    connection: Connection,
    next_page: Option<TaskNumber>,
    page: std::vec::IntoIter<T>,
    request: PageRequest<T>,
    number: fn(&T) -> TaskNumber,
}

impl<T> Pages<T> {
    fn new(
        connection: Connection,
        from: TaskNumber,
        request: PageRequest<T>,
        number: fn(&T) -> TaskNumber,
    ) -> Self {
        Self { connection, next_page: Some(from), page: Vec::new().into_iter(), request, number }
    }
}

impl<T> Iterator for Pages<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if self.page.as_slice().is_empty() {
            let from = self.next_page.take()?;
            let page = match self.connection.ask(|client, job| (self.request)(client, job, from)) {
                Ok(page) => page,
                Err(error) => return Some(Err(error)),
            };
            self.next_page = page.last().map(|last| (self.number)(last) + 1);
            self.page = page.into_iter();
        }
        self.page.next().map(Ok)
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
