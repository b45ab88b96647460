//! Carries out `members accept`, `members admin` and `expel`, and says what each has and has not done.

use anyhow::{Context, Result};
use potluck_control::members::{ListChange, ListChanged};
use potluck_members::MemberList;
use potluck_proto::units::{count, show_some};
use potluck_proto::{NodeId, codec};

use super::own_list::{OPEN_GRID, OwnList};
use crate::driver::connections::Connections;
use crate::members::{self, id_of, invitations, name_in};

/// `unenforced` says which peers will not follow an expulsion.
pub fn make(
    own: &mut OwnList,
    change: ListChange,
    unenforced: Vec<String>,
    connections: &Connections,
) -> Result<ListChanged> {
    match change {
        ListChange::Accept(admin) => {
            let mut notices = vec![own.edit(|membership| members::accept(membership, admin))?];
            notices.extend(name_those_cut_off(own, connections));
            Ok(ListChanged { member: admin, notices })
        }
        ListChange::Adopt(bytes) => {
            let list: MemberList = codec::decode(&bytes).context("that is no list of members")?;
            let admin = list.founding().admin;
            members::check_configured(&own.lock(), admin)?;
            own.adopt(list)?;
            Ok(ListChanged {
                member: admin,
                notices: name_those_cut_off(own, connections).into_iter().collect(),
            })
        }
        ListChange::Promote(text) => {
            let (member, name) = find(own, &text)?;
            own.sign(|list, key| list.promote(key, member))?;
            Ok(ListChanged { member, notices: vec![format!("{name} is an admin, and may invite and expel")] })
        }
        ListChange::Expel(text) => {
            let (member, name) = find(own, &text)?;
            let done = if own.admits(member) { "expelled" } else { "the list has already expelled" };
            own.sign(|list, key| list.expel(key, member))?;
            let mut notices = vec![format!("{done} {name}, node {member}")];
            notices.extend(own.lock().list().map(|list| ways_back(own, list, member)).unwrap_or_default());
            notices.extend(unenforced);
            Ok(ListChanged { member, notices })
        }
    }
}

fn find(own: &OwnList, text: &str) -> Result<(NodeId, String)> {
    let membership = own.lock();
    let list = membership.list().context(OPEN_GRID)?;
    list.check_author(own.id())?;
    let called = |expelled| {
        id_of(
            text,
            list.all().filter(|(_, it)| it.is_expelled == expelled).map(|(id, it)| (id, it.name.as_str())),
        )
    };
    let id = called(false).transpose().or_else(|| called(true).transpose());
    let id = id.with_context(|| format!("no member is called {text:?}; `potluck members` lists them"))??;
    Ok((id, name_in(list, id)))
}

/// The other keys that the expelled member may hold, or could get.
fn ways_back(own: &OwnList, list: &MemberList, expelled: NodeId) -> Vec<String> {
    let invitation = list.get(expelled).and_then(|member| member.invitation);
    let names = |is_meant: &dyn Fn(NodeId, Option<NodeId>) -> bool| {
        let meant =
            list.current().filter(|(id, it)| *id != own.id() && is_meant(it.admitted_by, it.invitation));
        Some(Vec::from_iter(meant.map(|(id, _)| name_in(list, id)))).filter(|names| !names.is_empty())
    };
    let with_same = names(&|_, used| used.is_some() && used == invitation);
    let admitted = names(&|admin, _| admin == expelled);
    let usable = Some(invitations::count_usable(own.home(), list) as u64).filter(|usable| *usable > 0);
    let notices = [
        with_same.map(|names| format!("these came by the same invitation, and stay: {}", show_some(&names))),
        admitted.map(|names| format!("it admitted these, who stay: {}", show_some(&names))),
        usable.map(|usable| {
            format!(
                "{} of yours can still be used; `potluck invite --revoke` ends that",
                count(usable, "invitation")
            )
        }),
    ];
    notices.into_iter().flatten().collect()
}

fn name_those_cut_off(own: &OwnList, connections: &Connections) -> Option<String> {
    let cut_off = connections.members().filter(|(id, _)| !own.admits(*id)).map(|(_, card)| card.name.clone());
    let cut_off = Some(Vec::from_iter(cut_off)).filter(|names| !names.is_empty())?;
    Some(format!(
        "these are not on the list, and are cut off until an admin invites them: {}",
        show_some(&cut_off)
    ))
}
