//! A folder that files are written under, never through a link that leads out of it unless the user named
//! that link.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use potluck_proto::{OutputFile, RelativePath, printable};
use rustix::io::Errno;

use super::staged::{Staged, look_at};
use super::sync;
use crate::connection::{Connection, WHOLE};
use crate::error::{Error, Result};

/// As in Linux.
const LINKS_FOLLOWED: usize = 40;

pub struct Destination {
    folder: PathBuf,
    named_links: Vec<RelativePath>,
    /// The folders that have been checked and made, each with the one that links in it must stay under.
    ready: HashMap<PathBuf, PathBuf>,
    /// The folders that may have gained names.
    changed: BTreeSet<PathBuf>,
}

impl Destination {
    /// It remembers what it has checked, so it should not be kept for long.
    pub fn new(folder: PathBuf, named_links: Vec<RelativePath>) -> Self {
        Self { folder, named_links, ready: HashMap::new(), changed: BTreeSet::new() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where `path` leads, as it would for `>`. The folders on the way are made.
    pub fn resolve(&mut self, path: &Path) -> io::Result<PathBuf> {
        let allowed = self.make_folder(path.parent().unwrap_or(Path::new("")))?;
        let full = self.folder.join(path);
        if !full.is_symlink() {
            return Ok(full);
        }
        let target = follow(full)?;
        if !self.is_named(path) && !target.starts_with(allowed.canonicalize()?) && !is_null_device(&target) {
            return Err(leads_out(path));
        }
        self.changed.extend(target.parent().map(Path::to_owned));
        Ok(target)
    }

    /// The place of `path` itself, even if a link is there. The folders on the way are made.
    pub fn make_way_to(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.make_folder(path.parent().unwrap_or(Path::new(""))).map(|_| self.folder.join(path))
    }

    /// Whether a folder on the way to `path` is a link.
    pub fn lies_behind_link(&self, path: &Path) -> bool {
        let mut folders = path.ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        folders.any(|folder| self.folder.join(folder).is_symlink())
    }

    fn is_named(&self, link: &Path) -> bool {
        self.named_links.iter().any(|named| named.as_path() == link)
    }

    /// Returns the folder that links in it must stay under.
    pub fn make_folder(&mut self, path: &Path) -> io::Result<PathBuf> {
        if let Some(allowed) = self.ready.get(path) {
            return Ok(allowed.clone());
        }
        let full = self.folder.join(path);
        let allowed = match path.parent() {
            // Making it again would hide the files from a user who has renamed it.
            None if !full.try_exists()? => {
                let text = "its folder has been removed or renamed; put it back, or make it again";
                return Err(io::Error::new(ErrorKind::NotFound, text));
            }
            None => full.clone(),
            Some(parent) => {
                let allowed = self.make_folder(parent)?;
                match look_at(&full)? {
                    None => fs::create_dir_all(&full).map(|()| allowed)?,
                    Some(_) if self.is_named(path) => full.clone(),
                    Some(found)
                        if found.is_symlink()
                            && !full.canonicalize()?.starts_with(allowed.canonicalize()?) =>
                    {
                        return Err(leads_out(path));
                    }
                    Some(_) => allowed,
                }
            }
        };
        self.changed.insert(full);
        self.ready.insert(path.into(), allowed.clone());
        Ok(allowed)
    }

    /// Makes the names that were given so far outlast a power cut.
    pub fn sync_names(&self) -> io::Result<()> {
        sync::paths(&self.changed)
    }
}

pub fn download(connection: &Connection, file: &OutputFile, target: &Path) -> Result<Staged> {
    let staged = Staged::new(target, file.executable).and_then(|staged| staged.with(file.attributes()));
    let staged = staged.map_err(Error::Local)?;
    connection.download(&file.content, WHOLE, &mut staged.file())?;
    Ok(staged)
}

/// The end of a chain of links, which need not exist.
fn follow(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..LINKS_FOLLOWED {
        path = path.with_file_name(path.read_link()?);
        if !path.is_symlink() {
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
            return Ok(folder.canonicalize()?.join(name));
        }
    }
    Err(Errno::LOOP.into())
}

fn leads_out(link: &Path) -> io::Error {
    io::Error::other(format!("{} is a link that leads out of the folder", printable(&link.to_string_lossy())))
}

/// What is written there has arrived.
pub fn is_null_device(target: &Path) -> bool {
    target == Path::new("/dev/null")
}

/// Refuses what is no plain file. A pipe could block for ever, and could not take its content just once.
pub fn check_plain(found: &Metadata) -> io::Result<()> {
    let kind = match found.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => return Err(Errno::ISDIR.into()),
        kind if kind.is_fifo() => "a named pipe",
        kind if kind.is_socket() => "a socket",
        kind if kind.is_symlink() => "a link",
        _ => "a device",
    };
    Err(io::Error::other(format!("it is {kind}, and only plain files are written")))
}

/// Differs once anything has been done to the file. Unlike its other times, no program can set the change
/// time back. The device is left out, as its number may differ after a restart.
pub fn stamp(file: &Metadata) -> impl Eq + serde::Serialize + use<> {
    (file.ino(), file.size(), file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec())
}
