//! Finds what a task wrote outside its folder: in its stand-in for the user's home, and above it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use potluck_proto::{ABOVE_FOLDER, HOME_FOLDER, limits};
use walkdir::WalkDir;

use super::folder::Slot;
use super::stage::Staged;

/// Whatever programs keep there can be made again.
const CACHE: &str = ".cache";

pub struct Stray {
    pub found: PathBuf,
    /// Its path in the result.
    pub name: PathBuf,
    /// Why it does not come back, if it does not.
    pub stays: Option<&'static str>,
}

pub fn strays(slot: &Slot, staged: &Staged) -> Vec<Stray> {
    let mut found = Vec::new();
    let (mut name, mut inner) = (PathBuf::new(), &*staged.folder);
    for above in staged.folder.ancestors().skip(1).take_while(|above| slot.holds(above)) {
        name.push(ABOVE_FOLDER);
        let is_tasks = |path: &PathBuf| path != inner && !slot.is_furniture(path) && !staged.made_link(path);
        found.extend(entries(above).filter(is_tasks).map(|path| stray(path, &name, None)));
        inner = above;
    }
    for path in entries(&slot.home()).filter(|path| !path.ends_with(CACHE)) {
        let is_hidden = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
        let stays = (is_hidden && is_folder(&path))
            .then_some("it is a hidden folder, where programs keep their own state");
        found.push(stray(path, HOME_FOLDER.as_ref(), stays));
    }
    let (mut files, mut bytes) = (0, 0u64);
    found.retain_mut(|stray| {
        let walk =
            WalkDir::new(&stray.found).follow_root_links(false).into_iter().take(limits::OUTSIDE_FILES + 1);
        let Ok(all) = walk.map(|entry| entry?.metadata()).collect::<Result<Vec<_>, _>>() else {
            stray.stays.get_or_insert("it is locked, or nested too deeply");
            return true;
        };
        let size = all.iter().map(fs::Metadata::len).fold(bytes, u64::saturating_add);
        if files + all.len() > limits::OUTSIDE_FILES || size > limits::OUTSIDE_BYTES {
            stray.stays.get_or_insert("it holds too much to come back from outside the task's folder");
        } else if stray.stays.is_none() {
            (files, bytes) = (files + all.len(), size);
        }
        all.iter().any(|entry| !entry.is_dir())
    });
    found
}

fn stray(found: PathBuf, folder_name: &Path, stays: Option<&'static str>) -> Stray {
    Stray { name: folder_name.join(found.file_name().unwrap_or_default()), found, stays }
}

pub fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// A task may have put a link in a folder's place.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = is_folder(folder).then(|| fs::read_dir(folder).ok()).flatten();
    listing.into_iter().flatten().flatten().map(|entry| entry.path())
}
