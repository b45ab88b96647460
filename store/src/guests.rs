//! The record of who ran what on this machine.

use std::collections::BTreeSet;

use anyhow::Result;
use potluck_control::lending::{GuestState, GuestView};
use potluck_proto::{NodeId, limits};
use rusqlite::{Row, Transaction};

use crate::clock::timestamp;
use crate::columns::{integer, unsigned};
use crate::database::Store;

/// Counting a member's rows costs more than adding many, so it is done at every so many guests.
const TRIMMED_EVERY: u64 = 128;

pub struct GuestTable<'a>(pub &'a Store);

impl GuestTable<'_> {
    pub fn last_id(&self) -> Result<u64> {
        self.0.read(|db| db.query_row("SELECT coalesce(max(id), 0) FROM guests", [], |row| unsigned(row, 0)))
    }

    /// The latest ones, newest first. One with no end is either running, which the caller knows, or lost.
    pub fn latest(&self, most: u64) -> Result<Vec<GuestView>> {
        let query = "SELECT * FROM guests ORDER BY id DESC LIMIT ?";
        self.0.read(|db| db.prepare_cached(query)?.query_map([integer(most)], view)?.collect())
    }
}

fn view(row: &Row) -> rusqlite::Result<GuestView> {
    let (state, ended): (String, Option<i64>) = (row.get(4)?, row.get(7)?);
    let state = GuestState::ALL.into_iter().find(|known| ended.is_some() && known.name() == state);
    Ok(GuestView {
        id: unsigned(row, 0)?,
        buyer_id: NodeId(row.get(1)?),
        buyer: row.get(2)?,
        command: row.get(3)?,
        state: state.unwrap_or(GuestState::Lost),
        cpus: row.get(5)?,
        started: timestamp(row.get(6)?),
        ended: ended.map(timestamp),
        cpu_seconds: row.get(8)?,
    })
}

/// Each member has its own bound too, so that one with a million short tasks does not push out the others' record.
pub(crate) fn save<'a>(
    db: &Transaction,
    guests: impl Iterator<Item = &'a GuestView>,
) -> rusqlite::Result<()> {
    let mut to_trim = BTreeSet::new();
    for guest in guests {
        db.prepare_cached("REPLACE INTO guests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute((
            integer(guest.id),
            guest.buyer_id.0,
            &guest.buyer,
            &guest.command,
            guest.state.name(),
            guest.cpus,
            guest.started.as_microsecond(),
            guest.ended.map(|time| time.as_microsecond()),
            guest.cpu_seconds,
        ))?;
        to_trim.extend((guest.id % TRIMMED_EVERY == 0).then_some(guest.buyer_id));
    }
    for member in to_trim {
        let of_member = "DELETE FROM guests WHERE member = ?1 AND id <= \
                         (SELECT id FROM guests WHERE member = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        db.prepare_cached(of_member)?.execute((member.0, integer(limits::RECORDED_GUESTS_PER_MEMBER)))?;
        let of_all =
            "DELETE FROM guests WHERE id <= (SELECT id FROM guests ORDER BY id DESC LIMIT 1 OFFSET ?)";
        db.prepare_cached(of_all)?.execute([integer(limits::RECORDED_GUESTS)])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use potluck_resources::blobs::BlobStore;

    use super::*;
    use crate::Durability;

    #[test]
    fn one_members_flood_leaves_the_others_record_and_many_members_are_bounded_too() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = BlobStore::at(folder.path());
        let store = Store::open(&folder.path().join("db"), blobs, Durability::Scratch).unwrap();
        let add = |ids: std::ops::RangeInclusive<u64>, member: fn(u64) -> u8| {
            let guest = |id| GuestView {
                id,
                buyer: String::new(),
                buyer_id: NodeId([member(id); 32]),
                command: String::new(),
                state: GuestState::Succeeded,
                cpus: 1,
                started: timestamp(0),
                ended: Some(timestamp(1)),
                cpu_seconds: 0.0,
            };
            store.write(|db| save(db, Vec::from_iter(ids.map(guest)).iter())).unwrap();
            GuestTable(&store).latest(u64::MAX).unwrap()
        };
        let kept = add(1..=25_600, |id| u8::from(id > 1));
        assert_eq!((kept.len() as u64, kept.last().unwrap().id), (limits::RECORDED_GUESTS_PER_MEMBER + 1, 1));
        assert_eq!(add(25_601..=51_200, |id| (id % 99) as u8).len() as u64, limits::RECORDED_GUESTS);
    }
}
