//! Guesses what a task will read next, so that it does not wait for one round trip after another.

use std::collections::HashMap;
use std::ops::Range;

use bstr::ByteSlice;
use potluck_proto::limits;
use potluck_proto::message::view::{Entry, EntryKind};

use crate::tree::{Inode, ROOT, Tree};

/// In chunks.
pub const BATCH: u64 = 4;
const MOST_AHEAD: u64 = 4 * BATCH;
const LARGEST_PROGRAM: u64 = 32;
const FILES_FOLLOWED: usize = 1024;
/// How many folders above a file its neighbours may lie.
const LEVELS: usize = 4;
const LARGEST_NEIGHBOUR: u64 = 4 * limits::CHUNK_BYTES;
const NEIGHBOURS_LOOKED_AT: usize = 50_000;
const NEVER_LOADED: [&[u8]; 2] = [b"test", b"tests"];

/// Follows the files that are being read from start to end.
#[derive(Default)]
pub struct Streaks(HashMap<Inode, Streak>);

struct Streak {
    first: u64,
    last: u64,
    /// The first chunk that has not been asked for.
    asked: u64,
}

impl Streaks {
    /// Notes a read of the chunk, and returns those to fetch now. They are never more than have been read.
    pub fn note(&mut self, file: Inode, index: u64) -> Range<u64> {
        if self.0.len() >= FILES_FOLLOWED {
            self.0.clear();
        }
        let fresh = || Streak { first: index, last: index, asked: index + 1 };
        let streak = self.0.entry(file).or_insert_with(fresh);
        // The kernel's own reads ahead may come a little out of order.
        if index > streak.last + 1 || index + 1 < streak.last {
            *streak = fresh();
        }
        streak.last = streak.last.max(index);
        let (start, ahead) = (streak.asked.max(index + 1), (streak.last - streak.first).min(MOST_AHEAD));
        let end = streak.last + 1 + ahead;
        if end < start + BATCH.min(ahead).max(1) {
            return 0..0;
        }
        streak.asked = end;
        start..end
    }
}

/// All the chunks of a program or a library, whose pages are read in no order.
pub fn whole_program(tree: &Tree, file: Inode) -> Option<Range<u64>> {
    let Entry { kind: EntryKind::File { size, .. }, is_software: true, .. } = tree.node(file).entry else {
        return None;
    };
    Some(0..size.div_ceil(limits::CHUNK_BYTES)).filter(|all| all.end <= LARGEST_PROGRAM)
}

/// The files of the same kind that lie nearest to `file`, as a package's modules do. `is_lacking` picks among them.
pub fn neighbours(tree: &Tree, file: Inode, mut is_lacking: impl FnMut(Inode) -> bool) -> Vec<Inode> {
    let kind = |inode| tree.node(inode).entry.name.rsplit_once_str(".").map(|(_, extension)| extension);
    let is_software = tree.node(file).entry.is_software;
    let (mut found, mut room, mut looks) = (Vec::new(), limits::BYTES_PER_READ / 2, NEIGHBOURS_LOOKED_AT);
    let mut inner = file;
    // A versioned library, or a program, says nothing of those beside it.
    let levels = match kind(file) {
        Some(extension) if !extension.iter().all(u8::is_ascii_digit) => {
            if is_software {
                LEVELS
            } else {
                1
            }
        }
        _ => 0,
    };
    for _ in 0..levels {
        let top = tree.node(inner).parent;
        if top == ROOT || is_software && !tree.node(top).entry.is_software {
            break;
        }
        // Those that follow it come first, as a program reads a folder in order.
        let all = tree.node(top).children.clone().unwrap_or_default();
        let mut open: Vec<Inode> = (inner + 1..all.end).chain(all.start..inner).rev().collect();
        while let Some(inode) = open.pop() {
            let node = tree.node(inode);
            match node.entry.kind {
                EntryKind::Folder if is_software && !NEVER_LOADED.contains(&&node.entry.name[..]) => {
                    open.extend(node.children.clone().unwrap_or_default().rev());
                }
                EntryKind::File { size: size @ 1..=LARGEST_NEIGHBOUR, .. }
                    if kind(inode) == kind(file) && is_lacking(inode) =>
                {
                    let Some(left) =
                        room.checked_sub(size.max(limits::BYTES_PER_READ / limits::CHUNKS_PER_READ as u64))
                    else {
                        return found;
                    };
                    room = left;
                    found.push(inode);
                }
                _ => {}
            }
            looks -= 1;
            if looks == 0 {
                return found;
            }
        }
        inner = top;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_read_fetches_little_and_a_long_one_stays_ahead() {
        let mut streaks = Streaks::default();
        assert_eq!([900, 901].map(|index| streaks.note(2, index).count()), [0, 1]);
        let asked: Vec<u64> = (0..100).flat_map(|index| streaks.note(3, index)).collect();
        assert!(asked.is_sorted_by(|a, b| a + 1 == *b) && asked[0] == 2, "{asked:?}");
        assert!((100 + MOST_AHEAD - BATCH..100 + MOST_AHEAD).contains(asked.last().unwrap()));
    }
}
