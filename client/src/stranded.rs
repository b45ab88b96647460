//! Tells a job that waits in vain for this node from one that may yet run on it.

use potluck_control::views::NearestView;
use potluck_proto::STRANDED;

use crate::connection::Connection;
use crate::error::Result;

/// How an obstacle says that a machine is too small. A `--require` that it fails may hold later.
const TOO_SMALL: &str = "a task needs";

/// This node, if the `notice` is of tasks that must stay on it and need more than it has. A node refuses
/// such a job, but may have shrunk since it took one.
pub fn home_that_is_too_small(connection: &Connection, notice: &str) -> Result<Option<NearestView>> {
    if notice != STRANDED {
        return Ok(None);
    }
    let home = connection.ask(|client, _| client.status())?.id;
    let mut nodes = connection.ask(|client, job| client.why(job))?.nearest.into_iter();
    Ok(nodes.find(|node| node.id == home && node.obstacles.iter().any(|it| it.contains(TOO_SMALL))))
}
