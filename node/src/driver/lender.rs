//! The owner's requests about guests.

use anyhow::{Context, Result, ensure};
use potluck_control::lending::GuestView;
use potluck_engine::barter;
use potluck_proto::NodeId;

use super::guests::Guests;
use super::host::Host;
use super::members::Candidates;
use super::requester::Reply;
use crate::members::id_of;

pub enum LenderRequest {
    Guests(Reply<Vec<GuestView>>),
    Evict(String, Reply<Result<Vec<GuestView>>>),
    /// Frees what launchers keep for their next guests.
    RetireLaunchers(Reply<()>),
    Names(Vec<NodeId>, Reply<Vec<String>>),
}

/// Returns the guests that `target` means, and what the engine must be told to end them.
pub fn evict(
    target: &str,
    guests: &mut Guests,
    host: &Host,
    known: &Candidates,
) -> Result<(Vec<GuestView>, Vec<barter::Input>)> {
    let running = guests.views(host);
    let id = target.parse().ok().filter(|id| running.iter().any(|(_, guest)| guest.id == *id));
    let member = match id {
        Some(_) => None,
        None => Some(member_called(target, &Vec::from_iter(running.into_iter().map(|it| it.1)), known)?),
    };
    let meant = guests.mark_evicted(host, |guest| Some(guest.id) == id || Some(guest.buyer_id) == member);
    // A member's probes have no contract, and so are ended one by one.
    let inputs = member.map(barter::Input::EvictMember).into_iter();
    let inputs = inputs.chain(meant.iter().map(|(run, _)| barter::Input::EvictRun(*run))).collect();
    Ok((meant.into_iter().map(|(_, guest)| guest).collect(), inputs))
}

fn member_called(target: &str, running: &[GuestView], known: &Candidates) -> Result<NodeId> {
    let of_guests = id_of(target, running.iter().map(|guest| (guest.buyer_id, guest.buyer.as_str())))?;
    let member = of_guests.map_or_else(|| id_of(target, known.names()), |id| Ok(Some(id)))?;
    ensure!(
        member.is_some() || target.parse::<u64>().is_err(),
        "guest {target} is not running; `potluck guests` lists those that are"
    );
    member.with_context(|| {
        format!("no guest or member is called {target:?}; `potluck guests` lists who runs here")
    })
}
