//! Keeps this node registered at K of its contacts.
//!
//! The first listed contact is always preferred, so that nodes with the same list meet there; the others
//! take turns by chance. A contact that fails is retried for ever, while the next one stands in.

use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Register, Welcome};
use potluck_proto::{NodeId, Time, limits};
use rand::seq::{IteratorRandom, SliceRandom};

use super::peers::PeerList;
use crate::Output;
use crate::local::{Local, backoff};

/// After this long without an answer, the next contact is tried as well.
const PATIENCE: Duration = Duration::from_secs(1);
/// The driver answers every `Reach`; this is in case it does not.
const REACH_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_ALONE: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// Gathers the loss of several neighbours into one request.
const ASK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Contacts(Vec<Contact>);

struct Contact {
    address: String,
    peer: Option<NodeId>,
    phase: Phase,
    due: Time,
    failures: u8,
    duty: Duty,
    anchor: Option<NodeId>,
    population: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Apart,
    Reaching,
    Overdue,
    Asking,
    Welcomed,
    Myself,
}

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Register,
    /// Asked once, without registering, in case it knows nodes that the others do not.
    Visit,
    Spare,
}

impl Contacts {
    pub fn configure(&mut self, local: &mut Local) {
        let mut old = std::mem::take(&mut self.0);
        for address in &local.settings.contacts {
            let kept =
                old.iter().position(|contact| contact.address == *address).map(|index| old.remove(index));
            if self.0.iter().all(|contact| contact.address != *address) {
                self.0.push(kept.unwrap_or_else(|| Contact::new(address.clone(), local.now)));
            }
        }
        if let Some((_, others)) = self.0.split_first_mut() {
            others.shuffle(&mut local.rng);
        }
        self.ask_again(local.now);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.iter().filter(|contact| contact.is_active()).map(|contact| contact.due).min()
    }

    pub fn tick(&mut self, local: &mut Local, peers: &PeerList) {
        let now = local.now;
        for contact in self.0.iter_mut().filter(|contact| contact.is_active() && contact.due <= now) {
            match (contact.phase, contact.peer) {
                (Phase::Reaching, _) => {
                    contact.failures = contact.failures.saturating_add(1);
                    (contact.phase, contact.due) = (Phase::Overdue, now + REACH_TIMEOUT);
                }
                (Phase::Welcomed, Some(peer)) => contact.ask(local, peer, peers),
                (phase, _) => {
                    contact.failures = contact.failures.saturating_add((phase == Phase::Asking).into());
                    (contact.phase, contact.due) = (Phase::Reaching, now + PATIENCE);
                    local.emit(Output::Reach(contact.address.clone()));
                }
            }
        }
        self.assign_duties(local);
    }

    pub fn reached(&mut self, local: &mut Local, address: &str, peer: NodeId, peers: &PeerList) {
        let Some(contact) = self.0.iter_mut().find(|contact| contact.address == address) else { return };
        contact.peer = Some(peer);
        if peer == local.id() {
            contact.phase = Phase::Myself;
        } else if contact.is_active() {
            contact.ask(local, peer, peers);
        }
        self.assign_duties(local);
    }

    pub fn unreached(&mut self, local: &Local, address: &str, alone: bool) {
        self.fail(local, alone, |contact| contact.address == address);
    }

    pub fn lost(&mut self, local: &Local, peer: NodeId, alone: bool) {
        self.fail(local, alone, |contact| {
            contact.peer == Some(peer) && matches!(contact.phase, Phase::Asking | Phase::Welcomed)
        });
    }

    fn fail(&mut self, local: &Local, alone: bool, failed: impl Fn(&Contact) -> bool) {
        for contact in self.0.iter_mut().filter(|contact| failed(contact)) {
            contact.failures = contact.failures.saturating_add(contact.is_active().into());
            let wait = backoff(contact.failures, if alone { LONGEST_RETRY_ALONE } else { LONGEST_RETRY });
            (contact.phase, contact.due) = (Phase::Apart, local.now + wait);
        }
        self.assign_duties(local);
    }

    /// Returns whether `from` is a contact.
    pub fn welcomed(&mut self, local: &mut Local, from: NodeId, welcome: &Welcome) -> bool {
        // Nobody will come to a leaf, so one that was given no neighbours has to keep asking.
        let is_stranded = !local.is_peer() && welcome.anchor.is_none();
        let due =
            local.after_about(if is_stranded { LONGEST_RETRY_ALONE } else { local.settings.register_period });
        let mut is_contact = false;
        for contact in self.0.iter_mut().filter(|contact| contact.peer == Some(from)) {
            is_contact = true;
            (contact.phase, contact.due, contact.failures) = (Phase::Welcomed, due, 0);
            contact.anchor = welcome.anchor.as_ref().map(|card| card.id);
            contact.population = welcome.population;
            if contact.duty == Duty::Visit {
                contact.duty = Duty::Spare;
            }
        }
        self.assign_duties(local);
        is_contact
    }

    pub fn ask_again(&mut self, now: Time) {
        for contact in self.0.iter_mut().filter(|contact| contact.phase == Phase::Welcomed) {
            contact.due = contact.due.min(now + ASK_AGAIN);
        }
    }

    /// A request that is under way carries the card that this node had before.
    pub fn repeat_requests(&mut self, local: &mut Local, peers: &PeerList) {
        for contact in self.0.iter_mut().filter(|contact| contact.phase == Phase::Asking) {
            if let Some(peer) = contact.peer {
                contact.ask(local, peer, peers);
            }
        }
    }

    pub fn visit_a_spare(&mut self, local: &mut Local) {
        for contact in self.0.iter_mut().filter(|contact| contact.duty == Duty::Visit) {
            contact.duty = Duty::Spare;
        }
        let spares = self.0.iter_mut().filter(|contact| contact.duty == Duty::Spare);
        if let Some(contact) = spares.choose(&mut local.rng) {
            contact.duty = Duty::Visit;
        }
    }

    pub fn is_anchor(&self, node: NodeId) -> bool {
        self.0.iter().any(|contact| contact.duty == Duty::Register && contact.anchor == Some(node))
    }

    /// Whether a contact's first answer is still to be expected.
    pub fn is_joining(&self) -> bool {
        self.0
            .iter()
            .any(|contact| contact.is_active() && contact.failures == 0 && contact.phase != Phase::Welcomed)
    }

    /// Whether some contact is answering.
    pub fn is_served(&self) -> bool {
        self.0
            .iter()
            .any(|contact| contact.duty == Duty::Register && contact.failures == 0 && contact.is_active())
    }

    pub fn population(&self) -> u32 {
        self.0.iter().map(|contact| contact.population).max().unwrap_or(0)
    }

    pub fn assign_duties(&mut self, local: &Local) {
        // Two addresses of one node count once.
        let mut sound: Vec<Option<NodeId>> = Vec::new();
        for contact in &mut self.0 {
            let is_repeat = contact.peer.is_some() && sound.contains(&contact.peer);
            if sound.len() < local.settings.register_with.max(1) && !is_repeat {
                contact.duty = Duty::Register;
                if contact.failures == 0 && contact.phase != Phase::Myself {
                    sound.push(contact.peer);
                }
            } else if contact.duty == Duty::Register {
                contact.duty = Duty::Spare;
            }
        }
    }
}

impl Contact {
    fn new(address: String, due: Time) -> Self {
        Self {
            address,
            peer: None,
            phase: Phase::Apart,
            due,
            failures: 0,
            duty: Duty::Spare,
            anchor: None,
            population: 0,
        }
    }

    fn is_active(&self) -> bool {
        self.duty != Duty::Spare && self.phase != Phase::Myself
    }

    fn ask(&mut self, local: &mut Local, peer: NodeId, peers: &PeerList) {
        (self.phase, self.due) = (Phase::Asking, local.now + 2 * PATIENCE);
        ask(local, peer, self.duty == Duty::Register, peers);
    }
}

/// Asks any node for neighbours and, with `to_stay`, to hand this one out.
pub(super) fn ask(local: &mut Local, peer: NodeId, to_stay: bool, peers: &PeerList) {
    let register = Register {
        card: local.card.clone(),
        lease: (to_stay && local.is_peer()).then(|| local.settings.register_period.saturating_mul(3)),
        wanted: local.settings.neighbours.min(limits::NEIGHBOURS) as u8,
        avoid: peers.just_failed(local.now).take(limits::NEIGHBOURS).collect(),
    };
    local.send(peer, DiscoveryMessage::Register(register.into()));
}
