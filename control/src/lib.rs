//! The control socket: what a client may ask of a running node, and the answers.
//!
//! # Releases
//!
//! A node often runs for longer than the release that started it, so a client and a node of any two
//! releases must work together. The frames are bincode, which does not describe itself. A released frame
//! therefore never changes: no field is added, dropped, moved or retyped, and no enum gains a variant. That
//! holds for every type inside a frame too, whichever crate it is in. `tests/layout` compares them all
//! with `tests/fixtures/version-N.tsv`.
//!
//! To add a request:
//!
//! 1. Put it at the end of [`protocol::Request`].
//! 2. If [`protocol::CONTROL_VERSION`] has been released, raise it. Give that version in
//!    [`protocol::Request::since`], so that a client tells its user to restart an older node.
//! 3. List the type of its reply in `tests/layout/frames.rs`, and write the fixture as `main.rs` there says.
//!
//! To add a field, add a request in that way, with a new type that has the field. The node goes on
//! answering the old request with the old type. The client uses the old one whenever that can say what is
//! wanted, so that only the new feature needs a new node.

pub mod calls;
pub mod detailed;
pub mod lending;
pub mod members;
pub mod protocol;
mod stamp;
mod v1;
pub mod views;

pub use protocol::{Bookmark, Cursor, Delivery, Find, Member, Opening, Submission};
pub use stamp::Stamp;
