//! Does to a shared project what its tasks did in their views, as far as the rules allow. Each step is first
//! written in a `journal`, from which a delivery that was cut short goes on, and by which `undo` takes it back.

mod applying;
mod journal;
mod missed;
mod undo;

use std::fs;
use std::sync::Arc;

use bstr::BString;
use potluck_bag::Recipe;
use potluck_control::Delivery;
use potluck_control::views::{ProgressView, ReadView, ResultView};
use potluck_project::{Effect, Hold, Rules, Ruling, Sharing, Snapshot};
use potluck_proto::units::{count, show_size};
use potluck_proto::{Content, FileKind, State, codec, limits};

use self::applying::{Applier, Change};
pub use self::journal::journals;
use self::journal::{Journal, Totals};
pub use self::undo::{Undone, originals, undo};
use super::age::Micros;
use super::outcomes::Outcomes;
use super::routes::why_kept;
use super::state::{StateFolder, is_of_temporary_node};
use super::{Report, Round, UndeliveredReason};
use crate::connection::{Connection, WHOLE};
use crate::error::{Error, Result};

/// Beside the journal of a temporary node's job, which takes its own list with it.
const READS: &str = "reads-1";

pub struct ProjectDelivery {
    sharing: Sharing,
    submitted: Micros,
    folder: BString,
    /// What the last tasks saw, from the first file on. A job of calls has no recipe.
    known: Option<(Option<Arc<Recipe>>, Snapshot)>,
    journal: Option<Journal>,
    /// How many of the journal's steps the snapshot shows.
    steps_seen: usize,
}

/// One of the snapshots of a job of calls.
pub struct TurnView {
    pub sharing: Sharing,
    /// The moment before it was taken, and how many steps the job's delivery had made by then.
    pub began: Micros,
    pub steps_seen: usize,
}

impl ProjectDelivery {
    /// Nothing for a job that follows the plain rules.
    pub fn of(connection: &Connection, progress: &ProgressView) -> Result<Option<Self>> {
        Ok(connection.ask(|client, job| client.sharing(job))?.map(|sharing| Self::new(sharing, progress)))
    }

    pub fn new(sharing: Sharing, progress: &ProgressView) -> Self {
        let (submitted, folder) = (progress.job.submitted.as_microsecond(), progress.folder.clone());
        Self { sharing, submitted, folder, known: None, journal: None, steps_seen: 0 }
    }

    pub fn take_view(&mut self, connection: &Connection, view: &TurnView) -> Result<()> {
        if self.known.is_none() || self.sharing.taken != view.sharing.taken {
            self.known = Some((None, snapshot(connection, &view.sharing)?));
            (self.sharing, self.steps_seen) = (view.sharing.clone(), view.steps_seen);
        }
        Ok(())
    }

    pub fn steps_made(&self) -> usize {
        self.journal.as_ref().map_or(0, |journal| journal.steps.len())
    }

    pub fn deliver(&mut self, round: &mut Round, results: &[ResultView], report: &mut Report) -> Result<()> {
        if let Some((None, _)) = self.known {
            return self.deliver_alike(round, results, report);
        }
        let mut rest = results;
        while let Some(at) = rest.iter().position(|result| !result.files.is_empty()) {
            let Some(recipe) = round.connection.recipe_of(rest[at].task.task)? else {
                let job = round.connection.job;
                let text = format!(
                    "only the program that makes the calls delivers their files; `potluck fetch {job}` copies any that it has not"
                );
                report.notices.push(text);
                return Ok(());
            };
            let is_alike =
                |result: &&ResultView| result.files.is_empty() || recipe.tasks().contains(&result.task.task);
            let alike;
            (alike, rest) = rest.split_at(at + 1 + rest[at + 1..].iter().take_while(is_alike).count());
            self.take_recipe(round.connection, recipe)?;
            self.deliver_alike(round, alike, report)?;
        }
        Ok(())
    }

    fn take_recipe(&mut self, connection: &Connection, recipe: Arc<Recipe>) -> Result<()> {
        let sharing = recipe.sharing().unwrap_or(&self.sharing).clone();
        let sees_the_same = |(last, _): &(Option<Arc<Recipe>>, _)| {
            sharing.blobs == self.sharing.blobs
                && last.as_ref().is_some_and(|last| last.extras().inherited == recipe.extras().inherited)
        };
        let snapshot = match self.known.take().filter(sees_the_same) {
            Some((_, snapshot)) => snapshot,
            None => {
                let mut snapshot = snapshot(connection, &sharing)?;
                recipe.apply_inherited(&mut snapshot);
                snapshot
            }
        };
        (self.known, self.sharing) = (Some((Some(recipe), snapshot)), sharing);
        Ok(())
    }

    /// The results of tasks that saw what is known.
    fn deliver_alike(
        &mut self,
        round: &mut Round,
        results: &[ResultView],
        report: &mut Report,
    ) -> Result<()> {
        let Some((recipe, snapshot)) = &self.known else { return Ok(()) };
        let mut rules = Rules::new(&self.sharing.scope, snapshot, &self.folder);
        let (mut changes, mut outcomes) = (Vec::new(), Outcomes::new(results, Vec::new()));
        for ResultView { task, files, .. } in results.iter().filter(|result| !result.files.is_empty()) {
            let made = files.iter().map(|view| &view.file);
            let effects = match recipe {
                Some(recipe) => recipe.effects(task.task, made),
                None => made.map(|file| Effect::unnamed(&self.folder, file)).collect(),
            };
            let rulings = rules.of_task(&effects).map_err(Error::Local)?;
            for ((effect, ruling), _) in effects
                .into_iter()
                .zip(rulings)
                .zip(files)
                .filter(|(_, view)| view.delivery != Delivery::Done)
            {
                let (file, has_failed) = (effect.file, task.state != State::Succeeded);
                let reason = match ruling {
                    Ruling::Drop => None,
                    _ if has_failed => (file.kind() != FileKind::Deleted).then(|| why_kept(file)),
                    Ruling::Hold(Hold::LeftOnHost | Hold::Unfinished) => Some(why_kept(file)),
                    Ruling::Hold(hold) => Some(UndeliveredReason::Held(hold)),
                    Ruling::Apply | Ruling::ReplaceDelivered => {
                        changes.push(Change {
                            task: task.task,
                            effect,
                            only_over_delivered: ruling == Ruling::ReplaceDelivered,
                        });
                        continue;
                    }
                };
                outcomes.settle(task.task, file, reason);
            }
        }
        if !changes.is_empty() {
            let journal = match &mut self.journal {
                Some(journal) => journal,
                none => {
                    let state = round.state.as_ref().map_err(|cause| {
                        Error::Local(std::io::Error::other(format!("cannot keep originals in {cause}")))
                    })?;
                    none.insert(Journal::open(state, round.connection, self.submitted)?)
                }
            };
            journal.seen = self.steps_seen;
            Applier::new(round, journal, &self.sharing, snapshot).apply(&changes, &mut outcomes, report)?;
        }
        round.mark(outcomes.take_marks())?;
        outcomes.keep_rest(round.connection, round.destination.folder(), report);
        Ok(())
    }

    /// Names what tasks looked for that is here, and is not shared.
    pub fn missed_notice(&self, connection: &Connection) -> Result<Option<String>> {
        let missed = connection.ask(|client, job| client.missed(job))?;
        missed::notice(&self.sharing.scope, missed, &self.folder, || snapshot(connection, &self.sharing))
    }

    /// Says what tasks missed, and what the job has done to the project.
    pub fn close(&mut self, connection: &Connection, report: &mut Report) -> Result<()> {
        report.notices.extend(self.missed_notice(connection)?);
        if connection.pool.is_temporary()
            && let Ok(state) = StateFolder::open(connection.pool.user_home())
            && let Ok(journal) = Journal::open(&state, connection, self.submitted)
        {
            let _ = fs::write(journal.folder().join(READS), codec::encode(&files_read(connection)?));
        }
        let Totals { made, changed, deleted, original_bytes } =
            self.journal.as_ref().map(Journal::totals).unwrap_or_default();
        if made + changed + deleted > 0 {
            let originals = Some(original_bytes)
                .filter(|bytes| *bytes > 0)
                .map(|bytes| format!(", from {} of originals", show_size(bytes)));
            report.totals = Some(format!(
                "made {}, changed {changed} and deleted {deleted}; `potluck undo {}` takes that back{}, for {} days or until you forget the job",
                count(made, "file"),
                connection.job,
                originals.unwrap_or_default(),
                limits::JOB_DAYS
            ));
        }
        Ok(())
    }
}

fn snapshot(connection: &Connection, sharing: &Sharing) -> Result<Snapshot> {
    // The snapshots of a job of calls are not kept.
    let Some(blob) = sharing.blobs.first() else { return Ok(Snapshot::default()) };
    let mut bytes = Vec::new();
    connection.download(&Content::Stored(*blob), WHOLE, &mut bytes)?;
    codec::decode(&bytes).map_err(|cause| Error::Local(std::io::Error::other(cause)))
}

pub fn files_read(connection: &Connection) -> Result<Vec<ReadView>> {
    let saved = journals(connection).into_iter().filter(|journal| is_of_temporary_node(journal));
    if let Some(reads) =
        saved.filter_map(|journal| codec::decode(&fs::read(journal.join(READS)).ok()?).ok()).next()
    {
        return Ok(reads);
    } else if connection.ask(|client, job| client.sharing(job))?.is_none() {
        return Err(Error::Refused(format!(
            "job {} is in no shared project, so hosts got only the files that it named",
            connection.job
        )));
    }
    let mut reads: Vec<ReadView> = Vec::new();
    loop {
        let page = connection
            .ask(|client, job| client.reads(job, reads.last().map_or(&[][..], |last| &last.path)))?;
        if page.is_empty() {
            return Ok(reads);
        }
        reads.extend(page);
    }
}
