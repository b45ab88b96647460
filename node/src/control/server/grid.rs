//! Answers the requests that search the grid: `find` and `why`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_engine::barter::JobStatus;
use potluck_proto::settings::Method;
use potluck_proto::{Amounts, GPUS, JobId, JobTerms, Listing, NodeId, Offer, printable};

use super::probing::{Probed, probe};
use super::session::Session;
use crate::control::Find;
use crate::control::views::{FindView, FoundView, NearestView, WhyView};

use crate::driver::Feed;

const NEAREST: usize = 10;
/// How long a request for more matches waits, and so how long Ctrl-C may take.
const WATCH_PATIENCE: Duration = Duration::from_millis(200);
/// A node that has not been heard of for this long has left, and is news if it comes back.
const ABSENCE: Duration = Duration::from_secs(90);

/// Offers may come out of order, so a slightly lower uptime is no sign of a restart.
const LATE_OFFER_SECONDS: u64 = 5;

/// The search behind a `find --watch`.
pub struct Lookout {
    offers: Feed<Offer>,
    /// When each node that was shown was last heard of, and its uptime then.
    shown: BTreeMap<NodeId, (Instant, u64)>,
}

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

impl Session<'_> {
    pub fn find(&self, find: &Find) -> Result<FindView> {
        // Any node may pass a probe, and only a flood is sure to reach them all.
        let method = find.method.or(find.probe.as_ref().map(|_| Method::Flood));
        let (mut offers, mut report) = self.server.driver.find(&Find { method, ..find.clone() })?;
        let barred = self.sift(find, &mut offers)?;
        if offers.is_empty() {
            report.warnings.extend(barred.into_iter().take(NEAREST));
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

    pub fn find_more(&mut self, find: &Find) -> Result<FindView> {
        let (mut lookout, found) = match self.lookout.take() {
            None => (
                Lookout { offers: self.server.driver.watch(find)?, shown: BTreeMap::new() },
                self.find(find)?,
            ),
            Some(mut lookout) => {
                let mut offers = lookout.take_news();
                self.sift(find, &mut offers)?;
                (
                    lookout,
                    FindView {
                        nodes: offers.into_iter().filter_map(found_view).collect(),
                        ..FindView::default()
                    },
                )
            }
        };
        lookout.shown.extend(found.nodes.iter().map(|node| (node.id, (Instant::now(), node.uptime))));
        self.lookout = Some(lookout);
        Ok(found)
    }

    /// Keeps the machines that pass the probe, if there is one. Returns why each other seller went.
    fn sift(&self, find: &Find, offers: &mut Vec<Offer>) -> Result<Vec<String>> {
        let Some(command) = find.probe.as_ref().filter(|_| !offers.is_empty()) else { return Ok(Vec::new()) };
        let (probed, mut barred) = (probe(&self.server.driver, find, command, offers)?, Vec::new());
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

    pub fn why(&self, id: JobId) -> Result<WhyView> {
        let job = self.own_job(id)?;
        let offers =
            if job.end.is_some() { Vec::new() } else { self.server.driver.find(&Find::default())?.0 };
        let (view, JobStatus { notices, waits, .. }) = self.status_of(&job)?;
        let candidates = offers.clone();
        let (mut nearest, warnings): (Vec<NearestView>, _) = self.server.driver.ask(move |driver| {
            let obstacles =
                |offer| driver.barter().map(|barter| barter.obstacles(id, offer)).unwrap_or_default();
            let view = |offer: &'_ Offer, obstacles| NearestView {
                name: offer.seller.name.clone(),
                id: offer.seller.id,
                obstacles,
            };
            let warnings =
                driver.barter().map(|barter| barter.unknown_names(id, &offers)).unwrap_or_default();
            (offers.iter().map(|offer| view(offer, obstacles(offer))).collect(), warnings)
        })?;
        nearest.sort_by(|a, b| (a.obstacles.len(), &a.name).cmp(&(b.obstacles.len(), &b.name)));
        nearest.truncate(NEAREST);
        self.add_failed_probes(id, &mut nearest, candidates)?;
        Ok(WhyView {
            state: view.state,
            reasons: [notices, waits, warnings.clone()].concat(),
            warnings,
            nearest,
        })
    }

    /// Probes the other nodes that nothing else rules out.
    fn add_failed_probes(
        &self,
        job: JobId,
        nearest: &mut [NearestView],
        mut offers: Vec<Offer>,
    ) -> Result<()> {
        let terms = self.server.driver.ask(move |driver| driver.barter()?.terms(job).cloned())?;
        let Some(JobTerms { probe: Some(command), require, .. }) = terms else { return Ok(()) };
        offers.retain(|offer| {
            offer.hops > 0
                && nearest.iter().any(|node| node.id == offer.seller.id && node.obstacles.is_empty())
        });
        let find = Find { requirement: require, ..Find::default() };
        let mut probed = probe(&self.server.driver, &find, &command, &offers)?;
        for node in nearest {
            if let Some(Probed::Barred(why)) = probed.remove(&node.id) {
                node.obstacles.push(why);
            }
        }
        Ok(())
    }
}

impl Lookout {
    /// The offers of nodes that have not been shown, or have been away or restarted since.
    fn take_news(&mut self) -> Vec<Offer> {
        let mut news = BTreeMap::new();
        for offer in self.offers.take(WATCH_PATIENCE) {
            let Some(FoundView { id, uptime, .. }) = found_view(offer.clone()) else { continue };
            match self
                .shown
                .get_mut(&id)
                .filter(|(heard, before)| heard.elapsed() < ABSENCE && *before <= uptime + LATE_OFFER_SECONDS)
            {
                Some(shown) => *shown = (Instant::now(), uptime),
                None => drop(news.insert(id, offer)),
            }
        }
        news.into_values().collect()
    }
}
