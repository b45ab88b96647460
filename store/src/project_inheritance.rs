//! Shows a job in a shared project what the jobs that it follows did there, whether or not that has been delivered.

use std::collections::{BTreeMap, HashSet};
use std::io::{Cursor, Read};

use anyhow::{Context, Result};
use bstr::BString;
use potluck_bag::{InputDetails, Recipe};
use potluck_control::views::ResultView;
use potluck_project::{Inherited, Rules, Ruling, Sharing, Snapshot, shown};
use potluck_proto::place::{as_bytes, as_path, join};
use potluck_proto::{Content, Fate, FileKind, JobId, OutputFile, State};

use crate::database::Store;
use crate::jobs::JobTable;
use crate::loader::Pin;
use crate::projects::ProjectTable;
use crate::results::ResultTable;

struct Heir<'a> {
    store: &'a Store,
    sharing: Sharing,
    snapshot: Snapshot,
    umask: u32,
    pin: Pin<'a>,
}

/// Gives the recipe a new snapshot, with the changes of all that it follows, the oldest job's first.
pub fn inherit(store: &Store, recipe: &mut Recipe, after: &[JobId], pin: Pin) -> Result<()> {
    let sharing = recipe.sharing().context("the job is in no shared project")?.clone();
    let snapshot = ProjectTable(store).snapshot(&sharing)?;
    let umask = recipe.details().map_or(0, InputDetails::umask);
    let mut heir = Heir { store, sharing, snapshot, umask, pin };
    let (mut earlier, mut unvisited) = (BTreeMap::new(), after.to_vec());
    while let Some(id) = unvisited.pop() {
        if !earlier.contains_key(&id)
            && let Some(job) = JobTable(store).get(id)?
        {
            unvisited.extend(job.after);
            earlier.insert(id, job.description.folder);
        }
    }
    for (job, folder) in earlier {
        heir.take_from(job, &folder)?;
    }
    ProjectTable(store).store_snapshot(&heir.snapshot, &mut heir.sharing, heir.pin)?;
    recipe.set_sharing(heir.sharing);
    Ok(())
}

impl Heir<'_> {
    fn take_from(&mut self, job: JobId, folder: &[u8]) -> Result<()> {
        let recipe = JobTable(self.store).recipe(job)?.filter(|recipe| recipe.sharing().is_some());
        let sharing = recipe.as_ref().and_then(Recipe::sharing);
        let before = sharing.map(|sharing| ProjectTable(self.store).snapshot(sharing)).transpose()?;
        let mut rules =
            sharing.zip(before.as_ref()).map(|(sharing, before)| Rules::new(&sharing.scope, before, folder));
        let real_folder = as_path(folder).canonicalize().unwrap_or_else(|_| as_path(folder).into());
        let (mut written, mut appended) = (HashSet::new(), BTreeMap::<BString, Vec<OutputFile>>::new());
        let mut cursor = Default::default();
        loop {
            let page = ResultTable(self.store).results_after(job, cursor)?;
            for result in page.results.iter().filter(|result| result.task.state == State::Succeeded) {
                let changes = match recipe.as_ref().zip(rules.as_mut()) {
                    Some((recipe, rules)) => applied(recipe, rules, result)?,
                    None => outputs(as_bytes(&real_folder), result),
                };
                for (path, file, is_appended) in changes {
                    if is_appended {
                        appended.entry(path).or_default().push(file.clone());
                    } else if written.insert(path.clone()) {
                        self.take(&path, file)?;
                    }
                }
            }
            match page.cursor {
                Some(next) => cursor = next,
                None => {
                    return appended
                        .iter()
                        .try_for_each(|(path, pieces)| self.append(path, pieces, before.as_ref()));
                }
            }
        }
    }

    fn take(&mut self, path: &[u8], file: &OutputFile) -> Result<()> {
        let change = match (file.kind(), &file.content) {
            (FileKind::Folder, _) => Inherited::Folder,
            (FileKind::Link { .. }, _) => Inherited::Link(file.text().into()),
            (FileKind::Deleted, _) => Inherited::Deleted,
            (_, Content::Stored(blob)) => Inherited::File { blob: *blob, executable: file.executable },
            (_, Content::Inline(bytes)) => Inherited::File {
                blob: ProjectTable(self.store).store(&bytes[..], self.pin)?,
                executable: file.executable,
            },
        };
        self.snapshot.inherit(&self.sharing.scope, path, change, file.attributes(), self.umask);
        Ok(())
    }

    /// `before` is what the tasks that appended saw. This job's own snapshot may have none of the pieces, or all.
    fn append(&mut self, path: &[u8], pieces: &[OutputFile], before: Option<&Snapshot>) -> Result<()> {
        let (own, theirs) = (self.snapshot.seen(path), before.map(|before| before.seen(path)));
        let added: u64 = pieces.iter().map(|piece| piece.content.size()).sum();
        let beginning: Option<Box<dyn Read>> = match (own, theirs) {
            (None, Some(None)) => Some(Box::new(std::io::empty())),
            (Some(own), Some(Some(theirs))) if own.is_same_as(theirs) => self
                .snapshot
                .content(own, self.store.blobs().folder())
                .transpose()?
                .map(|content| Box::new(content) as _),
            (Some(own), Some(theirs)) if own.size() >= theirs.map_or(0, |theirs| theirs.size()) + added => {
                return Ok(());
            }
            _ => None,
        };
        let change = match beginning {
            None => Inherited::Lost(format!(
                "an earlier job appended to {}, which --after cannot pass on; wait for that job, and submit this one again",
                shown(path)
            )),
            Some(beginning) => {
                let executable = own.is_some_and(|own| own.is_executable());
                let whole = Pieces { store: self.store, current: beginning, rest: pieces.iter() };
                Inherited::File { blob: ProjectTable(self.store).store(whole, self.pin)?, executable }
            }
        };
        let attributes = pieces.last().map(OutputFile::attributes).unwrap_or_default();
        self.snapshot.inherit(&self.sharing.scope, path, change, attributes, self.umask);
        Ok(())
    }
}

/// Each with its absolute path, and whether it is a piece for the end of a file.
type Change<'a> = (BString, &'a OutputFile, bool);

fn applied<'a>(recipe: &Recipe, rules: &mut Rules, result: &'a ResultView) -> Result<Vec<Change<'a>>> {
    let effects = recipe.effects(result.task.task, result.files.iter().map(|view| &view.file));
    let rulings = rules.of_task(&effects)?;
    let applied = effects.into_iter().zip(rulings).filter(|(_, ruling)| *ruling == Ruling::Apply);
    Ok(applied
        .map(|(effect, _)| (effect.path, effect.file, effect.file.kind() == FileKind::Appended))
        .collect())
}

/// Of a job that followed the plain rules.
fn outputs<'a>(folder: &[u8], result: &'a ResultView) -> Vec<Change<'a>> {
    let outputs = result.files.iter().filter(|view| view.fate != Fate::Keep);
    outputs
        .map(|view| {
            (join(folder, view.file.path.as_bytes()), &view.file, matches!(view.fate, Fate::Append { .. }))
        })
        .collect()
}

/// Opens each in its turn, as they may be millions.
struct Pieces<'a> {
    store: &'a Store,
    current: Box<dyn Read>,
    rest: std::slice::Iter<'a, OutputFile>,
}

impl Read for Pieces<'_> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.current.read(into)?;
            let Some(next) = (length == 0 && !into.is_empty()).then(|| self.rest.next()).flatten() else {
                return Ok(length);
            };
            self.current = match &next.content {
                Content::Inline(bytes) => Box::new(Cursor::new(bytes.clone())),
                Content::Stored(blob) => Box::new(self.store.blobs().open_checked(blob.hash)?),
            };
        }
    }
}
