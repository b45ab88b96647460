//! Sample values for the unit tests of the buyer's parts.

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::Place;
use potluck_proto::settings::{AccountantKind, BarterSettings};
use potluck_proto::{Ending, JobId, Key, Message, NodeId, Outcome, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::finish::Finish;
use crate::Output;
use crate::context::Context;
use crate::ledger::Ledger;
use crate::outbox::Outbox;

pub const JOB: JobId = JobId(1);

/// The buyer is node 0.
pub fn key(node: u8) -> Key {
    Key::stand_in([node; 32])
}

pub fn node(node: u8) -> NodeId {
    key(node).id()
}

pub fn place(seller: u8) -> Place {
    Place { seller: node(seller), machine: node(seller) }
}

pub fn context() -> Context {
    Context {
        now: Time::ZERO,
        me: node(0),
        key: key(0),
        settings: BarterSettings { accountant: AccountantKind::Time, ..BarterSettings::default() },
        ledger: Ledger::new(Time::ZERO, 1, Vec::new()),
        out: Outbox::new(node(0)),
        rng: ChaCha8Rng::seed_from_u64(0),
        site_features: [].into(),
        lending: Default::default(),
    }
}

pub fn finish(seller: u8, status: i32) -> Finish {
    Finish {
        place: place(seller),
        node: format!("node{seller}"),
        slot: 1,
        started: Time::ZERO,
        ended: Time::ZERO,
        outcome: Outcome::bare(Ending::Exited(status)),
    }
}

/// The messages that have gone to other nodes since the last call.
pub fn sent(context: &mut Context) -> Vec<(NodeId, TradeMessage)> {
    let outputs = std::iter::from_fn(|| context.out.pop());
    let messages = outputs.filter_map(|output| match output {
        Output::Send { to, message: Message::Trade(message) } => Some((to, message)),
        _ => None,
    });
    messages.collect()
}
