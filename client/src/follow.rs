//! Follows a job to its end, and delivers its files on the way.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use potluck_control::Cursor;
use potluck_control::views::{JobView, NearestView, ProgressView, ResultView};
use potluck_proto::{State, printable};

use crate::connection::Connection;
use crate::delivery::{Deliverer, Replaced, Report, Undelivered};
use crate::error::{Error, Result};
use crate::forgetting::Following;
use crate::stranded;
use crate::via::Supplier;

const NEAREST_SHOWN: usize = 3;

/// The news of a job, from [`Job::follow`](crate::Job::follow).
///
/// An update comes as soon as there are results, and about five times a second in any case, so the loop
/// that reads them can also watch the clock or the keyboard. The last one shows the job as ended. After
/// an error, the next call takes up where the last good update left off.
#[must_use = "nothing is delivered until the updates are read"]
pub struct Updates {
    connection: Connection,
    cursor: Cursor,
    deliverer: Deliverer,
    /// What has been delivered since the last good update.
    report: Report,
    notices_given: HashSet<String>,
    has_ended: bool,
    _following: Following,
    _supplier: Option<Supplier>,
}

/// What has happened to a job since the last update.
#[derive(Debug)]
#[non_exhaustive]
pub struct Update {
    /// The job as it stands.
    pub job: JobView,
    /// Where its files are delivered.
    pub folder: PathBuf,
    /// The tasks that have ended, in the order in which they did. Their files have been delivered. A task
    /// comes again if it is retried.
    pub results: Vec<ResultView>,
    /// The files of those tasks that did not reach the folder.
    pub undelivered: Vec<Undelivered>,
    /// Those that took the place of a file whose content was kept.
    pub replaced: Vec<Replaced>,
    /// What stands in the job's way, why it ended, or what has happened to its folder and its inputs. Each is given once.
    pub notices: Vec<JobNotice>,
}

/// Something to know about a job. It displays as its text, and a line for each of the nearest nodes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobNotice {
    /// Such as `waiting for a node that can run its tasks`.
    pub text: String,
    /// Likely mistakes in the job, such as a label that no node has.
    pub warnings: Vec<String>,
    /// If no node can run the job, those that come nearest.
    pub nearest: Vec<NearestView>,
    /// No node can run the job and none ever will: this one is temporary and has no contacts, or is too
    /// small for tasks that must stay on it.
    pub is_hopeless: bool,
    /// It only sums up what went as it should.
    pub is_routine: bool,
}

impl JobNotice {
    fn new(text: String) -> Self {
        Self { text, warnings: Vec::new(), nearest: Vec::new(), is_hopeless: false, is_routine: false }
    }

    /// Adds why no node can run the job, if that is so.
    pub(crate) fn explain(connection: &Connection, text: String, state: State) -> Result<JobNotice> {
        let mut notice = JobNotice::new(text);
        if let Some(home) = stranded::home_that_is_too_small(connection, &notice.text)? {
            return Ok(JobNotice { nearest: vec![home], is_hopeless: true, ..notice });
        }
        if state != State::Queued {
            return Ok(notice);
        }
        let why = connection.ask(|client, job| client.why(job))?;
        notice.warnings = why.warnings;
        // The job may have ended since the notice, and then `why` lists no node.
        if !why.state.has_ended() && why.nearest.iter().all(|node| !node.obstacles.is_empty()) {
            notice.nearest = why.nearest;
            notice.is_hopeless = connection.pool.is_temporary()
                && connection.ask(|client, _| client.status())?.contacts.is_empty();
        }
        Ok(notice)
    }
}

impl fmt::Display for JobNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.nearest.iter().take(NEAREST_SHOWN).try_for_each(|node| {
            write!(f, "\n  {}", printable(&format!("{}: {}", node.name, node.obstacles.join("; "))))
        })
    }
}

/// How a job ended, from [`Job::wait`](crate::Job::wait).
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "a job whose tasks failed is not an error; ask `succeeded`"]
pub struct Outcome {
    /// Its state, and how many of its tasks ended in each way.
    pub job: JobView,
    /// The files that did not reach its folder.
    pub undelivered: Vec<Undelivered>,
    /// The files that took the place of one whose content was kept.
    pub replaced: Vec<Replaced>,
    /// What there was to say about it, such as why it failed.
    pub notices: Vec<JobNotice>,
}

impl Outcome {
    /// Whether the job succeeded, and every file that was to be delivered has been.
    pub fn succeeded(&self) -> bool {
        self.job.state == State::Succeeded && !self.undelivered.iter().any(Undelivered::is_error)
    }
}

impl Updates {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            _following: Following::begin(&connection),
            _supplier: Supplier::start(&connection),
            connection,
            cursor: Cursor::default(),
            deliverer: Deliverer::default(),
            report: Report::default(),
            notices_given: HashSet::new(),
            has_ended: false,
        }
    }

    pub(crate) fn wait(mut self) -> Result<Outcome> {
        let (mut undelivered, mut replaced, mut notices) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            let update = self.next_update()?;
            if let Some(notice) = update.notices.iter().find(|notice| notice.is_hopeless) {
                return Err(Error::CannotRun(notice.to_string()));
            }
            undelivered.extend(update.undelivered);
            replaced.extend(update.replaced);
            notices.extend(update.notices);
            if self.has_ended {
                return Ok(Outcome { job: update.job, undelivered, replaced, notices });
            }
            self.connection.pool.check_interrupt()?;
        }
    }

    fn next_update(&mut self) -> Result<Update> {
        let progress = watch(&self.connection, self.cursor)?;
        // After an error the same results come again, and with them the files that stay behind.
        self.report.undelivered.clear();
        self.deliverer.deliver(&self.connection, &progress, &mut self.report)?;
        let mut notices: Vec<JobNotice> = Vec::new();
        for text in progress.notices {
            if !self.notices_given.contains(&text) && notices.iter().all(|notice| notice.text != text) {
                notices.push(JobNotice::explain(&self.connection, text, progress.job.state)?);
            }
        }
        self.notices_given.extend(notices.iter().map(|notice| notice.text.clone()));
        let Report { undelivered, replaced, notices: about_files, totals } = std::mem::take(&mut self.report);
        notices.extend(about_files.into_iter().map(JobNotice::new));
        notices.extend(totals.map(|text| JobNotice { is_routine: true, ..JobNotice::new(text) }));
        self.cursor = progress.cursor;
        self.has_ended = progress.job.state.has_ended();
        let folder = OsString::from_vec(progress.folder.into()).into();
        Ok(Update { job: progress.job, folder, results: progress.results, undelivered, replaced, notices })
    }
}

impl Iterator for Updates {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Result<Update>> {
        (!self.has_ended).then(|| self.next_update())
    }
}

/// A job that this program has left open would end only at its idle limit, which is no reason to wait.
pub fn watch(connection: &Connection, cursor: Cursor) -> Result<ProgressView> {
    let was_left_open = connection.adding.was_left_open();
    let progress = connection.ask(|client, job| client.watch(job, cursor))?;
    let JobView { state, tasks, .. } = progress.job;
    if was_left_open && !state.has_ended() && tasks.queued + tasks.running == 0 && progress.results.is_empty()
    {
        return Err(Error::LeftOpen(connection.job));
    }
    Ok(progress)
}
