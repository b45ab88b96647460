//! What an owner asks of a node about the list of a closed grid. The field names are those of `--json`.

use potluck_proto::NodeId;
use serde::{Deserialize, Serialize};

/// A member is given by its name or id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ListChange {
    Accept(NodeId),
    Promote(String),
    Expel(String),
    /// The list that an admin has answered the owner's token with, as a home stores it.
    Adopt(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListChanged {
    pub member: NodeId,
    /// Sentences for the user, of which the first says what was done.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Closing {
    /// The names or ids to leave out.
    pub without: Vec<String>,
    /// Whether to replace the list of a grid that is closed already.
    pub again: bool,
    pub dry_run: bool,
}

/// A node that closing the grid admits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CandidateView {
    pub name: String,
    pub id: NodeId,
    pub admin: bool,
    /// Whether its release can enforce a list. Nothing if it was not reached.
    pub enforces: Option<bool>,
    /// The member on whose word it is here, if this node does not know it itself.
    pub named_by: Option<String>,
}
