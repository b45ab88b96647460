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

use potluck_bag::{ExplicitSetup, ExplicitTask, Extras, Recipe};
use potluck_control::Delivery;
use potluck_engine::barter::Account;
use potluck_engine::discovery::Remembered;
use potluck_proto::codec::{self, CodecError};
use potluck_proto::v1::Freeze;
use potluck_proto::{Attributes, Content, Fate, Input, JobTerms, NodeId, OutputFile, RelativePath, State};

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
stored_as_frozen!(ExplicitSetup, ExplicitTask, JobTerms, State, Vec<RelativePath>, Vec<(Input, Attributes)>);
// Results.
stored_as_frozen!(Content, Fate, Delivery);
// The ledger and the facts.
stored_as_frozen!(Account, Vec<Remembered>, Vec<(String, NodeId)>, Duration, bool, u64);

impl Stored for Recipe {
    fn to_bytes(&self) -> Vec<u8> {
        match self.extras() {
            extras if *extras == Extras::default() => with_addition(self, self.details()),
            extras => codec::encode(&(self.freeze(), self.details().cloned().freeze(), extras)),
        }
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, CodecError> {
        let (mut recipe, details, extras): (Self, _, _) = match and_addition(bytes) {
            Ok((recipe, details)) => (recipe, details, Extras::default()),
            Err(_) => {
                let (recipe, details, extras) = codec::decode(bytes)?;
                (Self::thaw(recipe)?, Freeze::thaw(details)?, extras)
            }
        };
        recipe.set_extras(extras);
        details.into_iter().for_each(|details| recipe.set_details(details));
        Ok(recipe)
    }
}

/// It is its own frozen form.
impl Stored for potluck_project::Sharing {
    fn to_bytes(&self) -> Vec<u8> {
        codec::encode(self)
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, CodecError> {
        codec::decode(bytes)
    }
}

impl Stored for OutputFile {
    fn to_bytes(&self) -> Vec<u8> {
        with_addition(self, self.details.as_ref())
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, CodecError> {
        and_addition(bytes).map(|(file, details)| Self { details, ..file })
    }
}

fn with_addition(first: &impl Freeze, addition: Option<&impl Freeze>) -> Vec<u8> {
    match addition {
        Some(addition) => codec::encode(&(first.freeze(), addition.freeze())),
        None => codec::encode(&first.freeze()),
    }
}

fn and_addition<T: Freeze, A: Freeze>(bytes: &[u8]) -> Result<(T, Option<A>), CodecError> {
    Ok(match codec::decode(bytes) {
        Ok((first, addition)) => (T::thaw(first)?, Some(A::thaw(addition)?)),
        Err(_) => (T::thaw(codec::decode(bytes)?)?, None),
    })
}
