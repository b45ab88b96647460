//! A node's SQLite database, and the journal through which the engine's changes reach it.
//!
//! [`Store`] is the open database. Each of the other types reads or writes one kind of thing in it.

mod accounts;
mod attempts;
mod cache_notes;
mod clients;
mod clock;
mod columns;
mod commit;
mod database;
mod disk;
mod drawing;
mod forms;
mod gaps;
mod guests;
mod inheritance;
mod jobs;
mod journal;
mod links;
mod loader;
mod open;
mod parts;
mod passing;
mod project_inheritance;
mod projects;
mod results;
mod retention;
mod reuse;
mod stamps;

pub use accounts::AccountTable;
pub use attempts::AttemptTable;
pub use cache_notes::CacheNoteTable;
pub use clients::ClientTable;
pub use clock::{Clock, timestamp};
pub use database::{DATABASE_FILE, Fact, Store};
pub use disk::free_space;
pub use forms::Stored;
pub use gaps::GapTable;
pub use guests::GuestTable;
pub use jobs::{JobTable, Proposal, ProposedTasks};
pub use journal::Journal;
pub use loader::Loader;
pub use open::{Durability, check as check_database};
pub use parts::PartTable;
pub use passing::release_passing;
pub use projects::{ChunkRead, ProjectTable};
pub use results::ResultTable;
pub use retention::Retention;
pub use stamps::StampTable;
