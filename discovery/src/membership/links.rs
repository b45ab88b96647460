//! The links to neighbours. The node that chose a link keeps it alive; queries cross it both ways.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::{DiscoveryMessage, discovery};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, NodeId, Time, limits};

use crate::local::Local;

const RESEND: Duration = Duration::from_secs(2);
/// A neighbour that leaves this many requests in a row unanswered is gone.
const TRIES: u8 = 4;

#[derive(Default)]
pub(crate) struct Links {
    links: BTreeMap<NodeId, Neighbour>,
    /// Neighbours that have yet to be passed the standing queries.
    newcomers: Vec<NodeId>,
}

struct Neighbour {
    card: Card,
    choice: Option<Choice>,
    accepted_until: Option<Time>,
    shape: Option<IndexShape>,
}

struct Choice {
    confirmed_at: Option<Time>,
    unanswered: u8,
    due: Time,
}

impl Neighbour {
    fn is_live(&self) -> bool {
        self.accepted_until.is_some() || self.confirmed_at().is_some()
    }

    fn confirmed_at(&self) -> Option<Time> {
        self.choice.as_ref()?.confirmed_at
    }

    fn request(&mut self, local: &mut Local) {
        let Some(choice) = &mut self.choice else { return };
        (choice.unanswered, choice.due) = (choice.unanswered + 1, local.now + RESEND);
        let wants_queries = local.is_peer() && !local.settings.directed;
        let link = discovery::NeighbourRequest {
            card: local.card.clone(),
            lease: wants_queries.then(|| local.settings.heartbeat.saturating_add(RESEND * TRIES.into())),
            fresh: choice.confirmed_at.is_none(),
            shape: local.settings.shape,
        };
        local.send(self.card.id, DiscoveryMessage::Link(link.into()));
    }
}

impl Links {
    pub fn neighbours(&self) -> impl Iterator<Item = &Card> {
        self.links.values().filter(|link| link.is_live()).map(|link| &link.card)
    }

    pub fn is_neighbour(&self, node: NodeId) -> bool {
        self.links.get(&node).is_some_and(Neighbour::is_live)
    }

    pub fn is_empty(&self) -> bool {
        self.neighbours().next().is_none()
    }

    pub fn card(&self, node: NodeId) -> Option<&Card> {
        self.links.get(&node).map(|link| &link.card)
    }

    /// How each neighbour has its index set.
    pub fn shapes(&self) -> impl Iterator<Item = IndexShape> {
        self.links.values().filter_map(|link| link.shape)
    }

    pub(super) fn note_shape(&mut self, node: NodeId, shape: IndexShape) {
        if let Some(link) = self.links.get_mut(&node) {
            link.shape = shape.is_within_limits().then_some(shape);
        }
    }

    pub fn take_newcomers(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.newcomers)
    }

    pub(super) fn is_chosen(&self, node: NodeId) -> bool {
        self.links.get(&node).is_some_and(|link| link.choice.is_some())
    }

    /// The chosen links that work, or that have only just been asked for.
    pub(super) fn promising(&self) -> usize {
        let choices = self.links.values().filter_map(|link| link.choice.as_ref());
        choices.filter(|choice| choice.confirmed_at.is_some() || choice.unanswered <= 1).count()
    }

    /// The chosen links that work, oldest first.
    pub(super) fn confirmed(&self) -> Vec<NodeId> {
        let mut links: Vec<_> =
            self.links.iter().filter_map(|(node, link)| Some((link.confirmed_at()?, *node))).collect();
        links.sort();
        links.into_iter().map(|(_, node)| node).collect()
    }

    fn entry(&mut self, card: &Card) -> &mut Neighbour {
        self.links.entry(card.id).or_insert_with(|| Neighbour {
            card: card.clone(),
            choice: None,
            accepted_until: None,
            shape: None,
        })
    }

    pub(super) fn choose(&mut self, local: &mut Local, card: &Card) {
        if card.id != local.id() && !self.is_chosen(card.id) {
            let link = self.entry(card);
            link.choice = Some(Choice { confirmed_at: None, unanswered: 0, due: local.now });
            local.learn(&link.card);
            link.request(local);
        }
    }

    pub(super) fn confirm(&mut self, local: &mut Local, node: NodeId) {
        let Some(link) = self.links.get_mut(&node) else { return };
        let was_live = link.is_live();
        let Some(choice) = &mut link.choice else { return };
        choice.confirmed_at.get_or_insert(local.now);
        (choice.unanswered, choice.due) = (0, local.after_about(local.settings.heartbeat));
        if !was_live {
            self.newcomers.push(node);
        }
    }

    /// Returns whether there was room.
    pub(super) fn accept(&mut self, card: &Card, until: Time, fresh: bool) -> bool {
        let others =
            self.links.values().filter(|link| link.accepted_until.is_some() && link.card.id != card.id);
        if others.count() >= limits::ACCEPTED_LINKS {
            return false;
        }
        if fresh || !self.is_neighbour(card.id) {
            self.newcomers.push(card.id);
        }
        let link = self.entry(card);
        link.card.clone_from(card);
        link.accepted_until = Some(until);
        true
    }

    /// Returns the node's card if it was chosen.
    pub(super) fn unchoose(&mut self, node: NodeId) -> Option<Card> {
        let link = self.links.get_mut(&node)?;
        link.choice.take()?;
        let card = link.card.clone();
        self.prune();
        Some(card)
    }

    pub(super) fn unaccept(&mut self, node: NodeId) {
        if let Some(link) = self.links.get_mut(&node) {
            link.accepted_until = None;
            self.prune();
        }
    }

    pub(super) fn remove(&mut self, node: NodeId) -> Option<Card> {
        self.links.remove(&node).map(|link| link.card)
    }

    fn prune(&mut self) {
        self.links.retain(|_, link| link.choice.is_some() || link.accepted_until.is_some());
    }

    /// Has every chosen neighbour hear from this node at once.
    pub(super) fn renew_all(&mut self, now: Time) {
        let choices = self.links.values_mut().filter_map(|link| link.choice.as_mut());
        choices.filter(|choice| choice.unanswered == 0).for_each(|choice| choice.due = now);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let deadlines =
            |link: &Neighbour| [link.accepted_until, link.choice.as_ref().map(|choice| choice.due)];
        Time::earliest(self.links.values().flat_map(deadlines))
    }

    /// Returns the chosen neighbours that have stopped answering.
    pub(super) fn tick(&mut self, local: &mut Local) -> Vec<NodeId> {
        let mut silent = Vec::new();
        for link in self.links.values_mut() {
            link.accepted_until.take_if(|until| *until <= local.now);
            match &link.choice {
                Some(choice) if choice.due <= local.now && choice.unanswered >= TRIES => {
                    silent.push(link.card.id)
                }
                Some(choice) if choice.due <= local.now => link.request(local),
                _ => {}
            }
        }
        self.prune();
        silent
    }
}
