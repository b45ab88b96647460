//! A handle to a node, and the ways to get one.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use potluck_control::views::{FindView, JobView};
use potluck_control::{Find, Member};
use potluck_proto::{JobId, NodeId, limits};

use crate::calls::{CallOptions, Calls};
use crate::client::Client;
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::notice::{Callbacks, Notice};
use crate::open::OpenJob;
use crate::options::{JobOptions, OpenJobOptions};
use crate::pool::Pool;
use crate::projects::Projects;
use crate::stream::Stream;
use crate::template::{PreparedJob, Template, blank_upload};
use crate::temporary::{NodeProcess, TemporaryNode};
use crate::via::Via;
use potluck_bag::Sealed;
use potluck_proto::place::as_path;

const HOME_VARIABLE: &str = "POTLUCK_HOME";
const PROGRAM: &str = "potluck";

/// The home of a user who names none: `~/.local/share/potluck`. Nothing for a user with no home folder.
pub fn default_home() -> Option<PathBuf> {
    Some(dirs::data_dir()?.join("potluck"))
}

/// A node on this machine, which takes jobs and finds the machines to run them. It is cheap to clone, and
/// any number of threads may use it at once.
///
/// A temporary node stops when the last handle to it or to one of its jobs is dropped, or when this process
/// dies. Its jobs end with it.
#[derive(Clone)]
pub struct Node {
    pub(crate) pool: Arc<Pool>,
}

impl Node {
    /// The start of every way to connect.
    pub fn options() -> NodeOptions {
        NodeOptions::default()
    }

    /// The node of this home, which need not be running yet: each call connects as it must.
    pub fn at(home: impl Into<PathBuf>) -> Self {
        Self { pool: Arc::new(Pool::new(home.into(), None, Callbacks::default())) }
    }

    /// The folder that holds its control socket. Give it to [`Client::connect`] for the requests about the
    /// node itself, such as its peers and its ledger.
    pub fn home(&self) -> &Path {
        self.pool.home()
    }

    /// Whether it was started for this handle.
    pub fn is_temporary(&self) -> bool {
        self.pool.is_temporary()
    }

    /// The member whose node has this handle's jobs, unless that is this machine's.
    pub fn via(&self) -> Option<Member> {
        self.pool.via.as_ref().map(|via| via.member())
    }

    /// Sends the files that the template names, and returns once its job is on the node's disk.
    pub fn submit(&self, template: Template, options: JobOptions) -> Result<Job> {
        self.prepare(template, options)?.submit()
    }

    /// The first half of [`submit`](Self::submit), for a caller that wants to see the tasks or skip some.
    pub fn prepare(&self, template: Template, options: JobOptions) -> Result<PreparedJob> {
        PreparedJob::new(self.pool.clone(), template, options)
    }

    /// As [`Template::preview`], and in a shared project by its rules. The node need not be running.
    pub fn preview(&self, template: Template, options: &JobOptions) -> Result<Sealed> {
        template.seal(options, Some(self), &mut blank_upload)
    }

    /// Whether a template's job with these options would follow the rules of a shared project.
    pub fn would_share(&self, options: &JobOptions) -> Result<bool> {
        let recorded =
            || Ok(Projects::of(self.pool.user_home()).around(options.absolute_folder()?)?.is_some());
        options.share.map_or_else(recorded, Ok)
    }

    /// Cancels the unfinished jobs that share this project, and returns them.
    pub fn cancel_jobs_in(&self, project: &Path) -> Result<Vec<JobId>> {
        let mut cancelled = Vec::new();
        for job in self.jobs()?.into_iter().filter(|job| !job.state.has_ended()) {
            if self
                .pool
                .ask(|client| client.sharing(job.id))?
                .is_some_and(|it| as_path(&it.scope.project) == project)
            {
                self.job(job.id).cancel()?;
                cancelled.push(job.id);
            }
        }
        Ok(cancelled)
    }

    /// The jobs that share this project on other members' nodes, ended or not. It needs no node.
    pub fn jobs_elsewhere_in(&self, project: &Path) -> Vec<JobId> {
        crate::via::jobs_sharing(self.pool.user_home(), project)
    }

    /// Starts a job that has no tasks yet.
    pub fn open(&self, options: impl Into<OpenJobOptions>) -> Result<OpenJob> {
        let (opening, folder) = options.into().into_opening()?;
        let idle_limit = opening.idle_limit.unwrap_or(limits::OPEN_JOB_IDLE);
        let id = self.pool.ask(|client| client.open(opening))?;
        OpenJob::new(self.job(id), folder, idle_limit)
    }

    /// Starts a job that gets its tasks from templates, as they come. The `model` has no arguments. It names the job, and
    /// says whether tasks are cached, spaced out, or have a stdin.
    pub fn stream(&self, model: Template, options: JobOptions) -> Result<Stream> {
        Stream::open(self.pool.clone(), model, options)
    }

    /// Starts a job of calls. It lasts until the [`Calls`] are finished or dropped, or this process dies.
    pub fn calls(&self, options: CallOptions) -> Result<Calls> {
        Calls::open(self, options)
    }

    /// The ids of the members that have these names or ids. A name is only what a member calls itself.
    pub fn members(&self, names: &[impl AsRef<str>]) -> Result<Vec<NodeId>> {
        let names = Vec::from_iter(names.iter().map(AsRef::as_ref));
        let mut known = BTreeMap::new();
        if names.iter().any(|name| name.parse::<NodeId>().is_err()) {
            known.extend([self.pool.ask(Client::status).map(|own| (own.id, own.name))?]);
            known.extend(self.find(Find::default())?.nodes.into_iter().map(|found| (found.id, found.name)));
            known.extend(self.pool.ask(Client::peers)?.into_iter().map(|peer| (peer.id, peer.name)));
        }
        let member = |name: &&str| {
            let called = || known.iter().filter(|(_, it)| it == name).map(|(id, _)| *id).collect();
            let ids: Vec<NodeId> = name.parse().map_or_else(|_| called(), |id| vec![id]);
            let text = match ids[..] {
                [id] => return Ok(id),
                [] => format!(
                    "no member called {name:?} is known or can be found; give its id, which `potluck status` shows there"
                ),
                _ => format!(
                    "several members are called {name}; give one of their ids: {}",
                    Vec::from_iter(ids.iter().map(NodeId::to_string)).join(" ")
                ),
            };
            Err(Error::Refused(text))
        };
        names.iter().map(member).collect()
    }

    /// A handle to a job that was submitted earlier. If there is none of this id, its calls fail with
    /// [`Error::NoSuchJob`].
    pub fn job(&self, id: JobId) -> Job {
        Job { connection: Connection::new(self.pool.clone(), id) }
    }

    /// This user's jobs.
    pub fn jobs(&self) -> Result<Vec<JobView>> {
        self.pool.ask(Client::jobs)
    }

    /// The live nodes of the grid that match.
    pub fn find(&self, find: Find) -> Result<FindView> {
        self.pool.ask(|client| client.find(find))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("home", &self.home())
            .field("is_temporary", &self.is_temporary())
            .finish()
    }
}

/// How to reach a node, and how to hear from calls that block.
#[derive(Default)]
#[must_use]
pub struct NodeOptions {
    home: Option<PathBuf>,
    program: Option<PathBuf>,
    cpus: Option<u32>,
    via: Option<Destination>,
    callbacks: Callbacks,
}

enum Destination {
    Named(String),
    OfJob(JobId),
}

impl NodeOptions {
    /// Hands jobs to this member's node, by name or id, as `--via` does. That node must list this home among its clients.
    pub fn via(self, node: impl Into<String>) -> Self {
        Self { via: Some(Destination::Named(node.into())), ..self }
    }

    /// The same for the node that this job's id names. For a job of this machine's node, it undoes [`via`](Self::via).
    pub fn node_of(self, job: JobId) -> Self {
        Self { via: job.tag().map(|_| Destination::OfJob(job)), ..self }
    }

    /// The node's folder. The default is `$POTLUCK_HOME`, or else [`default_home`].
    pub fn home(self, home: impl Into<PathBuf>) -> Self {
        Self { home: Some(home.into()), ..self }
    }

    /// The `potluck` program that [`connect_or_start`](Self::connect_or_start) runs. The default is the one
    /// on `PATH`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// The CPUs of a temporary node that is in no grid, unless its settings give a number. The default is the machine's.
    pub fn temporary_cpus(self, cpus: u32) -> Self {
        Self { cpus: Some(cpus), ..self }
    }

    /// Gets each [`Notice`], on the thread whose call has it. Without this they are dropped.
    pub fn on_notice(mut self, callback: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.callbacks.on_notice = Some(Box::new(callback));
        self
    }

    /// While `check` returns true, a call that waits or uploads ends with [`Error::Interrupted`]. It is asked
    /// between two exchanges with the node, on the thread of the call. Calls that the node answers at once,
    /// such as [`Job::cancel`], still work.
    pub fn interrupt_when(mut self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.interrupt_when = Some(Box::new(check));
        self
    }

    /// Connects to the running node, or fails with [`Error::NotRunning`].
    pub fn connect(self) -> Result<Node> {
        let home = self.absolute_home()?;
        let client = Client::connect(&home)?;
        self.finish(home, None, client)
    }

    /// Connects to the running node. If there is none, it starts a temporary one with the home's settings,
    /// which borrows from the home's grid and never lends.
    pub fn connect_or_start(mut self) -> Result<Node> {
        let program = self.program.take().unwrap_or_else(|| PROGRAM.into());
        let cpus = self.cpus;
        self.connect_or_start_with(|home| NodeProcess::start(&program, home, cpus))
    }

    /// The same, for a program that holds a node of its own and so need not run another. `start` is given
    /// the home whose settings to take.
    pub fn connect_or_start_with<N: TemporaryNode, E: Display>(
        self,
        start: impl FnOnce(&Path) -> std::result::Result<N, E>,
    ) -> Result<Node> {
        let home = self.absolute_home()?;
        match Client::connect(&home) {
            Err(Error::NotRunning(_)) => {
                let node = start(&home).map_err(|cause| Error::CannotStart(format!("{cause:#}")))?;
                let client = Client::connect(node.home())?;
                self.finish(home, Some(Box::new(node)), client)
            }
            client => self.finish(home, None, client?),
        }
    }

    fn absolute_home(&self) -> Result<PathBuf> {
        let named = || std::env::var_os(HOME_VARIABLE).filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = self.home.clone().or_else(named).or_else(default_home).ok_or(Error::NoHome)?;
        std::path::absolute(&home).map_err(|cause| Error::file("find", home, cause))
    }

    fn finish(
        self,
        home: PathBuf,
        temporary: Option<Box<dyn TemporaryNode>>,
        client: Client,
    ) -> Result<Node> {
        let via = self.via.map(|destination| match destination {
            Destination::Named(name) => Via::named(&home, &name),
            Destination::OfJob(job) => Via::of_job(&home, job),
        });
        let pool = Pool::new(home, temporary, self.callbacks).through(via.transpose()?);
        pool.put_back(pool.via.clone().into_iter().try_fold(client, Client::through)?);
        Ok(Node { pool: Arc::new(pool) })
    }
}
