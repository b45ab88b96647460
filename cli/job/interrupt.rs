//! The signals that end the waiting for a job.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Holds the exit status that Ctrl-C or SIGTERM has asked for.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on the first signal is only noted, so that the job can be wound up. A second ends the process.
    pub fn catch(&self) -> io::Result<()> {
        let again = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, again.clone())?;
            flag::register(signal, again.clone())?;
            flag::register_usize(signal, self.0.clone(), 128 + signal as usize)?;
        }
        Ok(())
    }

    pub fn status(&self) -> Option<u8> {
        Some(self.0.load(Ordering::Relaxed) as u8).filter(|status| *status != 0)
    }

    /// For the library, which asks whether to go on waiting.
    pub fn check(&self) -> impl Fn() -> bool + Send + Sync + 'static {
        let interrupt = self.clone();
        move || interrupt.status().is_some()
    }
}
