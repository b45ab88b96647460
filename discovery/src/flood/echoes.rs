//! Tells when a flood is over: a node echoes a query once all those that it forwarded to have echoed.

use std::collections::VecDeque;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Echo, Tally};
use potluck_proto::{NodeId, limits};

use crate::local::Local;

#[derive(Default)]
pub(super) struct Echoes {
    open: VecDeque<Open>,
    /// This node's own floods that have ended, by tag.
    pub ended: Vec<(u64, Tally)>,
}

pub(super) struct Open {
    pub id: u64,
    pub tag: u64,
    /// As it was received; the forwarded copies have one less.
    pub ttl: u8,
    /// `None` for this node's own flood.
    pub parent: Option<NodeId>,
    pub awaited: Vec<NodeId>,
    pub tally: Tally,
}

impl Echoes {
    pub fn open(&mut self, local: &mut Local, open: Open) {
        if self.open.len() >= limits::OPEN_ECHOES {
            self.open.pop_front();
        }
        self.open.push_back(open);
        self.settle(local);
    }

    pub fn receive(&mut self, local: &mut Local, from: NodeId, Echo { id, ttl, tally }: Echo) {
        let is_it = |open: &&mut Open| open.id == id && open.ttl - 1 == ttl && open.awaited.contains(&from);
        let Some(open) = self.open.iter_mut().find(is_it) else { return };
        open.awaited.retain(|node| *node != from);
        open.tally.messages = open.tally.messages.saturating_add(tally.messages);
        open.tally.hits = open.tally.hits.saturating_add(tally.hits);
        open.tally.broken |= tally.broken;
        add_labels(&mut open.tally, tally.labels);
        self.settle(local);
    }

    pub fn lost(&mut self, local: &mut Local, node: NodeId) {
        for open in self.open.iter_mut().filter(|open| open.awaited.contains(&node)) {
            open.awaited.retain(|awaited| *awaited != node);
            open.tally.broken = true;
        }
        self.settle(local);
    }

    pub fn abandon(&mut self, tag: u64) {
        self.open.retain(|open| open.parent.is_some() || open.tag != tag);
    }

    fn settle(&mut self, local: &mut Local) {
        self.open.retain_mut(|open| {
            if open.awaited.is_empty() {
                let tally = std::mem::take(&mut open.tally);
                match open.parent {
                    Some(parent) => echo(local, parent, open.id, open.ttl, tally),
                    None => self.ended.push((open.tag, tally)),
                }
            }
            !open.awaited.is_empty()
        });
    }
}

pub(super) fn echo(local: &mut Local, to: NodeId, id: u64, ttl: u8, mut tally: Tally) {
    tally.messages = tally.messages.saturating_add(1);
    local.send(to, DiscoveryMessage::Echo(Echo { id, ttl, tally }));
}

/// A full set says that there may be more.
pub(super) fn add_labels(tally: &mut Tally, labels: impl IntoIterator<Item = String>) {
    for label in labels.into_iter().filter(|label| label.len() <= limits::LABEL_BYTES) {
        if tally.labels.len() < limits::LABELS_PER_ECHO {
            tally.labels.insert(label);
        }
    }
}
