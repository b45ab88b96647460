//! A folder that files are written under, each whole or not at all, and never through a link that
//! leads out of it unless the user named that link.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use potluck_proto::{OutputFile, RelativePath};
use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use crate::connection::{Connection, WHOLE};
use crate::error::{Error, Result};

pub struct Destination {
    folder: PathBuf,
    named_links: Vec<RelativePath>,
}

/// A file that nobody sees until it is put in place.
pub struct Staged {
    file: File,
    /// Only on a file system that has no unnamed files, such as NFS. A killed process leaves it behind.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Destination {
    pub fn new(folder: PathBuf, named_links: Vec<RelativePath>) -> Self {
        Self { folder, named_links }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Checks each link on the way to `path`, itself included.
    fn check_links(&self, path: &Path) -> io::Result<()> {
        let (mut reached, mut allowed) = (PathBuf::new(), self.folder.clone());
        for name in path {
            reached.push(name);
            let full = self.folder.join(&reached);
            if self.named_links.iter().any(|link| link.as_path() == reached) {
                allowed = full;
            } else if full.is_symlink() && !full.canonicalize()?.starts_with(allowed.canonicalize()?) {
                return Err(io::Error::other(format!(
                    "{} is a link that leads out of the folder",
                    reached.display()
                )));
            }
        }
        Ok(())
    }

    fn make_parent(&self, path: &RelativePath) -> io::Result<PathBuf> {
        let parent = path.as_path().parent().unwrap_or(Path::new(""));
        self.check_links(parent)?;
        let parent = self.folder.join(parent);
        if !parent.is_dir() {
            fs::create_dir_all(&parent)?;
        }
        Ok(parent)
    }

    pub fn stage(&self, path: &RelativePath, executable: bool) -> io::Result<Staged> {
        let (mode, parent) = (if executable { 0o777 } else { 0o666 }, self.make_parent(path)?);
        let unnamed = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(&parent, unnamed, Mode::from(mode)) {
            Ok(file) => (file.into(), None),
            Err(_) => {
                let named = hidden().permissions(Permissions::from_mode(mode)).tempfile_in(parent);
                // Its own text would name the hidden file.
                let (file, name) = named.map_err(|error| io::Error::from(error.kind()))?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Staged { file, name, target: self.folder.join(path) })
    }

    pub fn download(&self, connection: &Connection, file: &OutputFile) -> Result<Staged> {
        let mut staged = self.stage(&file.path, file.executable).map_err(Error::Local)?;
        connection.download(&file.content, WHOLE, staged.file())?;
        staged.start_sync();
        Ok(staged)
    }

    /// Makes the names of these files outlast a power cut.
    pub fn sync_names<'a>(&self, paths: impl IntoIterator<Item = &'a RelativePath>) -> io::Result<()> {
        let folders: BTreeSet<_> =
            paths.into_iter().flat_map(|path| path.as_path().ancestors().skip(1)).collect();
        folders.into_iter().try_for_each(|folder| File::open(self.folder.join(folder))?.sync_all())
    }

    pub fn open_to_append(&self, path: &RelativePath) -> io::Result<File> {
        self.make_parent(path)?;
        self.check_links(path.as_path())?;
        File::options().read(true).append(true).create(true).open(self.folder.join(path))
    }
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".potluck-");
    builder
}

impl Staged {
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Starts the writing to disk, so that many files share the wait for it.
    fn start_sync(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    fn link(&self, name: &Path) -> io::Result<()> {
        let open = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Syncs it, and gives it the target's name if that is free.
    fn take_free_name(&mut self) -> io::Result<bool> {
        self.file.sync_data()?;
        let taken = match self.name.take() {
            None => self.link(&self.target),
            Some(name) => name.persist_noclobber(&self.target).map_err(|failure| {
                self.name = Some(failure.path);
                failure.error
            }),
        };
        match taken {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            taken => taken.map(|()| true),
        }
    }

    /// A file that was private stays so.
    pub fn replace(mut self) -> io::Result<()> {
        if self.take_free_name()? {
            return Ok(());
        }
        if let Some(old) = fs::symlink_metadata(&self.target).ok().filter(fs::Metadata::is_file) {
            let (old, new) = (old.permissions().mode(), self.file.metadata()?.permissions().mode());
            let run_bits = if new & 0o100 == 0 { 0 } else { (old & 0o444) >> 2 };
            self.file.set_permissions(Permissions::from_mode(old & 0o666 | run_bits))?;
        }
        let name = match self.name.take() {
            Some(name) => name,
            None => {
                hidden().make_in(self.target.with_file_name("."), |name| self.link(name))?.into_temp_path()
            }
        };
        name.persist(self.target).map_err(|failure| failure.error)
    }

    /// Returns false if something else has the name. The same content under that name is as good as done.
    pub fn add(mut self) -> io::Result<bool> {
        if self.take_free_name()? {
            return Ok(true);
        }
        let hash = |file: File| io::Result::Ok(blake3::Hasher::new().update_reader(file)?.finalize());
        self.file.rewind()?;
        Ok(self.target.is_file() && hash(File::open(&self.target)?)? == hash(self.file)?)
    }
}
