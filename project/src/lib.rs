//! A shared project, on the submitter's machine. A [`Scope`] says what is shared, a [`Snapshot`] holds the
//! project as it was at a submission, and a [`Source`] answers hosts from the two. [`Rules`] say what their
//! tasks may change.

mod code;
mod disk;
mod overview;
mod reader;
mod rules;
mod scope;
mod seen;
mod sight;
mod snapshot;
mod source;
mod system;
mod taking;

pub use overview::{Overview, visit_folders};
pub use reader::Reader;
pub use rules::{Effect, Hold, Naming, Rules, Ruling};
pub use scope::{Scope, ScopeError, Withheld, Zone, shown};
pub use seen::Seen;
pub use sight::{IGNORE_FILE, Sight, Sights};
pub use snapshot::{Inherited, Sharing, Snapshot};
pub use source::{Mirror, OUTDATED, Served, Source};
pub use system::system_folders;
pub use taking::{Packs, SnapshotError, take_snapshot};
