//! Puts a node together from its home and its settings, and runs it until it is told to stop.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use potluck_cache::ResultCache;
use potluck_config::{Config, create_folder};
use potluck_control::views::StatusView;
use potluck_dashboard::Dashboard;
use potluck_engine::barter::Origin;
use potluck_engine::{Engine, Peer, Worker};
use potluck_network::Network;
use potluck_network::transfer::Transfers;
use potluck_proto::{Card, JobId, Key};
use potluck_resources::blobs::BlobStore;
use potluck_resources::launcher::{Pool, PoolSettings};
use potluck_resources::{monitor, open_files};
use potluck_store::{
    AccountTable, ClientTable, Clock, DATABASE_FILE, Durability, Fact, JobTable, Journal, Loader, Store,
};
use potluck_view::ChunkCache;

use crate::control::server::{self, Backend, Sweeper};
use crate::dashboard::NodeSource;
use crate::driver::{
    ClockedEngine, Driver, DriverHandle, Host, Inboxes, Lender, Machine, Members, OwnList, Profile, Storage,
};
use crate::loading::{self, SharedLoader};
use crate::projects::Projects;
use crate::{home_machine, settings};

const LOCK_FILE: &str = "node.lock";

pub struct Plan {
    /// Absolute.
    pub home: PathBuf,
    /// The home that holds the cache of results. A node that lives as long as one command uses its user's.
    pub lasting_home: PathBuf,
    pub config: Config,
    pub key: Key,
    /// The address of a worker's peer.
    pub site: Option<String>,
    /// For a node that lives as long as one command, the id of its first job.
    pub only_job: Option<JobId>,
}

pub struct Node {
    home: PathBuf,
    driver: Driver,
    inboxes: Inboxes,
    handle: DriverHandle,
    sweeper: Sweeper,
    blobs: BlobStore,
    projects: Arc<Projects>,
    _lock: File,
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the node's runtime")
}

impl Node {
    /// Returns once commands can connect.
    pub async fn start(Plan { home, lasting_home, config, key, site, only_job }: Plan) -> Result<Self> {
        open_files::raise();
        crate::allocator::map_large_blocks();
        if only_job.is_none() {
            home_machine::claim(&home)?;
        }
        let lock = lock_home(&home)?;
        ensure!(
            site.is_none() || config.grid.secret.is_some(),
            "a worker needs the grid secret; `potluck join` sets it"
        );
        let (blobs, work) = (BlobStore::at(home.join("files")), home.join("work"));
        create_folder(blobs.folder())?;
        blobs.prepare().with_context(|| format!("cannot write to {}", blobs.folder().display()))?;
        let durability = if only_job.is_some() { Durability::Scratch } else { Durability::Synced };
        let store = Arc::new(Store::open(&home.join(DATABASE_FILE), blobs.clone(), durability)?);
        let (mut pool, exits) = Pool::new(PoolSettings {
            work: work.clone(),
            blobs: blobs.clone(),
            program: "/proc/self/exe".into(),
        })?;
        let (copies, refusals) = (pool.copies(), pool.refusals());

        let dashboard = match &config.http.listen {
            Some(address) => Some(Dashboard::bind(&home, address, monitor::host_name()).await?),
            None => None,
        };
        let listens = site.is_none() && only_job.is_none();
        let (mut network, mut members, mut events) = (None, None, None);
        if let Some(settings) = settings::for_network(&config, &key, listens) {
            let (secret, is_passing) = (settings.secret, only_job.is_some());
            let credentials = crate::members::credentials(&lasting_home, &config, &key)?;
            let (started, receiver) = Network::start_with(settings, credentials.clone()).await?;
            let list = OwnList::new(key.clone(), credentials, lasting_home.clone(), is_passing);
            members = Some(Members::new(list, started.clone(), secret));
            (network, events) = (Some(started), Some(receiver));
        }
        let addresses = network.as_ref().map(Network::addresses).unwrap_or_default();
        let card = Card { id: key.id(), name: settings::name(&config), addresses };
        let url = dashboard.as_ref().map(Dashboard::url).transpose()?;
        let results = ResultCache { folder: lasting_home.join("results"), limit: config.storage.results };
        let profile = Profile { home: home.clone(), config, card, site, dashboard: url };
        let grid = network.zip(members).map(|(network, members)| {
            (network.clone(), Transfers::new(network, blobs.clone(), key.clone()), members)
        });
        let projects = Arc::new(Projects::new(store.clone(), key.clone()));
        let chunks = Arc::new(ChunkCache::new(home.join("chunks")));
        let engine = restore_engine(&profile, key, &store, only_job.is_some())?;

        let (handle, requests) = DriverHandle::new();
        let on_durable = {
            let handle = handle.clone();
            move |sequence| handle.report_durable(sequence)
        };
        let journal = Journal::start(store.clone(), on_durable)?;
        let mut loader = Loader::new(store.clone(), results);
        let jobs = loader.at_start(profile.site.is_none())?;
        let loader = SharedLoader::new(loader.into());
        let listener = server::bind(&home, profile.config.node.users.as_deref())?;
        let backend = Backend::new(
            store.clone(),
            journal.clone(),
            handle.clone(),
            loader.clone(),
            (projects.clone(), chunks.clone()),
            only_job,
            lasting_home,
        );
        let loads = loading::start(loader, backend.cache.clone(), handle.jobs())?;
        let (sweeper, calls) = (backend.sweeper.clone(), backend.calls.clone());
        let clients = server::start(backend, listener)?;
        let lender = Lender::load(&store, &journal)?;
        let known_clients = ClientTable(&store).users()?;
        if let Some(dashboard) = dashboard {
            tokio::spawn(dashboard.serve(NodeSource {
                driver: handle.clone(),
                store,
                journal: journal.clone(),
            }));
        }

        let host = Host::new(Machine::new(&work), pool);
        let mut driver = Driver::new(
            profile,
            engine,
            host,
            Storage { journal, loads, projects: projects.clone(), chunks, calls, clients, lender },
            grid,
            &handle,
        );
        known_clients.into_iter().for_each(|(id, name, user)| driver.note_client(id, name, user));
        jobs.into_iter().for_each(|(job, work)| driver.restore(job, work));
        Ok(Self {
            home,
            driver,
            inboxes: Inboxes { requests, exits, copies, refusals, events },
            handle,
            sweeper,
            blobs,
            projects,
            _lock: lock,
        })
    }

    pub fn handle(&self) -> DriverHandle {
        self.handle.clone()
    }

    pub fn status(&self) -> StatusView {
        self.driver.status()
    }

    pub async fn run(self) {
        tokio::spawn(self.sweeper.keep_sweeping());
        self.driver.run(self.inboxes).await;
        self.blobs.keep_partial_files();
        if let Err(error) = self.projects.commit_reads() {
            tracing::warn!("{error:#}");
        }
        server::close(&self.home);
    }
}

/// A node is `transient` if it lives as long as one command.
fn restore_engine(profile: &Profile, key: Key, store: &Store, transient: bool) -> Result<ClockedEngine> {
    let clock = Clock::start();
    let paused = store.fact(Fact::Paused)?.unwrap_or(false);
    if let Some(address) = &profile.site {
        let worker = Worker::new(clock.now(), address.clone(), paused);
        return Ok(ClockedEngine { inner: Engine::Worker(Box::new(worker)), clock });
    }
    let networked = profile.config.grid.secret.is_some();
    let origin =
        Origin { book: book(store)?, accounts: AccountTable(store).all()?, paused, networked, transient };
    let (card, settings) = (profile.card.clone(), settings::for_engine(&profile.config));
    let peers = store.fact(Fact::Peers)?.unwrap_or_default();
    let peer = Peer::new(clock.now(), key, card, settings, origin, peers, getrandom::u64()?);
    let mut engine = ClockedEngine { inner: Engine::Peer(Box::new(peer)), clock };
    engine.jobs_mut().set_last_unmarked(JobTable(store).last_unmarked()?);
    Ok(engine)
}

/// The time at which the database was made, so that a later one has a higher number.
fn book(store: &Store) -> Result<u64> {
    if let Some(book) = store.fact(Fact::Book)? {
        return Ok(book);
    }
    let book = jiff::Timestamp::now().as_microsecond().unsigned_abs();
    store.set_fact(Fact::Book, &book).map(|()| book)
}

fn lock_home(home: &Path) -> Result<File> {
    let path = home.join(LOCK_FILE);
    let failed = || format!("cannot lock {}", path.display());
    let mut file = File::options().create(true).append(true).mode(0o600).open(&path).with_context(failed)?;
    match file.try_lock() {
        Ok(()) => {
            file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).with_context(failed)?
        }
        Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        Err(TryLockError::WouldBlock) => {
            let process = fs::read_to_string(&path).unwrap_or_default();
            bail!(
                "a node is already running in {}, as process {process}; stop it, or use another --home",
                home.display()
            )
        }
    }
    Ok(file)
}

/// Blocks while a node holds the home.
pub fn wait_until_stopped(home: &Path) -> Result<()> {
    let path = home.join(LOCK_FILE);
    let lock = File::open(&path).and_then(|file| file.lock_shared());
    lock.with_context(|| format!("cannot lock {}", path.display()))
}
