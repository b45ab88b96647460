//! What the buyer, the seller and the site all work with.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::settings::BarterSettings;
use potluck_proto::{Features, Key, NodeId, Time};
use rand_chacha::ChaCha8Rng;

use crate::ledger::Ledger;
use crate::lending::Lending;
use crate::outbox::Outbox;
use crate::policy::accountant::{self, Accountant};
use crate::policy::{negotiator, scheduler};

pub struct Context {
    pub now: Time,
    pub me: NodeId,
    pub key: Key,
    pub settings: BarterSettings,
    pub ledger: Ledger,
    pub out: Outbox,
    pub rng: ChaCha8Rng,
    /// What each machine of this site can do.
    pub site_features: BTreeMap<NodeId, Features>,
    pub lending: Lending,
}

impl Context {
    /// Whether the policies let this peer borrow and lend.
    pub fn trades(&self) -> bool {
        scheduler::of(self.settings.scheduler).trades()
            && negotiator::of(self.settings.negotiator).negotiates()
    }

    /// An interval of upkeep, as the settings have it.
    pub fn stretched(&self, interval: Duration) -> Duration {
        interval * self.settings.stretch
    }

    pub fn accountant_for(&self, peer: NodeId) -> &'static dyn Accountant {
        let exceptions = &self.settings.accountants;
        let by_name = || exceptions.get(&self.ledger.account(peer)?.card.name);
        let exception =
            if exceptions.is_empty() { None } else { exceptions.get(&peer.to_string()).or_else(by_name) };
        accountant::of(*exception.unwrap_or(&self.settings.accountant))
    }
}

/// Returns whether a repeating timer is due, and if so clears it.
pub fn is_due(timer: &mut Option<Time>, now: Time) -> bool {
    timer.take_if(|due| *due <= now).is_some()
}
