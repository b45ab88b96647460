//! Fetches the copies of one running task's checkpoint, each once and one at a time.

use potluck_proto::Blob;
use potluck_proto::checkpoint::Saved;

#[derive(Default)]
pub struct CopyFetch {
    fetched: u64,
    under_way: Option<Saved>,
}

impl CopyFetch {
    /// Returns whether to fetch it. One that is passed over, or does not arrive, is offered again.
    pub fn begin(&mut self, copy: Saved) -> bool {
        let is_wanted = self.under_way.is_none() && copy.serial > self.fetched;
        self.under_way = self.under_way.or(is_wanted.then_some(copy));
        is_wanted
    }

    pub fn end(&mut self, fetched: Result<(), String>) -> Option<Blob> {
        let copy = self.under_way.take()?;
        fetched.inspect_err(|cause| tracing::warn!("a checkpoint did not arrive: {cause}")).ok()?;
        self.fetched = copy.serial;
        Some(copy.blob)
    }

    pub fn blob(&self) -> Option<Blob> {
        self.under_way.map(|copy| copy.blob)
    }
}
