//! A link among a task's outputs is passed on as a copy of what it leads to, as one among its inputs is.

use std::collections::BTreeMap;

use potluck_proto::{Attributes, Fate, InputKind, RelativePath, limits};

/// Linux follows no more in one path.
const HOPS: usize = 40;

pub type Entries = BTreeMap<RelativePath, (InputKind, Attributes)>;

pub struct Link {
    pub destination: RelativePath,
    pub fate: Fate,
}

/// The entries that stand for `links`, each with its link's fate. `known` are the task's inputs and outputs.
pub fn copies(
    links: &BTreeMap<RelativePath, Link>,
    mut known: Entries,
) -> Vec<(RelativePath, (InputKind, Attributes), Fate)> {
    let resolve = |link: &Link| {
        let chain = std::iter::successors(Some(link), |link| links.get(&link.destination));
        chain.take(HOPS).last().map(|last| last.destination.clone())
    };
    let mut resolved: Vec<_> =
        links.iter().filter_map(|(path, link)| Some((path, resolve(link)?, link.fate))).collect();
    // Links to files go first, so that a copy of a folder has those in it.
    resolved
        .sort_by_key(|(_, target, _)| known.get(target).is_some_and(|(kind, _)| *kind == InputKind::Folder));
    let mut copies = Vec::new();
    for (path, target, fate) in resolved {
        let beginning =
            known.range(target.clone()..).take_while(|(it, _)| it.as_bytes().starts_with(target.as_bytes()));
        let moved = beginning.filter_map(|(inner, entry)| {
            let rest = &inner.as_bytes()[target.as_bytes().len()..];
            let copy = RelativePath::tidy(&[path.as_bytes(), rest].concat()).ok()?;
            matches!(rest, [] | [b'/', ..]).then_some((copy, *entry))
        });
        let moved: Vec<_> = moved.collect();
        copies.extend(moved.iter().map(|(path, entry)| (path.clone(), *entry, fate)));
        known.extend(moved);
        // No task could take more.
        if copies.len() > limits::FILES_PER_TASK {
            break;
        }
    }
    copies
}
