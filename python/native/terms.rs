//! An executor's needs and limits, read as `potluck run` reads them.

use std::fmt::Display;

use potluck_client::{Amounts, JobTerms};
use potluck_proto::GPUS;
use potluck_proto::units::{parse_duration, parse_size};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyclass(frozen, module = "potluck._native")]
pub struct Terms(pub JobTerms);

#[pymethods]
impl Terms {
    #[new]
    #[pyo3(signature = (*, at_once, cpus, memory, disk, gpus, time, require, network, tries))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        at_once: Option<u32>,
        cpus: u32,
        memory: Option<&str>,
        disk: Option<&str>,
        gpus: u32,
        time: Option<&str>,
        require: Option<&str>,
        network: bool,
        tries: u32,
    ) -> PyResult<Self> {
        let needs = Amounts {
            cpus,
            memory: read("memory", memory, parse_size)?.unwrap_or(0),
            disk: read("disk", disk, parse_size)?.unwrap_or(0),
            counted: (gpus > 0).then(|| (GPUS.into(), gpus)).into_iter().collect(),
        };
        let (time, require) = (read("time", time, parse_duration)?, read("require", require, str::parse)?);
        if time.is_some_and(|limit| limit.is_zero()) {
            return Err(PyValueError::new_err("time: nothing can run in no time; leave it out for no limit"));
        }
        Ok(Self(JobTerms { needs, time, require, network, tries, at_once, ..JobTerms::default() }))
    }
}

fn read<T, E: Display>(
    keyword: &str,
    text: Option<&str>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> PyResult<Option<T>> {
    text.map(parse).transpose().map_err(|error| PyValueError::new_err(format!("{keyword}: {error}")))
}
