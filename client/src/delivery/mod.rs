//! Brings the files of finished tasks to the job's folder, each as its fate says, with the caller's rights.
//!
//! `routes` sorts them. `whole` puts files in place, by the rules in `verdict`, and `append` adds to them, by
//! a `plan`. Both ask the `baseline` what has changed since the submission. What stays behind is `kept`.

mod age;
mod append;
mod baseline;
mod destination;
pub mod kept;
mod mentions;
mod origin;
mod plan;
mod record;
mod replaced;
mod report;
mod routes;
mod staged;
mod state;
mod sync;
mod verdict;
mod whole;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use potluck_control::Delivery;
use potluck_control::views::{ProgressView, ResultView};
use potluck_proto::{RelativePath, TaskNumber, printable};

use self::age::Micros;
use self::append::append;
use self::baseline::Baseline;
use self::destination::Destination;
use self::mentions::Mentions;
pub use self::origin::{Origin, Start};
use self::record::Record;
pub use self::report::{Replaced, Report, Undelivered, UndeliveredReason};
use self::routes::Routes;
use self::state::StateFolder;
use self::whole::Whole;
use crate::connection::Connection;
use crate::error::Result;

const CHANGED_INPUTS_NAMED: usize = 3;

type Mark = (TaskNumber, RelativePath, Delivery);

/// Delivers one job's files, as its results come.
#[derive(Default)]
pub struct Deliverer {
    /// From the first file on, so that a job without any costs nothing.
    memory: Option<(io::Result<StateFolder>, Baseline)>,
    mentions: Mentions,
}

/// The delivery of one page of results.
struct Round<'d> {
    connection: &'d Connection,
    submitted: Micros,
    destination: Destination,
    state: &'d io::Result<StateFolder>,
    baseline: &'d mut Baseline,
    mentions: &'d mut Mentions,
}

impl Deliverer {
    /// Adds to `report` as it goes, so that an error hides nothing that was done before it.
    pub fn deliver(
        &mut self,
        connection: &Connection,
        progress: &ProgressView,
        report: &mut Report,
    ) -> Result<()> {
        let folder = Path::new(OsStr::from_bytes(&progress.folder));
        let mut files = progress.results.iter().flat_map(|result| &result.files);
        if files.any(|view| view.delivery != Delivery::Done) {
            let (state, baseline) = self.memory.get_or_insert_with(|| {
                let state = StateFolder::open(connection.pool.user_home());
                let record = state.as_ref().map(Record::open).unwrap_or_default();
                (state, Baseline::new(connection, progress, folder, record))
            });
            if baseline.check_folder() {
                report.notices.push(format!(
                    "the folder that job {} was submitted from has been moved or removed; its files go to the one \
                     that is now {}",
                    connection.job,
                    printable(&folder.to_string_lossy())
                ));
            }
            let mut round = Round {
                connection,
                submitted: progress.job.submitted.as_microsecond(),
                destination: Destination::new(folder.into(), progress.links.clone()),
                state,
                baseline,
                mentions: &mut self.mentions,
            };
            round.deliver(&progress.results, report)?;
        }
        if progress.job.state.has_ended() && progress.job.tasks.succeeded > 0 {
            report.notices.extend(self.changed_inputs(connection)?);
        }
        Ok(())
    }

    /// Says so if the files that were delivered are already out of date.
    fn changed_inputs(&mut self, connection: &Connection) -> Result<Option<String>> {
        let Some((_, baseline)) = &self.memory else { return Ok(None) };
        let Some(recipe) = self.mentions.recipe(connection)? else { return Ok(None) };
        let inputs = recipe.files().map(|(path, sent)| (Path::new(OsStr::from_bytes(path)), sent));
        let changed = inputs.filter(|(path, sent)| baseline.has_changed(path, *sent));
        let mut names: Vec<_> = changed
            .map(|(path, _)| printable(&path.to_string_lossy()))
            .take(CHANGED_INPUTS_NAMED + 1)
            .collect();
        if let Some(last) = names.get_mut(CHANGED_INPUTS_NAMED) {
            *last = "...".into();
        }
        Ok((!names.is_empty()).then(|| {
            format!(
                "{} changed after job {} was submitted, so its results may be stale; submit it again for new ones",
                names.join(", "),
                connection.job
            )
        }))
    }
}

impl Round<'_> {
    fn deliver(&mut self, results: &[ResultView], report: &mut Report) -> Result<()> {
        let Routes { whole, pieces, mut left } = Routes::of(self, results)?;
        let mut marks = Vec::new();
        for batch in whole.chunks(sync::batch_size()) {
            for (&Whole { task, file, .. }, outcome) in batch.iter().zip(whole::place(self, batch)?) {
                let path = file.path.clone();
                match outcome {
                    Ok(placed) => {
                        report
                            .replaced
                            .extend(placed.kept_old.then(|| Replaced { task, path: path.clone() }));
                        marks.push((task, path, Delivery::Done));
                    }
                    Err(reason @ UndeliveredReason::CannotWrite(_)) => left.push((task, file, reason)),
                    Err(reason) => {
                        marks.push((task, path, Delivery::Kept));
                        left.push((task, file, reason));
                    }
                }
            }
        }
        // The next delivery finds a file that is not marked in its place, so neither failure ends the job.
        if !marks.is_empty()
            && self.destination.sync_names().is_ok()
            && let Err(error) = self.connection.ask(|client, job| client.mark(job, marks.clone()))
        {
            error.of_one_file()?;
        }
        left.extend(
            append(self, &pieces)?.into_iter().map(|(piece, reason)| (piece.task, piece.file, reason)),
        );

        let files: Vec<_> = left.iter().map(|(task, file, _)| (*task, *file)).collect();
        for ((task, file, reason), lost) in left.into_iter().zip(kept::keep(self.connection, &files)) {
            report.undelivered.push(Undelivered { task, path: file.path.clone(), reason, lost });
        }
        Ok(())
    }

    /// Without a state folder there is nothing to take turns by.
    fn take_turn(&self) -> Result<Option<File>> {
        let Ok(state) = self.state else { return Ok(None) };
        let turn =
            state.take_turn(self.connection).map(Some).or_else(|error| error.of_one_file().map(|_| None))?;
        plan::settle_all(state);
        Ok(turn)
    }
}
