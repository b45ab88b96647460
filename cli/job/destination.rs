//! A folder that files are written under, each whole or not at all, and never through a link that
//! leads out of it unless the user named that link.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use potluck_proto::RelativePath;
use tempfile::NamedTempFile;

pub struct Destination {
    folder: PathBuf,
    named_links: Vec<RelativePath>,
}

/// A file that nobody sees until it is put in place.
pub struct Staged {
    file: NamedTempFile,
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
        let mode = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
        let file = tempfile::Builder::new()
            .prefix(".potluck-")
            .permissions(mode)
            .tempfile_in(self.make_parent(path)?)?;
        Ok(Staged { file, target: self.folder.join(path) })
    }

    pub fn open_to_append(&self, path: &RelativePath) -> io::Result<File> {
        self.make_parent(path)?;
        self.check_links(path.as_path())?;
        File::options().read(true).append(true).create(true).open(self.folder.join(path))
    }
}

impl Staged {
    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    /// A file that was private stays so.
    pub fn replace(self) -> io::Result<()> {
        if let Some(old) = fs::symlink_metadata(&self.target).ok().filter(fs::Metadata::is_file) {
            let (old, new) = (old.permissions().mode(), self.file.as_file().metadata()?.permissions().mode());
            let run_bits = if new & 0o100 == 0 { 0 } else { (old & 0o444) >> 2 };
            self.file.as_file().set_permissions(Permissions::from_mode(old & 0o666 | run_bits))?;
        }
        self.file.persist(self.target).map(drop).map_err(|failure| failure.error)
    }

    /// Returns false if something else has the name. The same content under that name is as good as done.
    pub fn add(self) -> io::Result<bool> {
        let hash =
            |path: &Path| io::Result::Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
        match self.file.persist_noclobber(&self.target) {
            Ok(_) => Ok(true),
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            Err(failure) => Ok(self.target.is_file() && hash(&self.target)? == hash(failure.file.path())?),
        }
    }
}
