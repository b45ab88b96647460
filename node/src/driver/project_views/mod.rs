//! The views of shared projects that this machine's tasks run in, and the streams on which others read them here.

mod own_outputs;
mod serving;
mod upstream;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use potluck_network::Stream;
use potluck_network::transfer::Transfers;
use potluck_proto::message::site::Launch;
use potluck_proto::{AttemptId, JobId, NodeId, RunId, limits};
use potluck_resources::account::Account;
use potluck_view::{ChunkCache, Lender, Upstream, View, ViewSetup};

use self::own_outputs::WithOwnOutputs;
use self::serving::Server;
use self::upstream::{AtSnapshot, Own, Remote, RunningAttempts};
use super::requester::{Reply, Requester};
use crate::projects::Projects;

/// A task's users and network settings are its host's.
const HOST_SETTINGS: [&str; 8] =
    ["gai.conf", "group", "host.conf", "hostname", "hosts", "nsswitch.conf", "passwd", "resolv.conf"];

pub enum ProjectRequest {
    /// Why this machine can have no view, if so.
    Try(Reply<Result<(), String>>),
    /// The reply is the reader's name, if it may read.
    MayRead {
        reader: NodeId,
        buyer: NodeId,
        attempt: AttemptId,
        reply: Reply<Option<String>>,
    },
    Lender {
        buyer: NodeId,
        job: JobId,
        reply: Reply<Option<Lender>>,
    },
}

pub struct ProjectViews {
    me: NodeId,
    projects: Arc<Projects>,
    cache: Arc<ChunkCache>,
    transfers: Option<Transfers>,
    driver: Requester<ProjectRequest>,
    /// By buyer, job, and the time of its submission. A view lives for as long as a launcher has it mounted.
    views: BTreeMap<(NodeId, JobId, i64), Hosted>,
    runs: HashMap<RunId, (AttemptId, RunningAttempts)>,
    made: u64,
}

struct Hosted {
    number: u64,
    view: Weak<View>,
    lender: Lender,
    last_mounted: Instant,
    attempts: RunningAttempts,
}

impl ProjectViews {
    pub fn new(
        me: NodeId,
        projects: Arc<Projects>,
        cache: Arc<ChunkCache>,
        transfers: Option<Transfers>,
        driver: Requester<ProjectRequest>,
    ) -> Self {
        Self { me, projects, cache, transfers, driver, views: BTreeMap::new(), runs: HashMap::new(), made: 0 }
    }

    /// The view for a run, and a number that no other has. A worker reads through its `site_peer`.
    pub fn enter(
        &mut self,
        run: RunId,
        launch: &Launch,
        own_name: &str,
        site_peer: Option<NodeId>,
    ) -> Option<(u64, Arc<View>)> {
        let (buyer, job, taken) = (launch.buyer, launch.attempt.job, launch.task.view()?.taken);
        let known = self.views.get(&(buyer, job, taken)).and_then(|hosted| hosted.view.upgrade());
        let view = known.or_else(|| {
            let (is_turn, is_own) = (launch.task.turn().is_some(), buyer == self.me && site_peer.is_none());
            // An interpreter goes on reading the files that it opened in earlier views.
            let earlier = self.latest(buyer, job).filter(|_| is_turn);
            let attempts = earlier.map(|hosted| hosted.attempts.clone()).unwrap_or_default();
            let upstream: Box<dyn Upstream> = match is_own {
                true => Box::new(Own {
                    projects: self.projects.clone(),
                    job,
                    task: launch.attempt.task,
                    name: own_name.into(),
                }),
                false => {
                    let (transfers, asked) = (self.transfers.clone()?, site_peer.unwrap_or(buyer));
                    let remote = Remote::new(transfers.clone(), buyer, asked, attempts.clone());
                    Box::new(WithOwnOutputs::new(remote, transfers, asked))
                }
            };
            let setup = ViewSetup {
                buyer,
                taken,
                upstream: if is_turn { Box::new(AtSnapshot { taken, upstream }) } else { upstream },
                cache: self.cache.clone(),
                is_own,
                host_settings: host_settings(),
            };
            let view = Arc::new(View::new(setup));
            self.made += 1;
            self.views.insert(
                (buyer, job, taken),
                Hosted {
                    number: self.made,
                    view: Arc::downgrade(&view),
                    lender: view.lender(),
                    last_mounted: Instant::now(),
                    attempts,
                },
            );
            Some(view)
        })?;
        let Hosted { number, attempts, .. } = &self.views[&(buyer, job, taken)];
        attempts.add(launch.attempt);
        self.runs.insert(run, (launch.attempt, attempts.clone()));
        Some((*number, view))
    }

    pub fn leave(&mut self, run: RunId) {
        if let Some((attempt, attempts)) = self.runs.remove(&run) {
            attempts.remove(attempt);
        }
    }

    pub fn lender(&self, buyer: NodeId, job: JobId) -> Option<Lender> {
        self.latest(buyer, job).map(|hosted| hosted.lender.clone())
    }

    fn latest(&self, buyer: NodeId, job: JobId) -> Option<&Hosted> {
        self.views
            .range((buyer, job, i64::MIN)..=(buyer, job, i64::MAX))
            .next_back()
            .map(|(_, hosted)| hosted)
    }

    pub fn free_unused(&mut self) {
        let had_views = !self.views.is_empty();
        self.views.retain(|_, hosted| {
            if hosted.view.strong_count() > 0 {
                hosted.last_mounted = Instant::now();
            }
            hosted.last_mounted.elapsed() < limits::CHUNKS_LENT_FOR
        });
        if had_views && self.views.is_empty() {
            self.cache.free_memory();
        }
    }

    pub fn serve(&self, reader: NodeId, stream: Stream) {
        if let Some(transfers) = self.transfers.clone() {
            let (projects, driver) = (self.projects.clone(), self.driver.clone());
            tokio::spawn(
                Server { me: self.me, reader, projects, transfers, driver, onwards: Default::default() }
                    .serve(stream),
            );
        }
    }
}

pub fn host_settings() -> BTreeMap<String, Vec<u8>> {
    let read = |name: &str| {
        let path = format!("/etc/{name}");
        fs::metadata(&path).ok().filter(|found| found.is_file() && found.mode() & 0o004 != 0)?;
        let add = |content: Vec<u8>, are_sandboxed| {
            Account::of_tasks(are_sandboxed).added_to(name, &content).map_or(content, Vec::from)
        };
        Some((name.to_owned(), [false, true].into_iter().fold(fs::read(path).ok()?, add)))
    };
    HOST_SETTINGS.into_iter().filter_map(read).collect()
}
