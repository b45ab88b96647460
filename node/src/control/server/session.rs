//! One command's connection: who it is, and its requests in turn.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, ensure};
use potluck_bag::{Extras, Recipe, WholeRecipe};
use potluck_control::Member;
use potluck_control::calls::CallsOpening;
use potluck_control::detailed::{Detailed, plain_progress, plain_results};
use potluck_control::protocol::{CONTROL_VERSION, FIRST_VERSION, Reply, Request, VERSION_REFUSAL};
use potluck_control::views::StatusView;
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, JobId, JobTerms, codec};
use potluck_store::{
    AccountTable, AttemptTable, ClientTable, JobTable, PartTable, ProjectTable, ResultTable,
};
use rustix::net::UCred;
use rustix::process::Pid;
use serde::Serialize;

use super::backend::Backend;
use super::calls::{self, Lease};
use super::clients::Client;
use super::facts::{LastRecipe, time_left};
use super::find::{FindWatch, find};
use super::followers::Following;
use super::why::why;
use super::{owner, parts, via};
use crate::cache::Uploads;
use crate::loading::keep_results;
use crate::projects::Host;

struct Session<'a> {
    backend: &'a Backend,
    user: User,
    /// Only for another home's command.
    client: Option<Client>,
    process: Pid,
    following: Following<'a>,
    uploads: Uploads,
    find_watch: FindWatch,
    last_recipe: LastRecipe,
    socket: BufReader<UnixStream>,
}

const COPY_BUFFER: usize = 256 << 10;

/// A command that hangs up or talks nonsense ends only its own connection.
pub fn serve(backend: &Backend, socket: UnixStream, is_full: bool) {
    let Ok(UCred { uid, pid, .. }) = rustix::net::sockopt::socket_peercred(&socket) else { return };
    let is_owner = uid.is_root() || uid == rustix::process::geteuid();
    let user = if is_owner { User::Owner } else { User::Other(uid.as_raw()) };
    let refusal = is_full.then_some("too many commands are talking to the node at once");
    let refusal = refusal.or(user.is_client().then_some("the node keeps your user id for its clients"));
    Session::new(backend, socket, user, pid).converse(refusal);
}

pub fn serve_client(backend: &Backend, socket: UnixStream, client: Client) {
    let session = Session::new(backend, socket, client.user, rustix::process::getpid());
    Session { client: Some(client), ..session }.converse(None);
}

impl<'a> Session<'a> {
    fn new(backend: &'a Backend, socket: UnixStream, user: User, process: Pid) -> Self {
        Self {
            backend,
            user,
            client: None,
            process,
            following: backend.steering.followers.connect(process),
            uploads: backend.cache.uploads(),
            find_watch: FindWatch::default(),
            last_recipe: LastRecipe::default(),
            socket: BufReader::with_capacity(COPY_BUFFER, socket),
        }
    }

    fn converse(mut self, refusal: Option<&'static str>) {
        if let Err(error) = self.answer_all(refusal) {
            tracing::debug!("a command's connection ended: {error}");
        }
    }

    fn answer_all(&mut self, refusal: Option<&'static str>) -> io::Result<()> {
        match (codec::read_frame::<u32>(&mut self.socket)?, refusal) {
            (0, _) => return self.reply::<()>(Err(anyhow!(VERSION_REFUSAL))),
            (_, Some(refusal)) => return self.reply::<()>(Err(anyhow!(refusal))),
            (FIRST_VERSION, _) => self.reply(Ok(()))?,
            _ => self.reply(Ok(CONTROL_VERSION))?,
        }
        loop {
            let request = codec::read_frame(&mut self.socket)?;
            match self.client.as_ref().map_or(Ok(()), |client| client.check(self.backend, &request)) {
                Ok(()) => self.answer(request)?,
                // Its content follows, and cannot be told from a request.
                refusal if matches!(request, Request::Upload { .. }) => return self.reply(refusal),
                refusal => self.reply(refusal)?,
            }
        }
    }

    fn answer(&mut self, request: Request) -> io::Result<()> {
        let Backend { driver, store, jobs, submissions, progress, steering, projects, .. } = self.backend;
        let user = self.user;
        match request {
            Request::Status => self.reply(self.status()),
            Request::Peers => self.reply(driver.peers()),
            Request::Find(wanted) => self.reply(find(driver, &wanted)),
            Request::FindMore(wanted) => {
                let found = self.find_watch.next(driver, &wanted);
                self.reply(found)
            }
            Request::Ledger => self.reply(driver.ledger()),
            Request::LedgerHistory => self.reply(AccountTable(store).history()),
            Request::Reservations => self.reply(driver.reservations()),
            Request::Pause(paused) => self.reply(self.set_paused(paused)),
            Request::Reload => self.reply(self.reload()),
            Request::Settings => self.reply(self.as_owner().and_then(|()| driver.settings())),
            Request::Drain(patience) => self.reply(self.as_owner().and_then(|()| driver.drain(patience))),
            Request::Upload { size } => self.upload(size),
            Request::Recall(stamp) => {
                let blob = self.uploads.recall(user, stamp);
                self.reply(Ok(blob))
            }
            Request::Remember(stamp, blob) => {
                self.uploads.remember(user, stamp, blob);
                self.reply(Ok(()))
            }
            Request::Download { job, blob } => self.download(job, blob),
            Request::Submit(submission) => self.reply(submissions.submit(user, &self.uploads, *submission)),
            Request::Jobs => self.reply(jobs.list(user)),
            Request::Job(job) => self.reply(jobs.describe(user, job).map(|job| job.view)),
            Request::Tasks { job, from } => self.reply(progress.tasks(user, job, from)),
            Request::Results { job, from } => {
                self.reply(progress.results(user, job, from).map(plain_results))
            }
            Request::Watch { job, after } => {
                let following = self.follow(job);
                self.reply(following.and_then(|()| progress.watch(user, job, after)).map(plain_progress))
            }
            Request::Tail { job, only, bookmarks } => {
                self.reply(jobs.check_owner(user, job).and_then(|_| driver.tail(job, only, bookmarks)))
            }
            Request::Delivered { job, files } => self
                .reply(jobs.check_owner(user, job).and_then(|_| ResultTable(store).mark_files(job, &files))),
            Request::Inputs { job, task } => self.reply(progress.inputs(user, job, task)),
            Request::Why(job) => self.reply(why(driver, user, job).and_then(|mut why| {
                why.reasons.extend(progress.cache_notes(job)?);
                Ok(why)
            })),
            Request::Cancel(job) => self.reply(steering.cancel(user, job)),
            Request::Retry(job) => self.reply(steering.retry(user, job)),
            Request::Forget(job) => self.reply(steering.forget(user, self.process, job)),
            Request::Open(opening) => self.reply(submissions.open(user, *opening)),
            Request::Add { job, first, tasks } => {
                self.reply(submissions.add(user, &self.uploads, job, first, tasks))
            }
            Request::Close(job) => self.reply(submissions.close(user, job)),
            Request::DetailedSubmit(detailed) => {
                let (mut submission, details) = *detailed;
                submission.recipe.set_details(details);
                self.reply(submissions.submit(user, &self.uploads, submission))
            }
            Request::DetailedResults { job, from } => {
                self.reply(progress.results(user, job, from).map(Detailed::new))
            }
            Request::DetailedWatch { job, after } => {
                let following = self.follow(job);
                self.reply(following.and_then(|()| progress.watch(user, job, after)).map(Detailed::new))
            }
            Request::Recipe(job) => self.reply(self.plain_recipe(job)),
            Request::SharedSubmit(shared) => {
                let (mut submission, details, sharing) = *shared;
                submission.recipe.set_details(details);
                let submitted = submissions.submit_shared(user, &mut self.uploads, submission, sharing);
                self.reply(submitted)
            }
            Request::Sharing(job) => {
                self.reply(jobs.check_owner(user, job).and_then(|_| ProjectTable(store).sharing(job)))
            }
            Request::Reads { job, after } => {
                let is_current = jobs.check_owner(user, job).and_then(|_| projects.commit_reads());
                self.reply(is_current.and_then(|()| ProjectTable(store).reads(job, &after)))
            }
            Request::Missed(job) => {
                self.reply(jobs.check_owner(user, job).and_then(|_| ProjectTable(store).missed(job)))
            }
            Request::Fetched(job) => self.reply(jobs.check_owner(user, job).map(|_| projects.fetched(job))),
            Request::OpenCalls(opening) => self.hold_calls(*opening),
            Request::Renew { job, generation } => {
                self.reply(calls::renew(self.backend, user, job, generation))
            }
            Request::AddTurns { job, turns, oldest } => {
                self.reply(calls::add_turns(self.backend, user, job, turns, oldest))
            }
            Request::EndCalls(job) => self.reply(calls::end(self.backend, user, job)),
            Request::ExtendedSubmit(extended) => {
                let (mut submission, details, sharing, extras) = *extended;
                submission.recipe.set_details(details);
                submission.recipe.set_extras(extras);
                let submitted = match sharing {
                    Some(sharing) => submissions.submit_shared(user, &mut self.uploads, submission, sharing),
                    None => submissions.submit(user, &self.uploads, submission).map(|job| (job, None)),
                };
                self.reply(submitted)
            }
            Request::AddParts { job, parts, renews } => {
                let parts = parts.into_iter().map(Recipe::from).collect();
                let added = parts::add(self.backend, user, &mut self.uploads, job, parts, renews);
                self.reply(added)
            }
            Request::Part { job, task } => {
                let recipe = jobs.check_owner(user, job).and_then(|_| PartTable(store).recipe_of(job, task));
                self.reply(recipe.map(|recipe| recipe.map(WholeRecipe::from)))
            }
            Request::Release { job, tasks } => self.reply(progress.release(user, job, &tasks)),
            Request::Forecast(planned) => {
                let reasons = self.forecast(planned.0.into(), planned.1);
                self.reply(reasons)
            }
            Request::TaskFacts { job, from } => {
                let facts = self.last_recipe.task_facts(self.backend, user, job, from);
                self.reply(facts)
            }
            Request::TimeLeft(job) => self.reply(time_left(self.backend, user, job)),
            Request::Refresh { job, recipe } => {
                let queued = submissions
                    .prepare_refresh(user, &mut self.uploads, job, (*recipe).into())
                    .and_then(|recipe| steering.refresh(job, &recipe, projects));
                self.reply(queued)
            }
            Request::Setting { job, task } => self.reply(jobs.check_owner(user, job).and_then(|_| {
                let terms =
                    JobTable(store).terms(job)?.context("its tasks were not made from a command line")?;
                Ok((terms, AttemptTable(store).checkpoint(job, task)?))
            })),
            Request::Look { job, task, ask } => {
                let host = Host { name: "(debug)".into(), remote: None };
                self.reply(jobs.check_owner(user, job).map(|_| projects.answer(job, task, &host, ask)))
            }
            Request::Via(member) => self.lead_to(member),
            Request::Clients => self.reply(self.as_owner().and_then(|()| ClientTable(store).all())),
            Request::Wanted { job, waits } => self.reply(jobs.check_owner(user, job).map(|_| {
                let wanted = projects.supplies.wanted(job, waits);
                if wanted.is_empty() {
                    driver.report_supplied(job);
                }
                wanted
            })),
            Request::Supply { job, supplies } => self.reply(jobs.check_owner(user, job).and_then(|_| {
                let mut uploads = self.backend.cache.uploads();
                ClientTable(store).add_supplies(job, &supplies, &mut |hash| uploads.pin(hash))?;
                projects.supplies.note(job, supplies.iter().map(|(want, _)| want));
                Ok(())
            })),
            Request::Guests { ended } => {
                self.reply(self.as_owner().and_then(|()| owner::guests(self.backend, ended)))
            }
            Request::Evict(target) => self.reply(self.as_owner().and_then(|()| driver.evict(target))),
            Request::Cache { clears } => {
                self.reply(self.as_owner().and_then(|()| owner::cache(self.backend, clears)))
            }
            Request::CloseGrid(closing) => {
                self.reply(self.as_owner().and_then(|()| owner::close_grid(self.backend, closing)))
            }
            Request::ChangeList(change) => {
                self.reply(self.as_owner().and_then(|()| driver.change_list(change)))
            }
        }
    }

    /// Once that node has been reached, this is the connection's last request here.
    fn lead_to(&self, member: Member) -> io::Result<()> {
        match self.as_owner().and_then(|()| via::connect(self.backend, member)) {
            Ok((member, node)) => self.reply(Ok(member)).map(|()| via::relay(self.socket.get_ref(), &node)),
            Err(error) => self.reply::<()>(Err(error)),
        }
    }

    fn reply<T: Serialize>(&self, answer: Result<T>) -> io::Result<()> {
        // To the command, a node that stops in mid-answer is the same as one that was killed.
        if answer.is_err() && self.backend.driver.is_stopped() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let reply: Reply<T> = answer.map_err(|error| format!("{error:#}"));
        codec::write_frame(&mut self.socket.get_ref(), &reply)
    }

    /// Once the job has been opened, this is the connection's last request.
    fn hold_calls(&self, opening: CallsOpening) -> io::Result<()> {
        let lease = match Lease::open(self.backend, self.user, opening, self.socket.get_ref()) {
            Ok(lease) => lease,
            Err(error) => return self.reply::<()>(Err(error)),
        };
        self.reply(Ok((lease.job, &lease.lack)))?;
        lease.hold(self.socket.get_ref(), self.process);
        self.socket.get_ref().shutdown(Shutdown::Both)
    }

    /// Without its extras, a client would misjudge the job's files.
    fn plain_recipe(&self, job: JobId) -> Result<Option<Recipe>> {
        self.backend.jobs.check_owner(self.user, job)?;
        let recipe = JobTable(&self.backend.store).recipe(job)?;
        ensure!(
            recipe.as_ref().is_none_or(|recipe| *recipe.extras() == Extras::default()),
            "this potluck is older than the one that submitted job {job}, and cannot deliver its files; upgrade it"
        );
        Ok(recipe)
    }

    fn forecast(&mut self, mut recipe: Recipe, terms: JobTerms) -> Result<Vec<Option<String>>> {
        let Backend { submissions, projects, progress, cache, .. } = self.backend;
        recipe.validate()?;
        ensure!(
            recipe.files().all(|(_, blob)| self.uploads.contains(blob.hash)),
            "an input was not uploaded"
        );
        if let Some(asked) = recipe.sharing().cloned() {
            let (mut sharing, _) = submissions.check_sharing(self.user, asked, recipe.folder())?;
            projects.take_snapshot(&mut sharing, &mut self.uploads)?;
            recipe.set_sharing(sharing);
        }
        ensure!(recipe.extras().inherited.is_empty(), "only the node gives a task what it inherits");
        keep_results(&progress.loader, cache)?;
        progress.loader.lock().forecast(recipe, terms, self.user)
    }

    fn follow(&mut self, job: JobId) -> Result<()> {
        if !self.following.has(job) {
            self.backend.jobs.check_owner(self.user, job)?;
            self.following.add(job);
        }
        Ok(())
    }

    fn as_owner(&self) -> Result<()> {
        ensure!(self.user == User::Owner, "only the node's owner may do that");
        Ok(())
    }

    /// The dashboard shows the owner's jobs, so its token is the owner's alone.
    fn status(&self) -> Result<StatusView> {
        let mut status = self.backend.driver.status()?;
        status.dashboard.take_if(|_| self.user != User::Owner);
        Ok(status)
    }

    fn reload(&self) -> Result<Vec<String>> {
        self.as_owner()?;
        let mut notices = self.backend.driver.reload()?;
        notices.extend(self.backend.sweeper.sweep().err().map(|error| format!("{error:#}")));
        Ok(notices)
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        self.as_owner()?;
        self.backend.driver.set_paused(paused)?;
        self.backend.journal.flush()
    }

    fn upload(&mut self, size: u64) -> io::Result<()> {
        let (blobs, mut content) = (self.backend.store.blobs(), (&mut self.socket).take(size));
        let written =
            blobs.writer().and_then(|mut writer| io::copy(&mut content, &mut writer).map(|_| writer));
        // The command sends it all before it reads an answer, even if the disk is full.
        io::copy(&mut content, &mut io::sink())?;
        if content.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let blob = written.and_then(|writer| {
            self.uploads.pin(writer.blob().hash);
            writer.finish()
        });
        self.reply(blob.with_context(|| format!("cannot store a file in {}", blobs.folder().display())))
    }

    fn download(&self, job: JobId, blob: Blob) -> io::Result<()> {
        let store = &self.backend.store;
        let file = self.backend.jobs.check_owner(self.user, job).and_then(|_| {
            let path = store.blobs().path(blob.hash);
            let is_snapshot = self.backend.projects.generations.has_snapshot(job, blob);
            ensure!(
                is_snapshot || JobTable(store).keeps(Some(job), blob.hash)?,
                "job {job} has no such file"
            );
            let file = store.blobs().open_checked(blob.hash);
            let file = file.with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(file.metadata()?.len() == blob.size, "job {job} has no file of that size");
            Ok(file)
        });
        match file {
            Ok(file) => {
                self.reply(Ok(()))?;
                io::copy(&mut file.take(blob.size), &mut self.socket.get_ref())?;
                self.socket.get_ref().flush()
            }
            Err(error) => self.reply::<()>(Err(error)),
        }
    }
}
