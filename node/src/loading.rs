//! Reads jobs and tasks from the store when the engine asks for them, on a thread of its own, so that a
//! large job holds up neither the engine nor a submission.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use potluck_engine::jobs::{Load, NotLoaded};
use potluck_store::Loader;

use crate::cache::Cache;
use crate::driver::JobsHandle;

/// How long the outputs of earlier jobs stay in memory after the last load.
const KEEP_OUTPUTS: Duration = Duration::from_secs(60);

/// The files that a task read are best looked at soon, before they change.
const KEEP_RESULTS_EVERY: Duration = Duration::from_secs(1);

/// Whoever forgets a job holds it meanwhile, so that no load takes an output that is about to go.
pub type SharedLoader = Arc<Mutex<Loader>>;

/// The thread ends when the sender is dropped.
pub fn start(loader: SharedLoader, cache: Cache, engine: JobsHandle) -> io::Result<Sender<Load>> {
    let (sender, loads) = mpsc::channel();
    let serve = move || {
        let (mut last_fault, mut last_load) = (None, Instant::now());
        let mut pause = KEEP_RESULTS_EVERY;
        loop {
            let fault = match loads.recv_timeout(pause) {
                Ok(load) => {
                    last_load = Instant::now();
                    // A task may need the result of one that has only just ended.
                    let unkept = keep_results(&loader, &cache).err().map(|fault| format!("{fault:#}"));
                    answer(load, &mut loader.lock(), &cache, &engine).or(unkept)
                }
                Err(RecvTimeoutError::Timeout) => {
                    if last_load.elapsed() >= KEEP_OUTPUTS {
                        last_load = Instant::now();
                        loader.lock().clear();
                    }
                    keep_results(&loader, &cache).err().map(|fault| format!("{fault:#}"))
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Some(fault) = fault.filter(|fault| last_fault.as_ref() != Some(fault)) {
                tracing::error!("{fault}; the job goes on waiting");
                last_fault = Some(fault);
            }
            pause = if loader.lock().expects_results() { KEEP_RESULTS_EVERY } else { KEEP_OUTPUTS };
        }
    };
    thread::Builder::new().name("loader".into()).spawn(serve).map(|_| sender)
}

/// Returns once the cache has been offered every outcome that is on disk.
pub fn keep_results(loader: &SharedLoader, cache: &Cache) -> anyhow::Result<()> {
    let freed = loader.lock().keep_results()?;
    cache.release(freed)
}

/// Returns the disk's fault, if there was one.
fn answer(load: Load, loader: &mut Loader, cache: &Cache, engine: &JobsHandle) -> Option<String> {
    let mut pins = cache.uploads();
    let pin = &mut |hash| pins.pin(hash);
    match load {
        Load::Job { job, round } => {
            let work = loader.work(job, pin);
            let fault = if let Err(NotLoaded::Fault(fault)) = &work { Some(fault.clone()) } else { None };
            engine.loaded(job, round, work);
            fault
        }
        Load::Tasks { job, round, tasks } => {
            let tasks = loader.tasks(job, tasks, pin).map_err(|fault| format!("{fault:#}"));
            let fault = tasks.as_ref().err().cloned();
            engine.tasks_loaded(job, round, tasks);
            fault
        }
    }
}
