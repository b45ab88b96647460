//! This site's machines. They change often, so they are signed only when someone is to see them.

use std::sync::Arc;

use potluck_proto::message::discovery::{SignedSite, Site};
use potluck_proto::{Listing, Requirement};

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

    pub fn describe(&mut self, machines: Vec<Listing>) {
        if machines != self.machines {
            self.machines = machines;
            self.signed = None;
        }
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
    let terms: Vec<_> = matching(machines, requirement)
        .map(|machine| (&machine.name, &machine.lendable, machine.price, machine.network))
        .collect();
    (!terms.is_empty()).then(|| digest(&terms))
}

pub(crate) fn digest(value: &impl serde::Serialize) -> u64 {
    let hash = potluck_proto::Hash::of(&potluck_proto::codec::encode(value));
    u64::from_le_bytes(std::array::from_fn(|index| hash.0[index]))
}

/// The names that a requirement can use as labels on these machines.
pub(crate) fn label_names(machines: &[Listing]) -> impl Iterator<Item = &String> {
    machines.iter().flat_map(|machine| machine.labels.keys().chain(machine.total.counted.keys()))
}
