//! One node's home and daemon, and the ways to disturb it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use potluck_node::network::NetworkSettings;
use potluck_proto::{Key, frame};
use rustix::process::Signal;
use serde_json::Value;

use super::{BUILT_BINARY, Command, Folder, Output, PATIENCE, Port, Running, eventually, grid, names, poll};

pub struct Node {
    pub name: String,
    /// What its commands run, and its daemon from the next start.
    pub binary: PathBuf,
    // Dropped before its home is.
    daemon: Option<Running>,
    earlier_logs: String,
    home: Folder,
    port: Port,
    pub(super) config: toml::Table,
    pub(super) environment: Vec<(String, String)>,
    pub(super) arguments: Vec<String>,
    pub(super) wrapper: Vec<String>,
}

impl Node {
    pub(super) fn new(name: &str, home: Folder, port: Port, config: toml::Table) -> Self {
        Self {
            name: name.into(),
            binary: BUILT_BINARY.into(),
            daemon: None,
            earlier_logs: String::new(),
            home,
            port,
            config,
            environment: Vec::new(),
            arguments: vec!["node".into()],
            wrapper: Vec::new(),
        }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// For a member of its grid that the test itself plays, and that listens nowhere.
    pub fn settings_for_member(&self, key: Key, name: &str) -> NetworkSettings {
        let secret = potluck_config::Config::load(self.home()).unwrap().grid.secret.unwrap();
        let (listen, advertise, admission) = Default::default();
        NetworkSettings {
            key,
            name: name.into(),
            secret,
            listen,
            advertise,
            admission,
            serves: false,
            relays: false,
            versions: frame::VERSIONS,
        }
    }

    /// `host:port`. It and the id are known before the first start, and outlast a restart.
    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn id(&self) -> String {
        potluck_config::load_or_create_key(&self.home).unwrap().id().to_string()
    }

    /// Lays TOML over `config.toml`. It takes a `reload` or a restart to apply.
    pub fn configure(&mut self, toml: &str) {
        grid::merge(&mut self.config, toml);
        self.write_config();
    }

    pub(super) fn write_config(&self) {
        self.home.write("config.toml", self.config.to_string());
    }

    /// A command with this node's home.
    pub fn potluck(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        Command::new(&self.binary).args(args).home(&self.home)
    }

    /// The `--json` output of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Value {
        self.potluck(["--json"]).args(args).ok().json()
    }

    /// The sorted names of the nodes that `find` lists with these arguments.
    #[track_caller]
    pub fn find(&self, args: &[&str]) -> Vec<String> {
        names(&self.potluck(["--json", "find"]).args(args).run().json())
    }

    /// Waits until `find` lists at least these nodes.
    #[track_caller]
    pub fn wait_to_find(&self, wanted: &[&str]) {
        eventually(&format!("{} to find {wanted:?}", self.name), || {
            let found = self.find(&[]);
            wanted.iter().all(|name| found.iter().any(|found| found == name))
        });
    }

    /// All that the daemon has logged, over every start.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.daemon.as_ref().map(Running::stderr).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("{} to log {text:?}", self.name), || self.log().contains(text));
    }

    /// The file that the daemon is running, as the kernel has it.
    #[track_caller]
    pub fn running_binary(&self) -> PathBuf {
        let pid = self.daemon.as_ref().expect("a running node").pid();
        std::fs::read_link(format!("/proc/{pid}/exe")).unwrap()
    }

    /// Starts the daemon, and does not wait for it.
    pub fn launch(&mut self) {
        assert!(self.daemon.is_none(), "{} is already running", self.name);
        let program = self.wrapper.iter().map(OsStr::new).chain([self.binary.as_os_str()]);
        let program: Vec<_> = program.collect();
        let command = Command::new(program[0]).args(&program[1..]).home(&self.home);
        let mut command = command.args(&self.arguments).args(["--stop-with-stdin"]).open_stdin();
        if let Ok(filter) = std::env::var("POTLUCK_LOG") {
            command = command.env("POTLUCK_LOG", filter);
        }
        let command =
            self.environment.iter().fold(command, |command, (name, value)| command.env(name, value));
        self.daemon = Some(command.spawn());
    }

    /// Starts the daemon, and returns once it serves.
    #[track_caller]
    pub fn start(&mut self) {
        self.launch();
        let serves = poll(PATIENCE, || match self.potluck(["status"]).run().code {
            Some(0) => Some(true),
            _ => (!self.daemon().is_running()).then_some(false),
        });
        assert!(serves == Some(true), "{} did not start", self.name);
    }

    /// SIGTERM, which must end it with status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.end(Signal::TERM).exits(0);
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// SIGKILL, then a new start.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Stops the daemon, though not its tasks, until `thaw`.
    pub fn freeze(&mut self) {
        self.daemon().signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.daemon().signal(Signal::CONT);
    }

    #[track_caller]
    pub fn daemon(&mut self) -> &mut Running {
        self.daemon.as_mut().expect("a running node")
    }

    #[track_caller]
    fn end(&mut self, signal: Signal) -> Output {
        self.daemon().signal(signal);
        self.wait_for_end()
    }

    #[track_caller]
    pub fn wait_for_end(&mut self) -> Output {
        let output = self.daemon.take().unwrap().wait();
        self.earlier_logs += &output.stderr;
        output
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- log of {}\n{}", self.name, lines[lines.len().saturating_sub(200)..].join("\n"));
        }
    }
}
