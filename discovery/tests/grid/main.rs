//! Discovery's protocols, on many nodes in virtual time.

mod bad_input;
mod flood;
mod harness;
mod membership;
