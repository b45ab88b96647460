//! A file that nobody sees until it is whole, on disk, and given its name.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use potluck_proto::Attributes;
use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

use super::attributes;

pub struct Staged {
    file: File,
    /// Only on a file system that has no unnamed files, such as NFS. A killed process leaves it behind.
    name: Option<TempPath>,
    target: PathBuf,
    attributes: Attributes,
}

impl Staged {
    /// An empty file in the folder of `target`.
    pub fn new(target: &Path, executable: bool) -> io::Result<Self> {
        let (mode, parent) = (if executable { 0o777 } else { 0o666 }, target.with_file_name("."));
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
        Ok(Self { file, name, target: target.into(), attributes: Attributes::default() })
    }

    /// What it will have once it is in place.
    pub fn with(self, attributes: Attributes) -> io::Result<Self> {
        // A file with a name could be opened while it is being written.
        if let Some(mode) = attributes::mode(attributes).filter(|_| self.name.is_some()) {
            self.file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(Self { attributes, ..self })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Gives it the target's name, and returns the file as it then is. `old` is what has the name now. With
    /// none, a name that is taken is an error of the kind `AlreadyExists`.
    pub fn put_in_place(mut self, old: Option<&Metadata>) -> io::Result<Metadata> {
        old.map_or(Ok(()), |old| self.take_after(old))?;
        self.set_attributes(&self.file)?;
        match (self.name.take(), old) {
            (None, None) => self.link(&self.target)?,
            (Some(name), None) => name.persist_noclobber(&self.target).map_err(|failure| failure.error)?,
            (Some(name), Some(_)) => name.persist(&self.target).map_err(|failure| failure.error)?,
            (None, Some(_)) => {
                let name = hidden().make_in(self.target.with_file_name("."), |name| self.link(name))?;
                name.persist(&self.target).map_err(|failure| failure.error)?;
            }
        }
        self.file.metadata()
    }

    fn set_attributes(&self, file: &File) -> io::Result<()> {
        if let Some(mode) = attributes::mode(self.attributes)
            && !attributes::has_mode(&file.metadata()?, self.attributes)
        {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        // Only its owner may date a file, and another's that was written into has the time of that write.
        let _ = attributes::times(self.attributes).map(|times| rustix::fs::futimens(file, &times));
        Ok(())
    }

    /// A file that was private stays so, and stays its owner's if this user may see to that.
    pub fn take_after(&self, old: &Metadata) -> io::Result<()> {
        let new = self.file.metadata()?;
        if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
            let _ = fchown(&self.file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&self.file, None, Some(old.gid())));
        }
        let run_bits = if new.mode() & 0o100 == 0 { 0 } else { (old.mode() & 0o444) >> 2 };
        self.file.set_permissions(Permissions::from_mode(old.mode() & 0o666 | run_bits))
    }

    /// Writes its content into the target's own file, as `>` does, so that all of that file's names show it.
    pub fn overwrite(mut self) -> io::Result<Metadata> {
        let (mut target, size) =
            (File::options().write(true).open(&self.target)?, self.file.metadata()?.len());
        // A full disk must show before the old content is touched.
        match rustix::fs::fallocate(&target, FallocateFlags::KEEP_SIZE, 0, size) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT)) => return Err(full.into()),
            _ => self.file.rewind()?,
        }
        io::copy(&mut self.file, &mut target)?;
        target.set_len(size)?;
        self.set_attributes(&target)?;
        target.sync_data()?;
        target.metadata()
    }

    fn link(&self, name: &Path) -> io::Result<()> {
        let open = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

pub fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".potluck-");
    builder
}

/// What is at `path`, without following a link.
pub fn look_at(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
