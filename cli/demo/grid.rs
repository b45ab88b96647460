//! The demo's node processes and their temporary folder. However the demo ends, they go with it.

use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context as _, bail};
use potluck_client::{Client, ClientError};
use potluck_config::{CONFIG_FILE, create_folder, create_private_file};

const LOG_FILE: &str = "node.log";

pub struct Grid {
    folder: PathBuf,
    secret: String,
    nodes: Vec<(&'static str, Child)>,
    /// Removes the folder once the demo and every node have closed this pipe, even by dying.
    remover: Child,
    in_use: Option<PipeWriter>,
}

impl Grid {
    pub fn new() -> anyhow::Result<Self> {
        let secret = hex::encode(potluck_config::random_secret()?);
        let folder = tempfile::Builder::new().prefix("potluck-demo-").tempdir();
        let folder = folder.context("cannot make a temporary folder; set TMPDIR to a writable one")?;
        let (until_unused, in_use) = io::pipe()?;
        let remover = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf -- "$0""#])
            .arg(folder.path())
            .stdin(until_unused)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start sh")?;
        let folder = std::path::absolute(folder.keep())?;
        Ok(Self { folder, secret, nodes: Vec::new(), remover, in_use: Some(in_use) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// This binary with a node's home, out of reach of the caller's settings and of Ctrl-C.
    pub fn potluck(&self, name: &str) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        let settings =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"POTLUCK_"));
        for (variable, _) in settings {
            command.env_remove(variable);
        }
        command.arg("--home").arg(self.home(name)).current_dir(&self.folder).process_group(0);
        Ok(command)
    }

    pub fn launch(&mut self, name: &'static str, cpus: u32, contacts: &[String]) -> anyhow::Result<()> {
        let (home, secret, contacts) = (self.home(name), self.secret.as_str(), contacts.to_vec());
        let config = toml::toml! {
            node = { name = name, listen = ["127.0.0.1:0"] }
            grid = { secret = secret, contacts = contacts }
            resources = { cpus = cpus }
            lend = { on_battery = true }
            http = { listen = "" }
        };
        create_folder(&home)?;
        create_private_file(&home.join(CONFIG_FILE), &config.to_string())?;
        let in_use = self.in_use.as_ref().context("the demo is over")?.try_clone()?;
        let mut node = self.potluck(name)?;
        node.args(["node", "--stop-with-stdin"]).stdin(Stdio::piped()).stdout(in_use);
        self.nodes.push((name, node.stderr(File::create(home.join(LOG_FILE))?).spawn()?));
        Ok(())
    }

    /// `None` while the node is still starting.
    pub fn connect(&mut self, name: &str) -> anyhow::Result<Option<Client>> {
        for (name, node) in &mut self.nodes {
            if let Some(status) = node.try_wait()? {
                let log = fs::read_to_string(self.folder.join(&name).join(LOG_FILE))?;
                bail!("the node {name} ended ({status}):\n{log}");
            }
        }
        match Client::connect(&self.home(name)) {
            Err(ClientError::NotRunning(_)) => Ok(None),
            connected => Ok(Some(connected?)),
        }
    }
}

impl Drop for Grid {
    fn drop(&mut self) {
        for (_, node) in &mut self.nodes {
            node.stdin = None;
        }
        for (_, node) in &mut self.nodes {
            let _ = node.wait();
        }
        self.in_use = None;
        let _ = self.remover.wait();
    }
}
