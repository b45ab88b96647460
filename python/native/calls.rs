//! One executor's job, with the node that it runs on.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use potluck_client::{Call, CallEvent, CallOptions, Client, Error, Find, Interpreter, JobOptions, Node};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::terms::Terms;

#[pyclass(frozen, module = "potluck._native")]
pub struct Object(potluck_client::Object);

#[pymethods]
impl Object {
    #[getter]
    fn id(&self) -> u64 {
        self.0.id()
    }
}

#[pyclass(frozen, module = "potluck._native")]
pub struct Calls {
    /// Nothing once it is closed.
    open: Mutex<Option<Arc<Open>>>,
    process: u32,
}

struct Open {
    calls: potluck_client::Calls,
    node: Node,
}

#[pymethods]
impl Calls {
    #[new]
    #[pyo3(signature = (terms, *, program, home, local_cpus, name, share, hosts, software, env))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        py: Python<'_>,
        terms: &Terms,
        program: PathBuf,
        home: Option<PathBuf>,
        local_cpus: u32,
        name: String,
        share: Option<bool>,
        hosts: Option<Vec<String>>,
        software: PathBuf,
        env: Vec<(OsString, OsString)>,
    ) -> PyResult<Self> {
        let open = py.detach(|| {
            let options = Node::options().program(program).temporary_cpus(local_cpus);
            let node =
                home.into_iter().fold(options, |options, home| options.home(home)).connect_or_start()?;
            let job = share
                .into_iter()
                .fold(JobOptions::new().name(name).terms(terms.0.clone()), JobOptions::share);
            let calls = node.calls(CallOptions { job, hosts, software: Some(software), env })?;
            Ok(Open { calls, node })
        });
        Ok(Self { open: Mutex::new(Some(Arc::new(open.map_err(raise)?))), process: std::process::id() })
    }

    fn job(&self) -> PyResult<String> {
        Ok(self.open()?.calls.job().to_string())
    }

    fn is_shared(&self) -> PyResult<bool> {
        Ok(self.open()?.calls.is_shared())
    }

    /// Of each machine that its calls could use. In a shared project, this searches the grid.
    fn cpus(&self, py: Python<'_>, terms: &Terms) -> PyResult<Vec<u32>> {
        let open = self.open()?;
        let count = || match open.calls.is_shared() {
            true => {
                let found =
                    open.node.find(Find { requirement: terms.0.require.clone(), ..Find::default() })?;
                Ok(found.nodes.iter().map(|node| node.cpus).collect())
            }
            false => Ok(vec![Client::connect(open.node.home())?.status()?.cpus.total]),
        };
        py.detach(count).map_err(raise)
    }

    fn set_interpreter(
        &self,
        command: Vec<OsString>,
        body: &[u8],
        objects: Vec<Bound<'_, Object>>,
        code_folders: Vec<(PathBuf, bool)>,
    ) -> PyResult<()> {
        self.open()?.calls.set_interpreter(Interpreter {
            command,
            preparation: call(body, &objects),
            code_folders,
        });
        Ok(())
    }

    fn object(&self, bytes: PyBackedBytes) -> PyResult<Object> {
        Ok(Object(self.open()?.calls.object(bytes)))
    }

    fn submit(&self, id: u64, body: &[u8], objects: Vec<Bound<'_, Object>>) -> PyResult<()> {
        self.open()?.calls.submit(id, call(body, &objects)).map_err(raise)
    }

    fn may_have_started(&self, id: u64) -> bool {
        self.open().is_ok_and(|open| open.calls.may_have_started(id))
    }

    fn withdraw(&self, id: u64) -> bool {
        self.open().is_ok_and(|open| open.calls.withdraw(id))
    }

    fn abort(&self) {
        self.open().iter().for_each(|open| open.calls.abort());
    }

    fn interrupt(&self) {
        self.open().iter().for_each(|open| open.calls.interrupt());
    }

    fn wait(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let open = self.open()?;
        tuples(py, py.detach(|| open.calls.wait()))
    }

    /// Ends the job, and stops a temporary node.
    fn close(&self, py: Python<'_>, is_cancelled: bool) -> PyResult<Vec<Py<PyAny>>> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).take();
        tuples(py, py.detach(|| open.map(|open| open.calls.finish(is_cancelled)).unwrap_or_default()))
    }
}

impl Calls {
    fn open(&self) -> PyResult<Arc<Open>> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).clone();
        open.ok_or_else(|| PyRuntimeError::new_err("cannot schedule new futures after shutdown"))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        // A forked child shares the sockets, and would end its parent's job.
        if self.process != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.open));
        }
    }
}

fn call(body: &[u8], objects: &[Bound<'_, Object>]) -> Call {
    Call { body: body.into(), objects: objects.iter().map(|object| object.get().0.clone()).collect() }
}

fn raise(error: Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Each begins with the name of its kind. Parts are writable, so that arrays can use their memory.
fn tuples(py: Python<'_>, events: Vec<CallEvent>) -> PyResult<Vec<Py<PyAny>>> {
    let tuple = |event| match event {
        CallEvent::Answered(id, answer) => {
            let parts = Vec::from_iter(answer.parts.into_iter().map(|part| PyByteArray::new(py, &part)));
            Some(
                (if answer.has_raised { "raised" } else { "returned" }, id, &*answer.host, parts)
                    .into_py_any(py),
            )
        }
        CallEvent::Failed { id, host, reason } => Some(("failed", id, &*host, reason).into_py_any(py)),
        CallEvent::Printed { is_error, text } => Some(("printed", is_error, text).into_py_any(py)),
        CallEvent::Notice(text) => Some(("notice", text).into_py_any(py)),
        CallEvent::Broken(reason) => Some(("broken", reason).into_py_any(py)),
        _ => None,
    };
    events.into_iter().filter_map(tuple).collect()
}
