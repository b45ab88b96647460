//! `potluck._native`: the client's job of calls, for Python. It carries bytes, and knows nothing of pickles.

mod calls;
mod terms;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BODY_BYTES", potluck_client::Calls::BODY_BYTES)?;
    module.add_class::<calls::Calls>()?;
    module.add_class::<calls::Object>()?;
    module.add_class::<terms::Terms>()
}
