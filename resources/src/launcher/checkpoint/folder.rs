//! A task's checkpoint folder, and the one file that holds it. A task or a peer chooses all that is in either, so no
//! link is ever followed, and nothing outside the folder is named.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bstr::{BString, ByteSlice};
use potluck_proto::units::show_size;
use potluck_proto::{RelativePath, codec, limits};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::sandbox::Identity;

const PIECE_BYTES: u64 = 4 << 20;
const OWNER_MAY_USE: u32 = 0o700;

/// The file is a frame for each of these, parents first, and after a file's frame its bytes. It is its own frozen form.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    path: BString,
    kind: Kind,
    mode: u32,
    /// Since 1970.
    modified: Duration,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Folder,
    File { size: u64 },
    Link(BString),
}

/// What the folder held at one time, each with its inode and the time of its last change of any kind.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Survey(Vec<(Entry, u64, Duration)>);

impl Survey {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If it has nothing else, and something is in it.
    pub fn is_one_file(&self) -> bool {
        let mut others = self.0.iter().filter(|(entry, ..)| entry.kind != Kind::Folder);
        matches!(
            (others.next(), others.next()),
            (Some((Entry { kind: Kind::File { size: 1.. }, .. }, ..)), None)
        )
    }

    pub fn unchanged_for(&self) -> Duration {
        let latest = self.0.iter().map(|(.., changed)| *changed).max().unwrap_or_default();
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(latest)
    }

    pub fn file_with(&self, inode: u64) -> Option<&BString> {
        let is_it = |(entry, own, _): &&(Entry, u64, Duration)| {
            *own == inode && matches!(entry.kind, Kind::File { .. })
        };
        self.0.iter().find(is_it).map(|(entry, ..)| &entry.path)
    }
}

pub struct Folder {
    task_folder: OwnedFd,
    path: RelativePath,
    identity: Identity,
}

fn as_path(bytes: &[u8]) -> &Path {
    std::ffi::OsStr::from_bytes(bytes).as_ref()
}

fn open(within: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o600 } else { 0 });
    loop {
        match openat2(
            within,
            path,
            flags | OFlags::CLOEXEC,
            mode,
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        ) {
            Err(Errno::AGAIN) => {}
            Err(Errno::LOOP) => return Err(io::Error::other("a symbolic link leads to it")),
            opened => return Ok(opened?),
        }
    }
}

fn parent_and_name<'p>(within: &OwnedFd, path: &'p Path) -> io::Result<(OwnedFd, &'p std::ffi::OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open(within, parent, OFlags::DIRECTORY)?, name))
}

fn since_1970(seconds: i64, nanoseconds: i64) -> Duration {
    Duration::new(seconds.try_into().unwrap_or(0), nanoseconds as u32)
}

fn changed_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "it changed while it was copied")
}

impl Folder {
    /// Makes it if it is not there, and returns whether it had to.
    pub fn make(task_folder: OwnedFd, path: RelativePath, identity: Identity) -> io::Result<(Self, bool)> {
        let (folder, mut is_new) = (Self { task_folder, path, identity }, false);
        let steps = Vec::from_iter(folder.path.as_path().ancestors());
        for step in steps.into_iter().rev().skip(1) {
            is_new = match open(&folder.task_folder, step, OFlags::DIRECTORY) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    folder.make_folder(&folder.task_folder, step, 0o755).map(|()| true)?
                }
                opened => opened.map(|_| false)?,
            };
        }
        Ok((folder, is_new))
    }

    fn make_folder(&self, within: &OwnedFd, path: &Path, mode: u32) -> io::Result<()> {
        let (parent, name) = parent_and_name(within, path)?;
        rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(mode & 0o777 | OWNER_MAY_USE))?;
        self.identity.give_open(open(within, path, OFlags::DIRECTORY)?)
    }

    /// A task may put another folder in its place.
    fn root(&self) -> io::Result<OwnedFd> {
        open(&self.task_folder, self.path.as_path(), OFlags::DIRECTORY)
    }

    pub fn remove_if_empty(&self) {
        if let Ok((parent, name)) = parent_and_name(&self.task_folder, self.path.as_path()) {
            let _ = rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
    }

    /// Pipes, sockets and devices are left out.
    pub fn survey(&self) -> io::Result<Survey> {
        let (root, mut found, mut pending) = (self.root()?, Vec::new(), vec![BString::default()]);
        while let Some(folder) = pending.pop() {
            for name in Dir::new(open(&root, as_path(&folder), OFlags::DIRECTORY)?)? {
                let name = name?;
                let path: BString = match name.file_name().to_bytes() {
                    b"." | b".." => continue,
                    name if folder.is_empty() => name.into(),
                    name => [&folder[..], name].join(&b'/').into(),
                };
                let thing = File::from(open(&root, as_path(&path), OFlags::PATH | OFlags::NOFOLLOW)?);
                let status = thing.metadata()?;
                let kind = match status.file_type() {
                    kind if kind.is_dir() => Kind::Folder,
                    kind if kind.is_file() => Kind::File { size: status.len() },
                    kind if kind.is_symlink() => {
                        Kind::Link(rustix::fs::readlinkat(&thing, "", [])?.into_bytes().into())
                    }
                    _ => continue,
                };
                pending.extend((kind == Kind::Folder).then(|| path.clone()));
                let entry = Entry {
                    path,
                    kind,
                    mode: status.mode(),
                    modified: since_1970(status.mtime(), status.mtime_nsec()),
                };
                found.push((entry, status.ino(), since_1970(status.ctime(), status.ctime_nsec())));
                if found.len() > limits::FILES_PER_TASK {
                    return Err(io::Error::other(format!("it has over {} files", limits::FILES_PER_TASK)));
                }
            }
        }
        found.sort_by(|(a, ..), (b, ..)| a.path.split_str("/").cmp(b.path.split_str("/")));
        Ok(Survey(found))
    }

    /// Fails unless what it wrote is just what was surveyed. A lone file may be replaced meanwhile, as it is read whole.
    pub fn pack(
        &self,
        survey: &Survey,
        room: u64,
        is_unwanted: &AtomicBool,
        into: &mut impl Write,
    ) -> io::Result<()> {
        let size = |entry: &Entry| if let Kind::File { size } = entry.kind { size } else { 0 };
        let total = survey.0.iter().map(|(entry, ..)| size(entry)).fold(0, u64::saturating_add);
        if total > room {
            return Err(io::Error::other(format!(
                "its {} are more than the task may use of the disk",
                show_size(total)
            )));
        }
        let root = self.root()?;
        for (entry, inode, _) in &survey.0 {
            codec::write_frame(into, entry)?;
            let Kind::File { size } = entry.kind else { continue };
            let file = File::from(open(&root, as_path(&entry.path), OFlags::RDONLY | OFlags::NONBLOCK)?);
            let is_as_surveyed = || {
                let now = file.metadata()?;
                let found = (now.is_file(), now.ino(), now.len(), since_1970(now.mtime(), now.mtime_nsec()));
                if found == (true, *inode, size, entry.modified) { Ok(()) } else { Err(changed_meanwhile()) }
            };
            is_as_surveyed()?;
            for start in (0..size).step_by(PIECE_BYTES as usize) {
                let length = PIECE_BYTES.min(size - start);
                if is_unwanted.load(Ordering::Relaxed) || io::copy(&mut (&file).take(length), into)? < length
                {
                    return Err(changed_meanwhile());
                }
            }
            is_as_surveyed()?;
        }
        if survey.is_one_file() || self.survey()? == *survey { Ok(()) } else { Err(changed_meanwhile()) }
    }

    /// Replaces all that is in the folder. The task must have no processes yet.
    pub fn unpack(&self, mut from: impl BufRead) -> io::Result<()> {
        let root = self.root()?;
        for (entry, ..) in self.survey()?.0.iter().rev() {
            let (parent, name) = parent_and_name(&root, as_path(&entry.path))?;
            let flags = if entry.kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            rustix::fs::unlinkat(parent, name, flags)?;
        }
        for _ in 0..=limits::FILES_PER_TASK {
            if from.fill_buf()?.is_empty() {
                return Ok(());
            }
            let Entry { path, kind, mode, modified } = codec::read_frame(&mut from)?;
            let path = RelativePath::try_from(path).map_err(io::Error::other)?;
            match kind {
                Kind::Folder => self.make_folder(&root, path.as_path(), mode)?,
                Kind::Link(target) => {
                    let (parent, name) = parent_and_name(&root, path.as_path())?;
                    rustix::fs::symlinkat(as_path(&target), parent, name)?;
                }
                Kind::File { size } => {
                    let mut file = File::from(open(
                        &root,
                        path.as_path(),
                        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
                    )?);
                    if io::copy(&mut (&mut from).take(size), &mut file)? < size {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    file.set_permissions(Permissions::from_mode(mode & 0o777))?;
                    // Programs choose the newest of their checkpoints, and this machine's clock may be behind.
                    let time = SystemTime::UNIX_EPOCH.checked_add(modified).unwrap_or(SystemTime::UNIX_EPOCH);
                    file.set_modified(time.min(SystemTime::now()))?;
                    self.identity.give_open(&file)?;
                }
            }
        }
        Err(io::Error::other("it has too many files"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn folder_in(task: &Path) -> Folder {
        let path = RelativePath::tidy(b"deep/state").unwrap();
        Folder::make(File::open(task).unwrap().into(), path, Identity::Unchanged).unwrap().0
    }

    #[test]
    fn it_comes_back_whole_in_place_of_what_was_there() {
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (from, to) = (folder_in(first.path()), folder_in(second.path()));
        let [old, new] = [&first, &second].map(|task| task.path().join("deep/state"));
        fs::create_dir_all(old.join("a/empty")).unwrap();
        fs::write(old.join("a/weights"), vec![7; PIECE_BYTES as usize + 1]).unwrap();
        fs::write(old.join("a.txt"), "").unwrap();
        std::os::unix::fs::symlink("a/weights", old.join("latest")).unwrap();
        fs::write(new.join("stale"), "x").unwrap();

        let (survey, mut packed) = (from.survey().unwrap(), Vec::new());
        from.pack(&survey, u64::MAX, &false.into(), &mut packed).unwrap();
        to.unpack(&packed[..]).unwrap();
        let names =
            |survey: Survey| Vec::from_iter(survey.0.into_iter().map(|(entry, ..)| (entry.path, entry.kind)));
        assert!(names(to.survey().unwrap()) == names(survey.clone()));
        assert_eq!(fs::read(new.join("latest")).unwrap(), fs::read(old.join("a/weights")).unwrap());

        fs::write(old.join("a.txt"), "later").unwrap();
        assert!(from.pack(&survey, u64::MAX, &false.into(), &mut Vec::new()).is_err());
        assert!(from.pack(&from.survey().unwrap(), 100, &false.into(), &mut Vec::new()).is_err());
    }

    #[test]
    fn a_peers_checkpoint_writes_nothing_outside_the_folder() {
        let task = tempfile::tempdir().unwrap();
        let entry =
            |path: &str, kind| Entry { path: path.into(), kind, mode: 0o644, modified: Duration::ZERO };
        let file = |path| entry(path, Kind::File { size: 0 });
        for entries in [
            vec![file("../escaped")],
            vec![entry("up", Kind::Link("..".into())), file("up/escaped")],
            vec![entry("same", Kind::Link("../escaped".into())), file("same")],
        ] {
            let packed = Vec::from_iter(entries.iter().flat_map(|entry| codec::frame(entry).unwrap()));
            assert!(folder_in(task.path()).unpack(&packed[..]).is_err());
            assert!(!task.path().join("deep/escaped").exists());
        }
    }
}
