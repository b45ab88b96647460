//! The other homes that hand jobs to this node, and what they have sent of their shared projects.

use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use bstr::BString;
use potluck_control::views::ClientView;
use potluck_proto::message::trade::User;
use potluck_proto::via::{CLIENT_USERS, Want};
use potluck_proto::{Favours, Hash, JobId, NodeId};
use rusqlite::OptionalExtension;

use crate::columns::{integer, unsigned};
use crate::database::Store;
use crate::jobs::keep_blob;
use crate::projects::ProjectTable;

pub struct ClientTable<'a>(pub &'a Store);

fn key(job: JobId, want: &Want) -> (i64, &[u8], i64) {
    match want {
        Want::Folder(path) => (integer(job.0), path, -1),
        Want::Chunk(path, index) => (integer(job.0), path, integer(*index)),
    }
}

impl ClientTable<'_> {
    /// The user that stands for it here.
    pub fn admit(&self, id: NodeId, name: &str) -> Result<User> {
        let find = "SELECT user FROM clients WHERE id = ? AND name = ?";
        let add = "INSERT INTO clients SELECT coalesce(max(user) + 1, ?3), ?1, ?2, 0 FROM clients WHERE true \
                   ON CONFLICT (id) DO UPDATE SET name = ?2 RETURNING user";
        let user = match self.0.read(|db| db.query_row(find, (id.0, name), |row| row.get(0)).optional())? {
            Some(user) => user,
            None => {
                self.0.write(|db| db.query_row(add, (id.0, name, CLIENT_USERS.start), |row| row.get(0)))?
            }
        };
        ensure!(CLIENT_USERS.contains(&user), "the node has too many clients");
        Ok(User::Other(user))
    }

    /// Each one's id, name and user.
    pub fn users(&self) -> Result<Vec<(NodeId, String, User)>> {
        let client = |row: &rusqlite::Row| Ok((NodeId(row.get(0)?), row.get(1)?, User::Other(row.get(2)?)));
        self.0.read(|db| db.prepare("SELECT id, name, user FROM clients")?.query_map([], client)?.collect())
    }

    pub fn all(&self) -> Result<Vec<ClientView>> {
        let query = "SELECT name, id, spent + (SELECT coalesce(sum(cost), 0) FROM jobs WHERE jobs.user = clients.user) \
                     FROM clients ORDER BY name";
        let view = |row: &rusqlite::Row| {
            Ok(ClientView { name: row.get(0)?, id: NodeId(row.get(1)?), spent: Favours(unsigned(row, 2)?) })
        };
        self.0.read(|db| db.prepare(query)?.query_map([], view)?.collect())
    }

    /// What the job has already stays, so that all hosts see the same.
    pub fn add_supplies(
        &self,
        job: JobId,
        supplies: &[(Want, BString)],
        pin: &mut dyn FnMut(Hash),
    ) -> Result<()> {
        let all = supplies.iter().fold(Vec::new(), |mut all, (_, bytes)| {
            all.extend_from_slice(bytes);
            all
        });
        let hash = ProjectTable(self.0).store(&all[..], pin)?.hash;
        self.0.sync_blobs(&[hash])?;
        self.0.write(|db| {
            let (mut insert, mut start) =
                (db.prepare_cached("INSERT OR IGNORE INTO supplies VALUES (?, ?, ?, ?, ?, ?)")?, 0);
            for (want, bytes) in supplies {
                let ((job, path, chunk), length) = (key(job, want), integer(bytes.len() as u64));
                insert.execute((job, path, chunk, hash.0, start, length))?;
                start += length;
            }
            keep_blob(db, job, hash)
        })
    }

    fn place_of(&self, job: JobId, want: &Want) -> Result<Option<(Hash, u64, u64)>> {
        let query = "SELECT hash, start, length FROM supplies WHERE job = ? AND path = ? AND chunk = ?";
        let place = |row: &rusqlite::Row| Ok((Hash(row.get(0)?), unsigned(row, 1)?, unsigned(row, 2)?));
        self.0.read(|db| db.prepare_cached(query)?.query_row(key(job, want), place).optional())
    }

    pub fn has_supply(&self, job: JobId, want: &Want) -> Result<bool> {
        Ok(self.place_of(job, want)?.is_some())
    }

    pub fn supply(&self, job: JobId, want: &Want) -> Result<Option<Vec<u8>>> {
        let Some((hash, start, length)) = self.place_of(job, want)? else { return Ok(None) };
        let mut bytes = vec![0; length as usize];
        self.0.blobs().open(hash)?.read_exact_at(&mut bytes, start)?;
        Ok(Some(bytes))
    }
}
