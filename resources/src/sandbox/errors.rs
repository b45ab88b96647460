//! Turns the failures of system calls into errors.

use std::io;

use rustix::io::Errno;

pub(crate) fn failed<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}

/// The result of a C call that reports failure as -1.
pub(crate) fn checked<T: Into<i64> + Copy>(result: T) -> Result<T, Errno> {
    if result.into() != -1 {
        return Ok(result);
    }
    Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}
