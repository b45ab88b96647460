//! Absolute paths as bytes, and how a result names them: from its task's working folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::{BString, ByteSlice};

use crate::{ABOVE_FOLDER, RelativePath};

/// Leads the absolute path of something that a task looked for and did not find.
pub const MISSED_FOLDER: &str = "potluck-missed";

/// The system's software. A guest reads its host's, and a task in a shared project its submitter's.
pub const SYSTEM_SOFTWARE: &[&str] = &[
    "/bin",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/opt",
    "/sbin",
    "/usr",
    "/var/cache/fontconfig",
    "/var/lib/ghostscript",
    "/var/lib/texmf",
];

/// All that a guest reads of its host, and so what a plain task may name and still run anywhere.
pub fn system_paths() -> impl Iterator<Item = &'static str> {
    // `/etc/resolv.conf` is often a link into `/run`.
    SYSTEM_SOFTWARE.iter().copied().chain([
        "/etc",
        "/etc/resolv.conf",
        "/proc",
        "/run/current-system",
        "/sys",
    ])
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split_str("/").filter(|name| !name.is_empty())
}

/// Whether `path` is `folder`, or lies beneath it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder))
        .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Whether it lies in a folder that programs fill by the way, and that nobody misses.
pub fn is_cache(path: &[u8]) -> bool {
    const CACHES: [&str; 6] =
        ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".cache", ".ipynb_checkpoints"];
    names(path).any(|name| CACHES.iter().any(|cache| cache.as_bytes() == name))
}

pub fn join(folder: &[u8], name: &[u8]) -> BString {
    [folder.strip_suffix(b"/").unwrap_or(folder), b"/", name].concat().into()
}

/// The folder, which is empty for the root, and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if bytes.is_empty() { b"/" } else { bytes }))
}

pub fn as_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The path and each folder above it, up to the root, which is empty.
pub fn upwards(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0))
}

/// The name that a result gives to the absolute `path`.
pub fn result_path(folder: &[u8], path: &[u8]) -> Option<RelativePath> {
    let mut shared = names(folder).zip(names(path)).take_while(|(a, b)| a == b).count();
    // The folder itself has a name only from above, and so has a file that is called like a climb.
    if names(path).nth(shared).is_none_or(|next| next == ABOVE_FOLDER.as_bytes()) {
        shared = shared.checked_sub(1)?;
    }
    let climbs = names(folder).skip(shared).map(|_| ABOVE_FOLDER.as_bytes());
    RelativePath::try_from(BString::from(bstr::join("/", climbs.chain(names(path).skip(shared))))).ok()
}

/// The reverse of [`result_path`]. Nothing if it climbs above the root.
pub fn absolute_path(folder: &[u8], path: &RelativePath) -> Option<BString> {
    let (mut whole, mut rest) = (Vec::from_iter(names(folder)), names(path.as_bytes()).peekable());
    while rest.next_if(|name| *name == ABOVE_FOLDER.as_bytes()).is_some() {
        whole.pop()?;
    }
    Some(whole.into_iter().chain(rest).flat_map(|name| [b"/", name]).flatten().copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_names_any_path_and_the_name_reads_back() {
        for (path, name) in [
            ("/a/b/c", "c"),
            ("/a/b", "potluck-above/b"),
            ("/a/b/potluck-above", "potluck-above/b/potluck-above"),
            ("/a/x", "potluck-above/x"),
            ("/y/b", "potluck-above/potluck-above/y/b"),
        ] {
            let named = result_path(b"/a/b", path.as_bytes()).unwrap();
            assert_eq!(
                (named.to_string(), absolute_path(b"/a/b", &named).unwrap()),
                (name.into(), path.into())
            );
        }
        assert_eq!(absolute_path(b"/", &RelativePath::tidy(b"potluck-above/x").unwrap()), None);
        assert!(is_within(b"/a/b", b"/a") && is_within(b"/a", b"/") && !is_within(b"/ab", b"/a"));
    }
}
