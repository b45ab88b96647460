//! Reads what a task did from its overlay's upper folder, which holds only what it wrote, and a mark for each
//! thing that it removed.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use potluck_proto::message::view::ViewTerms;
use potluck_proto::place::{as_bytes, is_within, join, result_path, split};
use potluck_proto::{
    Attributes, CARRIED_MODE, Content, FileDetails, FileKind, FileTime, Flaw, OutputFile, limits,
};
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::time::ClockId;

use super::{ProjectRoot, ROOT, clock};
use crate::launcher::gather::{CollectError, Gathering};
use crate::launcher::leftovers::Leftovers;
use crate::launcher::paths::path as as_path;
use crate::launcher::stage::is_executable;
use crate::launcher::times::modified;

const BYTECODE: &str = "/__pycache__/";
/// One line for each would drown the task's own files.
const REMARKS: usize = 8;

pub struct Effects<'a> {
    root: &'a ProjectRoot,
    terms: &'a ViewTerms,
    leftovers: Option<&'a Leftovers>,
    gathering: Gathering<'a>,
    /// The files that it opened to append, and never to truncate.
    appended: HashSet<BString>,
    end: i64,
    /// What has been said to stay on the host.
    remarked: BTreeSet<(bool, BString)>,
    /// The files that have been taken from outside the project, and their bytes.
    outside: (usize, u64),
}

/// Something in the upper folder.
struct Found {
    /// As the task knew it.
    path: BString,
    upper: PathBuf,
    metadata: Metadata,
    /// What the view has there.
    before: Option<Metadata>,
}

impl Found {
    fn is_removal(&self) -> bool {
        self.metadata.file_type().is_char_device() && self.metadata.rdev() == 0
    }

    fn has_new_mode(&self) -> bool {
        let mode = |of: &Metadata| (of.file_type(), of.mode() & CARRIED_MODE);
        self.before.as_ref().is_none_or(|before| mode(before) != mode(&self.metadata))
    }

    fn has_new_time(&self) -> bool {
        self.before.as_ref().is_none_or(|before| modified(before) != modified(&self.metadata))
    }
}

impl<'a> Effects<'a> {
    pub fn new(
        root: &'a ProjectRoot,
        terms: &'a ViewTerms,
        leftovers: Option<&'a Leftovers>,
        gathering: Gathering<'a>,
    ) -> Self {
        let (opened, top) = (root.opens.take(), fs::canonicalize(ROOT).unwrap_or_default());
        let real = |spelled: &PathBuf| {
            let file = root.resolve(spelled, OFlags::PATH).ok()?;
            let whole = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            Some(join(b"", as_bytes(whole.strip_prefix(&top).ok()?)))
        };
        let mut appended: HashSet<_> = opened.appended.iter().filter_map(real).collect();
        if !appended.is_empty() {
            opened.truncated.iter().filter_map(real).for_each(|path| _ = appended.remove(&path));
        }
        Self {
            root,
            terms,
            leftovers,
            gathering,
            appended,
            end: clock(ClockId::Realtime),
            remarked: BTreeSet::new(),
            outside: (0, 0),
        }
    }

    pub fn collect(mut self, top: &Path) -> Result<Vec<OutputFile>, CollectError> {
        // Each with whether the view has that folder, and whether it hides what the view has in it.
        let mut open = vec![(BString::default(), true, false)];
        while let Some((folder, is_in_view, mut is_opaque)) = open.pop() {
            let upper = as_path(&[as_bytes(top), &folder].concat()).to_owned();
            is_opaque |= rustix::fs::getxattr(&upper, "user.overlay.opaque", &mut [0u8; 1]).is_ok();
            let mut gone =
                if is_in_view && is_opaque { self.names_in_view(&folder)? } else { BTreeSet::new() };
            for entry in fs::read_dir(&upper)? {
                let entry = entry?;
                let path = join(&folder, entry.file_name().as_encoded_bytes());
                gone.remove(split(&path).1);
                let before = if is_in_view { self.in_view(&path, OFlags::PATH)? } else { None };
                let before = before.map(|file| file.metadata()).transpose()?;
                let found = Found { path, upper: entry.path(), metadata: entry.metadata()?, before };
                self.take(&found)?;
                if found.metadata.is_dir() {
                    open.push((found.path, found.before.is_some_and(|before| before.is_dir()), is_opaque));
                }
            }
            for path in gone.iter().map(|name| join(&folder, name)) {
                if self.place_of(&path) == Place::Project {
                    self.note(&path, FileKind::Deleted, "")?;
                }
            }
        }
        Ok(self.gathering.finish())
    }

    fn in_view(&self, path: &[u8], flags: OFlags) -> io::Result<Option<File>> {
        let (flags, within) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS);
        match rustix::fs::openat2(&self.root.lower, path, flags, Mode::empty(), within) {
            Err(Errno::NOENT) => Ok(None),
            opened => Ok(Some(opened?.into())),
        }
    }

    fn names_in_view(&self, folder: &[u8]) -> io::Result<BTreeSet<BString>> {
        let Some(folder) = self.in_view(folder, OFlags::DIRECTORY)? else { return Ok(BTreeSet::new()) };
        let names = Dir::new(folder)?.map(|entry| Ok(BString::from(entry?.file_name().to_bytes())));
        names.filter(|name| name.as_ref().map_or(true, |name| name != "." && name != "..")).collect()
    }

    fn place_of(&self, path: &[u8]) -> Place {
        let innermost =
            |folders: &[BString]| folders.iter().filter(|it| is_within(path, it)).map(|it| it.len()).max();
        match (innermost(&self.terms.project), innermost(&self.terms.software)) {
            (None, None) => Place::Outside,
            (project, software) if project >= software => Place::Project,
            _ => Place::Software,
        }
    }

    fn take(&mut self, found: &Found) -> Result<(), CollectError> {
        let Found { path, metadata, .. } = found;
        let is_cache = || path.to_ascii_lowercase().contains_str("cache");
        match self.place_of(path) {
            Place::Project if found.is_removal() => self.note(path, FileKind::Deleted, ""),
            Place::Project if [path, &b"/"[..]].concat().contains_str(BYTECODE) => Ok(()),
            Place::Project if metadata.is_dir() => self.take_folder(found),
            Place::Project => self.take_entry(found, None),
            _ if metadata.is_dir() => Ok(()),
            // Installers leave empty lock files.
            Place::Software if is_cache() || metadata.is_file() && metadata.len() == 0 => Ok(()),
            Place::Software => self.remark(path, "changes to software are dropped", self.is_moved(found)),
            Place::Outside => self.take_outside(found),
        }
    }

    fn take_outside(&mut self, found: &Found) -> Result<(), CollectError> {
        let (Found { path, metadata, .. }, home) = (found, &self.terms.user_home);
        let in_home =
            path.strip_prefix(&home[..]).and_then(|rest| rest.strip_prefix(b"/")?.split_once_str("/"));
        let (files, bytes) = (self.outside.0 + 1, self.outside.1.saturating_add(metadata.len()));
        match in_home {
            _ if !metadata.is_file() && !metadata.is_symlink() => Ok(()),
            Some((b".cache", _)) => Ok(()),
            Some((hidden @ [b'.', ..], _)) => {
                let why = "it is a hidden folder, where programs keep their own state";
                self.remark(&join(home, hidden), why, self.is_moved(found))
            }
            _ if files > limits::OUTSIDE_FILES || bytes > limits::OUTSIDE_BYTES => {
                self.remark(path, "it is too much to come back from outside the project", true)
            }
            _ => {
                self.outside = (files, bytes);
                self.take_entry(found, Some(Flaw::Outside))
            }
        }
    }

    /// The overlay copies each folder on the way to a file, and a new entry moves its folder's time.
    fn take_folder(&mut self, found: &Found) -> Result<(), CollectError> {
        let has_chosen_time =
            found.has_new_time() && matches!(self.time_of(&found.metadata), Some(FileTime::At(_)));
        if found.has_new_mode() || has_chosen_time {
            self.add(found, FileKind::Folder, Content::default(), None)
        } else {
            Ok(())
        }
    }

    fn take_entry(&mut self, found: &Found, flaw: Option<Flaw>) -> Result<(), CollectError> {
        let Found { path, upper, metadata, before } = found;
        if metadata.is_symlink() {
            let target = Content::Inline(as_bytes(&fs::read_link(upper)?).into());
            return self.add(found, FileKind::Link { leads_to_input: false }, target, flaw);
        } else if !metadata.is_file() {
            return self.remark(path, "it is a pipe or a socket", false);
        }
        let (mut file, before) = (File::open(upper)?, before.as_ref().filter(|before| before.is_file()));
        let old_length = before.map_or(0, Metadata::len);
        let seems_same = !found.has_new_mode() && !found.has_new_time() && old_length == metadata.len();
        // With an older time, it is another file that took the name, or the task has set its time.
        let is_just_written = matches!(self.time_of(metadata), Some(FileTime::BeforeEnd(_)));
        let may_be_appended = self.appended.contains(path)
            && is_just_written
            && found.before.as_ref().is_none_or(|old| old.is_file() && old.len() <= metadata.len())
            && flaw.is_none();
        let begins_as_before = (seems_same || may_be_appended)
            && (old_length == 0 || self.begins_with_old(path, &file, old_length)?);
        let (kind, start) = match before {
            _ if seems_same && begins_as_before => return Ok(()),
            _ if may_be_appended && begins_as_before => (FileKind::Appended, old_length),
            Some(_) => (FileKind::Changed, 0),
            None => (FileKind::File, 0),
        };
        let is_unfinished = self.leftovers.is_some_and(|ended| {
            self.root
                .metadata(as_path(path))
                .is_ok_and(|as_the_task_saw| ended.were_writing(&as_the_task_saw, self.end))
        });
        let content = self.gathering.store(&mut file, start..metadata.len())?;
        self.add(found, kind, content, flaw.or(is_unfinished.then_some(Flaw::Unfinished)))
    }

    fn begins_with_old(&self, path: &[u8], file: &File, length: u64) -> io::Result<bool> {
        let hash =
            |file: &File| io::Result::Ok(blake3::Hasher::new().update_reader(file.take(length))?.finalize());
        let Some(old) = self.in_view(path, OFlags::RDONLY)? else { return Ok(false) };
        Ok(hash(&old)? == hash(file)?)
    }

    /// Whether it is older than the task, and so may be the only copy of a file that left the project.
    fn is_moved(&self, found: &Found) -> bool {
        !found.is_removal() && matches!(self.time_of(&found.metadata), Some(FileTime::At(_)))
    }

    /// A time that the task chose or copied, as `tar` and `gzip` do, stays as it is.
    fn time_of(&self, metadata: &Metadata) -> Option<FileTime> {
        let time = modified(metadata)?;
        Some(match (self.root.started..=self.end).contains(&time) {
            true => FileTime::BeforeEnd(Duration::from_nanos(self.end.abs_diff(time))),
            false => FileTime::At(time),
        })
    }

    /// A mode that the task left alone is not reported, since the view adds to modes. Nor is a new file's usual
    /// one, so that a file which the task could not see stays private.
    fn add(
        &mut self,
        found: &Found,
        kind: FileKind,
        content: Content,
        flaw: Option<Flaw>,
    ) -> Result<(), CollectError> {
        let Found { path, metadata, .. } = found;
        let (mode, usual) = (
            metadata.mode() & CARRIED_MODE,
            if metadata.is_dir() { 0o777 } else { 0o666 } & !self.root.umask,
        );
        let is_usual = found.before.is_none() && mode == usual;
        let mode = (found.has_new_mode() && !is_usual && !metadata.is_symlink()).then_some(mode);
        let details = Some(FileDetails {
            kind,
            attributes: Attributes { mode, modified: self.time_of(metadata) },
            flaw,
        });
        let path = result_path(&self.terms.folder, path).ok_or(CollectError::TooDeep)?;
        self.gathering.add(OutputFile {
            path,
            content,
            executable: metadata.is_file() && is_executable(metadata),
            details,
        })
    }

    fn note(&mut self, path: &[u8], kind: FileKind, text: &str) -> Result<(), CollectError> {
        let path = result_path(&self.terms.folder, path).ok_or(CollectError::TooDeep)?;
        self.gathering.add(OutputFile::note(path, kind, text))
    }

    /// What `may_be_missed` holds the task's deletions back, so the first such is always reported.
    fn remark(&mut self, path: &[u8], why: &str, may_be_missed: bool) -> Result<(), CollectError> {
        let is_first = may_be_missed && self.remarked.last().is_none_or(|(any, _)| !any);
        if (is_first || self.remarked.len() < REMARKS) && self.remarked.insert((may_be_missed, path.into())) {
            let path = result_path(&self.terms.folder, path).ok_or(CollectError::TooDeep)?;
            let mut note = OutputFile::note(path, FileKind::LeftBehind, why);
            note.details.iter_mut().for_each(|details| details.flaw = may_be_missed.then_some(Flaw::Outside));
            self.gathering.add(note)?;
        }
        Ok(())
    }
}

#[derive(PartialEq)]
enum Place {
    Project,
    Software,
    Outside,
}
