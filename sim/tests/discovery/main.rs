//! Discovery's protocols, on many nodes in virtual time.

mod bad_input;
mod evolution;
mod flood;
mod grid;
mod index;
mod layouts;
mod membership;
mod methods;
mod older;
mod tally;
