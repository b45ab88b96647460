//! One executor's job of calls.

use std::ffi::OsString;
use std::path::PathBuf;

use potluck_client::{Call, CallEvent, CallOptions, Interpreter};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::node::{Node, Options, raise};
use crate::owned::Owned;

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
pub struct Calls(Owned<potluck_client::Calls>);

#[pymethods]
impl Calls {
    #[new]
    fn new(py: Python<'_>, node: &Node, options: &Options, env: Vec<(OsString, OsString)>) -> PyResult<Self> {
        let node = node.open.get()?;
        let calls = py.detach(|| node.calls(CallOptions { job: options.for_job(false), env }));
        Ok(Self(Owned::new(calls.map_err(raise)?)))
    }

    fn job(&self) -> PyResult<String> {
        Ok(self.0.get()?.job().to_string())
    }

    fn set_interpreter(
        &self,
        command: Vec<OsString>,
        body: &[u8],
        objects: Vec<Bound<'_, Object>>,
        code_folders: Vec<(PathBuf, bool)>,
    ) -> PyResult<()> {
        self.0.get()?.set_interpreter(Interpreter {
            command,
            preparation: call(body, &objects),
            code_folders,
        });
        Ok(())
    }

    fn object(&self, bytes: PyBackedBytes) -> PyResult<Object> {
        Ok(Object(self.0.get()?.object(bytes)))
    }

    fn submit(&self, id: u64, body: &[u8], objects: Vec<Bound<'_, Object>>) -> PyResult<()> {
        self.0.get()?.submit(id, call(body, &objects)).map_err(raise)
    }

    fn may_have_started(&self, id: u64) -> bool {
        self.0.get().is_ok_and(|calls| calls.may_have_started(id))
    }

    fn withdraw(&self, id: u64) -> bool {
        self.0.get().is_ok_and(|calls| calls.withdraw(id))
    }

    fn abort(&self) {
        self.0.get().iter().for_each(|calls| calls.abort());
    }

    fn interrupt(&self) {
        self.0.get().iter().for_each(|calls| calls.interrupt());
    }

    fn wait(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let calls = self.0.get()?;
        tuples(py, py.detach(|| calls.wait()))
    }

    fn close(&self, py: Python<'_>, is_cancelled: bool) -> PyResult<Vec<Py<PyAny>>> {
        let calls = self.0.take();
        tuples(py, py.detach(|| calls.map(|calls| calls.finish(is_cancelled)).unwrap_or_default()))
    }
}

fn call(body: &[u8], objects: &[Bound<'_, Object>]) -> Call {
    Call { body: body.into(), objects: objects.iter().map(|object| object.get().0.clone()).collect() }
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
