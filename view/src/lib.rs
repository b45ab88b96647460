//! A shared project, on a host. A [`View`] fetches one job's listings and chunks as they are needed, and a
//! [`Mount`] shows it to one launcher as a read-only file system. Nothing that a buyer sends is trusted.

mod ahead;
mod cache;
mod chunks;
mod files;
mod lender;
mod mount;
mod tree;
mod trial;
mod upstream;
mod view;

pub use cache::ChunkCache;
pub use lender::Lender;
pub use mount::{Mount, Owner};
pub use trial::empty_view;
pub use upstream::{Fault, Patience, Upstream};
pub use view::{View, ViewSetup};
