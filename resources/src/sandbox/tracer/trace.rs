//! The paths that one task has used. Each is resolved as the kernel is about to, since the task may make links and
//! remove them again.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use bstr::{BString, ByteSlice};
use potluck_proto::limits;
use potluck_proto::place::{is_within, join, split, upwards};
use potluck_proto::reads::{Access, Reads, Surroundings};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::calls::Intent;

/// As in the kernel.
const LINKS_FOLLOWED: u32 = 40;
/// What these hold is the machine's, as its name and its clock are.
const NO_FILES: [&[u8]; 3] = [b"/dev", b"/proc", b"/sys"];

/// Paths are as the task knows them.
pub struct Setting {
    pub surroundings: Surroundings,
    /// The launcher's folder, which holds nothing from outside but a plain task's folder.
    pub slot: BString,
    pub task_folder: Option<BString>,
    pub has_network: bool,
}

pub struct Trace {
    pub setting: Setting,
    began: i64,
    paths: HashMap<BString, Access>,
    name_bytes: usize,
    untraced: Option<String>,
}

/// Where a caller's paths start.
pub struct Place {
    pub root: OwnedFd,
    /// Its working folder, if it could be told.
    pub folder: Option<BString>,
}

#[derive(PartialEq)]
enum Found {
    Nothing,
    Folder,
    Link(BString),
    File { is_writable: bool },
    Other,
}

fn open(root: &OwnedFd, path: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let (flags, path) =
        (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, if path.is_empty() { b"/" } else { path });
    rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
}

fn look(root: &OwnedFd, path: &[u8]) -> rustix::io::Result<Found> {
    let file = match open(root, path, OFlags::PATH) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NAMETOOLONG) => return Ok(Found::Nothing),
        opened => opened?,
    };
    let mode = rustix::fs::fstat(&file)?.st_mode;
    Ok(match FileType::from_raw_mode(mode) {
        FileType::Directory => Found::Folder,
        FileType::Symlink => Found::Link(rustix::fs::readlinkat(&file, c"", Vec::new())?.into_bytes().into()),
        FileType::RegularFile => Found::File { is_writable: mode & 0o200 != 0 },
        _ => Found::Other,
    })
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

impl Trace {
    pub fn new(setting: Setting, began: i64) -> Self {
        Self { setting, began, paths: HashMap::new(), name_bytes: 0, untraced: None }
    }

    /// `what` is a clause about the task.
    pub fn give_up(&mut self, what: &str) {
        self.untraced.get_or_insert_with(|| what.into());
    }

    pub fn is_given_up(&self) -> bool {
        self.untraced.is_some()
    }

    /// `path` is absolute.
    pub fn note(&mut self, place: &Place, path: &[u8], follows: bool, intent: Intent) {
        let follows = follows || path.ends_with(b"/") || path.ends_with(b"/.");
        let mut next = Some(BString::from(path));
        // The kernel itself opens a script's interpreter, and a program's loader.
        for _ in 0..LINKS_FOLLOWED {
            let Some(path) = next.take() else { return };
            match self.resolve(&place.root, &path, follows) {
                Ok(Some((real, found))) => {
                    if intent == Intent::Run && matches!(found, Found::File { .. }) {
                        next = interpreter(place, &real);
                    }
                    self.note_end(real, &found, intent);
                }
                Ok(None) => {}
                Err(cause) => self.give_up(&format!("used a path that could not be followed ({cause})")),
            }
        }
    }

    /// Notes the links and folders that decide where the path leads. Nothing if it leads nowhere of interest.
    fn resolve(
        &mut self,
        root: &OwnedFd,
        path: &[u8],
        follows: bool,
    ) -> rustix::io::Result<Option<(BString, Found)>> {
        let (mut at, mut rest) = (BString::default(), VecDeque::from_iter(names(path).map(BString::from)));
        let folder =
            rest.iter().take(rest.len().saturating_sub(1)).fold(at.clone(), |at, name| join(&at, name));
        // Most paths have no link before their last name.
        if rest.iter().all(|name| name != "..")
            && !NO_FILES.iter().any(|top| is_within(&folder, top))
            && look(root, &folder) == Ok(Found::Folder)
        {
            (at, rest) = (folder, rest.pop_back().into_iter().collect());
        }
        let mut links = 0;
        while let Some(name) = rest.pop_front() {
            if name == ".." {
                self.add(&at, Access::FOUND | Access::PROBED);
                at = split(&at).0.into();
                continue;
            }
            let next = join(&at, &name);
            if NO_FILES.contains(&&next[..]) {
                let leads_back = |name: &BString| matches!(&name[..], b"cwd" | b"root" | b"fd");
                if rest
                    .iter()
                    .position(leads_back)
                    .is_some_and(|at| at + usize::from(rest[at] == "fd") + 1 < rest.len())
                    || rest.iter().any(|name| name == "..")
                {
                    self.give_up("reached files through /proc or /dev");
                }
                return Ok(None);
            }
            let found = look(root, &next)?;
            if found == Found::Folder && !rest.is_empty() {
                at = next;
                continue;
            }
            self.add(&at, Access::FOUND | Access::PROBED);
            match found {
                Found::Link(target) if (follows || !rest.is_empty()) && links < LINKS_FOLLOWED => {
                    links += 1;
                    self.add(&next, Access::FOUND | Access::PROBED);
                    if target.starts_with(b"/") {
                        at.clear();
                    }
                    names(&target).rev().for_each(|name| rest.push_front(name.into()));
                }
                _ if rest.is_empty() => return Ok(Some((next, found))),
                _ => {
                    self.note_end(next, &found, Intent::Probe);
                    return Ok(None);
                }
            }
        }
        Ok(Some((at, Found::Folder)))
    }

    fn note_end(&mut self, path: BString, found: &Found, intent: Intent) {
        let is_own = self.paths.get(&path).is_some_and(|access| access.has_any(Access::WRITTEN));
        let access = match (intent, found) {
            (Intent::List, _) => Access::LISTED,
            _ if is_own => return,
            (Intent::Move, Found::Folder) => {
                // An overlay refuses, and the program then copies what is in it.
                if self.setting.surroundings != Surroundings::View {
                    self.give_up("renamed a folder");
                }
                Access::PROBED
            }
            (Intent::Create, Found::Nothing) => Access::PROBED | Access::WRITTEN,
            (Intent::Probe | Intent::Create, _) => Access::PROBED,
            (Intent::Measure, _) => Access::MEASURED,
            (Intent::Replace, Found::Nothing | Found::File { is_writable: true }) => Access::WRITTEN,
            (Intent::Append, Found::Nothing | Found::File { is_writable: true }) => Access::APPENDED,
            (Intent::Read | Intent::Run | Intent::Move | Intent::Replace | Intent::Append, _) => Access::READ,
        };
        self.add(&path, if *found == Found::Nothing { access } else { access | Access::FOUND });
    }

    fn add(&mut self, path: &[u8], access: Access) {
        match self.paths.get_mut(path.as_bstr()) {
            Some(known) if known.has_any(Access::FOUND) => *known = *known | access,
            Some(known) => *known = *known | access.without(Access::FOUND),
            None if self.name_bytes > limits::NOTED_READ_BYTES => self.give_up("used too many files"),
            None => {
                self.name_bytes += path.len() + size_of::<u32>();
                self.paths.insert(path.into(), access);
            }
        }
    }

    /// Whether the path is one that only this task can have made.
    pub fn is_private(&self, path: &[u8]) -> bool {
        is_within(path, &self.setting.slot)
            || upwards(path)
                .any(|above| self.paths.get(above.as_bstr()).is_some_and(|it| !it.has_any(Access::FOUND)))
    }

    pub fn finish(self) -> Reads {
        let Setting { surroundings, slot, task_folder, .. } = &self.setting;
        let named = |(path, access): (BString, Access)| match task_folder {
            Some(folder) if is_within(&path, folder) => {
                Some(([b".", &path[folder.len()..]].concat().into(), access))
            }
            _ if *surroundings == Surroundings::Host || is_within(&path, slot) || is_within(slot, &path) => {
                None
            }
            _ => Some((path, access)),
        };
        let mut paths =
            Vec::from_iter(self.paths.into_iter().filter(|_| self.untraced.is_none()).filter_map(named));
        paths.sort_unstable_by(|a: &(BString, _), b| a.0.cmp(&b.0));
        Reads { surroundings: *surroundings, began: self.began, paths, untraced: self.untraced }
    }
}

/// The absolute path that a script's `#!` line names, or a 64-bit program's `PT_INTERP` segment.
fn interpreter(place: &Place, program: &[u8]) -> Option<BString> {
    const INTERPRETER_SEGMENT: u64 = 3;
    let file = File::from(open(&place.root, program, OFlags::RDONLY | OFlags::NONBLOCK).ok()?);
    let mut head = Vec::new();
    (&file).take(limits::PATH_BYTES as u64).read_to_end(&mut head).ok()?;
    let number = |at: u64, bytes: usize| {
        let digits = head.get(usize::try_from(at).ok()?..)?.get(..bytes)?;
        Some(digits.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    };
    let name = if let Some(line) = head.strip_prefix(b"#!") {
        line.trim_ascii_start().split(|byte| b" \t\n\0".contains(byte)).next()?.to_vec()
    } else if head.starts_with(b"\x7fELF\x02\x01") {
        let (table, entry_bytes, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        let mut segments = (0..entries).map(|index| table.saturating_add(index * entry_bytes));
        let segment = segments.find(|at| number(*at, 4) == Some(INTERPRETER_SEGMENT))?;
        let mut name = vec![0; number(segment + 32, 8)?.min(limits::PATH_BYTES as u64) as usize];
        file.read_exact_at(&mut name, number(segment + 8, 8)?).ok()?;
        name.split_str("\0").next()?.to_vec()
    } else {
        return None;
    };
    Some(if name.starts_with(b"/") { name.into() } else { join(place.folder.as_ref()?, &name) })
}
