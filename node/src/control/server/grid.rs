//! Answers the requests that search the grid: `find` and `why`.

use anyhow::Result;
use potluck_engine::barter::JobStatus;
use potluck_proto::{Amounts, GPUS, JobId, Listing, Offer};

use super::session::Session;
use crate::control::Find;
use crate::control::views::{FindView, FoundView, NearestView, WhyView};

const NEAREST: usize = 10;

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
    pub fn find(&self, find: Find) -> Result<FindView> {
        let (offers, report) = self.server.driver.find(find)?;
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

    pub fn why(&self, id: JobId) -> Result<WhyView> {
        let job = self.own_job(id)?;
        let offers = if job.end.is_some() { Vec::new() } else { self.server.driver.find(Find::default())?.0 };
        let (view, JobStatus { notices, waits, .. }) = self.status_of(&job)?;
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
        Ok(WhyView { state: view.state, reasons: [notices, waits, warnings].concat(), nearest })
    }
}
