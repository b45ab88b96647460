//! One launcher's mount of a view, and what its tasks ran into there.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::BString;
use fuser::{Config, Session, SessionACL};
use parking_lot::Mutex;
use potluck_proto::place::{MISSED_FOLDER, absolute_path};
use potluck_proto::{Ending, FileKind, FileTime, Outcome, OutputFile, RelativePath, limits};
use tokio::sync::Notify;

use crate::files::Files;
use crate::upstream::{Fault, Patience};
use crate::view::View;

/// So that a task's other threads go on while one waits for the buyer.
const THREADS: usize = 4;
/// So that the result still fits in a message.
const MISSED_NAME_BYTES: usize = 1024;

/// The ids that every file has. An overlay copies a file only if both are mapped.
#[derive(Clone, Copy)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

#[derive(Default)]
pub(crate) struct Experience {
    is_abandoned: AtomicBool,
    fault: Mutex<Option<Fault>>,
    is_stopped: AtomicBool,
    broke: Notify,
    missed: Mutex<BTreeSet<BString>>,
}

impl Experience {
    pub fn patience(&self) -> Patience<'_> {
        Patience::new(&self.is_abandoned, limits::VIEW_PATIENCE)
    }

    /// Call it before the program gets its error.
    pub fn note_fault(&self, fault: Fault) {
        let mut first = self.fault.lock();
        if !self.is_abandoned.swap(true, Ordering::Relaxed) {
            *first = Some(fault);
            self.broke.notify_one();
        }
    }

    pub fn note_missing(&self, path: BString) {
        let mut missed = self.missed.lock();
        if missed.len() < 2 * limits::FILES_PER_TASK {
            missed.insert(path);
        }
    }
}

/// It serves until the launcher's mount is gone. Dropping it makes every read that would wait fail.
pub struct Mount {
    view: Arc<View>,
    experience: Arc<Experience>,
}

impl Mount {
    /// `device` is the `/dev/fuse` that the launcher has mounted.
    pub fn serve(view: Arc<View>, device: OwnedFd, owner: Owner) -> io::Result<Self> {
        let mut mount = Self { view: view.clone(), experience: Arc::default() };
        mount.serve_next(view, device, owner).map(|()| mount)
    }

    /// The launcher has mounted a later view for the same process. The earlier one is served for as long as that
    /// has files of it open.
    pub fn serve_next(&mut self, view: Arc<View>, device: OwnedFd, owner: Owner) -> io::Result<()> {
        let files = Files { view: view.clone(), experience: self.experience.clone(), owner };
        let mut config = Config::default();
        (config.acl, config.n_threads) = (SessionACL::All, Some(THREADS));
        let watcher = self.experience.clone();
        std::thread::Builder::new().name("view".into()).spawn(move || {
            if let Err(error) =
                Session::from_fd(files, device, SessionACL::All, config).and_then(Session::run)
            {
                watcher.note_fault(Fault::Host(format!("the project's file system failed: {error}")));
            }
        })?;
        self.view = view;
        Ok(())
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// The task is being stopped. If it ends by itself first, it may have taken that for a missing file.
    pub fn stop(&self) {
        self.experience.is_stopped.store(true, Ordering::Relaxed);
        self.abandon();
    }

    /// From now on, no read waits for the buyer.
    pub fn abandon(&self) {
        self.experience.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// If so, it cannot serve another task.
    pub fn is_abandoned(&self) -> bool {
        self.experience.is_abandoned.load(Ordering::Relaxed)
    }

    pub async fn until_broken(&self) {
        self.experience.broke.notified().await;
    }

    /// Adds what only this side knows of a task in `folder`: a read that failed, and what it looked for in vain.
    pub fn complete(&self, outcome: &mut Outcome, folder: &[u8]) {
        let is_doubtful = self.experience.is_stopped.load(Ordering::Relaxed)
            && matches!(outcome.ending, Ending::Exited(_) | Ending::Signalled(_) | Ending::BadOutput(_));
        if let Some(ending) =
            self.experience.fault.lock().clone().map(Fault::ending).or(is_doubtful.then_some(Ending::Stopped))
        {
            *outcome = Outcome { usage: outcome.usage, ..Outcome::bare(ending) };
            return;
        }
        for details in outcome.files.iter_mut().filter_map(|file| file.details.as_mut()) {
            if let Some(FileTime::At(time)) = &mut details.attributes.modified {
                *time = self.view.buyers_time(*time);
            }
        }
        let mut all = self.experience.missed.lock();
        if all.is_empty() {
            return;
        }
        // A file is looked for before it is made. The kernel asks for each name once, so a result that may
        // be thrown away must not take the names with it.
        outcome
            .files
            .iter()
            .filter_map(|file| absolute_path(folder, &file.path))
            .for_each(|made| _ = all.remove(&made));
        let mut missed =
            Vec::from_iter(if outcome.succeeded() { std::mem::take(&mut *all) } else { all.clone() });
        missed.sort_by_key(|path| path.len());
        let names = missed
            .iter()
            .filter_map(|path| RelativePath::tidy(&[MISSED_FOLDER.as_bytes(), path].concat()).ok());
        let room = limits::MISSED_PER_TASK.min(limits::FILES_PER_TASK.saturating_sub(outcome.files.len()));
        let short = names.filter(|name| name.as_bytes().len() <= MISSED_NAME_BYTES);
        outcome.files.extend(short.take(room).map(|name| OutputFile::note(name, FileKind::Missed, "")));
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.abandon();
    }
}
