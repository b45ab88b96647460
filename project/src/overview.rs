//! What `share` tells of a project before any job runs in it.

use std::collections::VecDeque;
use std::{fs, io};

use bstr::BString;
use potluck_proto::place::{as_bytes, as_path, is_cache, join};

use crate::scope::{Scope, Withheld, Zone};
use crate::sight::{Sight, Sights};

/// The nearest to the top come first, so a huge project need not be walked whole.
const ENTRIES_LOOKED_AT: usize = 20_000;

#[derive(Default)]
pub struct Overview {
    pub withheld: Vec<(BString, Withheld)>,
    /// Links that lead to something that is not shared, each with its real target.
    pub dead_links: Vec<(BString, BString)>,
}

/// The project's folders that tasks see, less its software. `visit` gets each before it is listed.
pub fn visit_folders(scope: &Scope, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut sights = Sights::new(scope);
    let mut open = Vec::from_iter(scope.project_folders().map(|folder| (folder.clone(), Sight::Project)));
    while let Some((folder, sight)) = open.pop() {
        visit(&folder)?;
        let entries = fs::read_dir(as_path(&folder)).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = join(&folder, entry.file_name().as_encoded_bytes());
            match sights.of_entry(sight, &path, true)? {
                Sight::Withheld(_) | Sight::Software => {}
                sight => {
                    open.extend((!is_cache(entry.file_name().as_encoded_bytes())).then_some((path, sight)))
                }
            }
        }
    }
    Ok(())
}

impl Overview {
    pub fn of(scope: &Scope) -> io::Result<Self> {
        let (mut overview, mut sights, mut looked_at) = (Self::default(), Sights::new(scope), 0);
        let mut open: VecDeque<_> =
            scope.project_folders().map(|folder| (folder.clone(), Sight::Project)).collect();
        while let Some((folder, sight)) = open.pop_front().filter(|_| looked_at < ENTRIES_LOOKED_AT) {
            let mut entries = Vec::from_iter(fs::read_dir(as_path(&folder)).into_iter().flatten().flatten());
            entries.sort_by_key(fs::DirEntry::file_name);
            looked_at += entries.len();
            for entry in entries {
                let (path, kind) = (join(&folder, entry.file_name().as_encoded_bytes()), entry.file_type()?);
                match sights.of_entry(sight, &path, kind.is_dir())? {
                    Sight::Withheld(why) => {
                        overview.withheld.extend((!is_cache(&path)).then_some((path, why)))
                    }
                    Sight::Software => {}
                    sight if kind.is_dir() => open.push_back((path, sight)),
                    _ if kind.is_symlink() => {
                        let target =
                            entry.path().canonicalize().ok().map(|target| BString::from(as_bytes(&target)));
                        let is_out =
                            |target: &BString| scope.zone(target) == Zone::Withheld(Withheld::NotShared);
                        overview.dead_links.extend(target.filter(is_out).map(|target| (path, target)));
                    }
                    _ => {}
                }
            }
        }
        Ok(overview)
    }
}
