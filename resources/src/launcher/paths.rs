//! Paths as they travel between the node and a launcher, and as they show in errors.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::BString;

/// Puts what failed, and on which path, in front of an error.
pub fn cannot<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| {
        let path = potluck_proto::printable(&path.to_string_lossy());
        io::Error::new(error.kind(), format!("cannot {action} {path}: {error}"))
    }
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn bytes(path: impl AsRef<Path>) -> BString {
    path.as_ref().as_os_str().as_bytes().into()
}
