//! A job of calls: messages to warm interpreters, which are far cheaper than tasks.
//!
//! The node finds slots for *turns*, and hands this process a socket to each. Calls and answers travel on those, and
//! are never written to disk. A turn's result brings its cost, and the files of its last call.

mod backlog;
mod call;
mod changes;
mod dispatch;
mod files;
mod link;
mod object;
mod poller;
mod requests;
mod supply;
mod turn;

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use potluck_bag::InputDetails;
use potluck_control::calls::CallsOpening;
use potluck_proto::calls::PREPARATION;
use potluck_proto::{JobId, JobTerms, limits};

use self::backlog::Backlog;
pub use self::call::{Answer, Call, CallEvent, Interpreter};
use self::changes::Changes;
use self::dispatch::Dispatcher;
pub use self::object::Object;
use self::object::{Holdings, ObjectMaker};
use self::poller::Poller;
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::notice::Notice;
use crate::options::{JobOptions, bytes};
use crate::pool::Pool;

const DEFAULT_NAME: &str = "calls";
/// How long the end of a job waits for its last turns to be reported, and so paid for.
const SETTLING: Duration = Duration::from_secs(2);

/// What is said of a job of calls as a whole.
#[derive(Clone, Debug, Default)]
pub struct CallOptions {
    /// Its terms hold for each call, but for `at_once`, which counts interpreters. It can follow no job.
    pub job: JobOptions,
    /// Variables beside this process's own.
    pub env: Vec<(OsString, OsString)>,
}

/// From [`Node::calls`](crate::Node::calls). In a shared project its calls run on any host, and otherwise on this
/// machine, in the real folder.
///
/// Any thread may submit. One thread must keep calling [`wait`](Self::wait), which moves the calls along.
/// Dropping it cancels the job.
pub struct Calls {
    shared: Arc<Shared>,
    objects: ObjectMaker,
    /// Only in a shared project.
    changes: Option<Mutex<Changes>>,
    is_interrupted: AtomicBool,
    requests: Option<JoinHandle<()>>,
}

struct Shared {
    pool: Arc<Pool>,
    poller: Arc<Poller>,
    state: Mutex<Dispatcher>,
    /// For the threads that talk to the node.
    news: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Dispatcher> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn await_news<'a>(
        &self,
        state: MutexGuard<'a, Dispatcher>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, Dispatcher> {
        self.news
            .wait_timeout(state, timeout.unwrap_or(Duration::MAX))
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    /// For a change that every other thread must hear of.
    fn update<T>(&self, change: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.news.notify_all();
        self.poller.wake();
        outcome
    }

    /// The same for the busy paths, which wake a thread only if it has work.
    fn pass_on(&self, state: &Dispatcher) {
        let has_order = state.backlog.waiting() > 0 && state.supply.has_order(&state.demand());
        if has_order || !state.deliveries.is_empty() || !state.is_attached() {
            self.news.notify_all();
        }
    }

    /// Waits for the sockets once.
    fn pump(&self, most: Option<Duration>) -> MutexGuard<'_, Dispatcher> {
        let patience = self.lock().patience().into_iter().chain(most).min();
        let (ready, mut state) = (self.poller.wait(patience), self.lock());
        match ready {
            Ok(tokens) => tokens.into_iter().for_each(|token| state.hear(token)),
            Err(error) => state.break_down(format!("cannot wait for answers: {error}")),
        }
        state.review();
        self.pass_on(&state);
        state
    }
}

impl Calls {
    /// The most that a call's body may have. More goes in an [`Object`].
    pub const BODY_BYTES: usize = limits::CALL_FRAME_BYTES;

    pub(crate) fn open(node: &Node, CallOptions { job, env }: CallOptions) -> Result<Self> {
        let pool = node.pool.clone();
        if !job.after.is_empty() || job.after_each.is_some() {
            return Err(Error::Refused("a job of calls cannot follow another".into()));
        }
        let (mut folder, mut notices) = (job.absolute_folder()?, Vec::from_iter(job.warning("gpus=1")));
        let sharing = job.sharing(node, &mut folder, &mut notices)?;
        let hosts = sharing.as_ref().and_then(|it| it.scope.with.clone());
        let mut environment = Environment::of_this_process().for_calls(sharing.is_some());
        environment.extend(env.iter().map(|(name, value)| (bytes(name), bytes(value))));
        let changes = sharing.as_ref().map(|sharing| Changes::of(sharing.scope.clone()).into());
        let mut backlog = Backlog::new(job.terms.tries);
        let opening = CallsOpening {
            name: job.name.unwrap_or_else(|| DEFAULT_NAME.into()),
            folder: bytes(folder),
            terms: JobTerms {
                local: job.terms.local || hosts.as_ref().is_some_and(Vec::is_empty),
                ..job.terms
            },
            environment,
            umask: InputDetails::of_caller().umask(),
            sharing: sharing.map(Box::new),
            hosts,
        };
        let (id, lack, lease) = pool.take_live()?.open_calls(opening.clone())?;
        notices
            .into_iter()
            .chain(lack.map(|cause| Notice::NoView(cause).to_string()))
            .for_each(|text| backlog.notice(text));

        let poller = Arc::new(Poller::new().map_err(Error::Local)?);
        let (holdings, objects) = Holdings::new(poller.clone());
        let mut state = Dispatcher::new(backlog, holdings, poller.clone(), id);
        state.attach(id, lease).map_err(Error::Local)?;
        let shared = Arc::new(Shared { pool, poller, state: state.into(), news: Condvar::new() });
        let for_thread = shared.clone();
        let requests = std::thread::Builder::new()
            .name("potluck".into())
            .spawn(move || requests::serve(&for_thread, &opening));
        Ok(Self {
            shared,
            objects,
            changes,
            is_interrupted: false.into(),
            requests: Some(requests.map_err(Error::Local)?),
        })
    }

    /// After a restart of the node, it is another.
    pub fn job(&self) -> JobId {
        self.shared.lock().job
    }

    /// Whether its calls may run on other machines.
    pub fn is_shared(&self) -> bool {
        self.changes.is_some()
    }

    /// Calls that are submitted from now on go to new processes of this kind, which see the project as it is now.
    /// None runs before the first.
    pub fn set_interpreter(&self, interpreter: Interpreter) {
        if let Some(changes) = &self.changes {
            changes.lock().unwrap_or_else(PoisonError::into_inner).watch(interpreter.code_folders.clone());
        }
        self.shared.update(|state| state.supply.set_interpreter(interpreter));
    }

    /// The bytes must stay as they are.
    pub fn object(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Object {
        self.objects.make(bytes)
    }

    /// It never waits. Each call needs a new `id` above 0, and lower ones go first. The call sees the project as
    /// it is now, or later.
    pub fn submit(&self, id: u64, call: Call) -> Result<()> {
        if id == PREPARATION || call.body.len() > Self::BODY_BYTES {
            return Err(Error::Refused(format!(
                "a call needs an id above 0, and at most {} bytes",
                Self::BODY_BYTES
            )));
        }
        // It is held to the end, or another thread's call could slip in between a change and its generation.
        let mut changes = self.changes.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        let has_changed = changes.as_mut().is_some_and(|changes| changes.take());
        let mut state = self.shared.lock();
        if let Some(fault) = changes.as_mut().and_then(|changes| changes.fault.take()) {
            state.backlog.notice(format!(
                "cannot watch the project for changes ({fault}), so calls take new snapshots, which is slow; \
                 raise fs.inotify.max_user_watches or max_user_instances, or list folders in .potluckignore"
            ));
        }
        state.supply.wanted += u64::from(has_changed);
        state.submit(id, call);
        self.shared.pass_on(&state);
        Ok(())
    }

    /// False only while the call waits here, and has not run anywhere.
    pub fn may_have_started(&self, id: u64) -> bool {
        self.shared.lock().backlog.may_have_started(id)
    }

    /// Takes a call back unless it may have started, and tells whether it did. It then gets no event.
    pub fn withdraw(&self, id: u64) -> bool {
        let backlog = &mut self.shared.lock().backlog;
        !backlog.may_have_started(id) && backlog.remove(id)
    }

    /// Drops all calls, and ends those that are running. Later ones run as usual.
    pub fn abort(&self) {
        self.shared.update(Dispatcher::abort);
    }

    /// Blocks until there is news, or until [`interrupt`](Self::interrupt).
    pub fn wait(&self) -> Vec<CallEvent> {
        let mut state = self.shared.lock();
        while state.backlog.events.is_empty() && !self.is_interrupted.swap(false, Ordering::SeqCst) {
            drop(state);
            state = self.shared.pump(None);
        }
        std::mem::take(&mut state.backlog.events)
    }

    /// Makes the present or the next [`wait`](Self::wait) return.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::SeqCst);
        self.shared.poller.wake();
    }

    /// Ends the job in place of the next `wait`, as cancelled or by how its turns went, and returns the last news.
    pub fn finish(&self, is_cancelled: bool) -> Vec<CallEvent> {
        let (deadline, mut state) = (Instant::now() + SETTLING, self.shared.lock());
        state.begin_finishing();
        while !state.is_settled()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            drop(state);
            state = self.shared.pump(Some(left));
        }
        let (job, was_open) = (state.job, state.is_attached());
        state.is_closed = true;
        drop(state);
        if was_open && !is_cancelled {
            // If this fails, the job counts as cancelled, and nothing else is lost.
            let _ = self.shared.pool.ask(|client| client.end_calls(job));
        }
        self.shared.update(|state| {
            state.detach();
            std::mem::take(&mut state.backlog.events)
        })
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.shared.update(|state| state.break_down(String::new()));
        let _ = self.requests.take().map(JoinHandle::join);
    }
}
