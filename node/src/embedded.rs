//! A node inside one command. It has a key and a home of its own, so several can run at once; it
//! borrows through the user's contacts, and never lends.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use potluck_config::Config;
use potluck_proto::settings::Role;
use potluck_proto::{JobId, Key};
use tempfile::TempDir;

use crate::driver::DriverHandle;
use crate::startup::{Node, Plan, runtime};

/// Its job's id is one of this many above this number, so that it meets no daemon's and no other run's.
const JOB_IDS: u64 = 1_000_000_000;

pub struct Embedded {
    // Dropped in this order, so that the remover outlasts the home.
    home: TempDir,
    _remover: Option<Remover>,
    driver: DriverHandle,
    thread: Option<JoinHandle<()>>,
}

impl Embedded {
    /// Takes its settings from `config_home`, which need not exist, and where it writes only cached results.
    /// Outside a grid it makes room for `cpus_wanted`, as GNU parallel does for `-j`.
    pub fn start(config_home: &Path, cpus_wanted: Option<u32>) -> Result<Self> {
        let mut config = Config::load(config_home)?;
        (config.discovery.role, config.node.users, config.http.listen) = (Role::Leaf, None, None);
        config.grid.secret.take_if(|_| config.discovery.contacts.is_empty());
        config.resources.cpus =
            config.resources.cpus.or(cpus_wanted.filter(|_| config.grid.secret.is_none()));
        let mut temporary = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let home = temporary.prefix("potluck-run-").permissions(private).tempdir();
        let home = home.with_context(unusable_temporary_folder)?;
        // Without a shell there is only the normal way of cleaning up.
        let remover = Remover::of(home.path()).ok();

        let only_job = Some(JobId(JOB_IDS + getrandom::u64()? % JOB_IDS));
        let plan = Plan {
            home: std::path::absolute(home.path())?,
            lasting_home: std::path::absolute(config_home)?,
            config,
            key: Key::from_seed(potluck_config::random_secret()?),
            site: None,
            only_job,
        };
        let (started, result) = mpsc::channel();
        let runtime = runtime()?;
        let thread = thread::Builder::new().name("node".into()).spawn(move || {
            runtime.block_on(async {
                match Node::start(plan).await {
                    Ok(node) => {
                        let _ = started.send(Ok(node.handle()));
                        node.run().await;
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            });
            runtime.shutdown_background();
        })?;
        let driver =
            result.recv()?.with_context(|| format!("cannot start a node in {}", home.path().display()))?;
        Ok(Self { home, _remover: remover, driver, thread: Some(thread) })
    }

    /// Where its control socket is.
    pub fn home(&self) -> &Path {
        self.home.path()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.driver.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn unusable_temporary_folder() -> String {
    format!(
        "cannot make a folder in {}; set TMPDIR to one that can be written",
        std::env::temp_dir().display()
    )
}

/// Removes a folder if this process is killed, which closes the remover's stdin.
struct Remover(Child);

impl Remover {
    fn of(folder: &Path) -> std::io::Result<Self> {
        // The pause lets the launchers end their tasks, and the second try covers slow ones.
        let script = r#"read _; sleep 1; rm -rf -- "$0" || { sleep 10; rm -rf -- "$0"; }"#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).arg(std::path::absolute(folder)?).current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Remover {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
