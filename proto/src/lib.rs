//! The words that every other crate shares: ids, units, listings, tasks, messages, the codec and
//! every limit. Nothing here does I/O.

pub mod calls;
pub mod checkpoint;
pub mod codec;
mod crowding;
pub mod fates;
pub mod frame;
pub mod limits;
pub mod members;
pub mod message;
pub mod place;
pub mod reads;
pub mod requirement;
pub mod settings;
pub mod signed;
pub mod units;
pub mod v1;
pub mod v2;
pub mod via;

mod details;
mod feature;
mod ids;
mod job;
mod key;
mod listing;
mod money;
mod path;
mod task;
mod text;
mod throttle;
mod time;

pub use details::{
    ABOVE_FOLDER, Attributes, CARRIED_MODE, FileDetails, FileKind, FileTime, Flaw, HOME_FOLDER, TaskDetails,
};
pub use feature::{Feature, FeatureError, Features, JobFeatures};
pub use ids::{AttemptId, Hash, IdError, JobId, NodeId, RunId, TaskNumber};
pub use job::{Bag, Fate, Halt, JobTerms, STRANDED, State, TaskSet};
pub use key::{Key, Signature};
pub use listing::{Amounts, Card, GPUS, Listing, Offer, THREAD_VARIABLES};
pub use message::Message;
pub use money::{Favours, MoneyError};
pub use path::{PathError, RelativePath};
pub use requirement::Requirement;
pub use task::{
    Blob, Command, Content, Ending, HomeContext, Input, InputKind, Outcome, OutputFile, Outside, Seat, Task,
    Usage,
};
pub use text::{printable, shell_word};
pub use throttle::Throttle;
pub use time::Time;
