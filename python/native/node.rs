//! The node that jobs run on, and what is said of a job as a whole.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use potluck_client::{Client, Error, Find, JobOptions, JobTerms};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::owned::Owned;
use crate::terms::Terms;

pub fn raise(error: Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

#[pyclass(frozen, module = "potluck._native")]
pub struct Options {
    job: JobOptions,
    terms: JobTerms,
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (terms, *, name, share, hosts, software))]
    fn new(
        terms: &Terms,
        name: String,
        share: Option<bool>,
        hosts: Option<Vec<String>>,
        software: Vec<PathBuf>,
    ) -> Self {
        let job = share.into_iter().fold(JobOptions::new().name(name), JobOptions::share);
        let job = hosts.into_iter().fold(job, JobOptions::hosts);
        Self { job: software.into_iter().fold(job, JobOptions::software), terms: terms.0.clone() }
    }
}

impl Options {
    pub fn for_job(&self, local: bool) -> JobOptions {
        self.job.clone().terms(JobTerms { local, ..self.terms.clone() })
    }
}

/// What the client has had to say, until somebody takes it.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    fn add(&self, text: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(text);
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[pyclass(frozen, module = "potluck._native")]
pub struct Node {
    pub open: Owned<potluck_client::Node>,
    pub notices: Notices,
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (*, program, home, local_cpus))]
    fn new(py: Python<'_>, program: PathBuf, home: Option<PathBuf>, local_cpus: u32) -> PyResult<Self> {
        let notices = Notices::default();
        let heard = notices.clone();
        let options = potluck_client::Node::options()
            .program(program)
            .temporary_cpus(local_cpus)
            .on_notice(move |notice| heard.add(notice.to_string()));
        let options = home.into_iter().fold(options, |options, home| options.home(home));
        Ok(Self { open: Owned::new(py.detach(|| options.connect_or_start()).map_err(raise)?), notices })
    }

    /// Whether a job in the working folder would be in a shared project.
    fn would_share(&self, share: Option<bool>) -> PyResult<bool> {
        let options = share.into_iter().fold(JobOptions::new(), JobOptions::share);
        self.open.get()?.would_share(&options).map_err(raise)
    }

    /// Of each machine that could be used. For a shared project, this searches the grid.
    fn cpus(&self, py: Python<'_>, terms: &Terms, is_shared: bool) -> PyResult<Vec<u32>> {
        let node = self.open.get()?;
        let count = || match is_shared {
            true => {
                let found = node.find(Find { requirement: terms.0.require.clone(), ..Find::default() })?;
                Ok(found.nodes.iter().map(|node| node.cpus).collect())
            }
            false => Ok(vec![Client::connect(node.home())?.status()?.cpus.total]),
        };
        py.detach(count).map_err(raise)
    }

    /// A temporary node stops once its jobs are closed too.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.open.take()));
    }
}
