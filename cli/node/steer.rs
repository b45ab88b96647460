//! Changes what a running node does: `pause`, `resume`, `drain` and `reload`.

use std::time::Duration;

use serde_json::json;

use crate::{Context, output};

pub fn set_paused(context: &Context, paused: bool) -> anyhow::Result<()> {
    context.connect()?.set_paused(paused)?;
    if context.json {
        output::json(&json!({ "paused": paused }))?;
    } else if paused {
        output::notice("paused: this node lends nothing until `potluck resume`");
    } else {
        output::notice("resumed: this node lends again, within its [lend] limits");
    }
    Ok(())
}

pub fn drain(context: &Context, timeout: Option<Duration>) -> anyhow::Result<()> {
    context.connect()?.drain(timeout)?;
    output::notice("draining: waiting for the running tasks to end; the node stops even if you leave now");
    potluck_node::wait_until_stopped(&context.home)?;
    if context.json {
        output::json(&json!({ "stopped": true }))?;
    } else {
        output::notice("the node has stopped");
    }
    Ok(())
}

pub fn reload(context: &Context) -> anyhow::Result<()> {
    let notices = context.connect()?.reload()?;
    notices.iter().for_each(output::notice);
    if context.json {
        output::json(&json!({ "notices": notices }))?;
    } else {
        output::notice("reloaded");
    }
    Ok(())
}
