//! Confines guests. Landlock decides which files they reach, and seccomp which system calls. Where
//! the kernel allows namespaces, a guest also sees a machine of its own; where it does not, a broker
//! checks the calls that Landlock does not cover.
//!
//! Everything costly is done once for a launcher, so that a task adds only a few system calls.

mod broker;
mod errors;
mod filter;
mod identity;
mod namespaces;
mod notifications;
mod opens;
mod readable;
mod rules;
mod shared_memory;
mod terms;
mod thread_names;
mod tracer;

use std::fmt;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use rustix::thread::LinkNameSpaceType;

pub(crate) use errors::checked;
pub(crate) use errors::failed;
pub(crate) use identity::Identity;
pub(crate) use namespaces::{
    SLOT, bind, link_descriptors, make_read_only, mount_empty, own_mounts, swap_root, unshare,
    unshare_to_mount,
};
use notifications::Verdict;
pub(crate) use opens::Opens;
use readable::Readable;
pub(crate) use rules::landlock_version;
pub(crate) use shared_memory::{SHARED_MEMORY, SharedMemory};
pub(crate) use terms::{Folders, Terms};
pub(crate) use tracer::{Setting, Tracer};

/// How a machine keeps guests apart from its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Isolation {
    Sandbox {
        landlock: u32,
        namespaces: bool,
    },
    /// The owner has opted out.
    Off,
    /// Why there can be no sandbox here. Such a machine takes no guests.
    Unavailable(String),
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandbox { landlock, namespaces } => {
                let rest = if *namespaces { ", namespaces" } else { "" };
                write!(f, "landlock (ABI {landlock}), seccomp{rest}")
            }
            Self::Off => f.write_str("none: [lend] isolate is false"),
            Self::Unavailable(cause) => write!(f, "none: {cause}"),
        }
    }
}

pub(crate) struct Sandbox {
    identity: Identity,
    readable: Readable,
    ruleset: OwnedFd,
    /// The mount namespace that guests live in.
    view: Option<OwnedFd>,
    root: PathBuf,
    /// Only with namespaces.
    pub shared_memory: Option<SharedMemory>,
}

impl Sandbox {
    /// Binds the calling process for good, and so is for a launcher only. With namespaces, its parent
    /// must have called [`unshare`].
    pub fn build(
        terms: &Terms,
        identity: Identity,
        folders: &Folders,
        tracer: Option<Tracer>,
    ) -> io::Result<Self> {
        let (landlock, readable) = (landlock_version()?, Readable::new(terms));
        give_up_privileges(identity, &readable)?;
        let traces = tracer.is_some();
        let install = || filter::install(terms, identity, landlock, traces);
        let (view, ruleset, shared_memory) = if terms.namespaces {
            let seen = |path: &Path| seen_in_view(folders.root, path);
            let writable: Vec<_> = folders.writable.iter().map(|folder| seen(folder)).collect();
            let inside = || {
                let shared_memory = readable
                    .leaves_free(SHARED_MEMORY)
                    .then(|| SharedMemory::mount(SHARED_MEMORY.as_ref(), identity));
                let writable =
                    [&writable[..], &Vec::from_iter(shared_memory.iter().map(|_| SHARED_MEMORY.into()))]
                        .concat();
                Ok((
                    shared_memory.transpose()?,
                    rules::ruleset(terms, &readable, &writable, &seen(folders.scripts))?,
                ))
            };
            let (view, (shared_memory, ruleset)) = namespaces::build_view(&readable, folders, inside)?;
            match filter::needs_broker(terms) || traces {
                true => broker::start(identity, folders, terms, tracer, install)?,
                false => drop(install()?),
            }
            (Some(view), ruleset, shared_memory)
        } else {
            let ruleset = rules::ruleset(terms, &readable, folders.writable, folders.scripts)?;
            broker::start(identity, folders, terms, tracer, install)?;
            (None, ruleset, None)
        };
        Ok(Self { identity, readable, ruleset, view, root: folders.root.into(), shared_memory })
    }

    /// The same, for guests whose root will lie beneath `stage`. They reach nothing of the host but what is
    /// mounted there.
    pub fn around_project(
        terms: &Terms,
        identity: Identity,
        stage: &Path,
        opens: Opens,
        tracer: Option<Tracer>,
    ) -> io::Result<Self> {
        let (landlock, mut readable) = (landlock_version()?, Readable::new(terms));
        readable.roots.clear();
        give_up_privileges(identity, &readable)?;
        let ruleset = rules::ruleset(terms, &readable, &[stage.into()], stage)?;
        // A process can have only one listener.
        let launcher = rustix::process::getpid().as_raw_pid();
        let has_gpus = !terms.gpu_devices.is_empty();
        let decide = move |call: &_| match has_gpus.then(|| thread_names::open(call)).flatten() {
            Some(opened) => Ok(opened),
            None if opens.note(call) => Ok(Verdict::Proceed),
            None => broker::judge_process_call(launcher, call),
        };
        let traces = tracer.is_some();
        notifications::start(
            Some(identity),
            tracer,
            || filter::install_in_project(terms, landlock, traces),
            decide,
        )?;
        Ok(Self { identity, readable, ruleset, view: None, root: stage.into(), shared_memory: None })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Those that a guest may use.
    pub fn devices(&self) -> &[PathBuf] {
        &self.readable.devices
    }

    /// The name by which a guest knows one of the launcher's paths.
    pub fn seen(&self, path: &Path) -> PathBuf {
        if self.view.is_some() { seen_in_view(&self.root, path) } else { path.into() }
    }

    /// Goes by the name alone: it picks programs and `PATH` entries, and guards nothing.
    pub fn shows(&self, path: &Path) -> bool {
        path.starts_with(&self.root) || self.readable.includes(path)
    }

    /// Confines the calling process, between its `vfork` and its `exec`. It must not allocate.
    pub fn enter(&self) -> Result<(), Errno> {
        if let Some(view) = &self.view {
            rustix::thread::move_into_link_name_space(view.as_fd(), Some(LinkNameSpaceType::Mount))?;
        }
        self.identity.assume()?;
        rules::restrict_self(&self.ruleset)
    }
}

/// For all later children of the calling thread, if they have neither a sandbox nor a view.
pub(crate) fn trace_unconfined(tracer: Tracer) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true).map_err(failed("give up new privileges"))?;
    notifications::start(None, Some(tracer), || filter::report_opens(true), |_| Ok(Verdict::Proceed))
}

fn give_up_privileges(identity: Identity, readable: &Readable) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true).map_err(failed("give up new privileges"))?;
    identity.leave_groups(&readable.devices).map_err(failed("leave root's groups"))?;
    for resource in [Resource::Core, Resource::Nice, Resource::Rtprio] {
        rustix::process::setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    Ok(())
}

fn seen_in_view(root: &Path, path: &Path) -> PathBuf {
    path.strip_prefix(root).map_or_else(|_| path.into(), |rest| Path::new(namespaces::SLOT).join(rest))
}
