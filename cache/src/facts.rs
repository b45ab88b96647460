//! What a task found at one path, as far as it looked, and whether another run would find the same.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use potluck_proto::place::join;
use potluck_proto::reads::Access;
use potluck_proto::{Hash, limits};
use serde::{Deserialize, Serialize};

use crate::files::{Entry, Files, Kind, Names};
use crate::shelf::Shelf;

/// A task's number is no part of its key, or one more argument at the front would rerun all. So a result holds only
/// for its own number if anything that it ran or read has one of these names.
const NUMBER_VARIABLES: [&str; 2] = ["PARALLEL_SEQ", "POTLUCK_TASK"];
/// A file that changed more lately, in nanoseconds, could change again and keep its times.
const SETTLED_AFTER: i64 = 2_000_000_000;

pub fn names_task_number(text: &[u8]) -> bool {
    NUMBER_VARIABLES.iter().any(|name| text.contains_str(name))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fact {
    pub path: BString,
    pub access: Access,
    pub kind: Kind,
    /// Of a file that it read.
    pub content: Option<Hash>,
    /// Of a folder that it listed.
    pub names: Names,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Digest {
    pub hash: Hash,
    pub names_task_number: bool,
}

/// How a fact stands now.
#[derive(Clone, PartialEq, Eq)]
pub enum Standing {
    Holds,
    /// The file has the same content, and another time, for which the task did not ask by its name.
    OnlyTimeDiffers,
    /// It would hold but for the job's own outputs.
    OnlyOutputsDiffer,
    /// The path that differs, and a clause that says how.
    Broken(BString, &'static str),
}

/// What earlier runs of a job's tasks have made, by path, with the contents that a file there has had.
pub type OwnOutputs = HashMap<BString, Vec<Hash>>;

/// The outputs that a result may be reused beside.
pub struct Harmless<'a, 'o> {
    /// It is not called unless it could matter.
    pub own: &'a dyn Fn() -> io::Result<&'o OwnOutputs>,
    /// What other runs of this very task made, and this one did not. A run might clear those away.
    pub superseded: &'a HashSet<BString>,
}

impl Harmless<'_, '_> {
    /// The first at or beneath `path` that is no such output.
    fn first_other(&self, files: &dyn Files, path: BString) -> io::Result<Option<BString>> {
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            if !(self.own)()?.contains_key(&path) || self.superseded.contains(&path) {
                return Ok(Some(path));
            } else if files.entry(&path)?.kind == Kind::Folder {
                pending.extend(files.names(&path)?.iter().map(|name| join(&path, &name.0)));
            }
        }
        Ok(None)
    }
}

pub struct Examiner<'a> {
    pub shelf: &'a Shelf,
    digests: RefCell<HashMap<Vec<u8>, Digest>>,
}

impl<'a> Examiner<'a> {
    pub fn new(shelf: &'a Shelf) -> Self {
        Self { shelf, digests: RefCell::default() }
    }

    pub fn digest(&self, files: &dyn Files, path: &[u8], entry: &Entry) -> io::Result<Digest> {
        if let Some(known) = self.digests.borrow().get(&entry.stamp) {
            return Ok(*known);
        }
        let digest = match self.shelf.digest(&entry.stamp).map_err(io::Error::other)? {
            Some(digest) => digest,
            None if matches!(entry.kind, Kind::File { size, .. } if size > limits::HASHED_FILE_BYTES) => {
                Digest { hash: Hash::of(&entry.stamp), names_task_number: false }
            }
            None => {
                let (mut hasher, mut names_it) = (blake3::Hasher::new(), false);
                files.read(path, entry, &mut |piece| {
                    hasher.update(piece);
                    names_it |= names_task_number(piece);
                })?;
                let digest = Digest { hash: hasher.finalize().into(), names_task_number: names_it };
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
                if entry.changed.is_none_or(|changed| changed < now - SETTLED_AFTER) {
                    self.shelf.set_digest(&entry.stamp, &digest).map_err(io::Error::other)?;
                }
                digest
            }
        };
        self.digests.borrow_mut().insert(entry.stamp.clone(), digest);
        Ok(digest)
    }

    pub fn examine(&self, fact: &Fact, files: &dyn Files, harmless: &Harmless) -> io::Result<Standing> {
        let own = harmless.own;
        let (Fact { path, access, kind: then, .. }, now) = (fact, files.entry(&fact.path)?);
        let broken = |how| Ok(Standing::Broken(path.clone(), how));
        let is_own = || {
            let Some(contents) = own()?.get(path).filter(|_| !access.has_any(Access::READ)) else {
                return Ok(false);
            };
            let is_file = matches!(now.kind, Kind::File { .. });
            io::Result::Ok(!is_file || contents.contains(&self.digest(files, path, &now)?.hash))
        };
        let is_writable = |kind: &Kind| {
            matches!(kind, Kind::Missing) || matches!(kind, Kind::File { mode, .. } if mode & 0o200 != 0)
        };
        let is_blind = !access.has_any(Access::PROBED | Access::MEASURED | Access::READ | Access::LISTED);
        match (then, &now.kind) {
            _ if is_blind && is_writable(then) && is_writable(&now.kind) => Ok(Standing::Holds),
            (Kind::Missing, Kind::Missing) => Ok(Standing::Holds),
            (_, Kind::Missing) => broken("is gone"),
            (Kind::Missing, _) if !is_own()? => broken("is new"),
            (Kind::Missing | Kind::Folder, Kind::Folder) if access.has_any(Access::LISTED) => {
                let (names, mut is_same) = (files.names(path)?, then == &now.kind);
                for differing in names.symmetric_difference(&fact.names) {
                    let inner = join(path, &differing.0);
                    if !names.contains(differing) && !own()?.contains_key(&inner) {
                        return Ok(Standing::Broken(inner, "is gone from a folder that it listed"));
                    } else if names.contains(differing)
                        && let Some(other) = harmless.first_other(files, inner)?
                    {
                        return Ok(Standing::Broken(other, "is new in a folder that it listed"));
                    }
                    is_same = false;
                }
                Ok(if is_same { Standing::Holds } else { Standing::OnlyOutputsDiffer })
            }
            (Kind::Missing, _) => Ok(match harmless.first_other(files, path.clone())? {
                Some(other) => Standing::Broken(other, "is new"),
                None => Standing::OnlyOutputsDiffer,
            }),
            (Kind::File { mode: old_mode, size: old_size, .. }, Kind::File { mode, size, .. }) => {
                let is_measured = access.has_any(Access::MEASURED) && *then != now.kind;
                match fact.content {
                    Some(old) if old_size != size || old != self.digest(files, path, &now)?.hash => {
                        broken("has changed")
                    }
                    _ if old_mode != mode => broken("has another mode"),
                    _ if is_measured && is_own()? => Ok(Standing::OnlyOutputsDiffer),
                    _ if is_measured => broken("has another time or size, which it asked for"),
                    Some(_) if *then != now.kind => Ok(Standing::OnlyTimeDiffers),
                    _ => Ok(Standing::Holds),
                }
            }
            (then, now) if then == now => Ok(Standing::Holds),
            _ => broken("has changed"),
        }
    }
}
