//! The optional features that some of a job's tasks had to run without.

use potluck_proto::{Feature, Features, Listing, printable};

use super::finish::Finish;
use crate::context::Context;

pub struct Omissions {
    optional: Features,
    /// Those that every host so far has had.
    carried: Features,
    first_host: Option<String>,
}

impl Omissions {
    pub fn new(optional: Features) -> Self {
        Self { carried: optional.clone(), optional, first_host: None }
    }

    /// `offered` are the seller's machines as far as they are known. An unknown host counts as having no
    /// feature, since a needless notice is better than a silent loss.
    pub fn note(&mut self, context: &Context, finish: &Finish, offered: &[Listing]) {
        if self.carried.is_empty() {
            return;
        }
        let features = if finish.place.seller == context.me {
            context.site_features.get(&finish.place.machine).cloned()
        } else {
            let hosts = offered.iter().filter(|machine| machine.name == finish.node);
            hosts.map(Listing::features).reduce(|one, other| one.shared_with(&other))
        };
        self.carried = self.carried.shared_with(&features.unwrap_or_default());
        if self.carried != self.optional {
            self.first_host.get_or_insert_with(|| printable(&finish.node));
        }
    }

    pub fn notice(&self) -> Option<String> {
        let host = self.first_host.as_ref()?;
        let omitted = self.optional.without(&self.carried);
        let losses: String =
            omitted.iter().filter_map(Feature::loss).map(|loss| format!(", so {loss}")).collect();
        Some(format!("some tasks ran without {omitted}, first on {host}{losses}; upgrade Potluck there"))
    }
}
