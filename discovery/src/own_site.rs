//! This site's machines. They change often, so they are signed only when someone is to see them.

use std::sync::Arc;

use potluck_proto::codec::digest;
use potluck_proto::message::discovery::{Leased, SignedSite, Site};
use potluck_proto::{Amounts, Favours, Features, Listing, Requirement, Time};

use crate::local::Local;

pub(crate) struct OwnSite {
    machines: Vec<Listing>,
    run: u32,
    serial: u64,
    signed: Option<Arc<SignedSite>>,
}

impl OwnSite {
    pub fn new(run: u32) -> Self {
        Self { machines: Vec::new(), run, serial: 0, signed: None }
    }

    /// Returns whether anything changed that `Requirement::could_match` relies on, or any machine's features.
    pub fn describe(&mut self, machines: Vec<Listing>) -> bool {
        fn lasting(machine: &Listing) -> impl PartialEq {
            let Listing { name, site, labels, arch, os, total, score, price, .. } = machine;
            (
                name,
                site,
                labels,
                arch,
                os,
                total.cpus,
                total.memory,
                &total.counted,
                score,
                price,
                machine.features(),
            )
        }
        let is_news = !machines.iter().map(lasting).eq(self.machines.iter().map(lasting));
        if machines != self.machines {
            self.machines = machines;
            self.signed = None;
        }
        is_news
    }

    /// A description that is newer than any before it, even if nothing has changed.
    pub fn renewed(&mut self, local: &Local) -> Leased {
        self.signed = None;
        Leased { site: self.signed(local), lease: local.settings.lease }
    }

    pub fn machines(&self) -> &[Listing] {
        &self.machines
    }

    pub fn signed(&mut self, local: &Local) -> Arc<SignedSite> {
        let current =
            self.signed.take().filter(|signed| signed.site.card == local.card).unwrap_or_else(|| {
                self.serial += 1;
                let (card, machines) = (local.card.clone(), self.machines.clone());
                Arc::new(SignedSite::new(
                    Site { card, machines, run: self.run, serial: self.serial },
                    &local.key,
                ))
            });
        self.signed.insert(current).clone()
    }
}

pub(crate) fn matching<'a>(
    machines: &'a [Listing],
    requirement: Option<&'a Requirement>,
) -> impl Iterator<Item = &'a Listing> {
    machines.iter().filter(move |machine| requirement.is_none_or(|requirement| requirement.matches(machine)))
}

/// A digest of the matching machines' terms, which changes when a buyer should hear of them again.
/// `None` if no machine matches.
pub(crate) fn terms(machines: &[Listing], requirement: Option<&Requirement>) -> Option<u64> {
    let terms: Vec<_> = terms_of(matching(machines, requirement)).collect();
    (!terms.is_empty()).then(|| digest(&terms))
}

pub(crate) fn terms_of<'a>(
    machines: impl IntoIterator<Item = &'a Listing>,
) -> impl Iterator<Item = (&'a String, &'a Amounts, Favours, bool, bool, Features)> {
    machines.into_iter().map(|machine| {
        let Listing { name, lendable, price, network, refuses_probes, .. } = machine;
        (name, lendable, *price, *network, *refuses_probes, machine.features())
    })
}

/// The names that a requirement can use as labels on these machines.
pub(crate) fn label_names(machines: &[Listing]) -> impl Iterator<Item = &String> {
    machines.iter().flat_map(|machine| machine.labels.keys().chain(machine.total.counted.keys()))
}

/// Whether a site that was described so might have a matching machine now.
pub(crate) fn could_match(site: &SignedSite, requirement: Option<&Requirement>) -> bool {
    site.site
        .machines
        .iter()
        .any(|machine| requirement.is_none_or(|requirement| requirement.could_match(machine)))
}

/// Whether a description that lasts until `until` replaces one that is held. Two runs of a node share no
/// serial numbers, but the later one's lease ends later.
pub(crate) fn supersedes((new, until): (&SignedSite, Time), (held, held_until): (&SignedSite, Time)) -> bool {
    if new.site.run == held.site.run { new.site.serial > held.site.serial } else { until > held_until }
}
