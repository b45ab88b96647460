//! A node inside one command. It has a key and a home of its own, so several can run at once; it
//! borrows through the user's contacts, and never lends.

use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use potluck_config::Config;
use potluck_proto::settings::Role;
use potluck_proto::{JobId, Key};
use tempfile::TempDir;

use crate::driver::{Driver, Remote};
use crate::startup::{Node, Plan, runtime};

/// Its job's id is one of this many above this number, so that it meets no daemon's and no other run's.
const JOB_IDS: u64 = 1_000_000_000;

pub struct Embedded {
    home: TempDir,
    remote: Remote,
    thread: Option<JoinHandle<()>>,
}

impl Embedded {
    /// Takes its settings from `config_home`, which it leaves untouched and which need not exist.
    pub fn start(config_home: &Path) -> Result<Self> {
        let mut config = Config::load(config_home)?;
        (config.discovery.role, config.node.users, config.http.listen) = (Role::Leaf, None, None);
        config.grid.secret.take_if(|_| config.discovery.contacts.is_empty());
        let mut temporary = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let home = temporary.prefix("potluck-run-").permissions(private).tempdir();
        let home = home.context("cannot make a temporary folder; set TMPDIR to one that can be written")?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let only_job = Some(JobId(JOB_IDS + getrandom::u64()? % JOB_IDS));
        let plan = Plan {
            home: std::path::absolute(home.path())?,
            config,
            key: Key::from_seed(seed),
            site: None,
            only_job,
        };
        let (started, result) = mpsc::channel();
        let runtime = runtime()?;
        let thread = thread::Builder::new().name("node".into()).spawn(move || {
            runtime.block_on(async {
                match Node::start(plan).await {
                    Ok(node) => {
                        let _ = started.send(Ok(node.remote()));
                        node.run().await;
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            });
            runtime.shutdown_background();
        })?;
        Ok(Self { home, remote: result.recv()??, thread: Some(thread) })
    }

    /// Where its control socket is.
    pub fn home(&self) -> &Path {
        self.home.path()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.remote.tell(Driver::stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
