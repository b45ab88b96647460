//! Applies a changed `config.toml` to the running node.

use anyhow::Result;
use potluck_config::Config;
use potluck_engine::Input;

use super::Driver;
use crate::startup::{admission, engine_settings};

/// Puts back the value in force, and returns whether the file had another.
fn keep<T: PartialEq + Clone>(new: &mut T, old: &T) -> bool {
    std::mem::replace(new, old.clone()) != *old
}

impl Driver {
    /// A bad file changes nothing. Returns a notice for each change that has to wait for a restart.
    pub fn reload(&mut self) -> Result<Vec<String>> {
        let (mut new, old) = (Config::load(&self.parts.home)?, &self.parts.config);
        let deferred = [
            ("node.name", keep(&mut new.node.name, &old.node.name)),
            ("node.role", keep(&mut new.discovery.role, &old.discovery.role)),
            ("node.listen", keep(&mut new.node.listen, &old.node.listen)),
            ("node.advertise", keep(&mut new.node.advertise, &old.node.advertise)),
            ("node.users", keep(&mut new.node.users, &old.node.users)),
            ("http.listen", keep(&mut new.http.listen, &old.http.listen)),
            ("grid.secret", keep(&mut new.grid.secret, &old.grid.secret)),
        ];
        for (key, _) in deferred.iter().filter(|(_, changed)| *changed) {
            new.origins.0.remove(*key);
            new.origins.0.extend(old.origins.0.get(*key).map(|origin| (key.to_string(), origin.clone())));
        }
        // Discovery follows this key at once, and the relay does not.
        let relaying = (
            "relaying under grid.serve_contacts",
            new.discovery.serve_contacts != old.discovery.serve_contacts,
        );
        self.on_network(|network| network.admit(admission(&new)));
        self.contacts
            .retain(|address, _| new.discovery.contacts.contains(address) || self.parts.site.is_some());
        self.handle(Input::Reconfigure(Box::new(engine_settings(&new))));
        self.parts.config = new;
        self.prepare_machine();
        tracing::info!("reloaded the configuration");
        let changed = deferred.into_iter().chain([relaying]).filter(|(_, changed)| *changed);
        Ok(changed
            .map(|(key, _)| format!("the change to {key} takes effect when the node restarts"))
            .collect())
    }
}
