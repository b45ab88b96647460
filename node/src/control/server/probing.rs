//! Puts a probe to the sellers that a search has found, and waits for their verdicts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_control::Find;
use potluck_proto::message::probe::Verdict;
use potluck_proto::{NodeId, Offer, limits};

use crate::driver::DriverHandle;

/// Sellers do not call back. They are asked again after a quarter of the time so far, within these.
const SOONEST: Duration = Duration::from_millis(20);
const LATEST: Duration = Duration::from_millis(500);
/// Beyond a probe's own time limit, for its turn and the way there.
const MARGIN: Duration = Duration::from_secs(10);

pub enum Probed {
    /// The names of the machines that passed.
    Passed(Vec<String>),
    /// What stands in the way, as a sentence about the seller.
    Barred(String),
}

/// One entry for each offer's seller.
pub fn probe(
    driver: &DriverHandle,
    find: &Find,
    command: &str,
    offers: &[Offer],
) -> Result<BTreeMap<NodeId, Probed>> {
    let (feed, start) = (driver.searches().verdicts(offers.len())?, Instant::now());
    let mut latest: BTreeMap<NodeId, Option<Vec<(String, Verdict)>>> =
        offers.iter().map(|offer| (offer.seller.id, None)).collect();
    let is_open = |verdicts: &Option<Vec<(String, Verdict)>>| {
        verdicts
            .as_ref()
            .is_none_or(|verdicts| verdicts.iter().any(|(_, verdict)| *verdict == Verdict::Pending))
    };
    let mut next_round = start;
    while latest.values().any(is_open)
        && start.elapsed() < limits::PROBE_TIME + MARGIN
        && !driver.is_stopped()
    {
        if Instant::now() >= next_round {
            let open = latest.iter().filter(|(_, verdicts)| is_open(verdicts));
            feed.ask(open.map(|(seller, _)| *seller).collect(), find, command);
            next_round = Instant::now() + (start.elapsed() / 4).clamp(SOONEST, LATEST);
        }
        for (seller, verdicts) in feed.take(next_round.saturating_duration_since(Instant::now())) {
            if let Some(known) = latest.get_mut(&seller).filter(|known| is_open(known)) {
                *known = Some(verdicts);
            }
        }
    }
    Ok(latest.into_iter().map(|(seller, verdicts)| (seller, sum_up(verdicts.unwrap_or_default()))).collect())
}

fn sum_up(verdicts: Vec<(String, Verdict)>) -> Probed {
    let passed = verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Passed);
    let passed: Vec<String> = passed.map(|(name, _)| name.clone()).collect();
    if !passed.is_empty() {
        return Probed::Passed(passed);
    }
    Probed::Barred(match verdicts.first().map(|(_, verdict)| verdict) {
        Some(Verdict::Failed(cause)) => {
            format!("it fails the probe: {}", &cause[..cause.floor_char_boundary(limits::LABEL_BYTES)])
        }
        Some(Verdict::Refused) => "it runs no probes for others, or lends nothing".into(),
        Some(Verdict::Throttled) => "it has run too many of this node's probes lately".into(),
        _ => "it did not answer the probe in time".into(),
    })
}
