//! Which node a command is for: this machine's, or another member's that stays on.

use std::fs::File;

use anyhow::{Result, ensure};
use potluck_client::{Error, Job, Node, NodeOptions};
use potluck_config::Config;
use potluck_proto::JobId;
use potluck_resources::monitor;

use crate::temporary_node::InProcess;
use crate::{Context, output};

const VARIABLE: &str = "POTLUCK_VIA";
const OWN: &str = "none";
const HINT_GIVEN: &str = "via-hint";

/// The node for new jobs, and for `jobs`. Nothing means this machine's.
pub fn chosen(context: &Context) -> Option<String> {
    // Another user's home cannot be read, and a bad file is the node's to report.
    let configured = || Config::load(&context.home).ok()?.node.via;
    let named = context.via.clone().or_else(|| std::env::var(VARIABLE).ok()).or_else(configured);
    named.filter(|name| !name.is_empty() && name != OWN)
}

/// The same for a job that is `local` or follows `earlier` ones, whose ids say where it must go.
pub fn for_new_job(
    context: &Context,
    options: NodeOptions,
    is_local: bool,
    earlier: &[JobId],
) -> Result<Option<Node>> {
    if let Some(&first) = earlier.first() {
        ensure!(earlier.iter().all(|job| job.tag() == first.tag()), "a job can follow only jobs of one node");
        return first.tag().map_or_else(
            || check_own(context, first).map(|()| None),
            |_| node_of(context, options, first).map(Some),
        );
    }
    let name = chosen(context).filter(|_| !is_local || context.via.is_some());
    name.map(|name| connect(options.via(name))).transpose()
}

pub fn connect(options: NodeOptions) -> Result<Node> {
    Ok(options.connect_or_start_with(|home| InProcess::start(home, None))?)
}

fn check_own(context: &Context, job: JobId) -> Result<()> {
    let named = context.via.as_deref().filter(|name| !name.is_empty() && *name != OWN);
    ensure!(
        named.is_none(),
        "{job} is a job of this machine's node; `potluck jobs --via {}` lists that node's ids",
        named.unwrap_or_default()
    );
    Ok(())
}

/// The node that the job's id names. This machine's need not be running.
pub fn node_of(context: &Context, options: NodeOptions, job: JobId) -> Result<Node> {
    if job.tag().is_none() {
        check_own(context, job)?;
        return match options.connect() {
            Err(Error::NotRunning(_)) => Ok(Node::at(&context.home)),
            node => Ok(node?),
        };
    }
    let Some(name) = context.via.as_deref().filter(|name| !name.is_empty() && *name != OWN) else {
        return connect(options.node_of(job));
    };
    let node = connect(options.via(name))?;
    let tag = node.via().and_then(|member| member.id).map(|id| id.tag());
    ensure!(tag == job.tag(), "{job} is no job of {name}; its id names its node, so leave --via out");
    Ok(node)
}

pub fn job(context: &Context, id: JobId) -> Result<Job> {
    Ok(node_of(context, context.node_options(), id)?.job(id))
}

/// Once for each home.
pub fn mention_on_battery(context: &Context) {
    if monitor::has_battery() && File::create_new(context.home.join(HINT_GIVEN)).is_ok() {
        output::notice(
            "no new task starts while this machine sleeps; `submit --via NODE` hands a job to a node that stays on",
        );
    }
}
