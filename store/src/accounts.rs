//! The grid register on disk, and the history of its balances by the minute.

use anyhow::Result;
use jiff::Timestamp;
use potluck_engine::barter::Account;
use potluck_proto::Favours;
use rusqlite::{OptionalExtension, Row, Transaction};

use crate::clock::timestamp;
use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;
use potluck_control::views::LedgerEntryView;

const MINUTE_MICROS: i64 = 60_000_000;

pub(crate) fn save(db: &Transaction, account: &Account) -> rusqlite::Result<()> {
    let peer = account.card.id.0;
    let mut stored = db.prepare_cached("SELECT account FROM accounts WHERE peer = ?")?;
    let before: Option<Account> = stored.query_row([peer], |row| decoded(row, 0)).optional()?;
    db.prepare_cached("REPLACE INTO accounts VALUES (?, ?)")?.execute((peer, Coded(account)))?;
    let (earned, paid) = before.map(|before| (before.earned, before.paid)).unwrap_or_default();
    if (earned, paid) == (account.earned, account.paid) {
        return Ok(());
    }
    let minute = Timestamp::now().as_microsecond() / MINUTE_MICROS;
    let (given, received) = (account.earned.work - earned.work, account.paid.work - paid.work);
    let fees = (account.earned.fees - earned.fees).as_f64() - (account.paid.fees - paid.fees).as_f64();
    // A sum past the integers' range would turn into a float, and be refused.
    db.prepare_cached(
        "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE \
         SET given = CAST(given + ?3 AS INTEGER), received = CAST(received + ?4 AS INTEGER), fees = fees + ?5",
    )?
    .execute((minute, peer, integer(given.0), integer(received.0), fees))
    .map(drop)
}

pub struct AccountTable<'a>(pub &'a Store);

impl AccountTable<'_> {
    pub fn all(&self) -> Result<Vec<Account>> {
        self.0.read(|db| {
            db.prepare("SELECT account FROM accounts")?.query_map([], |row| decoded(row, 0))?.collect()
        })
    }

    pub fn history(&self) -> Result<Vec<LedgerEntryView>> {
        let entry = |row: &Row| {
            let Account { card, .. } = decoded(row, 1)?;
            let (given, received) = (Favours(unsigned(row, 2)?), Favours(unsigned(row, 3)?));
            let time = timestamp(row.get::<_, i64>(0)? * MINUTE_MICROS);
            Ok(LedgerEntryView { time, name: card.name, id: card.id, given, received, fees: row.get(4)? })
        };
        let query = "SELECT minute, account, given, received, fees FROM history JOIN accounts USING (peer) ORDER BY minute";
        self.0.read(|db| db.prepare(query)?.query_map([], entry)?.collect())
    }
}
