//! Which values the database can hold, and in what bytes.
//!
//! A row holds a frozen type, never a live one, so a live type that grows does not compile until its
//! storage is decided. To store a new type, give it a frozen form with [`potluck_proto::frozen`], and list it here.
//!
//! A type that grows gets a second form, and old rows stay as they are. Take it off the list, and implement
//! [`Stored`] for it in one of two ways:
//!
//! - For new fields, write the first form followed by a frozen struct of the additions. Read that pair, or else
//!   the first form alone. No row can be both, as decoding refuses bytes that are missing or left over.
//! - For new variants, use a copy of the frozen enum that has them at its end. Old values keep their bytes, which
//!   queries compare.
//!
//! Add a migration too, if only an empty one, so that an older release refuses the database and says why.

#[cfg(test)]
mod tests;

use std::time::Duration;

use potluck_bag::{ExplicitSetup, ExplicitTask, Recipe};
use potluck_control::Delivery;
use potluck_engine::barter::Account;
use potluck_engine::discovery::Remembered;
use potluck_proto::codec::{self, CodecError};
use potluck_proto::v1::Freeze;
use potluck_proto::{Content, Fate, Input, JobTerms, OutputFile, RelativePath, State};

/// A value that has a stored form.
pub trait Stored: Sized {
    /// In the newest form.
    fn to_bytes(&self) -> Vec<u8>;

    /// From any form that a release has written.
    fn from_bytes(bytes: &[u8]) -> Result<Self, CodecError>;
}

macro_rules! stored_as_frozen {
    ($($type:ty),+ $(,)?) => {$(
        impl Stored for $type {
            fn to_bytes(&self) -> Vec<u8> {
                codec::encode(&self.freeze())
            }

            fn from_bytes(bytes: &[u8]) -> Result<Self, CodecError> {
                Ok(Self::thaw(codec::decode(bytes)?)?)
            }
        }
    )+};
}

// Jobs.
stored_as_frozen!(Recipe, ExplicitSetup, ExplicitTask, JobTerms, State, Vec<RelativePath>, Vec<Input>);
// Results.
stored_as_frozen!(Content, OutputFile, Fate, Delivery);
// The ledger and the facts.
stored_as_frozen!(Account, Vec<Remembered>, Duration, bool, u64);
