//! Answers `find`, once or as a watch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_control::Find;
use potluck_control::views::{FindView, FoundView};
use potluck_proto::settings::Method;
use potluck_proto::{Amounts, GPUS, Listing, NodeId, Offer, printable};

use super::probing::{Probed, probe};
use crate::driver::{DriverHandle, Feed};

/// When no node passes a probe, so many of them say why.
const EXPLAINED: usize = 10;
/// How long a request for more matches waits, and so how long Ctrl-C may take.
const WATCH_PATIENCE: Duration = Duration::from_millis(200);
/// A node that has not been heard of for this long has left, and is news if it comes back.
const ABSENCE: Duration = Duration::from_secs(90);
/// Offers may come out of order, so a slightly lower uptime is no sign of a restart.
const LATE_OFFER_SECONDS: u64 = 5;

/// A site shows as one node. What cannot be added up is its largest machine's.
fn found_view(Offer { seller, machines, hops, .. }: Offer) -> Option<FoundView> {
    let largest = machines.iter().rev().max_by_key(|machine| machine.total.cpus)?;
    let sum = |amounts: fn(&Listing) -> &Amounts| {
        let mut sum = Amounts::default();
        machines.iter().for_each(|machine| sum.add(amounts(machine)));
        sum
    };
    let (total, free) = (sum(|machine| &machine.total), sum(|machine| &machine.free));
    Some(FoundView {
        name: seller.name,
        id: seller.id,
        hops,
        labels: machines.iter().rev().flat_map(|machine| machine.labels.clone()).collect(),
        cpus: total.cpus,
        free_cpus: free.cpus,
        memory: total.memory,
        free_memory: free.memory,
        free_disk: free.disk,
        free_swap: largest.free_swap,
        arch: largest.arch.clone(),
        os: largest.os.clone(),
        speed: u64::from(largest.speed_mhz) * 1_000_000,
        score: largest.score,
        load: largest.load,
        price: largest.price,
        uptime: largest.uptime.as_secs(),
        failure_rate: f64::from(largest.failures_per_thousand) / 1000.0,
        gpus: total.count(GPUS),
    })
}

pub fn find(driver: &DriverHandle, find: &Find) -> Result<FindView> {
    // Any node may pass a probe, and only a flood is sure to reach them all.
    let method = find.method.or(find.probe.as_ref().map(|_| Method::Flood));
    let (mut offers, mut report) = driver.searches().find(&Find { method, ..find.clone() })?;
    let barred = sift(driver, find, &mut offers)?;
    if offers.is_empty() {
        report.warnings.extend(barred.into_iter().take(EXPLAINED));
    }
    let mut nodes: Vec<FoundView> = offers.into_iter().filter_map(found_view).collect();
    nodes.sort_by(|a, b| (a.hops, &a.name).cmp(&(b.hops, &b.name)));
    Ok(FindView {
        nodes,
        method: format!("{:?}", report.method).to_lowercase(),
        messages: report.messages,
        seconds: report.elapsed.as_secs_f64(),
        warnings: report.warnings,
    })
}

/// Keeps the machines that pass the probe, if there is one. Returns why each other seller went.
fn sift(driver: &DriverHandle, find: &Find, offers: &mut Vec<Offer>) -> Result<Vec<String>> {
    let Some(command) = find.probe.as_ref().filter(|_| !offers.is_empty()) else { return Ok(Vec::new()) };
    let (probed, mut barred) = (probe(driver, find, command, offers)?, Vec::new());
    offers.retain_mut(|offer| match &probed[&offer.seller.id] {
        Probed::Passed(names) => {
            offer.machines.retain(|machine| names.contains(&machine.name));
            true
        }
        Probed::Barred(why) => {
            barred.push(printable(&format!("{}: {why}", offer.seller.name)));
            false
        }
    });
    Ok(barred)
}

/// One connection's `find --watch`.
#[derive(Default)]
pub struct FindWatch {
    /// The standing search, once the first request has started it.
    offers: Option<Feed<Offer>>,
    /// When each node that was shown was last heard of, and its uptime then.
    shown: BTreeMap<NodeId, (Instant, u64)>,
}

impl FindWatch {
    /// The matches that have not been shown yet.
    pub fn next(&mut self, driver: &DriverHandle, wanted: &Find) -> Result<FindView> {
        let found = if let Some(feed) = &self.offers {
            let mut offers = self.pick_news(feed.take(WATCH_PATIENCE), Instant::now());
            sift(driver, wanted, &mut offers)?;
            FindView { nodes: offers.into_iter().filter_map(found_view).collect(), ..FindView::default() }
        } else {
            let feed = driver.searches().watch(wanted)?;
            let found = find(driver, wanted)?;
            self.offers = Some(feed);
            found
        };
        self.shown.extend(found.nodes.iter().map(|node| (node.id, (Instant::now(), node.uptime))));
        Ok(found)
    }

    /// The offers of nodes that have not been shown, or have been away or restarted since.
    fn pick_news(&mut self, offers: Vec<Offer>, now: Instant) -> Vec<Offer> {
        let mut news = BTreeMap::new();
        for offer in offers {
            let Some(FoundView { id, uptime, .. }) = found_view(offer.clone()) else { continue };
            match self.shown.get_mut(&id) {
                Some((heard, before)) if now - *heard < ABSENCE && *before <= uptime + LATE_OFFER_SECONDS => {
                    (*heard, *before) = (now, uptime);
                }
                _ => drop(news.insert(id, offer)),
            }
        }
        news.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Card;

    use super::*;

    #[test]
    fn a_node_that_was_shown_is_news_again_only_after_a_restart_or_an_absence() {
        let (id, start) = (NodeId([1; 32]), Instant::now());
        let is_news = |uptime, silence| {
            let mut watch = FindWatch { offers: None, shown: [(id, (start, 100))].into() };
            let seller = Card { id, name: String::new(), addresses: Vec::new() };
            let machine = Listing { uptime: Duration::from_secs(uptime), ..Listing::default() };
            let offer = Offer { seller, machines: vec![machine], finders: Vec::new(), hops: 1 };
            !watch.pick_news(vec![offer], start + silence).is_empty()
        };
        assert!(!is_news(110, Duration::from_secs(10)));
        assert!(!is_news(100 - LATE_OFFER_SECONDS, Duration::ZERO));
        assert!(is_news(3, Duration::from_secs(10)));
        assert!(is_news(200, ABSENCE));
    }
}
