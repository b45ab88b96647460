//! Puts a node together from its home and its settings, and runs it until it is told to stop.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use potluck_config::{Config, create_folder};
use potluck_engine::barter::{self, Origin};
use potluck_engine::{Engine, Peer, Settings, Worker};
use potluck_proto::codec::PROTOCOL_VERSION;
use potluck_proto::settings::Role;
use potluck_proto::{Card, JobId, Key};
use potluck_resources::blobs::BlobStore;
use potluck_resources::launcher::{Pool, PoolSettings};
use potluck_resources::monitor;

use crate::cache::Cache;
use crate::control::server::{self, Server};
use crate::driver::{Driver, Grid, Inboxes, Machine, Parts, Remote};
use crate::http::{Facts, WebServer};
use potluck_network::transfer::Transfers;
use potluck_network::{Admission, Network, NetworkSettings};
use potluck_store::Clock;
use potluck_store::{DATABASE_FILE, Durability, Fact, Journal, Store};

const LOCK_FILE: &str = "node.lock";

pub struct Plan {
    /// Absolute.
    pub home: PathBuf,
    pub config: Config,
    pub key: Key,
    /// The address of a worker's peer.
    pub site: Option<String>,
    /// For a node that lives as long as one command, the id of its job.
    pub only_job: Option<JobId>,
}

pub struct Node {
    home: PathBuf,
    driver: Driver,
    inboxes: Inboxes,
    remote: Remote,
    server: Arc<Server>,
    _lock: File,
}

pub fn admission(config: &Config) -> Admission {
    Admission { allow: config.grid.allow.clone(), deny: config.grid.deny.clone() }
}

pub fn engine_settings(config: &Config) -> Settings {
    Settings { barter: config.barter.clone(), discovery: config.discovery.clone() }
}

fn name(config: &Config) -> String {
    config.node.name.clone().unwrap_or_else(monitor::host_name)
}

/// Nothing without a grid secret.
pub fn network_settings(config: &Config, key: &Key, listens: bool) -> Option<NetworkSettings> {
    let if_listening = |addresses: &Vec<String>| if listens { addresses.clone() } else { Vec::new() };
    Some(NetworkSettings {
        key: key.clone(),
        name: name(config),
        secret: config.grid.secret?,
        listen: if_listening(&config.node.listen),
        advertise: if_listening(&config.node.advertise),
        admission: admission(config),
        serves: listens && config.discovery.role == Role::Peer,
        relays: listens && (config.discovery.serve_contacts || config.discovery.role == Role::Contact),
        versions: PROTOCOL_VERSION..=PROTOCOL_VERSION,
    })
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the node's runtime")
}

impl Node {
    /// Returns once commands can connect.
    pub async fn start(Plan { home, config, key, site, only_job }: Plan) -> Result<Self> {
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
        let (pool, exits) = Pool::new(PoolSettings {
            work: work.clone(),
            blobs: blobs.clone(),
            program: "/proc/self/exe".into(),
        })?;

        let web = match &config.http.listen {
            Some(address) => Some(WebServer::bind(&home, address).await?),
            None => None,
        };
        let dashboard = web.as_ref().map(WebServer::url).transpose()?;
        let (grid, events) = match network_settings(&config, &key, site.is_none() && only_job.is_none()) {
            Some(settings) => {
                let (network, events) = Network::start(settings).await?;
                (
                    Some(Grid { transfers: Transfers::new(network.clone(), blobs, key.clone()), network }),
                    Some(events),
                )
            }
            None => (None, None),
        };
        let addresses = grid.as_ref().map(|grid| grid.network.addresses()).unwrap_or_default();
        let (card, clock) = (Card { id: key.id(), name: name(&config), addresses }, Clock::start());
        let paused = store.fact(Fact::Paused)?.unwrap_or(false);
        let engine = match &site {
            Some(address) => Engine::Worker(Box::new(Worker::new(clock.now(), address.clone(), paused))),
            None => {
                let (networked, transient) = (grid.is_some(), only_job.is_some());
                let origin =
                    Origin { book: book(&store)?, accounts: store.accounts()?, paused, networked, transient };
                let (settings, peers) =
                    (engine_settings(&config), store.fact(Fact::Peers)?.unwrap_or_default());
                let peer =
                    Peer::new(clock.now(), key, card.clone(), settings, origin, peers, getrandom::u64()?);
                Engine::Peer(Box::new(peer))
            }
        };

        let (remote, calls) = Remote::new();
        let durable = remote.clone();
        let on_durable =
            move |sequence| durable.tell(move |driver| driver.handle(barter::Input::Durable(sequence)));
        let journal = Journal::start(store.clone(), on_durable)?;
        let cache = Cache::new(store.clone(), journal.clone(), remote.clone());
        let (jobs, listener) = (store.unfinished_jobs()?, server::bind(&home, config.node.users.as_deref())?);
        if let Some(web) = web {
            tokio::spawn(web.serve(Facts::new(home.clone(), remote.clone(), store.clone(), journal.clone())));
        }
        let lifecycle = only_job.into();
        let (driver, job_held) = (remote.clone(), Default::default());
        let server = Arc::new(Server { store, journal: journal.clone(), cache, driver, lifecycle, job_held });
        server.start(listener)?;

        let machine = Machine::new(&work);
        let parts = Parts {
            home: home.clone(),
            config,
            card,
            site,
            clock,
            engine,
            machine,
            pool,
            journal,
            grid,
            remote: remote.clone(),
            dashboard,
        };
        let mut driver = Driver::new(parts);
        jobs.into_iter().for_each(|job| driver.handle(barter::Input::Submit(Box::new(job))));
        Ok(Self { home, driver, inboxes: Inboxes { calls, exits, events }, remote, server, _lock: lock })
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    pub async fn run(self) {
        tokio::spawn(server::keep_sweeping(self.server));
        self.driver.run(self.inboxes).await;
        server::close(&self.home);
    }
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
