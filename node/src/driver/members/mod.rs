//! Enforces the list of a closed grid. Every event from the network passes through here first.

mod census;
mod changes;
mod newcomers;
mod own_list;
mod warnings;

use std::collections::BTreeMap;

use anyhow::Result;
pub use census::Candidates;
use census::Census;
use newcomers::Newcomers;
pub use own_list::OwnList;
use potluck_control::members::{ListChange, ListChanged};
use potluck_members::{Courier, Input, Output};
use potluck_network::{Event, Network};
use potluck_proto::members::{MembersMessage, Verdict};
use potluck_proto::{Card, Hash, Message, NodeId, Time, limits};

use super::connections::Connections;
use super::requester::Reply;

pub enum MembersRequest {
    /// Asks these nodes, and all that this one knows, whom closing the grid must admit.
    Census {
        found: Vec<Card>,
        again: bool,
        reply: Reply<Result<Candidates>>,
    },
    Found(BTreeMap<NodeId, String>, Reply<Result<()>>),
    Change(ListChange, Reply<Result<ListChanged>>),
}

impl MembersRequest {
    pub fn refuse(self, refusal: anyhow::Error) {
        match self {
            Self::Census { reply, .. } => reply.send(Err(refusal)),
            Self::Found(_, reply) => reply.send(Err(refusal)),
            Self::Change(_, reply) => reply.send(Err(refusal)),
        }
    }
}

pub struct Members {
    list: OwnList,
    network: Network,
    courier: Courier,
    newcomers: Newcomers,
    census: Census,
    /// What has come while the node catches up.
    put_aside: Vec<Event>,
    /// The digest of the list that the node last acted on.
    enforced: Option<Hash>,
    has_changed: bool,
    wants_others: bool,
}

impl Members {
    pub fn new(list: OwnList, network: Network, secret: [u8; 32]) -> Self {
        let enforced = list.lock().digest();
        Self {
            enforced,
            list,
            newcomers: Newcomers::new(network.clone(), secret),
            network,
            courier: Courier::default(),
            census: Census::default(),
            put_aside: Vec::new(),
            // The node may have stopped before it had acted on it.
            has_changed: enforced.is_some(),
            wants_others: false,
        }
    }

    pub fn list(&self) -> &OwnList {
        &self.list
    }

    /// Whether the node may go on with what it has begun with this one.
    pub fn may_deal_with(&self, node: NodeId) -> bool {
        self.network.admits(node) && self.list.own_verdict() != Verdict::Expelled
    }

    /// Returns the event if the rest of the node is to see it now.
    pub fn screen(&mut self, now: Time, event: Event) -> Option<Event> {
        if self.courier.has_slept(now) {
            self.tell(now, Input::Tick);
        }
        if let Event::Newcomer { .. } = event {
            self.tell(now, Input::Newcomer);
        }
        match event {
            _ if self.courier.is_catching_up() && !is_needed_to_catch_up(&event) => {
                self.put_aside.extend((self.put_aside.len() < limits::CATCH_UP_EVENTS).then_some(event));
            }
            Event::Message { from, message: Message::Members(message) } => match *message {
                MembersMessage::AskCompanions | MembersMessage::Guest { .. } => {
                    return Some(Event::Message { from, message: (*message).into() });
                }
                message => self.take_message(now, from, message),
            },
            Event::Members => self.tell(now, Input::Tick),
            Event::Newcomer { redemption, reply } => {
                self.newcomers.take_at_gate(&mut self.list, redemption, reply);
                self.tell(now, Input::Tick);
            }
            Event::Connected(Card { id: peer, .. }) => {
                let (member, enforces) = (self.network.member_behind(peer), self.network.knows_lists(peer));
                self.census.note_connection(peer, enforces);
                self.tell(now, Input::Connected { peer, member, enforces });
                return Some(event);
            }
            Event::Lost(peer) => {
                self.census.note_loss(peer);
                self.newcomers.note_loss(peer);
                self.tell(now, Input::Lost(peer));
                return Some(event);
            }
            Event::Reached { ref address, .. } | Event::Unreached { ref address, .. } => {
                self.tell(now, Input::Dialled(address.clone()));
                return Some(event);
            }
            // It may have been waiting in the queue when its sender, or this node, was expelled.
            _ if self.enforced.is_some() && sender(&event).is_some_and(|from| !self.may_deal_with(from)) => {}
            _ => return Some(event),
        }
        None
    }

    fn take_message(&mut self, now: Time, from: NodeId, message: MembersMessage) {
        match message {
            MembersMessage::Redeem(redemption) => {
                self.newcomers.take_carried(&mut self.list, from, &redemption)
            }
            MembersMessage::Redeemed { newcomer, answer } => self.newcomers.pass_on(from, newcomer, answer),
            MembersMessage::Companions(mut companions) => {
                companions.retain(|it| self.network.admits(it.id));
                self.census.take_answer(from, companions)
            }
            message => return self.tell(now, Input::Message { from, message }),
        }
        self.tell(now, Input::Tick);
    }

    /// `known` are the nodes that this one knows of itself.
    pub fn take_request(
        &mut self,
        now: Time,
        request: MembersRequest,
        known: Candidates,
        connections: &Connections,
    ) {
        match request {
            MembersRequest::Census { found, again, reply } => match self.list.check_closing(again) {
                Ok(()) => self.census.begin(now, &self.network, self.list.id(), known, found, reply),
                Err(refusal) => reply.send(Err(refusal)),
            },
            MembersRequest::Found(members, reply) => reply.send(self.list.found(members)),
            MembersRequest::Change(change, reply) => {
                let unenforced = warnings::of_peers(&self.list, &self.courier, &self.network, connections);
                reply.send(changes::make(&mut self.list, change, unenforced, connections));
            }
        }
        let is_news = self.list.lock().digest() != self.enforced && self.list.is_admin();
        self.tell(now, if is_news { Input::Authored { me: self.list.id() } } else { Input::Tick });
    }

    pub fn configure(&mut self, now: Time, admin: Option<NodeId>) {
        self.list.configure(admin);
        self.tell(now, Input::Tick);
    }

    pub fn tick(&mut self, now: Time) {
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.tell(now, Input::Tick);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.courier.next_deadline(), self.census.next_deadline()])
    }

    /// Whether it waits for [`Self::name_others`].
    pub fn wants_others(&self) -> bool {
        self.wants_others
    }

    pub fn name_others(&mut self, now: Time, known: Vec<Card>, contacts: Vec<String>) {
        self.wants_others = false;
        let with_addresses = known.iter().map(|card| card.id).collect();
        known.into_iter().for_each(|card| self.network.learn(card));
        self.tell(now, Input::Others { with_addresses, contacts });
    }

    /// Whether the list has changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// The events that had to wait, once they need wait no longer.
    pub fn release(&mut self) -> Vec<Event> {
        if self.courier.is_catching_up() { Vec::new() } else { std::mem::take(&mut self.put_aside) }
    }

    /// Why no job of this node's can use the grid.
    pub fn own_expulsion(&self) -> Option<String> {
        warnings::of_own_expulsion(&self.list)
    }

    pub fn warnings(&self, connections: &Connections) -> Vec<String> {
        let mut warnings = warnings::of_list(&self.list);
        warnings.extend(warnings::of_peers(&self.list, &self.courier, &self.network, connections));
        warnings
    }

    fn tell(&mut self, now: Time, input: Input) {
        self.courier.handle(now, &mut self.list.lock(), input);
        self.census.end_if_done(now);
        let digest = self.list.lock().digest();
        if std::mem::replace(&mut self.enforced, digest) != digest {
            self.has_changed = true;
            self.network.close_barred();
        }
        self.list.keep_saved();
        while let Some(output) = self.courier.poll_output() {
            match output {
                Output::Send { to, message } => self.network.send(to, message.into()),
                Output::Reach(address) => self.network.reach(address),
                Output::NameOthers => self.wants_others = true,
            }
        }
    }
}

fn is_needed_to_catch_up(event: &Event) -> bool {
    match event {
        Event::Message { message: Message::Members(message), .. } => {
            matches!(**message, MembersMessage::Offer { .. } | MembersMessage::Taken { .. })
        }
        Event::Members
        | Event::Connected(_)
        | Event::Lost(_)
        | Event::Reached { .. }
        | Event::Unreached { .. }
        | Event::Addresses(_) => true,
        _ => false,
    }
}

fn sender(event: &Event) -> Option<NodeId> {
    match event {
        Event::Message { from, .. }
        | Event::Files { from, .. }
        | Event::View { from, .. }
        | Event::Client { from, .. }
        | Event::Rank { from, .. } => Some(*from),
        _ => None,
    }
}
