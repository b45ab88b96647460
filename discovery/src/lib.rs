//! Potluck's membership and resource search, as pure state machines.
