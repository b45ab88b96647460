//! Takes more tasks for a template's job that grows.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use potluck_bag::Recipe;
use potluck_project::{Scope, Sharing};
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, JobId};
use potluck_store::{JobTable, PartTable};

use super::backend::Backend;
use crate::cache::Uploads;

/// Returns how many tasks the job has, which leaves out parts for which there was no room. `renews` gives them a shared
/// project as it is now.
pub fn add(
    backend: &Backend,
    user: User,
    uploads: &mut Uploads,
    job: JobId,
    mut parts: Vec<Recipe>,
    renews: bool,
) -> Result<u64> {
    backend.jobs.check_owner(user, job)?;
    let model = JobTable(&backend.store).recipe(job)?.filter(|model| model.extras().grows);
    let model = model.with_context(|| format!("job {job} does not grow by parts"))?;
    let first = parts.first().context("there is no part to add")?.tasks().start;
    let mut next = first;
    for part in &parts {
        part.validate()?;
        let blobs = part.files().map(|(_, blob)| blob).chain(part.stdin_blobs());
        ensure!(blobs.into_iter().all(|blob| uploads.contains(blob.hash)), "an input was not uploaded");
        ensure!(
            part.tasks().start == next
                && part.task_count() > 0
                && part.folder() == model.folder()
                && part.features() == model.features()
                && part.extras().inherited.is_empty(),
            "a part is not like the others of job {job}"
        );
        next = part.tasks().end;
    }
    if let Some(mut sharing) = PartTable(&backend.store).latest_sharing(job)? {
        if renews {
            let named =
                parts.iter().filter_map(Recipe::sharing).flat_map(|asked| asked.scope.named.iter().cloned());
            let named =
                named.chain(model.sharing().into_iter().flat_map(|own| own.scope.named.clone())).collect();
            let mut now = Sharing { scope: Scope { named, ..sharing.scope.clone() }, ..sharing.clone() };
            backend.projects.take_snapshot(&mut now, uploads)?;
            // Hosts keep their view, and all that is warm in it, for as long as the time stays.
            sharing = if now.blobs == sharing.blobs { Sharing { taken: sharing.taken, ..now } } else { now };
        }
        parts.iter_mut().for_each(|part| part.set_sharing(sharing.clone()));
    }
    let parts = Vec::from_iter(parts.into_iter().map(Arc::new));
    if backend.submissions.await_room(|| backend.jobs.add_parts(job, parts.clone()))?.is_none() {
        return Ok(first - 1);
    }
    // The journal holds their files by now, and a stream's connection would otherwise pin all that ever passed.
    *uploads = backend.cache.uploads();
    Ok(backend.jobs.describe(user, job)?.view.tasks.total)
}
