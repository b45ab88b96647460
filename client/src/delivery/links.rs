//! Makes the links that tasks made. One arrives only if it leads to an input of its task, or to an output
//! that has arrived. Otherwise a host could point it at any file here, for a later job to send or write.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use potluck_proto::{FileKind, OutputFile, RelativePath, TaskNumber};
use rustix::io::Errno;

use super::baseline::Writer;
use super::destination::check_plain;
use super::replaced::OldContents;
use super::staged::{hidden, look_at};
use super::verdict::Claim;
use super::whole::{Outcome, Placed, Whole};
use super::{Round, UndeliveredReason, attributes};
use crate::error::Result;

/// `arrived` has what the tasks have delivered so far.
pub fn place<'a>(
    round: &mut Round,
    links: &[Whole<'a>],
    arrived: &HashSet<(TaskNumber, &RelativePath)>,
) -> Result<Vec<(Whole<'a>, Outcome<Placed>)>> {
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<_> = links.iter().map(|link| (link.task, &link.file.path)).collect();
    let mentions = super::mentions::of(round.connection, &names)?;
    // A link may lead to another, so each waits for its destination.
    let (mut ready, mut waiting) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (link, mention) in links.iter().zip(mentions) {
        let destination = link.file.link_destination();
        match link.file.kind() == (FileKind::Link { leads_to_input: true })
            || destination.as_ref().is_some_and(|path| arrived.contains(&(link.task, path)))
        {
            true => ready.push((*link, mention.is_own)),
            false => waiting.entry((link.task, destination)).or_default().push((*link, mention.is_own)),
        }
    }
    let (_turn, mut outcomes) = (round.take_turn()?, Vec::new());
    while let Some((link, is_own)) = ready.pop() {
        let outcome = place_one(round, &link, is_own);
        if outcome.is_ok() {
            ready.extend(waiting.remove(&(link.task, Some(link.file.path.clone()))).into_iter().flatten());
        }
        outcomes.push((link, outcome));
    }
    for (link, _) in waiting.into_values().flatten() {
        let is_there = is_there(&round.destination.folder().join(&link.file.path), link.file);
        outcomes.push((link, is_there.then(Placed::default).ok_or_else(|| leads_elsewhere(link.file))));
    }
    outcomes.sort_by_key(|(link, _)| (link.task, &link.file.path));
    Ok(outcomes)
}

fn place_one(round: &mut Round, &Whole { task, file, claim }: &Whole, is_own: bool) -> Outcome<Placed> {
    let name = file.path.as_path();
    round.baseline.check_way_to(name);
    let path = round.destination.make_way_to(name)?;
    if is_there(&path, file) {
        return Ok(Placed::default());
    } else if target(file).starts_with("..") && round.destination.lies_behind_link(name) {
        return Err(leads_elsewhere(file));
    }
    let mut kept_old = false;
    match look_at(&path)? {
        None => symlink(target(file), &path)?,
        Some(found) => {
            let standing = round.baseline.standing(task, name, &found);
            if claim != Claim::Output && !(is_own && standing.writer == Writer::EarlierJob) {
                return Err(claim.refusal());
            }
            standing.check_not_newer()?;
            if !found.is_symlink() {
                check_plain(&found)?;
                let mut old_contents = OldContents::new(round.state, round.connection);
                old_contents.keep(task, name, &path, &found)?;
                old_contents.sync()?;
                kept_old = true;
            }
            replace(target(file), &path)?;
        }
    }
    attributes::set_time(&path, file.attributes());
    round.baseline.note_delivered(task, &path.symlink_metadata()?);
    Ok(Placed { kept_old })
}

pub fn target(link: &OutputFile) -> &Path {
    Path::new(OsStr::from_bytes(link.text()))
}

/// Puts a link at `path`, in place of any file or link there.
pub fn replace(target: &Path, path: &Path) -> io::Result<()> {
    if look_at(path)?.is_some_and(|found| found.is_dir()) {
        return Err(Errno::ISDIR.into());
    }
    let link = hidden().make_in(path.with_file_name("."), |name| symlink(target, name))?;
    link.persist(path).map_err(|failure| failure.error)
}

fn is_there(path: &Path, link: &OutputFile) -> bool {
    fs::read_link(path).is_ok_and(|found| found.as_os_str() == target(link).as_os_str())
}

fn leads_elsewhere(link: &OutputFile) -> UndeliveredReason {
    UndeliveredReason::LinkLeadsElsewhere(target(link).into())
}
