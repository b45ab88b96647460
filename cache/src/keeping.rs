//! Turns what a task read into facts, and keeps its result with them, unless they may not be what it saw.

use std::io::{self, Read};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use potluck_project::shown;
use potluck_proto::place::split;
use potluck_proto::reads::{Access, Reads, Surroundings};
use potluck_proto::units::show_size;
use potluck_proto::{Bag, Content, Hash, Outcome, TaskNumber, codec, limits, printable};

use crate::facts::{Fact, names_task_number};
use crate::files::{Entry, Files, Inputs, Kind, Names};
use crate::round::Sitting;
use crate::subject::Kept;

/// A group of facts ends at about one path in this many, chosen by its name, so that other facts shift no boundary.
const GROUP_FACTS: u8 = 128;
const CLAUSE_CHARACTERS: usize = 200;

pub fn keep(sitting: &Sitting, number: TaskNumber, outcome: &Outcome) -> Result<Option<String>> {
    let (subject, round) = (&sitting.subject, sitting.round);
    let outputs = Vec::from_iter(Outcome { reads: None, ..outcome.clone() }.blobs());
    let reads = match reads_of(sitting, outcome) {
        _ if outcome.missing_program.is_some() => return Ok(Some("lacked a program".into())),
        _ if outputs.iter().map(|blob| blob.size).sum::<u64>() > round.limit => {
            return Ok(Some(format!("made more than the {} of [storage] results", show_size(round.limit))));
        }
        None => return Ok(Some("ran on a host that did not say what was read".into())),
        Some(Reads { untraced: Some(what), .. }) => {
            return Ok(Some(printable(&String::from_iter(what.chars().take(CLAUSE_CHARACTERS)))));
        }
        Some(reads) => reads,
    };
    let task = subject.recipe.task(number, 1);
    let line = subject.recipe.command_line(subject.recipe.sequence(number), 1);
    let mut finding = Finding {
        sitting,
        inputs: Inputs::of(&task, round.store),
        surroundings: reads.surroundings,
        since: task
            .view()
            .filter(|_| reads.surroundings == Surroundings::View)
            .map_or(reads.began, |view| view.taken),
        names_number: task
            .env
            .iter()
            .map(|(_, value)| value)
            .chain([&line])
            .any(|text| names_task_number(text)),
    };
    let mut facts = Vec::with_capacity(reads.paths.len());
    for (path, access) in reads.paths {
        match finding.fact(&path, access) {
            Ok(fact) => facts.push(fact),
            Err(cause) => {
                return Ok(Some(format!(
                    "used {}, {cause}",
                    shown(path.strip_prefix(b"./").unwrap_or(&path))
                )));
            }
        }
    }

    let shelf = round.examiner.shelf;
    let is_same_group = |a: &Fact, b: &Fact| {
        a.path.first() == b.path.first()
            && a.names.is_empty()
            && b.names.is_empty()
            && !Hash::of(&a.path).0[0].is_multiple_of(GROUP_FACTS)
    };
    outputs.iter().try_for_each(|blob| shelf.put_output(*blob, round.store))?;
    let kept = Kept {
        variables: shelf.put(&subject.variables(&task))?,
        terms: subject.terms(number, &task),
        number: finding.names_number.then(|| subject.number(number)),
        surroundings: reads.surroundings,
        facts: facts.chunk_by(is_same_group).map(|group| shelf.put(&group)).collect::<Result<_>>()?,
        stdout: outcome.stdout.clone(),
        stderr: outcome.stderr.clone(),
        files: outcome.files.iter().map(|file| (file.clone(), file.details)).collect(),
    };
    let objects =
        outputs.iter().map(|blob| blob.hash).chain(kept.facts.iter().copied()).chain([kept.variables]);
    shelf.add(subject.survey.key(number), &kept, &Vec::from_iter(objects)).map(|()| None)
}

/// Nothing if a host has sent what makes no sense.
fn reads_of(sitting: &Sitting, outcome: &Outcome) -> Option<Reads> {
    let mut bytes = Vec::new();
    match outcome.reads.as_ref()? {
        Content::Inline(inline) => bytes.extend_from_slice(inline),
        Content::Stored(blob) => {
            let file = sitting.round.store.open_checked(blob.hash).ok()?;
            file.take(2 * limits::NOTED_READ_BYTES as u64).read_to_end(&mut bytes).ok()?;
        }
    }
    let is_tidy = |path: &BString| {
        let mut names = path.split_str("/");
        path.len() <= limits::PATH_BYTES
            && matches!(names.next(), Some(b"" | b"."))
            && names.all(|name| !matches!(name, b"" | b"." | b".."))
    };
    codec::decode(&bytes).ok().filter(|reads: &Reads| reads.paths.iter().all(|(path, _)| is_tidy(path)))
}

struct Finding<'a> {
    sitting: &'a Sitting<'a>,
    inputs: Inputs<'a>,
    surroundings: Surroundings,
    /// Whatever has changed from then on may not be as the task saw it.
    since: i64,
    names_number: bool,
}

impl Finding<'_> {
    /// The error is a clause about the path.
    fn fact(&mut self, path: &[u8], mut access: Access) -> Result<Fact, String> {
        let unreadable = |cause: io::Error| format!("which cannot be read as it was: {cause}");
        let files = self
            .sitting
            .files(&self.inputs, self.surroundings, path)
            .ok_or("which is no file of the job's")?;
        let (entry, is_input) = (files.entry(path).map_err(unreadable)?, path.starts_with(b"."));
        let is_real = !is_input && self.surroundings == Surroundings::Home;
        if is_real && access.has_any(Access::APPENDED) {
            return Err("and appended to it outside its own folder".into());
        } else if is_real && access.has_any(Access::WRITTEN) && !access.has_any(Access::READ) {
            // No result brings such a file back, so it must stay as the task left it.
            access = Access::READ;
        } else if self.has_changed(files, path, &entry, access).map_err(unreadable)? {
            return Err("which changed while the job ran".into());
        } else if is_input && access.has_any(Access::APPENDED) {
            // A plain task's result has the whole file.
            access = access | Access::READ;
        }
        let (content, names) = match entry.kind {
            Kind::Special if access.has_any(Access::READ) => {
                return Err("which is a socket, a pipe or a device".into());
            }
            Kind::File { .. } if access.has_any(Access::READ) => {
                let digest = self.sitting.round.examiner.digest(files, path, &entry).map_err(unreadable)?;
                self.names_number |= digest.names_task_number;
                (Some(digest.hash), Names::new())
            }
            Kind::Folder if access.has_any(Access::LISTED) => (None, files.names(path).map_err(unreadable)?),
            _ => (None, Names::new()),
        };
        Ok(Fact {
            path: path.into(),
            access: access.without(Access::FOUND),
            kind: entry.kind,
            content,
            names,
        })
    }

    fn has_changed(&self, files: &dyn Files, path: &[u8], entry: &Entry, access: Access) -> io::Result<bool> {
        let is_recent = |entry: &Entry| entry.changed.is_some_and(|changed| changed >= self.since);
        Ok(match entry.kind {
            Kind::Missing => access.has_any(Access::FOUND) && is_recent(&files.entry(split(path).0)?),
            Kind::Folder if access.has_any(Access::FOUND) && !access.has_any(Access::LISTED) => false,
            _ => is_recent(entry),
        })
    }
}
