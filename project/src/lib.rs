//! A shared project, on the submitter's machine. A [`Scope`] says what is shared, a [`Snapshot`] holds the
//! project as it was at a submission, and a [`Source`] answers hosts from the two.

mod disk;
mod reader;
mod scope;
mod sight;
mod snapshot;
mod source;
mod system;
mod taking;

pub use reader::Reader;
pub use scope::{Scope, ScopeError, Withheld, Zone};
pub use sight::{IGNORE_FILE, Sight, Sights};
pub use snapshot::{Inherited, Sharing, Snapshot};
pub use source::{Served, Source};
pub use system::system_folders;
pub use taking::{Packs, SnapshotError, take_snapshot};
