//! What a ledger needs, beside its accounts, to notice and mend the restoring of a home from a backup.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::trade::Totals;
use potluck_proto::{Card, Favours, NodeId, Time, printable};

use super::account::Account;

/// A payee that works for us, and has confirmed no receipt for this long, is refusing them.
const REFUSING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Differences {
    /// What each payee has been paid since this start, which no receipt from before it can include.
    fresh: BTreeMap<NodeId, Totals>,
    /// The books of payees that hold a receipt from a later database than this one.
    later_books: BTreeMap<NodeId, u64>,
    /// When each payee was first paid something that it has not answered.
    unanswered: BTreeMap<NodeId, Time>,
    notices: BTreeMap<NodeId, Notice>,
}

enum Notice {
    CaughtUp(String),
    Refusing(String),
}

impl Differences {
    pub fn later_book(&self, payee: NodeId) -> Option<u64> {
        self.later_books.get(&payee).copied()
    }

    pub fn use_later_book(&mut self, payee: NodeId, book: u64) {
        self.later_books.insert(payee, book);
    }

    pub fn note_payment(&mut self, now: Time, payee: &Card, payment: Totals) {
        let fresh = self.fresh.entry(payee.id).or_default();
        fresh.work += payment.work;
        fresh.fees += payment.fees;
        // A finder may simply be away, but a seller has just reported.
        if payment.work > Favours::ZERO
            && now - *self.unanswered.entry(payee.id).or_insert(now) >= REFUSING
            && !matches!(self.notices.get(&payee.id), Some(Notice::Refusing(_)))
        {
            let text = format!(
                "{} confirms no receipts; if this home was restored from a backup, upgrade Potluck there, or \
                 it counts no payment until the totals have caught up",
                name(payee)
            );
            tracing::warn!("{text}");
            self.notices.insert(payee.id, Notice::Refusing(text));
        }
    }

    pub fn note_answer(&mut self, payee: NodeId) {
        self.unanswered.remove(&payee);
        if let Some(Notice::Refusing(_)) = self.notices.get(&payee) {
            self.notices.remove(&payee);
        }
    }

    /// Enters the payments that this node once `signed` for, and that its database has lost.
    pub fn catch_up(&mut self, account: &mut Account, signed: Totals) {
        let (payee, paid) = (account.card.id, account.paid);
        let fresh = self.fresh.get(&payee).copied().unwrap_or_default();
        let (work, fees) = (signed.work - (paid.work - fresh.work), signed.fees - (paid.fees - fresh.fees));
        account.paid.work += work;
        account.paid.fees += fees;
        account.debt += work + fees;
        let text = format!(
            "{} holds this node's receipt for {} favours more than the ledger had, as after a restore from a \
             backup; the ledger has caught up",
            name(&account.card),
            work + fees
        );
        tracing::warn!("{text}");
        self.notices.insert(payee, Notice::CaughtUp(text));
    }

    pub fn notices(&self) -> Vec<String> {
        self.notices.values().map(|(Notice::CaughtUp(text) | Notice::Refusing(text))| text.clone()).collect()
    }
}

fn name(peer: &Card) -> String {
    if peer.name.is_empty() { peer.id.to_string() } else { printable(&peer.name) }
}
