//! The project's image, and a compose project under a name of its own.

use std::fs;
use std::time::Duration;

use crate::harness::{Command, Folder, base_image, docker, open_fuse_device};

const WORKSPACE: &str = env!("CARGO_MANIFEST_DIR");
const BUILD_TIME: Duration = Duration::from_secs(40 * 60);
/// Guests give way to every other program, and so crawl while other tests keep the machine busy.
const JOB_TIME: Duration = Duration::from_secs(10 * 60);

/// Removed when dropped, with the images that it was made from.
pub struct Image {
    name: String,
    own: String,
}

impl Image {
    /// Builds the Dockerfile. A release build takes many minutes, so the Rust image's `cargo` only hands
    /// over the binary under test, unless `POTLUCK_TEST_COMPILE` is set. `POTLUCK_TEST_IMAGE` names a
    /// finished image.
    pub fn build() -> Self {
        let own = format!("potluck-test-{}", std::process::id());
        if let Ok(name) = std::env::var("POTLUCK_TEST_IMAGE") {
            return Self { name, own };
        }
        let image = Self { name: own.clone(), own };
        let runtime = match std::env::var_os("POTLUCK_TEST_COMPILE") {
            Some(_) => image.make_real_bases(),
            None => image.make_stand_in(),
        };
        let bases = [format!("RUST_IMAGE={}-rust", image.own), format!("RUNTIME_IMAGE={runtime}")];
        docker(["build", "--force-rm", "--network", "none", "--tag", &image.name, WORKSPACE])
            .args(bases.iter().flat_map(|base| ["--build-arg", base]))
            .timeout(BUILD_TIME)
            .ok();
        image
    }

    /// This and the next make the Rust image, and return the name of the runtime image.
    fn make_real_bases(&self) -> String {
        let script = format!("{WORKSPACE}/tests/compose/base-images.sh");
        Command::new(script).args([&self.own]).dir(WORKSPACE).timeout(BUILD_TIME).ok();
        format!("{}-runtime", self.own)
    }

    fn make_stand_in(&self) -> String {
        let (base, own, folder) = (base_image(), &self.own, Folder::new());
        fs::create_dir(folder.join("bin")).unwrap();
        Command::bash(r#"strip -o bin/built "$POTLUCK""#).dir(&folder).ok();
        folder.script("bin/cargo", "install -D /usr/local/bin/built target/release/potluck");
        folder.write("Dockerfile", format!("FROM {base}\nLABEL potluck.base={own}\nCOPY bin /usr/local/bin"));
        docker(["build", "--force-rm", "--tag", &format!("{own}-rust"), "."])
            .dir(&folder)
            .timeout(BUILD_TIME)
            .ok();
        base
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        docker(["image", "rm"])
            .args(["", "-runtime", "-rust"].map(|suffix| format!("{}{suffix}", self.own)))
            .run();
        // The build stage's layers have no name, and would keep the Rust image alive.
        docker(["image", "prune", "--force", "--filter", &format!("label=potluck.base={}", self.own)]).run();
    }
}

/// Its containers and volumes go when it is dropped.
pub struct Project<'a> {
    name: String,
    image: &'a Image,
    program: &'static [&'static str],
    file: String,
    dashboard: String,
    fuse: String,
    /// One of the services in `docker-compose.access.yml`. If it is empty, the default is used.
    pub access: &'static str,
    /// Where commands are run from.
    pub folder: Folder,
}

impl<'a> Project<'a> {
    /// `changes` is YAML to lay over the file.
    pub fn new(image: &'a Image, file: &str, changes: &str, dashboard: &str) -> Self {
        let has_plugin = docker(["compose", "version"]).run().code == Some(0);
        let program: &[&str] = if has_plugin { &["docker", "compose"] } else { &["docker-compose"] };
        let (folder, name) = (Folder::new(), format!("{}-{}", image.own, file.replace('.', "-")));
        folder.write("changes.yml", changes);
        Self {
            name,
            image,
            program,
            file: format!("{WORKSPACE}/{file}"),
            dashboard: dashboard.into(),
            fuse: open_fuse_device(&folder),
            access: "",
            folder,
        }
    }

    pub fn compose(&self, args: &[&str]) -> Command {
        Command::new(self.program[0])
            .args(&self.program[1..])
            .args(["--project-name", &self.name, "--file", &self.file, "--file", "changes.yml"])
            .args(args)
            .dir(&self.folder)
            .env("PWD", &*self.folder)
            .env("POTLUCK_IMAGE", &self.image.name)
            .env("POTLUCK_DASHBOARD", &self.dashboard)
            .env("POTLUCK_FUSE", &self.fuse)
            .env("POTLUCK_CONTAINERS", self.access)
            .timeout(JOB_TIME)
    }

    pub fn containers(&self, filter: &str) -> Vec<String> {
        let project = format!("label=com.docker.compose.project={}", self.name);
        let listed = docker(["ps", "--quiet", "--filter", &project, "--filter", filter]).ok();
        listed.lines().into_iter().map(String::from).collect()
    }

    /// Not through Compose, which takes a second to start.
    pub fn shell(&self, service: &str, script: &str) -> Command {
        let container = &self.containers(&format!("label=com.docker.compose.service={service}"))[0];
        docker(["exec", container, "bash", "-ec", script]).timeout(JOB_TIME)
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose(&["logs", "--no-color", "--tail", "50"]).run().stdout);
        }
        self.compose(&["down", "--volumes", "--timeout", "5"]).run();
    }
}
