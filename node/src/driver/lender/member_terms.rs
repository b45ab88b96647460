//! Turns `[lend.members]` into terms by id. Anyone can take a name, so each is held to the first id that has it.

use std::collections::BTreeMap;

use potluck_config::{LendConfig, MemberConfig};
use potluck_engine::barter::{LendingTerms, MemberTerms};
use potluck_proto::NodeId;
use potluck_store::Journal;

use crate::driver::members::Candidates;
use crate::members::id_of;

pub struct HeldNames {
    ids: BTreeMap<String, NodeId>,
    /// Why each of the others stands for nobody yet.
    unheld: BTreeMap<String, String>,
    applied: LendingTerms,
    journal: Journal,
}

fn names(lend: &LendConfig) -> impl Iterator<Item = &String> {
    lend.members.keys().filter(|member| member.parse::<NodeId>().is_err())
}

impl HeldNames {
    pub fn new(stored: Vec<(String, NodeId)>, journal: Journal) -> Self {
        Self {
            ids: stored.into_iter().collect(),
            unheld: BTreeMap::new(),
            applied: LendingTerms::default(),
            journal,
        }
    }

    pub fn is_settled(&self, lend: &LendConfig) -> bool {
        self.unheld.is_empty() && names(lend).eq(self.ids.keys())
    }

    pub fn hold(&mut self, lend: &LendConfig, known: &Candidates) {
        let before = std::mem::take(&mut self.ids);
        self.unheld.clear();
        for name in names(lend) {
            match before.get(name).map_or_else(|| id_of(name, known.names()), |id| Ok(Some(*id))) {
                Ok(Some(id)) => _ = self.ids.insert(name.clone(), id),
                Ok(None) => {
                    _ = self.unheld.insert(
                        name.clone(),
                        "no member of that name is known yet, and the first to come gets its terms".into(),
                    )
                }
                Err(several) => {
                    _ = self.unheld.insert(name.clone(), format!("its terms apply to nobody, as {several}"))
                }
            }
        }
        if self.ids != before {
            self.journal.hold_names(self.ids.clone().into_iter().collect());
        }
    }

    /// The terms on a machine of so many `cpus`, if they have changed.
    pub fn take_new_terms(&mut self, lend: &LendConfig, cpus: u32) -> Option<LendingTerms> {
        let of = |share: potluck_config::Share| share.of(cpus.into()) as u32;
        let by_name = self.ids.iter().filter_map(|(name, id)| Some((*id, lend.members.get(name)?)));
        let by_id = lend.members.iter().filter_map(|(id, config)| Some((id.parse().ok()?, config)));
        let terms = |(id, config): (NodeId, &MemberConfig)| {
            // A count may be more than this machine has, since it covers the site's workers too.
            let cpus = config.cpus.map(|share| match share {
                potluck_config::Share::Amount(count) => count as u32,
                percent => of(percent),
            });
            (id, MemberTerms { cpus, network: config.network })
        };
        let others = MemberTerms { cpus: Some(of(lend.cpus)), network: Some(lend.network) };
        let terms = match lend.members.is_empty() {
            true => LendingTerms::default(),
            false => LendingTerms { members: by_name.chain(by_id).map(terms).collect(), others },
        };
        (std::mem::replace(&mut self.applied, terms.clone()) != terms).then_some(terms)
    }

    pub fn warnings(&self) -> Vec<String> {
        let held = self.ids.iter().map(|(name, id)| (name, format!("its terms are held for node {id}")));
        let all = held.chain(self.unheld.iter().map(|(name, why)| (name, why.clone())));
        all.map(|(name, what)| format!("[lend.members] has the name {name:?}: {what}. Anyone can take a name, so write the id in its place")).collect()
    }
}
