//! What one node makes of a query: the copy that it passes on, and its own answer.

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Hit, Query};

use crate::local::Local;
use crate::own_site::OwnSite;

pub(super) fn onward(local: &Local, query: &Query) -> Query {
    let path = [&query.path[..], &[local.id()]].concat();
    Query {
        ttl: query.ttl - 1,
        path,
        requirement: query.requirement.clone(),
        reply_to: query.reply_to.clone(),
        ..*query
    }
}

pub(super) fn answer(local: &mut Local, site: &mut OwnSite, query: &Query) {
    let buyer = query.reply_to.as_deref().inspect(|card| local.learn(card)).map(|card| &card.id);
    if let Some(to) = buyer.or(query.path.last()) {
        let hit =
            Hit { tag: query.tag, path: query.path.clone(), site: site.signed(local), trail: Vec::new() };
        local.send(*to, DiscoveryMessage::Hit(hit));
    }
}
