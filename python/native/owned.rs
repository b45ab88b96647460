//! A handle that Python can close at once, and that a forked child leaves alone.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub struct Owned<T> {
    /// Nothing once it is closed.
    open: Mutex<Option<Arc<T>>>,
    process: u32,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { open: Mutex::new(Some(value.into())), process: std::process::id() }
    }

    pub fn get(&self) -> PyResult<Arc<T>> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).clone();
        open.ok_or_else(|| PyRuntimeError::new_err("cannot schedule new futures after shutdown"))
    }

    pub fn take(&self) -> Option<Arc<T>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // A forked child shares the sockets, and would end its parent's job.
        if self.process != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.open));
        }
    }
}
