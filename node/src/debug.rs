//! Runs one command on this machine in what a task sees, with no node of its own. What it writes is dropped.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use potluck_client::{Job, Rehearsal};
use potluck_config::Config;
use potluck_proto::message::view::{Answer, Ask};
use potluck_proto::{Amounts, Content, Ending, NodeId, RunId, TaskNumber};
use potluck_resources::blobs::BlobStore;
use potluck_resources::launcher::{Launch, Policy, Pool, PoolSettings};
use potluck_view::{ChunkCache, Patience, Upstream, View, ViewSetup};

use crate::driver::{host_settings, private_paths};
use crate::startup::runtime;

struct ThroughNode(Job, TaskNumber);

impl Upstream for ThroughNode {
    fn ask(&self, _: Option<(NodeId, Vec<String>)>, ask: Ask, _: &Patience) -> Result<Answer, String> {
        self.0.look(self.1, ask).map_err(|error| error.to_string())
    }
}

/// `stdio` are the command's stdin, stdout and stderr.
pub fn run(
    home: &Path,
    job: &Job,
    number: TaskNumber,
    rehearsal: Rehearsal,
    stdio: [OwnedFd; 3],
) -> Result<Ending> {
    let Rehearsal { task, terms, is_distrusted, .. } = rehearsal;
    let (config, folder) = (Config::load(home)?, tempfile::Builder::new().prefix("debug-").tempdir_in(home)?);
    let blobs = BlobStore::at(folder.path().join("files"));
    blobs.prepare()?;
    for blob in task.blobs() {
        let mut writer = blobs.writer()?;
        job.download(&Content::Stored(blob), .., &mut writer)?;
        writer.finish()?;
    }
    runtime()?.block_on(async {
        let settings =
            PoolSettings { work: folder.path().join("work"), blobs, program: "/proc/self/exe".into() };
        let (mut pool, mut outcomes) = Pool::new(settings)?;
        let unlimited = Amounts { memory: u64::MAX, disk: u64::MAX, ..terms.needs.clone() };
        let (software, private) = (config.lend.software.clone(), private_paths(&config, home));
        pool.configure(Policy {
            isolate: true,
            software,
            private,
            total: unlimited.clone(),
            lendable: unlimited,
        });
        if is_distrusted {
            pool.probe();
        }
        let view = task.view().map(|view| {
            pool.try_views()
                .map_err(|cause| anyhow!("this machine can have no view of the project: {cause}"))?;
            anyhow::Ok(Arc::new(View::new(ViewSetup {
                buyer: NodeId([0; 32]),
                taken: view.taken,
                upstream: Box::new(ThroughNode(job.clone(), number)),
                cache: ChunkCache::new(folder.path().join("chunks")).into(),
                is_own: true,
                host_settings: host_settings(),
            })))
        });
        let mut env = BTreeMap::from([
            ("POTLUCK_JOB", job.id().to_string()),
            ("POTLUCK_TASK", number.to_string()),
            ("POTLUCK_CPUS", terms.needs.cpus.to_string()),
        ]);
        env.extend(task.checkpointing().map(|terms| ("POTLUCK_CHECKPOINT", terms.folder.to_string())));
        env.extend(std::env::var("TERM").map(|terminal| ("TERM", terminal)));
        let launch = Launch {
            home: (!is_distrusted).then(|| task.home.clone()),
            task: task.into(),
            env: env.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            needs: Amounts::cpus(terms.needs.cpus),
            time: None,
            guest: is_distrusted,
            is_submitters: true,
            is_attached: true,
            network: terms.network,
            gpu_devices: Vec::new(),
        };
        pool.start_attached(RunId(1), launch, view.transpose()?, stdio)?;
        let (_, outcome) = outcomes.recv().await.context("the command's launcher has gone")?;
        pool.shutdown().await;
        match (outcome.ending, outcome.stderr) {
            (Ending::HostFault(cause) | Ending::OverLimit(cause) | Ending::BadOutput(cause), _) => {
                bail!(cause)
            }
            (Ending::Exited(126 | 127), Content::Inline(said)) if !said.is_empty() => {
                bail!("{}", said.to_string().trim())
            }
            (ending, _) => Ok(ending),
        }
    })
}
