//! Spares each task a look at every name in a large folder. A pattern that tasks share, such as `*.cfg`, is
//! searched once, and one such as `*_{}.fq` is looked up by its ending.

use std::collections::HashMap;
use std::sync::Arc;

use crate::glob::{Glob, Step};
use crate::snapshot::{Found, Tree, search};

/// Patterns that differ from task to task would otherwise fill the memory.
const REMEMBERED_PATHS: usize = 1_000_000;
const REMEMBERED_PATTERNS: usize = 1024;

/// It serves one tree, which must not change.
#[derive(Debug, Default)]
pub struct Searches {
    found: HashMap<Glob, Arc<Found>>,
    paths: usize,
    /// Each folder's names, spelled backwards and sorted.
    backwards: HashMap<Vec<u8>, Vec<Vec<u8>>>,
}

impl Searches {
    pub fn search(&mut self, tree: &mut impl Tree, glob: &Glob) -> Arc<Found> {
        if !glob.is_wild() {
            return search(tree, glob).into();
        } else if let Some(found) = self.found.get(glob) {
            return found.clone();
        }
        let found = Arc::new(search(&mut ByEnding { tree, backwards: &mut self.backwards }, glob));
        if self.found.len() >= REMEMBERED_PATTERNS || self.paths >= REMEMBERED_PATHS {
            (self.found, self.paths) = Default::default();
        }
        self.paths += found.folders.len() + found.matches.len();
        self.found.insert(glob.clone(), found.clone());
        found
    }
}

struct ByEnding<'a, T> {
    tree: &'a mut T,
    backwards: &'a mut HashMap<Vec<u8>, Vec<Vec<u8>>>,
}

fn reversed(name: &[u8]) -> Vec<u8> {
    name.iter().rev().copied().collect()
}

impl<T: Tree> Tree for ByEnding<'_, T> {
    fn is_folder(&mut self, path: &[u8]) -> Option<bool> {
        self.tree.is_folder(path)
    }

    fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>> {
        self.tree.names(folder, prefix)
    }

    fn likely_names(&mut self, folder: &[u8], step: Step) -> Vec<Vec<u8>> {
        let (prefix, ending) = (step.prefix(), reversed(step.ending()));
        if ending.is_empty() {
            return self.tree.names(folder, &prefix);
        }
        let names = self.backwards.entry(folder.to_vec()).or_insert_with(|| {
            let mut names: Vec<_> = self.tree.names(folder, b"").iter().map(|name| reversed(name)).collect();
            names.sort_unstable();
            names
        });
        let from = &names[names.partition_point(|name| *name < ending)..];
        let with_ending = &from[..from.partition_point(|name| name.starts_with(&ending))];
        // In `{}*.fq` it is the beginning that tells tasks apart.
        if !prefix.is_empty() && with_ending.len() > names.len().isqrt() {
            return self.tree.names(folder, &prefix);
        }
        with_ending.iter().map(|name| reversed(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::InputKind;

    use super::*;
    use crate::snapshot::Snapshot;

    struct Counting<'a>(&'a Snapshot, usize);

    impl Tree for Counting<'_> {
        fn is_folder(&mut self, path: &[u8]) -> Option<bool> {
            self.0.is_folder(path)
        }

        fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>> {
            let names = self.0.names(folder, prefix);
            self.1 += names.len();
            names
        }
    }

    fn glob(pattern: &str) -> Glob {
        let mut glob = Glob::default();
        pattern.bytes().for_each(|byte| glob.push_wildcard(byte));
        glob
    }

    #[test]
    fn many_tasks_list_a_folder_only_a_few_times_and_find_what_a_plain_search_does() {
        let names =
            (0..200).map(|n| format!("s{n}_x{n}.fq")).chain(["a.cfg", "a]", ".b.cfg"].map(String::from));
        let snapshot = Snapshot(names.map(|name| (name.into(), InputKind::Folder)).collect());
        let (mut tree, mut searches) = (Counting(&snapshot, 0), Searches::default());
        for n in 0..200 {
            for pattern in ["*.cfg", "*cf*", "[a]]", &format!("*_x{n}.fq"), &format!("s{n}_*.fq")] {
                let found = searches.search(&mut tree, &glob(pattern));
                assert_eq!(found.matches, search(&mut &snapshot, &glob(pattern)).matches, "{pattern}");
                assert_eq!(found.matches.len(), 1, "{pattern}");
            }
        }
        assert!(tree.1 < 4 * snapshot.0.len(), "{}", tree.1);
    }
}
