//! Who belongs to a closed grid. Nothing here does I/O.
//!
//! A [`MemberList`] is a set of changes that admins have signed, and any two copies of it can be merged. A
//! node's [`Membership`] is the list that its owner has accepted, and those that it has only heard of. A
//! [`Courier`] keeps that list in step with the peers' lists.

mod authority;
mod catch_up;
mod courier;
mod list;
mod membership;

pub use courier::{Courier, Input, Output};
pub use list::{ChangeError, Member, MemberList};
pub use membership::{Acceptance, Membership};
