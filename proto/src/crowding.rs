//! The endings of tasks that a machine had no room for. Release 0.1.0 has no variants for them, so they
//! travel as texts, which therefore never change.

use crate::Ending;
use crate::units::show_size;

const FOR_OWNER: &str = "it was ended to make room for the machine's owner";
const OVER_SHARE: &str = "furthest over its share when the node ran short";

impl Ending {
    /// Of a guest that is in no way to blame.
    pub fn made_room_for_owner() -> Self {
        Self::HostFault(FOR_OWNER.into())
    }

    pub fn has_made_room_for_owner(&self) -> bool {
        matches!(self, Self::HostFault(cause) if cause == FOR_OWNER)
    }

    /// Of a task that stated no need, and held `used` bytes of `what`: memory or disk.
    pub fn crowded_out(used: u64, what: &str) -> Self {
        Self::OverLimit(format!(
            "used {} of {what}, {OVER_SHARE}; state its need with --{what}",
            show_size(used)
        ))
    }

    /// Another machine may have the room.
    pub fn is_crowded_out(&self) -> bool {
        matches!(self, Self::OverLimit(reason) if reason.contains(OVER_SHARE))
    }
}
