//! The way from a view to its buyer, and what it means when no answer comes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use potluck_proto::message::view::{Answer, Ask};
use potluck_proto::{Ending, NodeId, limits, printable};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// From this round trip on, it pays to fetch what may never be needed.
const FAR: Duration = Duration::from_millis(4);

/// Its calls block.
pub trait Upstream: Send + Sync {
    /// Asks the buyer, or else the `holder` at these addresses. It gives up once `patience` is over.
    fn ask(
        &self,
        holder: Option<(NodeId, Vec<String>)>,
        ask: Ask,
        patience: &Patience,
    ) -> Result<Answer, String>;
}

/// Why a read cannot be answered. The attempt then counts for nothing, whatever its program makes of the error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Another attempt may do better.
    Host(String),
    /// No attempt can succeed.
    Task(String),
}

impl Fault {
    pub fn ending(self) -> Ending {
        let bounded = |text: String| printable(&text[..text.floor_char_boundary(limits::REASON_BYTES / 8)]);
        match self {
            Self::Host(cause) => Ending::HostFault(bounded(cause)),
            Self::Task(cause) => Ending::OverLimit(bounded(cause)),
        }
    }

    pub(crate) fn nonsense() -> Self {
        Self::Host("the submitter's node sent an answer that makes no sense".into())
    }
}

/// How long a reader waits.
pub struct Patience<'a> {
    is_abandoned: &'a AtomicBool,
    deadline: Instant,
}

impl<'a> Patience<'a> {
    pub fn new(is_abandoned: &'a AtomicBool, most: Duration) -> Self {
        Self { is_abandoned, deadline: Instant::now() + most }
    }

    pub fn is_over(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed) || Instant::now() >= self.deadline
    }

    pub(crate) fn at_most(&self, most: Duration) -> Self {
        Self { deadline: self.deadline.min(Instant::now() + most), ..*self }
    }
}

pub(crate) struct Buyer {
    pub upstream: Box<dyn Upstream>,
    /// The quickest answer so far.
    round_trip_micros: AtomicU64,
}

impl Buyer {
    pub fn new(upstream: Box<dyn Upstream>) -> Self {
        Self { upstream, round_trip_micros: u64::MAX.into() }
    }

    /// Asks again through an outage, such as a restart.
    pub fn ask(&self, ask: &Ask, patience: &Patience) -> Result<Answer, Fault> {
        let mut pause = FIRST_PAUSE;
        loop {
            let asked = Instant::now();
            let cause = match self.upstream.ask(None, ask.clone(), patience) {
                Ok(Answer::Never(cause)) => return Err(Fault::Task(cause)),
                Ok(Answer::NotNow(cause)) | Err(cause) => cause,
                Ok(answer) => {
                    self.round_trip_micros.fetch_min(asked.elapsed().as_micros() as u64, Ordering::Relaxed);
                    return Ok(answer);
                }
            };
            if patience.is_over() {
                return Err(Fault::Host(format!(
                    "the submitter's node did not send the project's files: {cause}"
                )));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub fn is_far(&self) -> bool {
        (FAR.as_micros() as u64..u64::MAX).contains(&self.round_trip_micros.load(Ordering::Relaxed))
    }
}
