//! The list of a closed grid: `members`, its subcommands, and `expel`.

use anyhow::{Context as _, ensure};
use potluck_client::ClientError;
use potluck_client::members::{CandidateView, Closing, ListChange, ListChanged};
use potluck_config::Config;
use potluck_node::members::{self, name_in};
use potluck_proto::NodeId;
use potluck_proto::units::{count, show_some};
use serde::Serialize;
use serde_json::json;

use crate::{Context, output};

#[derive(clap::Subcommand)]
pub enum MembersCommand {
    /// Close a running grid: list the nodes that are in it now, with this one as the admin
    #[command(
        after_help = "Each other node enforces the list once its owner has accepted this one's id.\n\n\
        Example:\n  potluck members close --dry-run"
    )]
    Close {
        /// Leave out these nodes, by name or id
        #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
        without: Vec<String>,
        /// Replace the list of a closed grid, as when its only admin's key is lost or stolen
        #[arg(long)]
        again: bool,
        /// Only show whom it would admit
        #[arg(long)]
        dry_run: bool,
    },

    /// Accept a key as the admin who has closed the grid, or as the side that stays in a dispute
    #[command(after_help = "Get the id from that admin in person, since any member can take any name.\n\n\
        Example:\n  potluck members accept 12D3KooW...")]
    Accept {
        #[arg(value_name = "ID")]
        admin: NodeId,
    },

    /// Make another member an admin
    #[command(after_help = "Example:\n  potluck members admin lab-b")]
    Admin {
        #[arg(value_name = "NAME_OR_ID")]
        member: String,
    },
}

#[derive(Serialize)]
struct MemberRow {
    name: String,
    id: NodeId,
    admin: bool,
    /// Nothing for the first admin.
    invited_by: Option<String>,
    invited_by_id: Option<NodeId>,
}

pub fn run(context: &Context, command: Option<MembersCommand>) -> anyhow::Result<()> {
    match command {
        None => list(context),
        Some(MembersCommand::Close { without, again, dry_run }) => {
            close(context, Closing { without, again, dry_run })
        }
        Some(MembersCommand::Accept { admin }) => change(context, ListChange::Accept(admin)),
        Some(MembersCommand::Admin { member }) => change(context, ListChange::Promote(member)),
    }
}

fn list(context: &Context) -> anyhow::Result<()> {
    let (membership, mut rows) = (members::read(&context.home)?, Vec::new());
    match membership.list() {
        Some(list) => rows.extend(list.current().map(|(id, member)| {
            let inviter = Some(member.admitted_by).filter(|admin| *admin != id);
            let invited_by = inviter.map(|admin| name_in(list, admin));
            MemberRow {
                name: name_in(list, id),
                id,
                admin: member.is_admin,
                invited_by,
                invited_by_id: inviter,
            }
        })),
        None => output::notice(
            "this home has no list of members, so whoever holds the grid secret is one; `potluck members close` makes a \
             list, and `potluck status` says if another member has",
        ),
    }
    if membership.list().is_some_and(|list| list.is_frozen()) {
        output::notice(
            "the list is frozen, since admins have expelled each other; `potluck status` says how to go on",
        );
    }
    let expelled = membership.list().into_iter().flat_map(|list| {
        list.all().filter(|(_, member)| member.is_expelled).map(move |(id, _)| name_in(list, id))
    });
    let expelled = Vec::from_iter(expelled);
    if !expelled.is_empty() {
        output::notice(format_args!("expelled, and so not listed: {}", show_some(&expelled)));
    }
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(output::rows(context, &rows, ["NAME", "ADMIN", "INVITED BY", "ID"], |row| {
        [
            row.name.clone(),
            if row.admin { "yes" } else { "no" }.into(),
            row.invited_by.clone().unwrap_or_default(),
            row.id.to_string(),
        ]
    })?)
}

pub fn change(context: &Context, change: ListChange) -> anyhow::Result<()> {
    let changed = match (context.connect(), change) {
        (Err(ClientError::NotRunning(_)), ListChange::Accept(admin)) => accept_with_no_node(context, admin)?,
        (node, change) => node?.change_list(change)?,
    };
    changed.notices.iter().for_each(output::notice);
    if context.json {
        output::json(&json!({ "id": changed.member, "notices": changed.notices }))?;
    }
    Ok(())
}

/// A home that only ever uses `run` must keep its projects from expelled members too.
fn accept_with_no_node(context: &Context, admin: NodeId) -> anyhow::Result<ListChanged> {
    let config = Config::load(&context.home)?;
    ensure!(config.grid.secret.is_some(), "this home is in no grid; `potluck join` joins one");
    let mut membership = members::read(&context.home)?;
    membership.configure(config.grid.admin);
    let notice = members::accept(&mut membership, admin)?;
    members::write(&context.home, &membership)?;
    Ok(ListChanged { member: admin, notices: vec![notice] })
}

fn close(context: &Context, closing: Closing) -> anyhow::Result<()> {
    let is_dry_run = closing.dry_run;
    let admitted = context.connect()?.close_grid(closing)?;
    output::rows(context, &admitted, ["NAME", "STATE", "NAMED BY", "ID"], |it| {
        let state = match it.enforces {
            _ if it.admin => "admin",
            Some(true) => "running",
            Some(false) => "too old",
            None => "not reached",
        };
        [it.name.clone(), state.into(), it.named_by.clone().unwrap_or_default(), it.id.to_string()]
    })?;
    let too_old = admitted.iter().filter(|it| it.enforces == Some(false)).map(|it| it.name.clone());
    let too_old = Vec::from_iter(too_old);
    if !too_old.is_empty() {
        output::notice(format_args!(
            "these are too old to enforce the list, and deal with every holder of the secret until they are upgraded: {}",
            show_some(&too_old)
        ));
    }
    let members = count(admitted.len() as u64, "member");
    let CandidateView { id, .. } = admitted.iter().find(|it| it.admin).context("the node left itself out")?;
    match is_dry_run {
        true => output::notice(format_args!("closing would admit {members}; nothing was changed")),
        false => output::notice(format_args!(
            "closed the grid, with {members}; any other home now needs a token from `potluck invite`\n\
             Each other node enforces the list once its owner has run this, or has set [grid] admin to that id:\n  \
             potluck members accept {id}"
        )),
    }
    Ok(())
}
