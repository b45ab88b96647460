//! What `status` tells the owner about the list of members.

use potluck_members::Courier;
use potluck_network::Network;
use potluck_proto::members::Verdict;
use potluck_proto::units::{count, show_some};

use super::own_list::OwnList;
use crate::driver::connections::Connections;
use crate::members::{EXPELLED, name_in};

pub fn of_own_expulsion(own: &OwnList) -> Option<String> {
    (own.own_verdict() == Verdict::Expelled).then(|| EXPELLED.into())
}

pub fn of_list(own: &OwnList) -> Vec<String> {
    let mut warnings = Vec::from_iter(
        own.fault().map(|fault| format!("{fault}; a restart would forget the latest news of members")),
    );
    warnings.extend(of_own_expulsion(own));
    let membership = own.lock();
    let done =
        if membership.list().is_some() { "has started a new list of" } else { "is closing the grid, with" };
    for list in membership.proposed() {
        let admin = list.founding().admin;
        warnings.push(format!(
            "a node that calls itself {} {done} {}. Any member could do that, so ask its owner for its id. If that is \
             this one, run: potluck members accept {admin}",
            name_in(list, admin),
            count(list.current().count() as u64, "member"),
        ));
    }
    if let Some(admin) = membership.awaited() {
        let meanwhile = if membership.list().is_some() {
            "keeps its present one"
        } else {
            "admits every holder of the secret"
        };
        warnings.push(format!("this node {meanwhile} until it hears of a list of members by {admin}; if that id is wrong, accept the right one"));
    }
    if let Some(list) = membership.list().filter(|list| list.is_frozen()) {
        let choice = |admin| format!("`potluck members accept {admin}` for {}", name_in(list, admin));
        warnings.push(format!(
            "the list of members is frozen, since admins have expelled each other. Agree with the other owners on who \
             stays, and run {}",
            Vec::from_iter(list.disputants().into_iter().map(choice)).join(", or ")
        ));
    }
    warnings
}

/// For an admin: the connected members that would still deal with an expelled one.
pub fn of_peers(
    own: &OwnList,
    courier: &Courier,
    network: &Network,
    connections: &Connections,
) -> Vec<String> {
    let (mut too_old, mut undecided) = (Vec::new(), Vec::new());
    for (_, card) in connections.members().filter(|(member, card)| own.is_admin() && *member == card.id) {
        if !network.knows_lists(card.id) {
            too_old.push(card.name.clone());
        } else if courier.declines(card.id) {
            undecided.push(card.name.clone());
        }
    }
    let reasons = [
        (too_old, "until they are upgraded"),
        (undecided, "until their owners do what `potluck status` asks there"),
    ];
    let warning = |(names, until): (Vec<String>, &str)| {
        (!names.is_empty())
            .then(|| format!("these nodes do not enforce this list {until}: {}", show_some(&names)))
    };
    reasons.into_iter().filter_map(warning).collect()
}
