//! What release 0.1.0 sends, signs, hashes and stores, as types of their own. They never change.
//!
//! Each mirrors a live type, and [`Freeze`] converts between the two. The conversions name every field and
//! variant, so a live type that grows does not compile until somebody decides how the addition is carried:
//! in a new message that needs a [`Feature`](crate::Feature), or as a refusal that says what is missing.
//!
//! ```
//! use potluck_proto::v1::{self, Freeze};
//! use potluck_proto::{Amounts, codec};
//!
//! let frozen: v1::Amounts = Amounts::cpus(4).freeze();
//! let bytes = codec::encode(&frozen);
//! assert_eq!(Amounts::thaw(codec::decode(&bytes)?)?, Amounts::cpus(4));
//! # Ok::<(), codec::CodecError>(())
//! ```

mod connection;
mod discovery;
mod freeze;
mod gate;
mod index;
mod job;
mod site;
mod task;
mod trade;
mod values;

pub use connection::*;
pub use discovery::*;
pub use freeze::{Freeze, ThawError};
pub use gate::*;
pub use index::*;
pub use job::*;
pub use site::*;
pub use task::*;
pub use trade::*;
pub use values::*;
