//! Whose rights a project is read with. The node opens the files, so for another Unix user's job it must
//! refuse what that user could not open.

use potluck_proto::place::as_path;
use rustix::fs::Statx;
use serde::{Deserialize, Serialize};

const READ: u16 = 4;
const ENTER: u16 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reader {
    /// The node's own user.
    Owner,
    User {
        id: u32,
        groups: Vec<u32>,
    },
    /// Any user at all.
    Everyone,
}

impl Reader {
    /// Whether it may read the file, or list and enter the folder.
    pub(crate) fn may_read(&self, path: &[u8], stat: &Statx) -> bool {
        self.may(path, stat, if crate::disk::is_folder(stat) { READ | ENTER } else { READ })
    }

    pub(crate) fn may_enter(&self, path: &[u8], stat: &Statx) -> bool {
        self.may(path, stat, ENTER)
    }

    fn may(&self, path: &[u8], stat: &Statx, access: u16) -> bool {
        let allows = |shift: u16| stat.stx_mode >> shift & access == access;
        match self {
            Self::Owner => true,
            Self::Everyone => allows(0),
            Self::User { id, .. } if *id == stat.stx_uid => allows(6),
            // With an access list, the mode no longer says who is refused.
            Self::User { .. } if has_access_list(path) => false,
            Self::User { groups, .. } if groups.contains(&stat.stx_gid) => allows(3),
            Self::User { .. } => allows(0),
        }
    }
}

fn has_access_list(path: &[u8]) -> bool {
    rustix::fs::lgetxattr(as_path(path), "system.posix_acl_access", &mut [0u8; 0][..]).is_ok()
}
