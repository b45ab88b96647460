//! Checks the secret, the ports, the advertised addresses and the contacts. It dials under keys of its
//! own, as another member would, so that nobody takes it for a clone of the running node.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use futures::future::try_join_all;
use potluck_config::{CONFIG_FILE, Config, KEY_FILE};
use potluck_control::views::{ContactView, StatusView};
use potluck_network::{Network, address};
use potluck_proto::{Key, NodeId};

use super::findings::{Findings, Verdict};
use crate::{dialling, members, settings};

/// How a dial's failure begins when the other side's lists keep this key out.
const BARRED: &str = "this node is refused by";
const TIMED_OUT: &str = "timed out";

pub fn check(findings: &mut Findings, home: &Path, config: &Config, status: Option<&StatusView>) {
    if config.grid.secret.is_none() {
        return match status.filter(|status| !status.addresses.is_empty() || !status.contacts.is_empty()) {
            // It has the secret from its own environment.
            Some(status) => status.contacts.iter().for_each(|contact| judge_contact(findings, contact)),
            None => findings.add(
                "secret",
                Verdict::Warning,
                "there is none, so this node works alone; `potluck init` starts a grid, and `potluck join` enters one",
            ),
        };
    }
    let file = config.grid.secret_file.clone().unwrap_or_else(|| home.join(CONFIG_FILE));
    let is_open = |path: &Path, bits| path.metadata().is_ok_and(|it| it.mode() & bits != 0);
    if is_open(&file, 0o004) && file.ancestors().skip(1).all(|folder| is_open(folder, 0o001)) {
        findings.add(
            "secret",
            Verdict::Warning,
            format_args!("every user can read it; run `chmod 600 {}`", file.display()),
        );
    } else {
        findings.add("secret", Verdict::Ok, "it is set");
    }
    match members::read(home).as_ref().map(members::Membership::list) {
        Ok(Some(list)) => findings.add(
            "members",
            Verdict::Ok,
            format_args!("the grid is closed, with {} of them", list.current().count()),
        ),
        Ok(None) => {}
        Err(error) => return findings.add("members", Verdict::Problem, format_args!("{error:#}")),
    }
    if let Err(error) = dialling::run(check_network(findings, home, config, status)).flatten() {
        findings.add("contact", Verdict::Problem, format_args!("{error:#}"));
    }
}

async fn check_network(
    findings: &mut Findings,
    home: &Path,
    config: &Config,
    status: Option<&StatusView>,
) -> Result<()> {
    let mut open = config.clone();
    open.grid.allow.clear();
    // With no node running, a stand-in tries the ports and answers at the advertised addresses.
    let (stand_in, own);
    match (status, settings::for_network(&open, &fresh_key()?, true)) {
        (None, Some(settings)) => {
            let id = settings.key.id();
            stand_in = Network::start(settings).await;
            own = stand_in.as_ref().map(|(network, _)| (id, network.addresses()));
            if let Err(error) = &own {
                findings.add("reachability", Verdict::Problem, error);
            }
        }
        _ => {
            own =
                Ok(status
                    .map_or((NodeId([0; 32]), Vec::new()), |status| (status.id, status.addresses.clone())))
        }
    }
    let contacts = match status {
        Some(status) => status.contacts.iter().map(|contact| contact.address.clone()).collect(),
        None => config.discovery.contacts.clone(),
    };
    let own = own.ok().filter(|(_, addresses)| !addresses.is_empty());
    let advertised = if own.is_some() { &config.node.advertise[..] } else { &[] };
    let mut trials =
        try_join_all(contacts.iter().chain(advertised).map(|address| Trial::of(home, &open, address)))
            .await?;
    if let Some((id, addresses)) = own {
        check_own_addresses(findings, id, &addresses, &contacts, &trials.split_off(contacts.len()));
    }
    if contacts.is_empty() {
        findings.add(
            "contact",
            Verdict::Ok,
            "there is none: others join through this node, with `potluck invite`",
        );
    }
    for trial in trials {
        let mut contact = trial.best().clone();
        if contact.error.as_ref().is_some_and(|error| error.starts_with(BARRED)) {
            contact = match status
                .and_then(|status| status.contacts.iter().find(|it| it.address == trial.address))
            {
                Some(seen) => seen.clone(),
                None if home.join(KEY_FILE).exists() => {
                    let key = potluck_config::load_or_create_key(home)?;
                    let credentials = members::credentials(home, config, &key)?;
                    dialling::dial(config, key, credentials, std::slice::from_ref(&trial.address))
                        .await?
                        .remove(0)
                }
                None => contact,
            };
        }
        judge_contact(findings, &ContactView { address: trial.address.clone(), ..contact });
        trial.report_closed_transport(findings, "contact");
    }
    Ok(())
}

fn judge_contact(findings: &mut Findings, ContactView { address, id, error }: &ContactView) {
    match (id, error) {
        (_, Some(error)) => findings.add("contact", Verdict::Problem, format_args!("{address}: {error}")),
        (Some(_), _) => findings.add("contact", Verdict::Ok, format_args!("{address} answers")),
        _ => {
            findings.add("contact", Verdict::Warning, format_args!("{address} has not answered the node yet"))
        }
    }
}

fn check_own_addresses(
    findings: &mut Findings,
    id: NodeId,
    addresses: &[String],
    contacts: &[String],
    advertised: &[Trial],
) {
    let mut add = |verdict, detail: String| findings.add("reachability", verdict, detail);
    let (relayed, direct): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| address.contains("/p2p-circuit"));
    if !relayed.is_empty() {
        add(Verdict::Warning, "peers cannot dial this node, so they go through a relay, which is slower; open or forward its port, for TCP and UDP".into());
    } else if !direct.iter().all(|address| is_local(address)) {
        let bare = direct.iter().filter_map(|address| address.split("/p2p/").next());
        add(Verdict::Ok, format!("it gives out {}", bare.collect::<Vec<_>>().join(" ")));
    } else if contacts.iter().all(|address| is_local(address)) {
        add(
            Verdict::Ok,
            "only nodes on this machine can reach it; for others, set [node] listen or advertise".into(),
        );
    } else {
        add(Verdict::Problem, "it gives out only loopback addresses, which its contacts cannot use; set [node] listen to 0.0.0.0:7450, or [node] advertise".into());
    }
    for trial in advertised {
        let (best, advice) =
            (trial.best(), "correct [node] advertise, or forward that port to [node] listen");
        let (verdict, detail) = match (best.id, best.error.as_deref().unwrap_or_default()) {
            (Some(other), _) if other != id => {
                (Verdict::Problem, format!("leads to another node, {other}; {advice}"))
            }
            _ if is_answered(best) => (Verdict::Ok, "leads to this node".into()),
            (_, error) if error.starts_with(TIMED_OUT) => (
                Verdict::Warning,
                format!(
                    "does not answer from here, though some routers forward only from outside; if peers cannot reach it, {advice}"
                ),
            ),
            (_, error) => (Verdict::Problem, format!("does not lead to this node ({error}); {advice}")),
        };
        findings.add("reachability", verdict, format_args!("the advertised {} {detail}", trial.address));
        trial.report_closed_transport(findings, "reachability");
    }
}

fn is_local(address: &str) -> bool {
    address::parse(address).is_ok_and(|written| written.addresses.iter().all(address::is_loopback))
        || address.split([':', '/']).any(|part| part == "localhost")
}

fn is_answered(view: &ContactView) -> bool {
    view.error.as_ref().is_none_or(|error| error.starts_with(BARRED))
}

fn fresh_key() -> Result<Key> {
    Ok(Key::from_seed(potluck_config::random_secret()?))
}

/// A written address, dialled on each of its transports.
struct Trial {
    address: String,
    /// TCP's comes first.
    dials: Vec<ContactView>,
}

impl Trial {
    async fn of(home: &Path, config: &Config, written: &str) -> Result<Self> {
        let transports = match address::parse(written) {
            Ok(both) if both.addresses.len() > 1 => both.addresses.iter().map(ToString::to_string).collect(),
            _ => vec![written.to_string()],
        };
        let dial = async |address| {
            let key = fresh_key()?;
            dialling::dial(config, key.clone(), members::credentials(home, config, &key)?, &[address]).await
        };
        Ok(Self {
            address: written.into(),
            dials: try_join_all(transports.into_iter().map(dial)).await?.concat(),
        })
    }

    fn best(&self) -> &ContactView {
        self.dials.iter().find(|dial| is_answered(dial)).unwrap_or(&self.dials[0])
    }

    fn report_closed_transport(&self, findings: &mut Findings, check: &'static str) {
        let failed = self.dials.iter().zip(["TCP", "UDP"]).filter(|(dial, _)| !is_answered(dial));
        for (_, closed) in failed.filter(|_| is_answered(self.best())) {
            let detail = format!(
                "{} does not answer on {closed}; nodes use the other transport, but open the port for both",
                self.address
            );
            findings.add(check, Verdict::Warning, detail);
        }
    }
}
