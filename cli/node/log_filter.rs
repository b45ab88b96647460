//! Keeps a `POTLUCK_LOG` that names the modules of release 0.1.0 selecting the same lines.

/// Each module that logs, by its path in that release, and where its lines come from.
const MOVED: &[(&str, &str)] = &[
    ("potluck_barter::buyer::liveness", "potluck_barter::buyer::attempts"),
    ("potluck_barter::buyer::negotiation", "potluck_barter::buyer::slots::requests"),
    ("potluck_barter::buyer::results", "potluck_barter::buyer::attempts"),
    ("potluck_barter::site::foreman", "potluck_barter::site::pool"),
    ("potluck_node::control::server::held", "potluck_node::loading"),
    ("potluck_node::control::server::jobs", "potluck_node::control::server::submissions"),
    ("potluck_node::driver::effects", "potluck_node::driver::connections"),
    ("potluck_node::network", "potluck_network::connections"),
    ("potluck_node::network::switchboard", "potluck_network::connections::manager"),
    ("potluck_node::store", "potluck_store"),
    ("potluck_node::transfer", "potluck_network::transfer"),
];

/// `filter`, and a copy of each directive that selects a moved module by its released path.
pub fn with_moved_modules(filter: &str) -> String {
    let mut directives: Vec<(&str, &str)> = filter.split(',').map(split_off_target).collect();
    // Of two directives for one target the later counts, and that must be the more specific one.
    directives.sort_by_key(|(target, _)| target.len());
    let mut added = Vec::new();
    for (target, rest) in directives {
        for (old, new) in MOVED {
            if let Some(within) = target.strip_prefix(old) {
                added.push(format!("{new}{within}{rest}"));
            } else if old.starts_with(target) && !new.starts_with(target) {
                added.push(format!("{new}{rest}"));
            }
        }
    }
    added.push(filter.into());
    added.join(",")
}

fn split_off_target(directive: &str) -> (&str, &str) {
    let directive = directive.trim();
    directive.split_at(directive.find(['[', '=']).unwrap_or(directive.len()))
}

#[cfg(test)]
mod tests {
    use tracing::Level;
    use tracing_subscriber::filter::Targets;

    use super::with_moved_modules;

    const SERVICES: &str = "potluck_network::connections::services";
    const MANAGER: &str = "potluck_network::connections::manager";
    const FETCH: &str = "potluck_network::transfer::fetch";
    const JOURNAL: &str = "potluck_store::journal";

    fn debugged_by(filter: &str) -> Vec<&'static str> {
        let targets: Targets = with_moved_modules(filter).parse().unwrap();
        let modules = [SERVICES, MANAGER, FETCH, JOURNAL].into_iter();
        modules.filter(|module| targets.would_enable(module, &Level::DEBUG)).collect()
    }

    #[test]
    fn a_released_path_selects_the_module_where_it_is() {
        assert_eq!(debugged_by("info,potluck_node::network::services=debug"), [SERVICES]);
        assert_eq!(debugged_by("potluck_node::network::switchboard=debug"), [MANAGER]);
        assert_eq!(debugged_by("potluck_node::network"), [SERVICES, MANAGER]);
        assert_eq!(debugged_by("potluck_node=debug"), [SERVICES, MANAGER, FETCH, JOURNAL]);
    }

    #[test]
    fn the_more_specific_directive_counts_in_either_order() {
        assert_eq!(debugged_by("potluck_node::network=info,potluck_node=debug"), [FETCH, JOURNAL]);
        assert_eq!(debugged_by("potluck_node=debug,potluck_node::network=info"), [FETCH, JOURNAL]);
        assert_eq!(debugged_by("potluck=info,potluck_network=debug"), [SERVICES, MANAGER, FETCH]);
    }
}
