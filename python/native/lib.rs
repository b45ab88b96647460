//! `potluck._native`: the client's jobs of calls and of commands, for Python. It carries bytes, and knows nothing of pickles.

mod calls;
mod node;
mod owned;
mod stream;
mod terms;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BODY_BYTES", potluck_client::Calls::BODY_BYTES)?;
    module.add_class::<calls::Calls>()?;
    module.add_class::<calls::Object>()?;
    module.add_class::<node::Node>()?;
    module.add_class::<node::Options>()?;
    module.add_class::<stream::Ended>()?;
    module.add_class::<stream::Stream>()?;
    module.add_class::<terms::Terms>()
}
