//! A path that cannot leave the folder it is joined to, whoever sent it.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::limits;

/// One or more plain names joined by `/`. Decoding checks this too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "BString")]
pub struct RelativePath(BString);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a path inside the task's folder")]
pub struct PathError(pub BString);

impl RelativePath {
    /// Takes a path as people type it: `./a//b/` is `a/b`.
    pub fn tidy(path: &[u8]) -> Result<Self, PathError> {
        if path.starts_with(b"/") {
            return Err(PathError(path.into()));
        }
        let names = path.split_str("/").filter(|name| !matches!(*name, b"" | b"."));
        Self::try_from(BString::from(bstr::join("/", names))).map_err(|_| PathError(path.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl TryFrom<BString> for RelativePath {
    type Error = PathError;

    fn try_from(path: BString) -> Result<Self, PathError> {
        let plain = path.split_str("/").all(|name| !matches!(name, b"" | b"." | b".."));
        if plain && path.len() <= limits::PATH_BYTES && !path.contains(&0) {
            Ok(Self(path))
        } else {
            Err(PathError(path))
        }
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&crate::printable(&self.0.to_str_lossy()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_path_that_leaves_its_folder_does_not_decode() {
        for path in ["", "/etc/passwd", "../x", "a/../../x", "a//b", "./a", "a\0b"] {
            let bytes = codec::encode(&BString::from(path));
            assert!(codec::decode::<RelativePath>(&bytes).is_err(), "{path:?}");
        }
    }

    #[test]
    fn typed_paths_are_tidied() {
        assert_eq!(RelativePath::tidy(b"./a//b/").unwrap().as_bytes(), b"a/b");
        assert!(RelativePath::tidy(b".").is_err());
        assert!(RelativePath::tidy(b"/a").is_err());
    }
}
