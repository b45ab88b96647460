//! One launcher's mount of a view, and what its tasks ran into there.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::BString;
use fuser::{Config, Session, SessionACL};
use parking_lot::Mutex;
use potluck_proto::limits;
use tokio::sync::Notify;

use crate::files::Files;
use crate::upstream::{Fault, Patience};
use crate::view::View;

/// So that a task's other threads go on while one waits for the buyer.
const THREADS: usize = 4;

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
    broke: Notify,
    missed: Mutex<BTreeSet<BString>>,
}

impl Experience {
    pub fn patience(&self) -> Patience<'_> {
        Patience::new(&self.is_abandoned, limits::VIEW_PATIENCE)
    }

    /// Call it before the program gets its error.
    pub fn note_fault(&self, fault: Fault) {
        if !self.is_abandoned.swap(true, Ordering::Relaxed) {
            *self.fault.lock() = Some(fault);
            self.broke.notify_one();
        }
    }

    pub fn note_missing(&self, path: BString) {
        let mut missed = self.missed.lock();
        if missed.len() < limits::MISSED_PER_TASK {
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
        let experience = Arc::<Experience>::default();
        let files = Files { view: view.clone(), experience: experience.clone(), owner };
        let mut config = Config::default();
        (config.acl, config.n_threads) = (SessionACL::All, Some(THREADS));
        let watcher = experience.clone();
        std::thread::Builder::new().name("view".into()).spawn(move || {
            if let Err(error) = Session::from_fd(files, device, SessionACL::All, config).and_then(Session::run) {
                watcher.note_fault(Fault::Host(format!("the project's file system failed: {error}")));
            }
        })?;
        Ok(Self { view, experience })
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// The task is being stopped, and must not wait for the buyer.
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

    pub fn fault(&self) -> Option<Fault> {
        self.experience.fault.lock().clone()
    }

    /// The paths that were looked for in vain since the last call. The kernel asks for each only once.
    pub fn take_missed(&self) -> BTreeSet<BString> {
        std::mem::take(&mut self.experience.missed.lock())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.abandon();
    }
}
