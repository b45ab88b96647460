//! The owner's requests that take more than one question to the driver: guests, the cache, and closing the grid.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use potluck_control::Find;
use potluck_control::lending::{CacheView, CachedProjectsView, GuestView};
use potluck_control::members::{CandidateView, Closing};
use potluck_store::GuestTable;

use super::backend::Backend;

pub fn guests(Backend { driver, journal, store, .. }: &Backend, ended: u64) -> Result<Vec<GuestView>> {
    // In this order, one that ends meanwhile is in both, and never in neither.
    let mut guests = BTreeMap::from_iter(driver.running_guests()?.into_iter().map(|guest| (guest.id, guest)));
    if ended > 0 {
        // On a full disk, what was written before is still worth seeing.
        let _ = journal.flush();
        let recorded = GuestTable(store).latest(ended.saturating_add(guests.len() as u64))?;
        let running =
            BTreeMap::from_iter(driver.running_guests()?.into_iter().map(|guest| (guest.id, guest)));
        guests.extend(running);
        let others = Vec::from_iter(recorded.into_iter().filter(|guest| !guests.contains_key(&guest.id)));
        guests.extend(
            others.into_iter().take(ended.try_into().unwrap_or(usize::MAX)).map(|guest| (guest.id, guest)),
        );
    }
    Ok(guests.into_values().collect())
}

pub fn cache(backend: &Backend, clears: bool) -> Result<CacheView> {
    let before = measure_cache(backend)?;
    if !clears {
        return Ok(before);
    }
    backend.driver.retire_launchers()?;
    backend.sweeper.chunks.clear();
    backend.cache.trim(0)?;
    let after = measure_cache(backend)?;
    Ok(CacheView { freed: before.bytes.saturating_sub(after.bytes), ..after })
}

fn measure_cache(Backend { driver, cache, sweeper, .. }: &Backend) -> Result<CacheView> {
    let (files, by_buyer) = (cache.bytes()?, sweeper.chunks.bytes_by_buyer());
    let names = driver.names_of(by_buyer.keys().copied().collect())?;
    let view = |((buyer_id, bytes), buyer)| CachedProjectsView { buyer, buyer_id, bytes };
    let projects = Vec::from_iter(by_buyer.into_iter().zip(names).map(view));
    let bytes = files + projects.iter().map(|it| it.bytes).sum::<u64>();
    Ok(CacheView { bytes, limit: driver.storage_bounds()?.cache_bytes, files, projects, freed: 0 })
}

pub fn close_grid(Backend { driver, .. }: &Backend, closing: Closing) -> Result<Vec<CandidateView>> {
    let me = driver.status()?.id;
    let found = driver.searches().find(&Find::default())?.0.into_iter().map(|offer| offer.seller).collect();
    let mut candidates = Vec::from_iter(driver.take_census(found, closing.again)?.0.into_values());
    for candidate in &mut candidates {
        candidate.admin = candidate.id == me;
        if candidate.name.is_empty() {
            candidate.name = candidate.id.to_string();
        }
    }
    let is_called =
        |it: &CandidateView, text: &String| !it.admin && (it.name == *text || it.id.to_string() == *text);
    for text in &closing.without {
        ensure!(
            candidates.iter().any(|it| is_called(it, text)),
            "--without: no other node is called {text:?}, so nothing was changed; --dry-run lists them"
        );
    }
    candidates.retain(|it| !closing.without.iter().any(|text| is_called(it, text)));
    candidates.sort_by(|a, b| a.name.cmp(&b.name));
    if !closing.dry_run {
        driver.found_list(candidates.iter().map(|it| (it.id, it.name.clone())).collect())?;
    }
    Ok(candidates)
}
