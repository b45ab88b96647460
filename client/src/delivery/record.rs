//! Remembers which files jobs have delivered, and how things stood when a job was submitted.
//!
//! It is one file of a fixed size: a table of buckets, each of which forgets its oldest entry. What it has
//! forgotten counts as the user's own file, so a loss only makes delivery more careful, and it is not synced.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use potluck_proto::{JobId, codec, limits};
use rustix::process::{Resource, getrlimit};

use super::age::Micros;
use super::destination::stamp;
use super::origin::Start;
use super::state::StateFolder;

/// What it is about, a digest that a reader must know, and two values.
type Entry = [u64; 4];

const ENTRY_BYTES: usize = size_of::<Entry>();
const BUCKET_ENTRIES: usize = 8;
/// Odd, since file systems hand out inodes in strides that are powers of two.
const BUCKETS: u64 = limits::REMEMBERED_DELIVERIES / BUCKET_ENTRIES as u64 - 1;

/// Who made a file what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    /// When the latest job that wrote it was submitted.
    pub job: Micros,
    /// When anyone else last did, if jobs have only appended since.
    pub edited: Option<Micros>,
}

/// Without a file it knows nothing.
#[derive(Default)]
pub struct Record(Option<File>);

impl Record {
    pub fn open(state: &StateFolder) -> Self {
        // A write past `ulimit -f` would end the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| most < offset(BUCKETS - 1) + offset(1)) {
            return Self(None);
        }
        Self(
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(state.join("record"))
                .ok(),
        )
    }

    /// Nothing unless the file is just as a job left it.
    pub fn history(&self, file: &Metadata) -> Option<History> {
        let [job, edited] = self.get(file.ino(), codec::digest(&stamp(file)))?;
        Some(History { job: job as Micros, edited: (edited != 0).then_some(edited as Micros) })
    }

    pub fn set_history(&self, file: &Metadata, History { job, edited }: History) {
        let subject = file.ino() ^ file.dev().rotate_right(24);
        self.put(file.ino(), [subject, codec::digest(&stamp(file)), job as u64, edited.unwrap_or(0) as u64]);
    }

    pub fn start(&self, job: JobId, folder: &[u8]) -> Option<Start> {
        let key = codec::digest(&(job, folder));
        self.get(key, key).map(|[time, folder]| Start { time: time as Micros, folder })
    }

    pub fn set_start(&self, job: JobId, folder: &[u8], start: Start) {
        let key = codec::digest(&(job, folder));
        self.put(key, [key, key, start.time as u64, start.folder]);
    }

    fn get(&self, place: u64, digest: u64) -> Option<[u64; 2]> {
        let found = self.bucket(place).into_iter().find(|entry| entry[1] == digest);
        found.map(|[_, _, first, second]| [first, second])
    }

    fn put(&self, place: u64, entry: Entry) {
        let Some(file) = &self.0 else { return };
        let others = self.bucket(place).into_iter().filter(|other| other[0] != entry[0]);
        let mut bytes = [0; BUCKET_ENTRIES * ENTRY_BYTES];
        for (slot, word) in bytes.as_chunks_mut().0.iter_mut().zip(entry.into_iter().chain(others.flatten()))
        {
            *slot = word.to_le_bytes();
        }
        let _ = file.write_all_at(&bytes, offset(place));
    }

    /// Newest first.
    fn bucket(&self, place: u64) -> [Entry; BUCKET_ENTRIES] {
        let mut bytes = [0; BUCKET_ENTRIES * ENTRY_BYTES];
        let _ = self.0.as_ref().map(|file| file.read_at(&mut bytes, offset(place)));
        let words = bytes.as_chunks().0;
        std::array::from_fn(|entry| std::array::from_fn(|word| u64::from_le_bytes(words[entry * 4 + word])))
    }
}

fn offset(place: u64) -> u64 {
    place % BUCKETS * (BUCKET_ENTRIES * ENTRY_BYTES) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_forgets_its_oldest_entries_and_never_outgrows_its_size() {
        let file = tempfile::tempfile().unwrap();
        let record = Record(Some(file.try_clone().unwrap()));
        let places: Vec<u64> = (1..=20).map(|round| round * BUCKETS - 1).collect();
        places.iter().for_each(|&place| record.put(place, [place, place, 1, 2]));
        let known: Vec<_> =
            places.iter().copied().filter(|&place| record.get(place, place).is_some()).collect();
        assert_eq!(known, places[20 - BUCKET_ENTRIES..]);
        assert!(file.metadata().unwrap().len() <= limits::REMEMBERED_DELIVERIES * ENTRY_BYTES as u64);
    }
}
