//! Which peers are connected, and how the last dial of each contact went. It logs changes only, since
//! contacts are dialled again and again.

use std::collections::BTreeMap;

use potluck_control::views::ContactView;
use potluck_engine::barter::WorkerStanding;
use potluck_proto::{Card, NodeId, printable};

#[derive(Default)]
pub struct Connections {
    /// Each with the member behind it, which for most is the peer itself.
    connected: BTreeMap<NodeId, (NodeId, Card)>,
    contacts: BTreeMap<String, Result<NodeId, String>>,
}

impl Connections {
    pub fn add(&mut self, member: NodeId, peer: Card) {
        self.connected.insert(peer.id, (member, peer));
    }

    pub fn remove(&mut self, peer: NodeId) {
        self.connected.remove(&peer);
    }

    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.members().map(|(_, card)| card)
    }

    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Card)> {
        self.connected.values().map(|(member, card)| (*member, card))
    }

    /// Its id, if it is not connected.
    pub fn name_of(&self, peer: NodeId) -> String {
        self.connected.get(&peer).map_or_else(|| peer.to_string(), |(_, card)| card.name.clone())
    }

    pub fn is_connected(&self, peer: NodeId) -> bool {
        self.connected.contains_key(&peer)
    }

    pub fn note_dial(&mut self, address: &str, outcome: Result<NodeId, String>) {
        if self.contacts.get(address) == Some(&outcome) {
            return;
        }
        match &outcome {
            Ok(peer) => tracing::info!(%peer, "reached {}", printable(address)),
            Err(cause) => tracing::warn!("cannot reach {}: {cause}; trying again", printable(address)),
        }
        self.contacts.insert(address.into(), outcome);
    }

    pub fn keep_contacts(&mut self, addresses: &[String]) {
        self.contacts.retain(|address, _| addresses.contains(address));
    }

    pub fn contact_views(&self, addresses: &[String]) -> Vec<ContactView> {
        let view = |address: &String| {
            let (id, error) = match self.contacts.get(address) {
                Some(Ok(peer)) => (Some(*peer), None),
                Some(Err(cause)) => (None, Some(cause.clone())),
                None => (None, None),
            };
            ContactView { address: address.clone(), id, error }
        };
        addresses.iter().map(view).collect()
    }

    /// A sentence for each of the contacts if all of them have failed, and otherwise none.
    pub fn failures_of_all(&self, addresses: &[String]) -> Vec<String> {
        let failure = |address: &String| {
            let cause = self.contacts.get(address)?.as_ref().err()?;
            Some(format!("cannot reach {}: {cause}", printable(address)))
        };
        addresses.iter().map(failure).collect::<Option<_>>().unwrap_or_default()
    }
}

/// Tells a worker's owner of a change in its standing with its site.
pub fn log_standing(worker: NodeId, before: Option<WorkerStanding>, after: Option<WorkerStanding>) {
    match after.filter(|_| after != before) {
        Some(WorkerStanding::Joined) => tracing::info!("joined the site"),
        Some(WorkerStanding::Refused) => tracing::error!("{}", refusal(worker)),
        _ => {}
    }
}

pub fn refusal(worker: NodeId) -> String {
    format!(
        "the site refused this worker; its owner can add \"{worker}\" to `workers` under [node], and run \
         `potluck reload`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: NodeId = NodeId([1; 32]);

    #[test]
    fn contacts_are_blamed_only_when_every_one_has_failed() {
        let addresses = ["a:1".to_owned(), "b:1".to_owned()];
        let mut connections = Connections::default();
        connections.note_dial("a:1", Err("refused".into()));
        assert!(connections.failures_of_all(&addresses).is_empty());

        connections.note_dial("b:1", Err("timed out".into()));
        let failures = ["cannot reach a:1: refused", "cannot reach b:1: timed out"];
        assert_eq!(connections.failures_of_all(&addresses), failures);

        connections.note_dial("a:1", Ok(PEER));
        assert!(connections.failures_of_all(&addresses).is_empty());
    }

    #[test]
    fn a_contact_that_is_taken_out_and_put_back_shows_as_untried() {
        let addresses = ["a:1".to_owned()];
        let mut connections = Connections::default();
        connections.note_dial("a:1", Ok(PEER));
        assert_eq!(connections.contact_views(&addresses)[0].id, Some(PEER));
        connections.keep_contacts(&[]);
        assert_eq!(connections.contact_views(&addresses)[0].id, None);
    }
}
