//! Turns a command template and its arguments into tasks.
//!
//! The CLI fills in a [`Draft`] and seals it into a [`Recipe`], which holds all that the job needs,
//! a snapshot of its files included. From then on a task is a pure function of its number.
//! A job that grows has [`ExplicitTask`]s in its place.

mod columns;
mod details;
mod disk;
mod draft;
mod error;
mod explicit;
mod extras;
mod field;
mod glob;
mod inherit;
mod lines;
mod list;
mod mention;
mod needs;
mod part;
mod placement;
mod quote;
mod recipe;
mod remaining;
mod script;
mod searches;
mod shared;
mod shell;
mod snapshot;
mod source;
mod survey;
mod table;
mod unseen;
mod v1;
mod v2;
mod word;

pub use details::{InputDetails, attributes_of};
pub use draft::{Draft, Sealed};
pub use error::DraftError;
pub use explicit::{ExplicitSetup, ExplicitTask};
pub use extras::{CheckpointTerms, Extras, WholeRecipe};
pub use field::{LITERAL_BRACE, computed_field, cut_path};
pub use inherit::{EarlierOutputs, InheritError, Legacy};
pub use lines::{Blanks, Lines};
pub use list::{Layout, List, ListError};
pub use mention::Mention;
pub use needs::Needs;
pub use recipe::{Recipe, RecipeError};
pub use source::Pairing as Link;
pub use source::{Array, ArrayError, Pairing, Source, Sources};
pub use survey::Upload;
