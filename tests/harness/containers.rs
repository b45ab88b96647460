//! Nodes in Docker containers, on a network of their own that leads nowhere else. They run the binary
//! that was built for the tests, in the Debian image of `base-image.sh`.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::{Command, Folder, Value, eventually, names};

const BASE_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harness/base-image.sh");
/// An ordinary user, as in the project's own image.
const USER: &str = "7450:7450";

pub fn docker(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    Command::new("docker").args(args)
}

/// Makes the image on first use, which takes about a minute.
pub fn base_image() -> String {
    Command::new(BASE_IMAGE).timeout(Duration::from_secs(20 * 60)).ok().stdout.trim().into()
}

/// A `/dev/fuse` that every user may open, as most systems have it. Docker gives a device its source's mode.
pub fn open_fuse_device(folder: &Folder) -> String {
    Command::new("mknod").args(["--mode=666", "fuse", "c", "10", "229"]).dir(folder).ok();
    folder.join("fuse").display().to_string()
}

/// One grid. Drop its containers before it, as locals declared after it are.
pub struct Containers {
    pub network: String,
    image: String,
    secret: String,
    /// Holds a copy of the binary, so that a container that starts again does not pick up a later build.
    folder: Folder,
    /// Further options for `docker run`.
    access: Vec<String>,
}

impl Containers {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let network = format!("potluck-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let secret = blake3::Hash::from(potluck_config::random_secret().unwrap()).to_string();
        let image = base_image();
        docker(["network", "create", "--internal", &network]).ok();
        let folder = Folder::new();
        std::fs::copy(env!("CARGO_BIN_EXE_potluck"), folder.join("potluck")).unwrap();
        Self { network, image, secret, folder, access: Vec::new() }
    }

    /// With what the compose files give, so that its nodes can host shared projects.
    pub fn with_views() -> Self {
        let mut grid = Self::new();
        let device = format!("--device={}:/dev/fuse", open_fuse_device(&grid.folder));
        let options = [
            "--security-opt=seccomp=unconfined",
            "--security-opt=apparmor=unconfined",
            "--volume=/tmp",
            &device,
        ];
        grid.access = options.map(String::from).into();
        grid
    }

    /// Starts a peer whose host name is `name`, and returns once it serves. Each of `settings` is a
    /// variable, such as `POTLUCK_GRID__CONTACTS=ada:7450`.
    #[track_caller]
    pub fn node(&self, name: &str, settings: &[&str]) -> Container {
        let container = Container { id: format!("{}-{name}", self.network), name: name.into() };
        let secret = format!("POTLUCK_GRID__SECRET={}", self.secret);
        let usual = [&secret, "POTLUCK_HOME=/tmp/node", "POTLUCK_LEND__ON_BATTERY=true"];
        let binary = format!("{}:/usr/local/bin/potluck:ro", self.folder.join("potluck").display());
        docker(["run", "--detach", "--init", "--name", &container.id, "--hostname", name, "--user", USER])
            .args(["--network", &self.network, "--network-alias", name, "--volume", &binary])
            .args(usual.iter().chain(settings).flat_map(|setting| ["--env", setting]))
            .args(&self.access)
            .args(["--workdir", "/var/tmp", &self.image, "potluck", "node"])
            .ok();
        eventually(&format!("{name} to serve"), || container.shell("potluck status").run().code == Some(0));
        container
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        docker(["network", "rm", &self.network]).run();
    }
}

/// Removed when dropped.
pub struct Container {
    pub id: String,
    pub name: String,
}

impl Container {
    /// A bash script, as the node's user, in a folder that it may write.
    pub fn shell(&self, script: &str) -> Command {
        docker(["exec", "--interactive", &self.id, "bash", "-ec", script])
    }

    /// The `--json` output of a `potluck` command.
    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        self.shell(&format!("potluck --json {command}")).run().json()
    }

    /// Puts a file that may be run in the folder of [`Self::shell`].
    #[track_caller]
    pub fn install(&self, name: &str, content: impl Into<Vec<u8>>) {
        self.shell(&format!("cat >{name}; chmod +x {name}")).stdin(content).ok();
    }

    #[track_caller]
    pub fn wait_to_find(&self, nodes: usize) {
        eventually(&format!("{} to find {nodes} nodes", self.name), || {
            names(&self.json("find")).len() == nodes
        });
    }

    /// SIGKILL, for the node and all its tasks.
    #[track_caller]
    pub fn kill(&self) {
        docker(["kill", &self.id]).ok();
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- log of {}\n{}",
                self.name,
                docker(["logs", "--tail", "100", &self.id]).run().stderr
            );
        }
        docker(["rm", "--force", "--volumes", &self.id]).run();
    }
}
