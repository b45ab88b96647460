//! Tells whether the project, or the code that an interpreter loads, has changed since it was last asked.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bstr::BString;
use potluck_project::{IGNORE_FILE, Scope, Sight, Sights, Zone, visit_folders};
use potluck_proto::place::{as_bytes, as_path, is_cache, join};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;
use walkdir::{DirEntry, WalkDir};

pub struct Changes {
    scope: Scope,
    code_folders: Vec<(PathBuf, bool)>,
    /// Nothing if the kernel will not watch all the folders. Anything may then have changed at any time.
    kernel: Option<OwnedFd>,
    folders: HashMap<i32, BString>,
    /// Why it cannot watch, until that has been told.
    pub fault: Option<io::Error>,
}

impl Changes {
    pub fn of(scope: Scope) -> Self {
        let (kernel, fault) = match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Ok(kernel) => (Some(kernel), None),
            Err(error) => (None, Some(error.into())),
        };
        Self { scope, code_folders: Vec::new(), kernel, folders: HashMap::new(), fault }
    }

    /// Call it before the first snapshot.
    pub fn watch(&mut self, code_folders: Vec<(PathBuf, bool)>) {
        self.code_folders = code_folders;
        self.add_watches();
    }

    fn add_watches(&mut self) {
        let Some(kernel) = &self.kernel else { return };
        let flags = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ONLYDIR;
        let mut add = |folder: &[u8]| match inotify::add_watch(kernel, folder, flags) {
            Ok(watch) => {
                self.folders.insert(watch, folder.into());
                Ok(())
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => Ok(()),
            Err(error) => Err(io::Error::from(error)),
        };
        let holds_code = |entry: &DirEntry| {
            let name = entry.file_name().as_encoded_bytes();
            entry.depth() == 0 || entry.file_type().is_dir() && !name.starts_with(b".") && !is_cache(name)
        };
        let outside = self
            .code_folders
            .iter()
            .filter(|(folder, _)| self.scope.zone(as_bytes(folder)) == Zone::Software);
        let walks = outside
            .map(|(folder, is_deep)| WalkDir::new(folder).max_depth(if *is_deep { usize::MAX } else { 0 }));
        let mut code = walks.flat_map(|walk| walk.into_iter().filter_entry(holds_code).flatten());
        let added = visit_folders(&self.scope, &mut add)
            .and_then(|()| code.try_for_each(|entry| add(as_bytes(entry.path()))));
        if let Err(error) = added {
            (self.kernel, self.fault) = (None, Some(error));
        }
    }

    pub fn take(&mut self) -> bool {
        let Some(kernel) = &self.kernel else { return true };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut sights) = (Reader::new(kernel, &mut buffer), Sights::new(&self.scope));
        let (mut has_changed, mut has_new_folders) = (false, false);
        while let Ok(event) = events.next() {
            let (name, is_folder) = (
                event.file_name().map_or(&[][..], |name| name.to_bytes()),
                event.events().contains(ReadFlags::ISDIR),
            );
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || name == IGNORE_FILE.as_bytes() {
                (has_changed, has_new_folders) = (true, true);
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some(folder) = self
                .folders
                .get(&event.wd())
                .filter(|_| !name.is_empty() && !is_cache(name) && (is_folder || !has_changed))
            {
                let path = join(folder, name);
                let matters =
                    !matches!(sights.of(&path, is_folder), Ok(Sight::Withheld(_))) && !is_own_output(&path);
                has_changed |= matters;
                has_new_folders |= matters && is_folder;
            }
        }
        if has_new_folders {
            self.add_watches();
        }
        has_changed
    }
}

/// Each line that a program prints to `nohup.out` would cost a snapshot.
fn is_own_output(path: &[u8]) -> bool {
    let Ok(file) = as_path(path).metadata() else { return false };
    [io::stdout().as_fd(), io::stderr().as_fd()].into_iter().any(|stream| {
        rustix::fs::fstat(stream).is_ok_and(|own| (own.st_dev, own.st_ino) == (file.dev(), file.ino()))
    })
}
