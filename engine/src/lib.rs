//! One whole Potluck peer, as a pure state machine.
