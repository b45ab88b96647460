//! Takes in a changed `config.toml`, but for the keys that only a restart can change.

use potluck_config::Config;

/// Returns a notice for each change that has to wait for a restart.
pub fn replace(in_force: &mut Config, mut new: Config) -> Vec<String> {
    let old = &*in_force;
    let fixed = [
        ("node.name", keep(&mut new.node.name, &old.node.name)),
        ("node.role", keep(&mut new.discovery.role, &old.discovery.role)),
        ("node.listen", keep(&mut new.node.listen, &old.node.listen)),
        ("node.advertise", keep(&mut new.node.advertise, &old.node.advertise)),
        ("node.users", keep(&mut new.node.users, &old.node.users)),
        ("http.listen", keep(&mut new.http.listen, &old.http.listen)),
        ("storage.results", keep(&mut new.storage.results, &old.storage.results)),
        ("grid.secret", keep(&mut new.grid.secret, &old.grid.secret)),
    ];
    let mut deferred: Vec<&str> =
        fixed.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect();
    for &key in &deferred {
        new.origins.0.remove(key);
        new.origins.0.extend(old.origins.0.get(key).map(|origin| (key.to_string(), origin.clone())));
    }
    // Discovery follows this key at once, and the relay does not.
    if new.discovery.serve_contacts != old.discovery.serve_contacts {
        deferred.push("relaying under grid.serve_contacts");
    }
    *in_force = new;
    tracing::info!("reloaded the configuration");
    deferred.iter().map(|key| format!("the change to {key} takes effect when the node restarts")).collect()
}

/// Puts back the value in force, and returns whether the file had another.
fn keep<T: PartialEq + Clone>(new: &mut T, old: &T) -> bool {
    std::mem::replace(new, old.clone()) != *old
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_waits_for_a_restart_and_other_changes_do_not() {
        let (mut in_force, mut new) = (Config::default(), Config::default());
        new.node.name = Some("ada".into());
        new.resources.cpus = Some(3);
        let notices = replace(&mut in_force, new);
        assert_eq!(notices, ["the change to node.name takes effect when the node restarts"]);
        assert_eq!((in_force.node.name, in_force.resources.cpus), (None, Some(3)));
    }
}
