//! What a task asked of the file system, as its host noted it. These types are their own frozen form.

use std::ops::BitOr;

use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reads {
    pub surroundings: Surroundings,
    /// When the task began, by the clock of its host's files, in nanoseconds since 1970.
    pub began: i64,
    /// Sorted. None passes through a link. One in a plain task's own folder begins with `.`, and any other is absolute.
    pub paths: Vec<(BString, Access)>,
    /// Something that it did which no path accounts for, as a clause.
    pub untraced: Option<String>,
}

/// What a task's absolute paths mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Surroundings {
    /// The view of its shared project.
    View,
    /// The real files of the machine that it was submitted on.
    Home,
    /// Another machine's own programs. They are left out.
    Host,
}

/// All that a task did with one path, before it had put something of its own there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access(u8);

impl Access {
    /// Something was there when it first looked.
    pub const FOUND: Self = Self(1);
    /// It asked what kind of thing is there.
    pub const PROBED: Self = Self(2);
    /// It asked for the size and the times.
    pub const MEASURED: Self = Self(4);
    pub const READ: Self = Self(8);
    pub const LISTED: Self = Self(16);
    /// It made the path, or replaced all its content.
    pub const WRITTEN: Self = Self(32);
    pub const APPENDED: Self = Self(64);

    pub fn has_any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
