//! The grid register: one account for each peer, and the receipts that keep two ledgers in step.
//!
//! Either side may have been restored from a backup, so both state their totals when they connect. A payee
//! that is behind counts the receipt as any other. A payer that is behind is shown its own latest receipt,
//! which it can believe because it signed it.

mod account;
mod differences;
mod v1;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use account::{Account, Conduct};
use differences::Differences;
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
    differences: Differences,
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

enum Fault {
    NotTheSenders,
    NoRoom,
    /// Than this one, which has been counted.
    Older(Box<Receipt>),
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
            differences: Differences::default(),
        }
    }

    pub fn book(&self) -> u64 {
        self.book
    }

    fn book_for(&self, payee: NodeId) -> u64 {
        self.differences.later_book(payee).unwrap_or(self.book)
    }

    pub fn notices(&self) -> Vec<String> {
        self.differences.notices()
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
        self.differences.note_payment(now, &self.accounts[&payee].card, payment);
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

    /// Tells a peer that has connected what we have paid it, and what we have counted of its payments.
    pub fn compare_with(&mut self, now: Time, peer: NodeId, out: &mut Outbox) {
        let Some(account) = self.accounts.get(&peer) else { return };
        if account.paid != Totals::default() {
            self.unbanked.insert(peer, Reminder::at(now));
        }
        if let Some(Receipt { book, totals, .. }) = account.receipt {
            out.promise(peer, TradeMessage::Banked { book, totals });
        }
    }

    /// Ends the batches that are still open, without hurrying retries to peers that do not answer.
    pub fn close_batches(&mut self, now: Time) {
        for reminder in self.unbanked.values_mut().filter(|reminder| reminder.due <= now + RECEIPT_BATCH) {
            reminder.due = now;
        }
    }

    pub fn take_receipt(&mut self, now: Time, me: NodeId, payer: NodeId, receipt: Receipt, out: &mut Outbox) {
        let last = self.account(payer).and_then(|account| account.receipt);
        if last != Some(receipt) {
            let before = match self.check(me, payer, receipt, last) {
                Ok(before) => before,
                Err(Fault::NotTheSenders) if receipt.is_genuine(me, payer) => {
                    return self.take_own_receipt(now, payer, receipt);
                }
                Err(Fault::NotTheSenders) => {
                    return tracing::warn!(from = %payer, "refused a receipt: its signature is not the sender's, or it was altered");
                }
                Err(Fault::NoRoom) => {
                    return tracing::warn!(from = %payer, "refused a receipt: the ledger has no room for another account");
                }
                Err(Fault::Older(last)) => {
                    tracing::warn!(
                        from = %payer,
                        "refused a receipt: it is older than one already counted, as after its sender is restored from a backup"
                    );
                    return out.promise(payer, TradeMessage::Receipt(last));
                }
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
    ) -> Result<Totals, Fault> {
        if !receipt.is_genuine(payer, me) {
            return Err(Fault::NotTheSenders);
        }
        match last {
            None if self.account(payer).is_none() && self.accounts.len() >= limits::ACCOUNTS => {
                Err(Fault::NoRoom)
            }
            Some(last) if receipt.book == last.book && receipt.totals.covers(last.totals) => Ok(last.totals),
            Some(last) if receipt.book <= last.book => Err(Fault::Older(Box::new(last))),
            _ => Ok(Totals::default()),
        }
    }

    /// The payee has sent back the latest receipt that it has from this node's key.
    fn take_own_receipt(&mut self, now: Time, payee: NodeId, Receipt { book, totals, .. }: Receipt) {
        let (our_book, is_behind) = (self.book_for(payee), !self.paid(payee).covers(totals));
        if book < our_book || (book == our_book && !is_behind) {
            return;
        }
        if book > our_book {
            self.differences.use_later_book(payee, book);
        }
        self.edit(payee);
        if let Some(account) = self.accounts.get_mut(&payee).filter(|_| is_behind) {
            self.differences.catch_up(account, totals);
        }
        self.unbanked.insert(payee, Reminder::at(now));
    }

    fn paid(&self, payee: NodeId) -> Totals {
        self.account(payee).map(|account| account.paid).unwrap_or_default()
    }

    pub fn take_confirmation(
        &mut self,
        key: &Key,
        payee: NodeId,
        (book, totals): (u64, Totals),
        out: &mut Outbox,
    ) {
        let (our_book, paid) = (self.book_for(payee), self.paid(payee));
        if book > our_book || (book == our_book && !paid.covers(totals)) {
            // Its word is not enough. A receipt that is too low makes it show the one that it holds.
            let receipt = Receipt::signed(key, payee, our_book, paid);
            return out.promise(payee, TradeMessage::Receipt(Box::new(receipt)));
        }
        let Some(banked) = self.account(payee).map(|account| account.banked).filter(|_| book == our_book)
        else {
            return;
        };
        self.differences.note_answer(payee);
        if totals.covers(banked) && totals != banked {
            self.edit(payee).banked = totals;
        }
        if totals == paid {
            self.unbanked.remove(&payee);
        }
    }

    pub fn end_turn(&mut self, now: Time, key: &Key, out: &mut Outbox) {
        for (&payee, reminder) in self.unbanked.iter_mut().filter(|(_, reminder)| reminder.due <= now) {
            let Some(account) = self.accounts.get(&payee) else { continue };
            let book = self.differences.later_book(payee).unwrap_or(self.book);
            out.push(Output::Learn(account.card.clone()));
            out.promise(
                payee,
                TradeMessage::Receipt(Box::new(Receipt::signed(key, payee, book, account.paid))),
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
