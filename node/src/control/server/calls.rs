//! Answers the caller of a job of calls.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Result, ensure};
use potluck_control::calls::{CallsOpening, Generation};
use potluck_project::Sharing;
use potluck_proto::JobId;
use potluck_proto::message::trade::User;
use potluck_store::{Proposal, ProposedTasks};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::backend::Backend;
use crate::calls::CallJob;

/// Cancels its job when it is dropped.
pub struct Lease<'a> {
    backend: &'a Backend,
    pub job: JobId,
    /// Why this machine can have no view, if so.
    pub lack: Option<String>,
}

impl<'a> Lease<'a> {
    pub fn open(
        backend: &'a Backend,
        user: User,
        mut opening: CallsOpening,
        caller: &UnixStream,
    ) -> Result<Self> {
        let mut lack = None;
        if let Some(asked) = opening.sharing.take() {
            let sharing;
            (sharing, lack) = backend.submissions.check_sharing(user, *asked, &opening.folder)?;
            opening.sharing = Some(sharing.into());
        } else {
            ensure!(
                user == User::Owner,
                "this node is another user's, and runs your calls only in a shared project; `potluck share` makes one"
            );
            opening.terms.local = true;
        }
        let terms = &mut opening.terms;
        ensure!(
            terms.ranks.is_none() && terms.halt.is_none() && terms.replicas == 1,
            "a job of calls can have no ranks, no replicas and no rule to halt by"
        );
        // These are for calls, and so are the caller's to apply.
        (terms.tries, terms.copies) = (1, false);
        backend.submissions.check_growing(terms)?;

        let CallsOpening { name, folder, terms, sharing, .. } = opening.clone();
        let call_job = Arc::new(CallJob::new(opening, caller.try_clone()?));
        let tasks = ProposedTasks::Turns(call_job.clone(), sharing);
        let job =
            backend.submissions.accept(Proposal { user, name, folder, terms, after: Vec::new(), tasks })?;
        backend.calls.insert(job, call_job);
        Ok(Self { backend, job, lack })
    }

    /// Blocks until the caller hangs up or dies. A child that it has forked may keep its socket open for longer.
    pub fn hold(self, caller: &UnixStream, process: Pid) {
        let process = pidfd_open(process, PidfdFlags::empty()).ok();
        let mut waits = vec![PollFd::new(caller, PollFlags::IN)];
        waits.extend(process.iter().map(|process| PollFd::new(process, PollFlags::IN)));
        let _ = rustix::io::retry_on_intr(|| poll(&mut waits, None));
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let _ = self.backend.jobs.cancel(self.job);
        self.backend.calls.remove(self.job);
        self.backend.projects.generations.end(self.job);
    }
}

pub fn renew(backend: &Backend, user: User, id: JobId, generation: Generation) -> Result<Option<Sharing>> {
    backend.jobs.check_owner(user, id)?;
    let job = backend.calls.get(id)?;
    let CallsOpening { sharing, folder, .. } = &job.opening;
    let take = |asked: &Sharing| {
        backend.projects.add_generation(
            id,
            generation.number,
            (asked.clone(), folder),
            backend.cache.uploads(),
        )
    };
    let sharing = sharing.as_deref().map(take).transpose()?;
    job.renew(generation, sharing.as_ref());
    // The caller may have died during the snapshot.
    backend.calls.get(id).inspect_err(|_| backend.projects.generations.end(id))?;
    Ok(sharing)
}

pub fn add_turns(backend: &Backend, user: User, id: JobId, turns: u64, oldest: u64) -> Result<()> {
    backend.jobs.check_owner(user, id)?;
    backend.projects.generations.release_before(id, oldest);
    backend.jobs.add_turns(id, turns)
}

pub fn end(backend: &Backend, user: User, id: JobId) -> Result<()> {
    backend.jobs.check_owner(user, id)?;
    backend.jobs.end_turns(id)
}
