//! The Dockerfile and docker-compose.yml, with a real job across their containers.

use std::time::Duration;

use crate::harness::{Command, Folder, Value, column, eventually, names};

const WORKSPACE: &str = env!("CARGO_MANIFEST_DIR");
const PEERS: [&str; 4] = ["peer1", "peer2", "peer3", "peer4"];
const FILES: usize = 300;
const BUILD_TIME: Duration = Duration::from_secs(40 * 60);

/// A compose project under a name of its own. Its containers, volumes and images go when it is dropped.
struct Project {
    name: String,
    image: String,
    program: &'static [&'static str],
    folder: Folder,
}

impl Project {
    /// `POTLUCK_TEST_IMAGE` names a finished image, and saves the build.
    fn build() -> Self {
        let name = format!("potluck-test-{}", std::process::id());
        let ready = std::env::var("POTLUCK_TEST_IMAGE").ok();
        let has_plugin = Command::new("docker").args(["compose", "version"]).run().code == Some(0);
        let program: &[&str] = if has_plugin { &["docker", "compose"] } else { &["docker-compose"] };
        let folder = Folder::new();
        folder.write("borrow.yml", "services: {peer1: {environment: {POTLUCK_RESOURCES__CPUS: '0'}}}");
        let project = Self { image: ready.clone().unwrap_or(name.clone()), name, program, folder };
        if ready.is_none() {
            let script = format!("{WORKSPACE}/tests/compose/base-images.sh");
            Command::new(script).args([&project.name]).dir(WORKSPACE).timeout(BUILD_TIME).ok();
            project.compose(&["build", "--force-rm"]).timeout(BUILD_TIME).ok();
        }
        project
    }

    fn compose(&self, args: &[&str]) -> Command {
        Command::new(self.program[0])
            .args(&self.program[1..])
            .args(["--project-name", &self.name, "--file", "docker-compose.yml", "--file"])
            .args([self.folder.join("borrow.yml")])
            .args(args)
            .dir(WORKSPACE)
            .env("POTLUCK_IMAGE", &self.image)
            .env("RUST_IMAGE", format!("{}-rust", self.name))
            .env("RUNTIME_IMAGE", format!("{}-runtime", self.name))
            .timeout(Duration::from_secs(300))
    }

    /// Returns once every node is healthy, and the first peer finds the rest.
    fn up(&self) {
        self.compose(&["up", "--detach"]).ok();
        let project = format!("label=com.docker.compose.project={}", self.name);
        eventually("five healthy containers", || {
            let healthy = ["ps", "--quiet", "--filter", &project, "--filter", "health=healthy"];
            Command::new("docker").args(healthy).ok().lines().len() == 5
        });
        eventually("the peers to meet", || names(&self.json("find")) == PEERS);
    }

    /// A shell command on the first peer, which has no CPUs of its own.
    fn shell(&self, script: &str) -> Command {
        self.compose(&["exec", "-T", PEERS[0], "bash", "-ec", script])
    }

    fn json(&self, command: &str) -> Value {
        self.shell(&format!("potluck --json {command}")).run().json()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose(&["logs", "--no-color", "--tail", "50"]).run().stdout);
        }
        self.compose(&["down", "--volumes", "--timeout", "5"]).run();
        let images = ["", "-runtime", "-rust"].map(|suffix| format!("{}{suffix}", self.name));
        // The build stage's layers have no name, and would keep the Rust image alive.
        let label = format!("label=potluck.base={}", self.name);
        Command::new("docker").args(["image", "rm"]).args(images).run();
        Command::new("docker").args(["image", "prune", "--force", "--filter", &label]).run();
    }
}

#[test]
#[ignore = "needs Docker"]
fn files_are_compressed_across_the_containers_and_the_grid_outlasts_them() {
    let project = Project::build();
    project.up();
    assert_eq!(project.shell("id -un; stat -c %a /grid/grid.secret").ok().lines(), ["potluck", "600"]);

    let split =
        format!("cat /usr/share/common-licenses/* > all; split -n {FILES} --additional-suffix .txt all");
    project.shell(&split).ok();
    project.shell("potluck run --out {}.gz gzip -k {} ::: *.txt").ok();
    let compared = project.shell(r#"for f in *.txt; do zcat "$f.gz" | cmp - "$f"; echo "$f"; done"#).ok();
    assert_eq!(compared.lines().len(), FILES);

    // These tasks last, so every seller has time to join in.
    let job = project.shell("potluck submit --array 1-60 'sleep 0.5; uname -n # {}'").ok().stdout;
    let job = job.trim();
    project.shell(&format!("potluck wait {job}")).ok();
    let hosts = project.shell(&format!("potluck logs {job}")).ok();
    assert_eq!(hosts.lines(), column(&project.json(&format!("tasks {job}")), "node"));
    assert!(PEERS[1..].iter().all(|peer| hosts.lines().contains(peer)) && !hosts.lines().contains(&PEERS[0]));

    let identity =
        || (project.json("status")["id"].clone(), project.shell("cat /grid/grid.secret").ok().stdout);
    let before = identity();
    project.compose(&["down"]).ok();
    project.up();
    assert_eq!(identity(), before);
    assert_eq!(names(&project.json("ledger")), PEERS[1..]);
}
