//! Answers `why`: what a job waits for, and what keeps its tasks from the nodes that come nearest.

use anyhow::Result;
use potluck_control::Find;
use potluck_control::views::{NearestView, WhyView};
use potluck_engine::barter::JobStatus;
use potluck_proto::message::trade::User;
use potluck_proto::{JobId, JobTerms, Offer};

use super::probing::{Probed, probe};
use crate::driver::{Assessment, DriverHandle, JobState};

const NEAREST: usize = 10;

pub fn why(driver: &DriverHandle, user: User, id: JobId) -> Result<WhyView> {
    let job = driver.jobs().describe(user, id)?;
    let offers = if job.end.is_some() { Vec::new() } else { driver.searches().find(&Find::default())?.0 };
    let JobState { view, status: JobStatus { notices, waits, .. }, .. } = driver.jobs().describe(user, id)?;
    let Assessment { obstacles, warnings, terms } = driver.jobs().assess(id, offers.clone())?;
    let mut nearest = Vec::new();
    for (Offer { seller, .. }, obstacles) in offers.iter().zip(obstacles) {
        nearest.push(NearestView { name: seller.name.clone(), id: seller.id, obstacles });
    }
    nearest.sort_by(|a, b| (a.obstacles.len(), &a.name).cmp(&(b.obstacles.len(), &b.name)));
    // This node always shows, as it is the only one for tasks that must stay on it.
    let own = offers.iter().find(|offer| offer.hops == 0).map(|offer| offer.seller.id);
    let further = nearest.split_off(NEAREST.min(nearest.len()));
    nearest.extend(further.into_iter().filter(|node| Some(node.id) == own));
    add_failed_probes(driver, terms, &mut nearest, offers)?;
    Ok(WhyView { state: view.state, reasons: [notices, waits, warnings.clone()].concat(), warnings, nearest })
}

/// Probes the other nodes that nothing else rules out.
fn add_failed_probes(
    driver: &DriverHandle,
    terms: Option<JobTerms>,
    nearest: &mut [NearestView],
    mut offers: Vec<Offer>,
) -> Result<()> {
    let Some(JobTerms { probe: Some(command), require, .. }) = terms else { return Ok(()) };
    offers.retain(|offer| {
        offer.hops > 0 && nearest.iter().any(|node| node.id == offer.seller.id && node.obstacles.is_empty())
    });
    let find = Find { requirement: require, ..Find::default() };
    let mut probed = probe(driver, &find, &command, &offers)?;
    for node in nearest {
        if let Some(Probed::Barred(why)) = probed.remove(&node.id) {
            node.obstacles.push(why);
        }
    }
    Ok(())
}
