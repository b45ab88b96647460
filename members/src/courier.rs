//! Keeps a node's list in step with those of its connected peers.
//!
//! News goes to each of them at once. A peer whose list still differs gets the whole list, again and again until it has
//! confirmed that. Both sides do the same, so any message may be lost, repeated or late.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use potluck_proto::members::{Bundle, Founding, MembersMessage};
use potluck_proto::{Hash, NodeId, Time, limits};

use crate::catch_up::CatchUp;
use crate::{MemberList, Membership};

/// How long an offer waits for its answer.
const RETRY: Duration = Duration::from_secs(2);
/// How often a few connections are used, so that they do not close as idle and leave the node with no news.
const REMINDER: Duration = Duration::from_secs(30);
const REMINDED_PEERS: usize = 2;
/// A node that has done nothing for this long has been asleep.
const SLEEP: Duration = Duration::from_secs(45);

pub enum Input {
    /// Also after any other change to the membership.
    Tick,
    /// `member` is the peer itself, or the one who vouches for its passing key.
    Connected {
        peer: NodeId,
        member: NodeId,
        enforces: bool,
    },
    Lost(NodeId),
    /// Someone at the gate asks to be admitted.
    Newcomer,
    /// A dial of that address has ended, either way.
    Dialled(String),
    Message {
        from: NodeId,
        message: MembersMessage,
    },
    /// This node has signed the latest changes. Members that are not connected are dialled for them.
    Authored {
        me: NodeId,
    },
    /// Answers [`Output::NameOthers`].
    Others {
        with_addresses: Vec<NodeId>,
        contacts: Vec<String>,
    },
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: NodeId,
        message: MembersMessage,
    },
    Reach(String),
    /// Asks which nodes could be dialled.
    NameOthers,
}

#[derive(Default)]
pub struct Courier {
    peers: BTreeMap<NodeId, Peer>,
    catch_up: CatchUp,
    /// The list's digest and length when the peers were last told.
    announced: Option<(Hash, usize)>,
    founding: Option<Founding>,
    next_reminder: Option<Time>,
    last_input: Option<Time>,
    outputs: VecDeque<Output>,
}

struct Peer {
    member: NodeId,
    since: Time,
    /// Its digest, once it has said.
    theirs: Option<Option<Hash>>,
    /// Both digests when it last confirmed the whole list. It may have reasons not to take it.
    confirmed: Option<(Hash, Option<Hash>)>,
    unanswered: Option<Time>,
}

impl Peer {
    fn new(now: Time, member: NodeId) -> Self {
        Self { member, since: now, theirs: None, confirmed: None, unanswered: None }
    }

    fn is_behind(&self, mine: Hash) -> bool {
        self.theirs.is_none_or(|theirs| theirs != Some(mine) && self.confirmed != Some((mine, theirs)))
    }

    fn offer(&mut self, now: Time, to: NodeId, list: &MemberList, bundle: Bundle) -> Output {
        self.unanswered = Some(now);
        Output::Send { to, message: MembersMessage::Offer { digest: list.digest(), bundle } }
    }
}

impl Courier {
    /// While it is, the node must put aside whatever else its peers send.
    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_under_way()
    }

    /// Whether the node has slept, so that a tick must come before anything else that a peer has sent.
    pub fn has_slept(&self, now: Time) -> bool {
        self.next_reminder.is_some() && self.last_input.is_some_and(|last| now - last >= SLEEP)
    }

    pub fn is_connected(&self, peer: NodeId) -> bool {
        self.peers.contains_key(&peer)
    }

    /// Whether the peer has been sent the whole list, and has kept another or none.
    pub fn declines(&self, peer: NodeId) -> bool {
        let mine = self.announced.map(|(digest, _)| digest);
        self.peers.get(&peer).is_some_and(|peer| match peer.theirs {
            Some(None) => true,
            theirs => theirs != Some(mine) && peer.confirmed.is_some_and(|(_, then)| theirs == Some(then)),
        })
    }

    pub fn handle(&mut self, now: Time, membership: &mut Membership, input: Input) {
        let is_first_connection =
            self.peers.is_empty() && matches!(input, Input::Connected { .. } | Input::Newcomer);
        if membership.list().is_some()
            && (is_first_connection || self.has_slept(now))
            && self.catch_up.begin(now)
        {
            self.outputs.push_back(Output::NameOthers);
        }
        self.last_input = Some(now);
        match input {
            Input::Tick | Input::Newcomer => {}
            Input::Connected { peer, enforces: false, .. } | Input::Lost(peer) => {
                self.peers.remove(&peer);
                self.catch_up.note_member(peer);
            }
            Input::Connected { peer, member, .. } => {
                self.peers.insert(peer, Peer::new(now, member));
                self.ask(now, membership, [peer]);
            }
            Input::Dialled(address) => self.catch_up.note_contact(&address),
            Input::Message { from, message } => self.take(now, membership, from, message),
            Input::Authored { me } => {
                let members = membership.list().into_iter().flat_map(MemberList::current).map(|(id, _)| id);
                let apart = Vec::from_iter(members.filter(|id| *id != me && !self.is_connected(*id)));
                self.ask(now, membership, apart);
            }
            Input::Others { with_addresses, contacts } => {
                self.ask_others(now, membership, with_addresses, contacts)
            }
        }
        if let Some(list) = membership.list() {
            self.announce(now, list);
            // Its admin is waiting to hear that this owner has accepted it.
            if self.founding.replace(list.founding()) != Some(list.founding()) {
                let in_step = self.peers.iter().filter(|(_, it)| it.theirs == Some(Some(list.digest())));
                self.ask(now, membership, Vec::from_iter(in_step.map(|(id, _)| *id)));
            }
            self.remind(now, membership);
            self.follow_up(now, list);
        }
        self.catch_up.end_if_done(now);
    }

    fn take(&mut self, now: Time, membership: &mut Membership, from: NodeId, message: MembersMessage) {
        let peer = self.peers.entry(from).or_insert(Peer::new(now, from));
        let has_told_all = match message {
            MembersMessage::Offer { digest, bundle } => {
                membership.take(peer.member, &bundle);
                let (was_whole, mine) = (bundle.is_whole, membership.digest());
                let message = MembersMessage::Taken { yours: digest, was_whole, mine };
                self.outputs.push_back(Output::Send { to: from, message });
                peer.theirs = Some(Some(digest));
                was_whole || mine == Some(digest)
            }
            MembersMessage::Taken { yours, was_whole, mine } => {
                (peer.theirs, peer.unanswered) = (Some(mine), None);
                peer.confirmed = was_whole.then_some((yours, mine)).or(peer.confirmed);
                mine.is_none() || mine == membership.digest()
            }
            _ => false,
        };
        if has_told_all {
            self.catch_up.note_member(from);
        }
    }

    /// Sends each only the digest. One that is not connected is dialled, and the gate then compares the lists.
    fn ask(&mut self, now: Time, membership: &Membership, peers: impl IntoIterator<Item = NodeId>) {
        let Some(list) = membership.list() else { return };
        for to in peers {
            let peer = self.peers.entry(to).or_insert(Peer::new(now, to));
            self.outputs.push_back(peer.offer(now, to, list, list.since(list.length())));
        }
    }

    fn ask_others(
        &mut self,
        now: Time,
        membership: &Membership,
        mut others: Vec<NodeId>,
        contacts: Vec<String>,
    ) {
        let Some(list) = membership.list() else { return };
        others.retain(|id| membership.admits(*id));
        others.sort_by_key(|id| !list.is_admin(*id));
        others.truncate(limits::CATCH_UP_MEMBERS);
        let asked = BTreeSet::from_iter(others.into_iter().chain(self.peers.keys().copied()));
        self.ask(now, membership, asked.clone());
        self.outputs.extend(contacts.iter().cloned().map(Output::Reach));
        self.catch_up.wait_for(asked, contacts.into_iter().collect());
    }

    fn announce(&mut self, now: Time, list: &MemberList) {
        self.peers.retain(|_, peer| list.get(peer.member).is_some_and(|member| !member.is_expelled));
        let before = self.announced.replace((list.digest(), list.length()));
        let Some((_, length)) = before.filter(|(digest, _)| *digest != list.digest()) else { return };
        for (id, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.is_behind(list.digest())) {
            self.outputs.push_back(peer.offer(now, *id, list, list.since(length)));
        }
    }

    fn remind(&mut self, now: Time, membership: &Membership) {
        if *self.next_reminder.get_or_insert(now + REMINDER) > now {
            return;
        }
        self.next_reminder = Some(now + REMINDER);
        // An owner may have accepted the list since.
        self.peers.values_mut().for_each(|peer| peer.confirmed = None);
        let in_step =
            self.peers.iter().filter(|(id, it)| it.member == **id && it.theirs == Some(membership.digest()));
        let mut oldest = Vec::from_iter(in_step.map(|(id, peer)| (peer.since, *id)));
        oldest.sort();
        self.ask(now, membership, oldest.into_iter().take(REMINDED_PEERS).map(|(_, id)| id));
    }

    fn follow_up(&mut self, now: Time, list: &MemberList) {
        for (id, peer) in &mut self.peers {
            if !peer.is_behind(list.digest()) {
                peer.unanswered = None;
            } else if peer.unanswered.is_none_or(|sent| now - sent >= RETRY) {
                // One that has said nothing may still be being dialled, and needs no list waiting for it.
                let bundle = if peer.theirs.is_some() { list.whole() } else { list.since(list.length()) };
                self.outputs.push_back(peer.offer(now, *id, list, bundle));
            }
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let retry = self.peers.values().filter_map(|peer| peer.unanswered).min().map(|sent| sent + RETRY);
        Time::earliest([retry, self.next_reminder, self.catch_up.next_deadline()])
    }
}
