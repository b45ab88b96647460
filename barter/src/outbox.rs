//! Collects a turn's outputs, and holds back each message until what it promises is on disk.

use std::collections::{BTreeMap, VecDeque};

use potluck_proto::message::{SiteMessage, TradeMessage};
use potluck_proto::{AttemptId, Message, NodeId, Time, limits};

use crate::timing::NEWS_BATCH;
use crate::{ForDiscovery, Output, Record};

pub struct Outbox {
    me: NodeId,
    ready: VecDeque<Output>,
    /// Messages between this node's buyer and its own seller.
    to_self: VecDeque<Message>,
    /// Messages that are in no hurry, and when the oldest must go.
    unhurried: BTreeMap<NodeId, Vec<TradeMessage>>,
    unhurried_due: Option<Time>,
    records: Vec<Record>,
    settled: BTreeMap<NodeId, Vec<AttemptId>>,
    promises: Vec<(NodeId, TradeMessage)>,
    uncommitted: VecDeque<Append>,
    uncommitted_records: usize,
    pub disk_is_full: bool,
    sequence: u64,
}

struct Append {
    sequence: u64,
    records: usize,
    promises: Vec<(NodeId, TradeMessage)>,
}

impl Outbox {
    pub fn new(me: NodeId) -> Self {
        Self {
            me,
            ready: VecDeque::new(),
            to_self: VecDeque::new(),
            unhurried: BTreeMap::new(),
            unhurried_due: None,
            records: Vec::new(),
            settled: BTreeMap::new(),
            promises: Vec::new(),
            uncommitted: VecDeque::new(),
            uncommitted_records: 0,
            disk_is_full: false,
            sequence: 0,
        }
    }

    pub fn push(&mut self, output: Output) {
        self.ready.push_back(output);
    }

    pub fn tell_discovery(&mut self, request: ForDiscovery) {
        self.push(Output::Discovery(request));
    }

    pub fn send(&mut self, to: NodeId, message: TradeMessage) {
        self.send_message(to, Message::Trade(message));
    }

    pub fn send_message(&mut self, to: NodeId, message: Message) {
        for earlier in self.unhurried.remove(&to).unwrap_or_default() {
            self.send_alone(to, Message::Trade(earlier));
        }
        self.send_alone(to, message);
    }

    /// Goes with the next message to that peer, or soon. Waking the peer costs more than the message.
    pub fn send_unhurried(&mut self, now: Time, to: NodeId, message: TradeMessage) {
        self.unhurried.entry(to).or_default().push(message);
        self.unhurried_due.get_or_insert(now + NEWS_BATCH);
    }

    pub fn send_overdue(&mut self, now: Time) {
        if self.unhurried_due.take_if(|due| *due <= now).is_some() {
            for (to, messages) in std::mem::take(&mut self.unhurried) {
                messages.into_iter().for_each(|message| self.send_alone(to, Message::Trade(message)));
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unhurried_due
    }

    fn send_alone(&mut self, to: NodeId, message: Message) {
        if to == self.me {
            self.to_self.push_back(message);
        } else {
            self.push(Output::Send { to, message });
        }
    }

    pub fn send_in_site(&mut self, to: NodeId, message: SiteMessage) {
        self.push(Output::Send { to, message: Message::Site(message) });
    }

    /// Sends the message once everything recorded by the end of this turn is on disk.
    pub fn promise(&mut self, to: NodeId, message: TradeMessage) {
        self.promises.push((to, message));
    }

    /// Promises the seller that it may forget this attempt.
    pub fn settle(&mut self, seller: NodeId, attempt: AttemptId) {
        self.settled.entry(seller).or_default().push(attempt);
    }

    pub fn record(&mut self, record: Record) {
        self.records.push(record);
    }

    pub fn end_turn(&mut self) {
        let settled = std::mem::take(&mut self.settled).into_iter();
        let mut promises = std::mem::take(&mut self.promises);
        promises.extend(settled.map(|(seller, attempts)| (seller, TradeMessage::Settled(attempts))));
        let records = std::mem::take(&mut self.records);
        if !records.is_empty() {
            self.sequence += 1;
            self.uncommitted_records += records.len();
            self.uncommitted.push_back(Append { sequence: self.sequence, records: records.len(), promises });
            self.push(Output::Append { sequence: self.sequence, records });
        } else if let Some(latest) = self.uncommitted.back_mut() {
            latest.promises.append(&mut promises);
        } else {
            self.keep(promises);
        }
    }

    pub fn durable(&mut self, sequence: u64) {
        while let Some(append) = self.uncommitted.pop_front_if(|append| append.sequence <= sequence) {
            self.uncommitted_records -= append.records;
            self.keep(append.promises);
        }
    }

    fn keep(&mut self, promises: Vec<(NodeId, TradeMessage)>) {
        for (to, message) in promises {
            self.send(to, message);
        }
    }

    pub fn disk_is_behind(&self) -> bool {
        self.disk_is_full || self.uncommitted_records > limits::UNCOMMITTED_RECORDS
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }

    pub fn take_to_self(&mut self) -> VecDeque<Message> {
        std::mem::take(&mut self.to_self)
    }
}
