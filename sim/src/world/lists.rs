//! The lists of a closed grid: the gate that compares them, and what a node does between its network and its engine.

use std::collections::{BTreeMap, BTreeSet};

use potluck_engine::{Input, barter};
use potluck_members::{self as members, Courier};
use potluck_proto::{Message, Time};

use super::agenda::Event;
use super::network::{Endpoints, Network};
use super::node::Node;

/// Brings both lists up to date, and returns whether each node then admits the other.
pub(super) fn pass_gate(endpoints: &mut Endpoints, one: Node, other: Node) -> bool {
    let sides = [(one, other), (other, one)].map(|(node, peer)| (node, peer, endpoints[peer].card.id));
    let bundles = sides.map(|(node, _, id)| endpoints[node].membership.as_ref()?.bundle_for(id));
    for ((node, _, id), bundle) in sides.into_iter().zip(bundles.into_iter().rev()) {
        if let Some((membership, bundle)) = endpoints[node].membership.as_mut().zip(bundle) {
            membership.take(id, &bundle);
        }
    }
    sides.iter().all(|(node, _, id)| endpoints[*node].membership.as_ref().is_none_or(|it| it.admits(*id)))
}

/// What the running nodes of a closed grid hold in memory. Their lists are on their endpoints, and outlast a crash.
#[derive(Default)]
pub(super) struct Screens(BTreeMap<Node, Screen>);

#[derive(Default)]
struct Screen {
    courier: Courier,
    put_aside: Vec<Input>,
    cut_off: BTreeSet<Node>,
    alarm: Option<Time>,
}

impl Screens {
    pub fn crash(&mut self, node: Node) {
        self.0.remove(&node);
    }

    pub fn has_cut_off(&self, node: Node, other: Node) -> bool {
        self.0.get(&node).is_some_and(|screen| screen.cut_off.contains(&other))
    }

    /// Returns what the node's engine is to be given now.
    pub fn take(&mut self, network: &mut Network, node: Node, input: Input) -> Vec<Input> {
        let (news, passing) = match input {
            Input::Message { from, message: Message::Members(message) } => {
                (members::Input::Message { from, message: *message }, None)
            }
            // A loss can be heard of after the next connection, which a real network never lets happen.
            Input::Message { from: peer, .. }
                if !self.0.get(&node).is_some_and(|it| it.courier.is_connected(peer)) =>
            {
                (members::Input::Connected { peer, member: peer, enforces: true }, Some(input))
            }
            Input::Connected(ref card) => {
                (members::Input::Connected { peer: card.id, member: card.id, enforces: true }, Some(input))
            }
            Input::Lost(peer) => (members::Input::Lost(peer), Some(input)),
            Input::Message { .. } => return Vec::from_iter(self.pass(network, node, input)),
            _ => return vec![input],
        };
        let mut inputs = self.tell(network, node, news);
        inputs.extend(passing.and_then(|input| self.pass(network, node, input)));
        inputs
    }

    fn pass(&mut self, network: &Network, node: Node, input: Input) -> Option<Input> {
        let screen = self.0.entry(node).or_default();
        if matches!(input, Input::Message { .. }) && screen.courier.is_catching_up() {
            screen.put_aside.push(input);
            return None;
        }
        is_admitted(network, node, &input).then_some(input)
    }

    pub fn tell(&mut self, network: &mut Network, node: Node, news: members::Input) -> Vec<Input> {
        let (screen, now) = (self.0.entry(node).or_default(), network.agenda.now());
        let others = Vec::from_iter(network.endpoints.all().filter(|(other, _)| *other != node));
        let mut news = Some(news);
        while let Some((input, membership)) = news.take().zip(network.endpoints[node].membership.as_mut()) {
            screen.courier.handle(now, membership, input);
            while let Some(output) = screen.courier.poll_output() {
                match output {
                    members::Output::Send { to, message } => network.send(node, to, message.into()),
                    members::Output::Reach(address) => network.reach(node, address),
                    members::Output::NameOthers => {
                        let with_addresses = others.iter().map(|(_, id)| *id).collect();
                        news = Some(members::Input::Others { with_addresses, contacts: Vec::new() });
                    }
                }
            }
        }
        let Some(membership) = &network.endpoints[node].membership else { return Vec::new() };
        let is_out = !membership.admits(network.endpoints[node].card.id);
        let barred = Vec::from_iter(others.into_iter().filter(|(_, id)| is_out || !membership.admits(*id)));
        let before = std::mem::replace(&mut screen.cut_off, barred.iter().map(|(other, _)| *other).collect());
        let mut inputs = Vec::new();
        for (other, id) in barred.into_iter().filter(|(other, _)| !before.contains(other)) {
            network.close(node, other);
            inputs.push(barter::Input::CutOff(id).into());
        }
        if !screen.courier.is_catching_up() {
            inputs.extend(screen.put_aside.drain(..).filter(|input| is_admitted(network, node, input)));
        }
        screen.alarm.take_if(|alarm| *alarm <= now);
        if let Some(due) =
            screen.courier.next_deadline().filter(|due| screen.alarm.is_none_or(|alarm| *due < alarm))
        {
            screen.alarm = Some(due);
            network.agenda.schedule(due, node, Event::List);
        }
        inputs
    }
}

/// A node that is out itself deals with nobody.
fn is_admitted(network: &Network, node: Node, input: &Input) -> bool {
    let endpoint = &network.endpoints[node];
    let (Some(membership), Input::Message { from, .. }) = (&endpoint.membership, input) else { return true };
    membership.admits(*from) && membership.admits(endpoint.card.id)
}
