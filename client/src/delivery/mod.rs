//! Brings the files of finished tasks to the job's folder, each as its fate says, with the caller's rights.
//!
//! `routes` sorts them. `whole` puts files in place, by the rules in `verdict`, and `append` adds to them, by
//! a `plan`. Both ask the `baseline` what has changed since the submission. `folders` and `links` make what is
//! no file. What stays behind is `kept`. A job in a shared `project` has rules of its own.

mod age;
mod append;
mod attributes;
mod baseline;
mod copies;
mod destination;
mod folders;
pub mod kept;
mod links;
mod mentions;
mod origin;
mod outcomes;
mod plan;
mod project;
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

pub use self::age::{Micros, now};
use self::append::append;
use self::baseline::Baseline;
use self::destination::Destination;
pub use self::origin::{Origin, Start};
use self::outcomes::Outcomes;
use self::project::ProjectDelivery;
pub use self::project::{TurnView, Undone, files_read, originals, undo};
use self::record::Record;
pub use self::report::{Replaced, Report, Undelivered, UndeliveredReason};
use self::routes::Routes;
use self::state::StateFolder;
pub use self::state::make_private;
use self::whole::Placed;
use crate::connection::Connection;
use crate::error::Result;

const CHANGED_INPUTS_NAMED: usize = 3;

type Mark = (TaskNumber, RelativePath, Delivery);

/// Delivers one job's files, as its results come.
#[derive(Default)]
pub struct Deliverer {
    /// From the first file on, so that a job without any costs nothing.
    memory: Option<(io::Result<StateFolder>, Baseline)>,
    /// Whether the job is in a shared project, once that has mattered.
    project: Option<Option<ProjectDelivery>>,
}

/// The delivery of one page of results.
pub(crate) struct Round<'d> {
    connection: &'d Connection,
    submitted: Micros,
    destination: Destination,
    state: &'d io::Result<StateFolder>,
    baseline: &'d mut Baseline,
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
        let (has_files, has_ended) =
            (files.any(|view| view.delivery != Delivery::Done), progress.job.state.has_ended());
        if self.project.is_none() && (has_files || has_ended) {
            self.project = Some(ProjectDelivery::of(connection, progress)?);
        }
        let mut project = self.project.as_mut().and_then(Option::as_mut);
        if has_files {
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
            };
            match &mut project {
                Some(project) => project.deliver(&mut round, &progress.results, report)?,
                None => round.deliver(&progress.results, report)?,
            }
        }
        if let Some(project) = project.filter(|_| has_ended) {
            project.close(connection, report)?;
        } else if has_ended && progress.job.tasks.succeeded > 0 {
            report.notices.extend(self.changed_inputs(connection)?);
        }
        Ok(())
    }

    /// The results that it is given next are of turns that had this view.
    pub fn expect_turns(
        &mut self,
        connection: &Connection,
        progress: &ProgressView,
        view: &TurnView,
    ) -> Result<&mut ProjectDelivery> {
        connection.origin.set_all_added(view.began);
        let project = self.project.get_or_insert_default();
        let project = project.get_or_insert_with(|| ProjectDelivery::new(view.sharing.clone(), progress));
        project.take_view(connection, view).map(|()| project)
    }

    /// Says so if the files that were delivered are already out of date.
    fn changed_inputs(&mut self, connection: &Connection) -> Result<Option<String>> {
        let Some((_, baseline)) = &self.memory else { return Ok(None) };
        // A stream's tasks get their inputs as they are when their lines arrive.
        let Some(recipe) = connection.recipe_of(1)?.filter(|recipe| !recipe.extras().grows) else {
            return Ok(None);
        };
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
        let Routes { whole, pieces, folders, links, left } = Routes::of(self, results)?;
        let mut outcomes = Outcomes::new(results, left);
        let opened: Vec<_> = folders.iter().map(|folder| folders::open(self, folder)).collect();
        for batch in whole.chunks(sync::batch_size()) {
            for (whole, outcome) in batch.iter().zip(whole::place(self, batch)?) {
                outcomes.note(whole, outcome, report);
            }
        }
        self.mark(outcomes.take_marks())?;
        outcomes.note_appends(&pieces, append(self, &pieces)?);

        if !links.is_empty() {
            let own =
                folders.iter().zip(&opened).filter(|(_, it)| it.as_ref().is_ok_and(|it| it.is_the_tasks));
            outcomes.arrived.extend(own.map(|(folder, _)| (folder.task, &folder.file.path)));
            for (link, outcome) in links::place(self, &links, &outcomes.arrived)? {
                outcomes.note(&link, outcome, report);
            }
        }
        for (folder, opened) in folders.iter().zip(opened).rev() {
            let closed = opened.and_then(|opened| opened.close(folder.file.attributes()));
            outcomes.note(folder, closed.map(|()| Placed::default()), report);
        }
        self.mark(outcomes.take_marks())?;
        outcomes.keep_rest(self.connection, self.destination.folder(), report);
        Ok(())
    }

    /// The next delivery finds a file that is not marked in its place, so no failure here ends the job.
    fn mark(&mut self, marks: Vec<Mark>) -> Result<()> {
        if !marks.is_empty()
            && self.destination.sync_names().is_ok()
            && let Err(error) = self.connection.ask(|client, job| client.mark(job, marks.clone()))
        {
            error.of_one_file()?;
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
