//! Tells quickly whether a call has changed the project. Its interpreter lives on, so no link is followed and no
//! file is read.

use std::os::fd::OwnedFd;

use potluck_proto::message::view::ViewTerms;
use potluck_proto::place::{is_cache, join};
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, fgetxattr, fstat, openat2};
use rustix::io::Errno;

/// `upper` and `view` are the roots of the two layers. In doubt, it says that there are changes.
pub fn are_in_project(upper: &OwnedFd, view: &OwnedFd, terms: &ViewTerms) -> bool {
    let mut open = terms.project.clone();
    while let Some(folder) = open.pop() {
        // The overlay also copies the folders that only lead to a cache or to software.
        let written = match open_folder(upper, &folder) {
            Ok(written) if is_as_in_view(&written, view, &folder) => written,
            Err(Errno::NOENT) => continue,
            _ => return true,
        };
        let Ok(entries) = Dir::new(written) else { return true };
        for entry in entries {
            let Ok(entry) = entry else { return true };
            let name = entry.file_name().to_bytes();
            let path = join(&folder, name);
            if !matches!(name, b"." | b"..") && !is_cache(name) && !terms.software.contains(&path) {
                open.push(path);
            }
        }
    }
    false
}

fn is_as_in_view(written: &OwnedFd, view: &OwnedFd, path: &[u8]) -> bool {
    let mode = |folder: &OwnedFd| fstat(folder).map(|stat| stat.st_mode);
    fgetxattr(written, "user.overlay.opaque", &mut [0u8; 1]).is_err()
        && open_folder(view, path).is_ok_and(|before| mode(&before) == mode(written))
}

fn open_folder(root: &OwnedFd, path: &[u8]) -> Result<OwnedFd, Errno> {
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    openat2(root, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), within)
}
