//! Copies kept files, links and folders to where no job delivers. No link is followed there, since a kept
//! one may lead anywhere.

use std::io;
use std::path::{Path, PathBuf};

use potluck_proto::Attributes;

use super::destination::{Destination, check_plain};
use super::staged::{Staged, look_at};
use super::{folders, links, sync};
use crate::error::{Error, Result};

pub enum Source<F> {
    File(F),
    Link(PathBuf),
    Folder(Attributes),
}

/// Writes each source to its path under `folder`, in place of any file there. The first name of each path is
/// a task's number. `make` makes `folder`.
pub fn copy<F>(
    folder: &Path,
    make: fn(&Path) -> io::Result<()>,
    sources: &[(PathBuf, Source<F>)],
    stage: impl Fn(&F, &Path) -> io::Result<Staged>,
) -> Vec<Result<PathBuf>> {
    let (mut destination, mut outcomes) = (Destination::new(folder.into(), Vec::new()), Vec::new());
    for batch in sources.chunks(sync::batch_size()) {
        let is_made = make(folder).is_ok();
        let staged = batch.iter().map(|(path, source)| {
            if !is_made {
                make(folder)?;
            }
            let last = path.ancestors().skip(usize::from(!matches!(source, Source::Folder(_))));
            if last.filter(|way| way.iter().count() > 1).any(|way| folder.join(way).is_symlink()) {
                return Err(io::Error::other("a link is in its way"));
            }
            let target = destination.make_way_to(path)?;
            match source {
                Source::File(file) => stage(file, &target).map(Some),
                Source::Link(text) => links::replace(text, &target).map(|()| None),
                Source::Folder(wanted) => folders::make(&mut destination, path, *wanted).map(|()| None),
            }
        });
        let mut staged: Vec<_> = staged.collect();
        sync::staged(&mut staged, Option::as_ref);
        outcomes.extend(staged.into_iter().map(|staged| staged?.map_or(Ok(()), put_in_place)));
    }
    let synced = destination.sync_names().map_err(|cause| cause.kind());
    let outcomes = outcomes.into_iter().zip(sources).map(|(outcome, (path, _))| {
        let target = folder.join(path);
        outcome.and(synced.map_err(io::Error::from)).map_err(|cause| Error::file("write", &target, cause))?;
        Ok(target)
    });
    outcomes.collect()
}

fn put_in_place(staged: Staged) -> io::Result<()> {
    match look_at(staged.target())? {
        Some(old) if old.is_symlink() => std::fs::remove_file(staged.target())?,
        Some(old) => return check_plain(&old).and_then(|()| staged.put_in_place(Some(&old))).map(drop),
        None => {}
    }
    staged.put_in_place(None).map(drop)
}
