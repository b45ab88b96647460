//! A job that gets lines of bash as they come. One thread adds to it, and another follows it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use potluck_client::views::{ResultView, TaskView};
use potluck_client::{Error, Job, State, TaskNumber, Template, Undelivered, Updates};
use potluck_proto::printable;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::node::{Node, Notices, Options, raise};
use crate::owned::Owned;

#[derive(FromPyObject)]
struct Command {
    line: OsString,
    inputs: Vec<OsString>,
    outputs: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Option<PyBackedBytes>,
}

#[pyclass(frozen, get_all, module = "potluck._native")]
pub struct Ended {
    task: TaskNumber,
    host: Option<String>,
    /// A clause about the task.
    failure: Option<String>,
    stdout: Py<PyBytes>,
    stderr: Py<PyBytes>,
    /// The path of each file that the rules held back, and why.
    kept: Vec<(String, String)>,
}

#[pyclass(frozen, module = "potluck._native")]
pub struct Stream {
    open: Owned<Open>,
    notices: Notices,
    is_cached_call: bool,
}

struct Open {
    job: Job,
    /// Nothing once it has all its tasks.
    adding: Mutex<Option<potluck_client::Stream>>,
    updates: Mutex<Updates>,
}

#[pymethods]
impl Stream {
    /// The tasks of `is_cached_call` have a stdin. Outside a shared project they stay here, with all the caller's variables.
    #[new]
    fn new(py: Python<'_>, node: &Node, options: &Options, is_cached_call: bool) -> PyResult<Self> {
        let (notices, node) = (node.notices.clone(), node.open.get()?);
        let stream = py.detach(|| {
            let (model, is_shared) = (Template::lines([""; 0]), node.would_share(&options.for_job(false))?);
            match is_cached_call {
                true => node
                    .stream(model.cached().stdin(Vec::new()).passing_through(), options.for_job(!is_shared)),
                false => node.stream(model, options.for_job(false)),
            }
        });
        let stream = stream.map_err(raise)?;
        let job = stream.job().across_restarts();
        let open = Open { updates: job.follow().into(), job, adding: Some(stream).into() };
        Ok(Self { open: Owned::new(open), notices, is_cached_call })
    }

    fn job(&self) -> PyResult<String> {
        Ok(self.open.get()?.job.id().to_string())
    }

    /// Adds all or none. They get the next numbers.
    fn add(&self, py: Python<'_>, commands: Vec<Command>) -> PyResult<()> {
        let open = self.open.get()?;
        let templates = Vec::from_iter(commands.into_iter().map(|command| self.template(command)));
        let add = || {
            let mut adding = open.adding.lock().unwrap_or_else(PoisonError::into_inner);
            adding.as_mut().ok_or(Error::Refused("the job is closed".into()))?.add(&templates)
        };
        py.detach(add).map(drop).map_err(raise)
    }

    /// Says that it has all its tasks.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let open = self.open.get()?;
        let close = || open.adding.lock().unwrap_or_else(PoisonError::into_inner).take().map(|it| it.close());
        py.detach(close).transpose().map(drop).map_err(raise)
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        let Ok(open) = self.open.get() else { return Ok(()) };
        py.detach(|| open.job.cancel()).map_err(raise)
    }

    /// Waits for a fifth of a second at most. Returns the job's state, how many tasks run, those that have ended, and notices.
    fn next(&self, py: Python<'_>) -> PyResult<(String, u64, Vec<Ended>, Vec<String>)> {
        let open = self.open.get()?;
        let update = py.detach(|| open.updates.lock().unwrap_or_else(PoisonError::into_inner).next());
        let update = update.ok_or_else(|| PyRuntimeError::new_err("the job has ended"))?.map_err(raise)?;
        if let Some(notice) = update.notices.iter().find(|notice| notice.is_hopeless) {
            return Err(PyRuntimeError::new_err(notice.to_string()));
        }
        let ended = |result| ended(py, &open.job, result, &update.undelivered);
        let ended = update.results.iter().map(ended).collect::<PyResult<Vec<_>>>()?;
        if self.is_cached_call && !ended.is_empty() {
            let tasks = Vec::from_iter(ended.iter().map(|ended| ended.task));
            py.detach(|| open.job.release(&tasks)).map_err(raise)?;
        }
        let mut notices = self.notices.take();
        for notice in update.notices.iter().filter(|notice| !notice.is_routine) {
            notices.extend(notice.warnings.iter().cloned().chain([notice.to_string()]));
        }
        Ok((update.job.state.to_string(), update.job.tasks.running, ended, notices))
    }

    /// What a task wrote at this path, whether or not that was delivered.
    fn file(&self, py: Python<'_>, task: TaskNumber, path: OsString) -> PyResult<Option<Vec<u8>>> {
        let open = self.open.get()?;
        let read = || {
            let files = open.job.result(task)?.into_iter().flat_map(|result| result.files);
            let mut files = files.map(|view| view.file).filter(|file| file.is_file());
            let file = files.find(|file| file.path.as_bytes() == path.as_bytes());
            file.map(|file| open.job.read(&file.content)).transpose()
        };
        py.detach(read).map_err(raise)
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.open.take()));
    }
}

impl Stream {
    fn template(&self, Command { line, inputs, outputs, env, stdin }: Command) -> Template {
        let template = inputs.into_iter().fold(Template::lines([line]), Template::input);
        let template = outputs.into_iter().fold(template, Template::output);
        let template = env.into_iter().fold(template, |template, (name, value)| template.env(name, value));
        match stdin.filter(|_| self.is_cached_call) {
            Some(stdin) => template.stdin(vec![stdin.to_vec().into()]).pass_on_all_at_home(),
            None => template,
        }
    }
}

fn ended(py: Python<'_>, job: &Job, result: &ResultView, undelivered: &[Undelivered]) -> PyResult<Ended> {
    let read = |content| {
        py.detach(|| job.read(content)).map(|bytes| PyBytes::new(py, &bytes).unbind()).map_err(raise)
    };
    let (errors, kept): (Vec<_>, Vec<_>) =
        undelivered.iter().filter(|file| file.task == result.task.task).partition(|file| file.is_error());
    let not_delivered =
        errors.first().map(|file| format!("wrote {}, which was not delivered: {}", file.path, file.reason));
    Ok(Ended {
        task: result.task.task,
        host: result.task.node.as_deref().map(printable),
        failure: failure(&result.task).or(not_delivered).as_deref().map(printable),
        stdout: read(&result.stdout)?,
        stderr: read(&result.stderr)?,
        kept: kept.iter().map(|file| (file.path.to_string(), file.reason.to_string())).collect(),
    })
}

fn failure(task: &TaskView) -> Option<String> {
    (task.state != State::Succeeded).then(|| match (&task.reason, task.signal, task.exit_code) {
        (Some(reason), ..) => format!("failed: {reason}"),
        (_, Some(signal), _) => format!("was ended by signal {signal}"),
        (.., Some(code)) => format!("exited with status {code}"),
        _ => "failed".into(),
    })
}
