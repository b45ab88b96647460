//! Shows a job in a shared project what the jobs that it follows did there, whether or not that has been delivered.

use std::collections::{BTreeMap, HashSet};
use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result};
use bstr::BString;
use potluck_bag::{InputDetails, Recipe};
use potluck_control::views::ResultView;
use potluck_project::{Inherited, Rules, Ruling, Sharing, Snapshot, shown};
use potluck_proto::place::{as_bytes, as_path, join};
use potluck_proto::{Attributes, Content, Fate, FileKind, JobId, OutputFile, State, TaskNumber};

use crate::database::Store;
use crate::jobs::JobTable;
use crate::loader::Pin;
use crate::parts::PartTable;
use crate::projects::ProjectTable;
use crate::results::ResultTable;

struct Heir<'a> {
    store: &'a Store,
    sharing: Sharing,
    snapshot: Snapshot,
    umask: u32,
    pin: Pin<'a>,
    /// All that has been done to the snapshot.
    changes: Vec<(BString, Inherited, Attributes)>,
}

/// Gives the recipe a new snapshot, with the changes of all that it follows, the oldest job's first.
pub fn inherit(store: &Store, recipe: &mut Recipe, after: &[JobId], pin: Pin) -> Result<()> {
    let mut heir = Heir::new(store, recipe, pin)?;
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
        let mut cursor = Some(Default::default());
        let pages = std::iter::from_fn(|| {
            let page = ResultTable(store).results_after(job, cursor.take()?);
            Some(page.inspect(|page| cursor = page.cursor).map(|page| page.results))
        });
        heir.take_from(job, &folder, pages)?;
    }
    ProjectTable(store).store_snapshot(&heir.snapshot, &mut heir.sharing, heir.pin)?;
    recipe.set_sharing(heir.sharing);
    Ok(())
}

/// Gives a part the changes of that task in each of the jobs, which come with their folders. Its snapshot stays the
/// job's, since one for each task would fill the disk.
pub fn inherit_from_task(
    store: &Store,
    part: &mut Recipe,
    jobs: &[(JobId, BString)],
    task: TaskNumber,
    pin: Pin,
) -> Result<()> {
    let mut heir = Heir::new(store, part, pin)?;
    for (job, folder) in jobs {
        heir.take_from(*job, folder, [ResultTable(store).result(*job, task)].into_iter())?;
    }
    part.inherit_changes(heir.changes);
    Ok(())
}

/// The recipe of some tasks in a shared project, and what those saw.
struct Seen {
    recipe: Recipe,
    snapshot: Arc<Snapshot>,
}

impl<'a> Heir<'a> {
    fn new(store: &'a Store, recipe: &Recipe, pin: Pin<'a>) -> Result<Self> {
        let sharing = recipe.sharing().context("the job is in no shared project")?.clone();
        let (snapshot, umask) =
            (ProjectTable(store).snapshot(&sharing)?, recipe.details().map_or(0, InputDetails::umask));
        Ok(Self { store, sharing, snapshot, umask, pin, changes: Vec::new() })
    }

    fn take_from(
        &mut self,
        job: JobId,
        folder: &[u8],
        pages: impl Iterator<Item = Result<Vec<ResultView>>>,
    ) -> Result<()> {
        let is_shared = ProjectTable(self.store).sharing(job)?.is_some();
        let real_folder = as_path(folder).canonicalize().unwrap_or_else(|_| as_path(folder).into());
        let (mut written, mut appended) = (HashSet::new(), BTreeMap::<BString, (_, Vec<OutputFile>)>::new());
        let mut seen: Option<Seen> = None;
        for page in pages {
            for result in page?
                .iter()
                .filter(|result| result.task.state == State::Succeeded && !result.files.is_empty())
            {
                if is_shared
                    && seen.as_ref().is_none_or(|seen| !seen.recipe.tasks().contains(&result.task.task))
                {
                    seen = Some(self.seen_by(job, result.task.task)?);
                }
                let changes = match &seen {
                    Some(seen) => applied(seen, folder, result)?,
                    None => outputs(as_bytes(&real_folder), result),
                };
                for (path, file, is_appended) in changes {
                    if is_appended {
                        let before = || (seen.as_ref().map(|seen| seen.snapshot.clone()), Vec::new());
                        appended.entry(path).or_insert_with(before).1.push(file.clone());
                    } else if written.insert(path.clone()) {
                        self.take(&path, file)?;
                    }
                }
            }
        }
        appended.iter().try_for_each(|(path, (before, pieces))| self.append(path, pieces, before.as_deref()))
    }

    fn seen_by(&self, job: JobId, task: TaskNumber) -> Result<Seen> {
        let recipe =
            PartTable(self.store).recipe_of(job, task)?.with_context(|| format!("job {job} is gone"))?;
        let mut snapshot =
            ProjectTable(self.store).snapshot(recipe.sharing().context("its task shares nothing")?)?;
        recipe.apply_inherited(&mut snapshot);
        Ok(Seen { recipe, snapshot: snapshot.into() })
    }

    fn change(&mut self, path: &[u8], change: Inherited, attributes: Attributes) {
        self.changes.push((path.into(), change.clone(), attributes));
        self.snapshot.inherit(&self.sharing.scope, path, change, attributes, self.umask);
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
        self.change(path, change, file.attributes());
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
        self.change(path, change, attributes);
        Ok(())
    }
}

/// Each with its absolute path, and whether it is a piece for the end of a file.
type Change<'a> = (BString, &'a OutputFile, bool);

fn applied<'a>(
    Seen { recipe, snapshot }: &Seen,
    folder: &[u8],
    result: &'a ResultView,
) -> Result<Vec<Change<'a>>> {
    let mut rules = Rules::new(&recipe.sharing().context("its task shares nothing")?.scope, snapshot, folder);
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
