//! Runs jobs on a Potluck grid from a Rust program. It holds what any front end needs, and the `potluck`
//! command reaches jobs through nothing else.
//!
//! - A [`Node`] is the node on this machine: the running one, or a temporary one that it starts.
//! - [`Node::submit`] takes a [`Template`], which is one command over lists of arguments.
//! - [`Node::open`] starts a job that grows. [`Task`]s are added to the [`OpenJob`] until it is closed.
//! - [`Node::stream`] starts a job that grows by templates, whose tasks may each have a [`Stdin`].
//! - [`Node::calls`] starts a job of [`Calls`] to warm interpreters, which is what the Python package is built on.
//! - [`Projects`] are the folders that the user shares. A template's job in one sees it whole, on any host.
//! - A [`Job`] of either kind is followed, waited for, cancelled and retried. Following it delivers its files.
//!
//! Every call blocks, and none prints or handles a signal. [`NodeOptions`] takes a callback for notices, and
//! a check that interrupts a wait. A task that fails is a result, and no [`Error`].
//!
//! This program counts the words of two files in two tasks, and adds the counts in a third:
//!
//! ```no_run
#![doc = include_str!("../examples/word_count.rs")]
//! ```

#![warn(missing_docs)]

mod calls;
mod changed_inputs;
mod client;
mod connection;
mod delivery;
mod environment;
mod error;
mod follow;
mod forgetting;
mod job;
mod keep_alive;
mod missed;
mod node;
mod notice;
mod open;
mod options;
mod peek;
mod pool;
mod processors;
mod projects;
mod recipes;
mod refresh;
mod rehearsal;
mod stdin;
mod steady;
mod stranded;
mod stream;
mod tail;
mod task;
mod template;
mod temporary;
mod via;

pub use calls::{Answer, Call, CallEvent, CallOptions, Calls, Interpreter, Object};
pub use client::Client;
pub use connection::Pages;
pub use delivery::{Replaced, Undelivered, UndeliveredReason, Undone};
pub use error::{Error, Error as ClientError, Result};
pub use follow::{JobNotice, Outcome, Update, Updates};
pub use forgetting::Dropped;
pub use job::Job;
pub use node::{Node, NodeOptions, default_home};
pub use notice::Notice;
pub use open::OpenJob;
pub use options::{JobOptions, OpenJobOptions};
pub use peek::Peek;
pub use potluck_bag::{Array, DraftError};
#[doc(hidden)]
pub use potluck_control::protocol::TEMPORARY_NODE_COMMAND;
pub use potluck_control::{Bookmark, Cursor, Delivery, Find, Opening, Submission, lending, members, views};
pub use potluck_project::Hold;
pub use potluck_proto::{
    Amounts, Content, Favours, FileKind, Flaw, Halt, JobId, JobTerms, NodeId, RelativePath, Requirement,
    State, TaskNumber,
};
pub use projects::{Project, Projects};
pub use rehearsal::Rehearsal;
pub use stdin::Stdin;
pub use stream::Stream;
pub use tail::{Tail, TailEvent};
pub use task::Task;
pub use template::{PreparedJob, Template};
pub use temporary::TemporaryNode;
pub use via::HandedOver;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Guide;
