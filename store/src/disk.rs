//! How much room a disk has left.

use std::path::Path;

use potluck_proto::limits;

/// What this user may still write on the disk that holds `path`. Nothing if the file system keeps no count.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
    let has_inodes = disk.f_files == 0 || disk.f_ffree >= limits::FULL_DISK_FILES;
    (disk.f_blocks > 0).then(|| if has_inodes { blocks.saturating_mul(disk.f_frsize) } else { 0 })
}
