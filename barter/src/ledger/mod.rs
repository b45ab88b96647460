//! The grid register: one account for each peer, and the receipts that keep two ledgers in step.

mod account;
mod v1;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use account::{Account, Conduct};
use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Receipt, Totals};
use potluck_proto::{Card, Favours, Key, NodeId, Time, limits};

use crate::outbox::Outbox;
use crate::timing::{HEARTBEAT, RECEIPT_BATCH, SLOWEST_RETRY};
use crate::{Output, Record};

pub struct Ledger {
    book: u64,
    accounts: BTreeMap<NodeId, Account>,
    /// Of nodes that have no account yet.
    cards: BTreeMap<NodeId, Card>,
    changed: BTreeSet<NodeId>,
    /// Payees that have not confirmed all that we paid them.
    unbanked: BTreeMap<NodeId, Reminder>,
}

struct Reminder {
    due: Time,
    pause: Duration,
}

impl Reminder {
    fn at(due: Time) -> Self {
        Self { due, pause: HEARTBEAT }
    }
}

impl Ledger {
    pub fn new(now: Time, book: u64, accounts: Vec<Account>) -> Self {
        let unbanked = accounts.iter().filter(|account| account.banked != account.paid);
        Self {
            book,
            unbanked: unbanked.map(|account| (account.card.id, Reminder::at(now))).collect(),
            accounts: accounts.into_iter().map(|account| (account.card.id, account)).collect(),
            cards: BTreeMap::new(),
            changed: BTreeSet::new(),
        }
    }

    pub fn book(&self) -> u64 {
        self.book
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values()
    }

    pub fn account(&self, peer: NodeId) -> Option<&Account> {
        self.accounts.get(&peer)
    }

    pub fn card(&self, peer: NodeId) -> Option<&Card> {
        self.account(peer).map(|account| &account.card).or_else(|| self.cards.get(&peer))
    }

    pub fn rank(&self, peer: NodeId) -> f64 {
        self.account(peer).map_or(0.0, Account::rank)
    }

    pub fn conduct(&self, peer: NodeId) -> Conduct {
        self.account(peer).map(|account| account.conduct).unwrap_or_default()
    }

    /// Opens the account if need be. Whatever the caller changes is written at the end of the turn.
    pub fn edit(&mut self, peer: NodeId) -> &mut Account {
        self.changed.insert(peer);
        self.accounts.entry(peer).or_insert_with(|| {
            let unknown = || Card { id: peer, name: String::new(), addresses: Vec::new() };
            Account::new(self.cards.remove(&peer).unwrap_or_else(unknown))
        })
    }

    pub fn meet(&mut self, card: Card) {
        match self.accounts.get(&card.id) {
            Some(account) if account.card == card => {}
            Some(_) => {
                let account = self.edit(card.id);
                account.card = card;
            }
            None => {
                if self.cards.len() >= limits::KNOWN_CARDS {
                    self.cards.pop_first();
                }
                self.cards.insert(card.id, card);
            }
        }
    }

    pub fn pay(&mut self, now: Time, payee: NodeId, payment: Totals) {
        if payment == Totals::default() {
            return;
        }
        let account = self.edit(payee);
        account.paid.work += payment.work;
        account.paid.fees += payment.fees;
        account.debt += payment.work + payment.fees;
        let reminder = self.unbanked.entry(payee).or_insert(Reminder::at(now + RECEIPT_BATCH));
        reminder.due = reminder.due.min(now + RECEIPT_BATCH);
    }

    /// We did work of this worth for `buyer`.
    pub fn work_off(&mut self, buyer: NodeId, worth: Favours) {
        if self.account(buyer).is_some_and(|account| account.debt > Favours::ZERO) {
            let account = self.edit(buyer);
            account.debt = account.debt - worth;
        }
    }

    /// Sends what receipts are due to `payee` at the end of this turn.
    pub fn remind_now(&mut self, now: Time, payee: NodeId) {
        self.unbanked.entry(payee).and_modify(|reminder| *reminder = Reminder::at(now));
    }

    /// Ends the batches that are still open, without hurrying retries to peers that do not answer.
    pub fn close_batches(&mut self, now: Time) {
        for reminder in self.unbanked.values_mut().filter(|reminder| reminder.due <= now + RECEIPT_BATCH) {
            reminder.due = now;
        }
    }

    pub fn take_receipt(&mut self, me: NodeId, payer: NodeId, receipt: Receipt, out: &mut Outbox) {
        let last = self.account(payer).and_then(|account| account.receipt);
        if last != Some(receipt) {
            let before = match self.check(me, payer, receipt, last) {
                Ok(before) => before,
                Err(fault) => return tracing::warn!(from = %payer, "refused a receipt: {fault}"),
            };
            let account = self.edit(payer);
            let fees = receipt.totals.fees - before.fees;
            account.earned.work += receipt.totals.work - before.work;
            account.earned.fees += fees;
            account.debt = account.debt - fees;
            account.receipt = Some(receipt);
        }
        out.promise(payer, TradeMessage::Banked { book: receipt.book, totals: receipt.totals });
    }

    /// Returns how much of the receipt has been counted before.
    fn check(
        &self,
        me: NodeId,
        payer: NodeId,
        receipt: Receipt,
        last: Option<Receipt>,
    ) -> Result<Totals, &str> {
        if !receipt.is_genuine(payer, me) {
            return Err("its signature is not the sender's, or it was altered");
        }
        match last {
            None if self.account(payer).is_none() && self.accounts.len() >= limits::ACCOUNTS => {
                Err("the ledger has no room for another account")
            }
            Some(last) if receipt.book == last.book && receipt.totals.covers(last.totals) => Ok(last.totals),
            Some(last) if receipt.book <= last.book => Err("it is older than one already counted"),
            _ => Ok(Totals::default()),
        }
    }

    pub fn take_confirmation(&mut self, payee: NodeId, book: u64, totals: Totals) {
        let is_news = |account: &Account| {
            account.paid.covers(totals) && totals.covers(account.banked) && totals != account.banked
        };
        if book != self.book || !self.account(payee).is_some_and(is_news) {
            return;
        }
        let account = self.edit(payee);
        account.banked = totals;
        if account.banked == account.paid {
            self.unbanked.remove(&payee);
        }
    }

    pub fn end_turn(&mut self, now: Time, key: &Key, out: &mut Outbox) {
        for (&payee, reminder) in self.unbanked.iter_mut().filter(|(_, reminder)| reminder.due <= now) {
            let Some(account) = self.accounts.get(&payee) else { continue };
            out.push(Output::Learn(account.card.clone()));
            out.promise(
                payee,
                TradeMessage::Receipt(Box::new(Receipt::signed(key, payee, self.book, account.paid))),
            );
            *reminder =
                Reminder { due: now + reminder.pause, pause: (reminder.pause * 2).min(SLOWEST_RETRY) };
        }
        for account in std::mem::take(&mut self.changed).iter().filter_map(|peer| self.accounts.get(peer)) {
            out.record(Record::Account(Box::new(account.clone())));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unbanked.values().map(|reminder| reminder.due).min()
    }
}
