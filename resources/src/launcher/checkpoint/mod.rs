//! A task's checkpoints: puts the last in place, takes copies while it runs, and has it save when it is interrupted.

mod folder;
mod moment;

use std::io::{self, BufReader, BufWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use potluck_proto::checkpoint::Checkpointing;
use potluck_proto::units::show_duration;
use potluck_proto::{Blob, Ending, limits};
use rustix::process::Signal;

use self::folder::{Folder, Survey};
use self::moment::Moment;
use super::tree;
use crate::blobs::BlobStore;
use crate::sandbox::Identity;

const STILLNESS: Duration = Duration::from_secs(5);
const LOOK_PERIOD: Duration = Duration::from_millis(250);
/// Before a copy is due, the folder is only watched, in case the task fails.
const WATCH_PERIOD: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 256 << 10;

/// The folder as it was found whole, and its copy if one was due. Nothing if there was nothing new.
type Copied = Result<Option<(Survey, Option<Blob>)>, String>;

pub struct Checkpointer {
    copier: Arc<Copier>,
    grace: Duration,
    period: Duration,
    /// The launcher made the folder, and so it is no output while it is empty.
    is_new: bool,
    due: Instant,
    next_look: Instant,
    copying: Option<JoinHandle<Copied>>,
    /// As the buyer has it.
    last: Survey,
    /// As it was last seen closed and still.
    whole: Survey,
    has_complained: bool,
    interruption: Option<Interruption>,
}

struct Copier {
    folder: Folder,
    blobs: BlobStore,
    identity: Identity,
    room: u64,
    stillness: Duration,
    is_unwanted: AtomicBool,
}

struct Interruption {
    ending: Ending,
    deadline: Instant,
    at_signal: io::Result<Moment>,
    /// Only if it had to be killed.
    at_kill: Option<io::Result<Moment>>,
}

pub enum News {
    Saved(Blob),
    /// A line for the task's stderr.
    Complaint(String),
}

impl Copier {
    fn store(&self, survey: &Survey, is_unwanted: &AtomicBool) -> io::Result<Blob> {
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, self.blobs.writer()?);
        self.folder.pack(survey, self.room, is_unwanted, &mut writer)?;
        writer.into_inner()?.finish()
    }

    fn copy_if_whole(&self, last: &Survey, is_due: bool, trusts_one_file: bool) -> Copied {
        let moment = Moment::now(&self.folder, self.identity).map_err(|error| error.to_string())?;
        if moment.survey.is_empty() || moment.survey == *last {
            return Ok(None);
        }
        moment.unfinished(self.stillness, trusts_one_file).map_or(Ok(()), Err)?;
        let blob = is_due.then(|| self.store(&moment.survey, &self.is_unwanted));
        let blob = blob.transpose().map_err(|error| error.to_string())?;
        Ok(Some((moment.survey, blob)))
    }
}

impl Checkpointer {
    /// If the task's folder `is_lasting`, it still has what an earlier attempt left. `room` is the most that a copy may take.
    pub fn begin(
        terms: &Checkpointing,
        (task_folder, is_lasting): (OwnedFd, bool),
        blobs: &BlobStore,
        identity: Identity,
        room: u64,
    ) -> io::Result<Self> {
        let (folder, is_new) = Folder::make(task_folder, terms.folder.clone(), identity)?;
        if let Some(resume) = terms.resume.filter(|_| !is_lasting) {
            folder.unpack(BufReader::with_capacity(BUFFER_BYTES, blobs.open_checked(resume.blob.hash)?))?;
        }
        let period = terms.period.clamp(limits::SHORTEST_CHECKPOINT_PERIOD, FAR);
        let (last, stillness) = (folder.survey()?, STILLNESS.min(period / 2));
        let copier =
            Copier { folder, blobs: blobs.clone(), identity, room, stillness, is_unwanted: false.into() };
        let due = Instant::now() + period;
        Ok(Self {
            copier: copier.into(),
            grace: terms.grace.min(FAR),
            period,
            is_new,
            due,
            next_look: due.min(Instant::now() + WATCH_PERIOD),
            whole: Survey::default(),
            copying: None,
            last,
            has_complained: false,
            interruption: None,
        })
    }

    /// How long the launcher may sleep.
    pub fn next_check(&self) -> Duration {
        match &self.interruption {
            Some(interruption) => interruption.deadline.saturating_duration_since(Instant::now()),
            None => self.next_look.saturating_duration_since(Instant::now()),
        }
    }

    /// Copies on another thread, so that the task stays within its limits meanwhile.
    pub fn keep_copying(&mut self) -> io::Result<Option<News>> {
        let now = Instant::now();
        if self.interruption.is_some() || now < self.next_look {
            return Ok(None);
        }
        self.next_look = now + LOOK_PERIOD;
        if self.copying.is_none() {
            let (copier, last) = (self.copier.clone(), self.last.clone());
            let (is_due, trusts_one_file) = (now >= self.due, now >= self.due + copier.stillness);
            self.copying = Some(
                thread::Builder::new().spawn(move || copier.copy_if_whole(&last, is_due, trusts_one_file))?,
            );
        }
        let Some(copied) = self.copying.take_if(|it| it.is_finished()).and_then(|it| it.join().ok()) else {
            return Ok(None);
        };
        if now < self.due {
            self.next_look = self.due.min(now + WATCH_PERIOD);
        }
        Ok(match copied {
            Ok(Some((survey, None))) => {
                self.whole = survey;
                None
            }
            Ok(Some((survey, Some(blob)))) => {
                (self.due, self.last) = (now + self.period, survey);
                Some(News::Saved(blob))
            }
            Ok(None) => {
                self.due = if now < self.due { self.due } else { now + self.period };
                None
            }
            Err(cause) => {
                let is_overdue = now >= self.due + self.period.max(2 * STILLNESS);
                (is_overdue && !std::mem::replace(&mut self.has_complained, true)).then(|| {
                    News::Complaint(format!(
                        "potluck: no copy of the checkpoint could be taken lately: {cause}\n"
                    ))
                })
            }
        })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    /// Sends SIGTERM. However the task then ends, this is its `ending`.
    pub fn interrupt(&mut self, ending: Ending) {
        if self.interruption.is_none() {
            tree::signal_all(Signal::STOP);
            let at_signal = Moment::now(&self.copier.folder, self.copier.identity);
            self.interruption = Some(Interruption {
                ending,
                deadline: Instant::now() + self.grace,
                at_signal,
                at_kill: None,
            });
            tree::signal_all(Signal::TERM);
            tree::resume_all();
        }
    }

    /// For a task that must go at once.
    pub fn cut_short(&mut self, ending: Ending) {
        let at_signal = Err(io::ErrorKind::Interrupted.into());
        self.interruption.get_or_insert(Interruption {
            ending,
            deadline: Instant::now(),
            at_signal,
            at_kill: None,
        });
    }

    pub fn overdue(&self) -> Option<Ending> {
        self.interruption.as_ref().filter(|it| it.deadline <= Instant::now()).map(|it| it.ending.clone())
    }

    /// Call it if processes are left, just before they are killed.
    pub fn note_kill(&mut self) {
        if let Some(interruption) = &mut self.interruption {
            tree::signal_all(Signal::STOP);
            interruption.at_kill = Some(Moment::now(&self.copier.folder, self.copier.identity));
        }
    }

    /// Once its processes are gone. Gives the task's ending, and unless that is a success, its folder or why that is not
    /// known to be whole. `status` is that of its first process.
    pub fn finish(
        mut self,
        ending: Ending,
        status: Option<ExitStatus>,
    ) -> (Ending, Option<Result<Blob, String>>) {
        self.copier.is_unwanted.store(true, Ordering::Relaxed);
        self.copying.take().map(JoinHandle::join);
        let concluded = match self.interruption.take() {
            Some(interruption) => (interruption.ending.clone(), Some(self.last_copy(interruption, status))),
            None if ending == Ending::Exited(0) => (ending, None),
            None => (ending, self.copy_after_failure().transpose()),
        };
        if self.is_new {
            self.copier.folder.remove_if_empty();
        }
        concluded
    }

    /// It may have failed as it wrote, so only what was seen whole before counts. Nothing if there is nothing new.
    fn copy_after_failure(&self) -> Result<Option<Blob>, String> {
        let survey = self.copier.folder.survey().map_err(|error| error.to_string())?;
        if survey.is_empty() || survey == self.last {
            return Ok(None);
        } else if survey != self.whole {
            return Err(
                "it failed too soon after it wrote there, so its next attempt starts from an earlier one"
                    .into(),
            );
        }
        self.copier.store(&survey, &false.into()).map(Some).map_err(|error| error.to_string())
    }

    fn last_copy(&self, interruption: Interruption, status: Option<ExitStatus>) -> Result<Blob, String> {
        let (text, stillness) = (|error: io::Error| error.to_string(), self.copier.stillness);
        let doubt = match interruption.at_kill {
            Some(at_kill) => at_kill.map_err(text)?.unfinished(stillness, true).map(|cause| {
                format!("it was killed, with at most {} to save, and {cause}", show_duration(self.grace))
            }),
            None => doubt_after_signal(&interruption.at_signal.map_err(text)?, status, stillness),
        };
        doubt.map_or(Ok(()), Err)?;
        let survey = self.copier.folder.survey().map_err(text)?;
        if survey.is_empty() {
            return Err("its folder is empty".into());
        }
        self.copier.store(&survey, &false.into()).map_err(text)
    }
}

/// Longer than any task runs, and safe to add to the time.
const FAR: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// For a task that ended within its grace. Some runtimes catch SIGTERM only to die of it, wherever their threads are.
fn doubt_after_signal(moment: &Moment, status: Option<ExitStatus>, stillness: Duration) -> Option<String> {
    let (term, signal) = (Signal::TERM.as_raw(), status.and_then(|status| status.signal()));
    let died_of_it = signal == Some(term) || status.and_then(|status| status.code()) == Some(128 + term);
    match &moment.open_file {
        _ if signal.is_some_and(|signal| signal != term) => Some("it crashed as it saved".into()),
        Some(file) if moment.is_writer_defenceless || died_of_it => {
            Some(format!("SIGTERM ended it while {file:?} was open for writing"))
        }
        _ if moment.is_signal_heard => None,
        _ => {
            moment.unfinished(stillness, true).map(|cause| format!("it does not handle SIGTERM, and {cause}"))
        }
    }
}
