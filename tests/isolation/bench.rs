//! A pool in a folder of its own, with blocking calls for tests.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use potluck_proto::{Amounts, Command, Content, Input, InputKind, Outcome, RelativePath, RunId, Task};
use potluck_resources::blobs::BlobStore;
use potluck_resources::launcher::{Hosting, Launch, Policy, Pool, PoolSettings};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::harness::PATIENCE;

pub struct Bench {
    pool: Option<Pool>,
    outcomes: UnboundedReceiver<(RunId, Outcome)>,
    runtime: Runtime,
    runs: u64,
    pub blobs: BlobStore,
    folder: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        Self::with_program(|_| env!("CARGO_BIN_EXE_potluck").into())
    }

    pub fn with_program(program: impl FnOnce(&TempDir) -> PathBuf) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Only the sandbox, and no mode, should keep a guest out.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let blobs = BlobStore::at(folder.path().join("blobs"));
        blobs.prepare().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let settings = PoolSettings {
            work: folder.path().join("work"),
            blobs: blobs.clone(),
            program: program(&folder),
        };
        let (pool, outcomes) = Pool::new(settings).unwrap();
        Self { pool: Some(pool), outcomes, runtime, runs: 0, blobs, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pool(&mut self) -> &mut Pool {
        self.pool.as_mut().unwrap()
    }

    /// Applies an isolating policy with room to spare, after `change`.
    pub fn host(&mut self, change: impl FnOnce(&mut Policy)) -> Hosting {
        let plenty = Amounts { memory: 1 << 40, disk: 1 << 40, ..Amounts::cpus(4) };
        let mut policy =
            Policy { isolate: true, total: plenty.clone(), lendable: plenty, ..Policy::default() };
        change(&mut policy);
        self.pool().configure(policy);
        self.pool().probe();
        self.pool().hosting().clone()
    }

    /// Makes a file that any user may read and write.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        for part in path.ancestors().take_while(|part| *part != self.folder.path()) {
            fs::set_permissions(part, fs::Permissions::from_mode(0o777)).unwrap();
        }
        path.display().to_string()
    }

    pub fn start(&mut self, launch: Launch) -> RunId {
        self.runs += 1;
        let _inside = self.runtime.enter();
        self.pool.as_mut().unwrap().start(RunId(self.runs), launch);
        RunId(self.runs)
    }

    pub fn next(&mut self) -> (RunId, Outcome) {
        let next = async { tokio::time::timeout(PATIENCE, self.outcomes.recv()).await };
        self.runtime.block_on(next).expect("a task should end").unwrap()
    }

    pub fn run(&mut self, launch: Launch) -> Outcome {
        let run = self.start(launch);
        let (ended, outcome) = self.next();
        assert_eq!(ended, run);
        outcome
    }

    /// The stdout of a task that must succeed.
    pub fn output(&mut self, launch: Launch) -> String {
        let outcome = self.run(launch);
        assert!(outcome.succeeded(), "{outcome:?}");
        self.text(&outcome.stdout)
    }

    pub fn shutdown(&mut self) {
        if let Some(pool) = self.pool.take() {
            self.runtime.block_on(pool.shutdown());
        }
    }

    pub fn bytes(&self, content: &Content) -> Vec<u8> {
        match content {
            Content::Inline(bytes) => bytes.to_vec(),
            Content::Stored(blob) => fs::read(self.blobs.path(blob.hash)).unwrap(),
        }
    }

    pub fn text(&self, content: &Content) -> String {
        String::from_utf8(self.bytes(content)).unwrap()
    }

    pub fn input(&self, path: &str, content: &[u8], executable: bool) -> Input {
        let mut writer = self.blobs.writer().unwrap();
        writer.write_all(content).unwrap();
        Input { path: relative(path), kind: InputKind::File { blob: writer.finish().unwrap(), executable } }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.shutdown();
    }
}

pub fn relative(path: &str) -> RelativePath {
    RelativePath::tidy(path.as_bytes()).unwrap()
}

fn launch(command: Command) -> Launch {
    Launch {
        task: Arc::new(Task::new(command)),
        home: None,
        env: Vec::new(),
        needs: Amounts::cpus(1),
        time: None,
        guest: false,
        is_submitters: false,
        is_attached: false,
        network: false,
        gpu_devices: Vec::new(),
    }
}

pub fn shell(script: &str) -> Launch {
    launch(Command::Shell(script.into()))
}

pub fn direct(words: &[&str]) -> Launch {
    launch(Command::Direct(words.iter().map(|word| (*word).into()).collect()))
}

pub fn with(mut launch: Launch, change: impl FnOnce(&mut Task)) -> Launch {
    change(Arc::make_mut(&mut launch.task));
    launch
}

pub fn guest(script: &str) -> Launch {
    Launch { guest: true, ..shell(script) }
}
