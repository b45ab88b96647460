//! The outputs of jobs that others follow, by path. Each job's are read once, however many follow it,
//! and a follower looks up only the names that it uses.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Bound;

use potluck_bag::{EarlierOutputs, Legacy};
use potluck_proto::{Attributes, JobId, RelativePath};

#[derive(Default)]
pub struct OutputIndex {
    /// The jobs that each indexed job follows directly.
    after: BTreeMap<JobId, Vec<JobId>>,
    /// By absolute path, and then in the order of the jobs.
    paths: BTreeMap<Vec<u8>, Vec<(JobId, Output)>>,
}

type Output = (Legacy, Attributes);

fn with_slash(folder: &[u8]) -> Vec<u8> {
    [folder.strip_suffix(b"/").unwrap_or(folder), b"/"].concat()
}

impl OutputIndex {
    pub fn contains(&self, job: JobId) -> bool {
        self.after.contains_key(&job)
    }

    pub fn insert(
        &mut self,
        job: JobId,
        after: Vec<JobId>,
        folder: &[u8],
        outputs: Vec<(RelativePath, Legacy, Attributes)>,
    ) {
        self.after.insert(job, after);
        let folder = with_slash(folder);
        for (path, legacy, attributes) in outputs {
            let writers = self.paths.entry([&folder, path.as_bytes()].concat()).or_default();
            writers.insert(writers.partition_point(|(other, _)| *other <= job), (job, (legacy, attributes)));
        }
    }

    /// What delivering the jobs in `after`, and all that they follow, would put in `folder`.
    pub fn seen_from(&self, folder: &[u8], after: &[JobId]) -> impl EarlierOutputs + use<'_> {
        let search = Ancestors { found: after.iter().copied().collect(), unvisited: after.to_vec().into() };
        View { index: self, folder: with_slash(folder), ancestors: RefCell::new(search) }
    }
}

/// A search for the jobs that one follows. It goes back only as far as it is asked about.
struct Ancestors {
    found: BTreeSet<JobId>,
    unvisited: BinaryHeap<JobId>,
}

struct View<'a> {
    index: &'a OutputIndex,
    folder: Vec<u8>,
    ancestors: RefCell<Ancestors>,
}

impl View<'_> {
    fn follows(&self, job: JobId) -> bool {
        let Ancestors { found, unvisited } = &mut *self.ancestors.borrow_mut();
        // Only a job with a higher id can follow it.
        while !found.contains(&job)
            && let Some(&later) = unvisited.peek().filter(|later| **later > job)
        {
            unvisited.pop();
            unvisited
                .extend(self.index.after.get(&later).into_iter().flatten().filter(|it| found.insert(**it)));
        }
        found.contains(&job)
    }

    /// The last output that replaces or appends, or else the first that arrives.
    fn winner(&self, writers: &[(JobId, Output)]) -> Option<Output> {
        let mut arrived = None;
        for (_, output) in writers.iter().rev().filter(|(job, _)| self.follows(*job)) {
            match output.0 {
                Legacy::Arriving(_) => arrived = Some(*output),
                Legacy::Replacing(_) | Legacy::Appended => return Some(*output),
            }
        }
        arrived
    }

    fn output_at(&self, path: &[u8]) -> Option<Output> {
        self.winner(self.index.paths.get(&[&self.folder, path].concat())?)
    }
}

impl EarlierOutputs for View<'_> {
    fn at(&self, path: &[u8]) -> Option<Legacy> {
        self.output_at(path).map(|(legacy, _)| legacy)
    }

    fn attributes(&self, path: &[u8]) -> Attributes {
        self.output_at(path).map(|(_, attributes)| attributes).unwrap_or_default()
    }

    fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = (&[u8], Legacy)> {
        let prefix = [&self.folder, prefix].concat();
        let from = self.index.paths.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.take_while(move |(path, _)| path.starts_with(&prefix))
            .filter_map(|(path, writers)| Some((&path[self.folder.len()..], self.winner(writers)?.0)))
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::{Blob, Hash, InputKind};

    use super::*;

    /// A file whose size tells which job wrote it.
    fn file(job: u64) -> InputKind {
        InputKind::File { blob: Blob { hash: Hash([0; 32]), size: job }, executable: false }
    }

    fn writer(legacy: Legacy) -> u64 {
        match legacy {
            Legacy::Replacing(InputKind::File { blob, .. })
            | Legacy::Arriving(InputKind::File { blob, .. }) => blob.size,
            other => panic!("{other:?}"),
        }
    }

    /// 2 and 3 follow 1, and 4 follows 2. Each replaces `last` and offers `first`.
    fn index() -> OutputIndex {
        let mut index = OutputIndex::default();
        for (job, after) in [(4, vec![2]), (1, vec![]), (3, vec![1]), (2, vec![1])] {
            let (replacing, arriving) = (Legacy::Replacing(file(job)), Legacy::Arriving(file(job)));
            let outputs =
                [("last".into(), replacing), ("first".into(), arriving), (format!("sub/{job}"), replacing)];
            let outputs = outputs.map(|(path, legacy)| {
                (RelativePath::tidy(path.as_bytes()).unwrap(), legacy, Attributes::default())
            });
            index.insert(JobId(job), after.into_iter().map(JobId).collect(), b"/work", outputs.into());
        }
        index
    }

    #[test]
    fn the_latest_replacement_and_the_earliest_arrival_count() {
        let index = index();
        for (after, last) in [(vec![JobId(4)], 4), (vec![JobId(2), JobId(3)], 3), (vec![JobId(2)], 2)] {
            let view = index.seen_from(b"/work/", &after);
            assert_eq!([&b"last"[..], b"first"].map(|path| view.at(path).map(writer)), [Some(last), Some(1)]);
        }
    }

    #[test]
    fn a_follower_sees_only_what_its_own_line_left_in_its_folder() {
        let index = index();
        let view = index.seen_from(b"/work/sub", &[JobId(4)]);
        assert_eq!(view.starting_with(b"").map(|(path, _)| path).collect::<Vec<_>>(), [b"1", b"2", b"4"]);
        assert_eq!(index.seen_from(b"/wor", &[JobId(4)]).starting_with(b"").count(), 0);
    }
}
