//! The views of a node that come from its memory rather than its database.

use std::collections::BTreeMap;

use potluck_engine::Engine;
use potluck_engine::barter::{Account, Barter, JobStatus, WorkerStanding};
use potluck_proto::settings::Role;
use potluck_proto::{Card, Favours, JobId, NodeId, TaskNumber, printable};
use potluck_resources::sandbox::Isolation;

use super::Driver;
use crate::control::views::*;

impl Driver {
    pub fn barter(&self) -> Option<&Barter> {
        self.parts.engine.as_peer().map(|peer| peer.barter())
    }

    /// The most that the file cache may hold now.
    pub fn cache_size(&self) -> u64 {
        if self.room.is_full { 0 } else { crate::cache::size(&self.parts.config, self.parts.machine.disk()) }
    }

    pub fn settings(&self) -> Vec<SettingView> {
        crate::settings::views(&self.parts.config, &self.parts.home)
    }

    pub fn config(&self) -> &potluck_config::Config {
        &self.parts.config
    }

    pub fn role(&self) -> &'static str {
        match self.parts.config.discovery.role {
            _ if self.parts.site.is_some() => "worker",
            Role::Peer => "peer",
            Role::Contact => "contact",
            Role::Leaf => "leaf",
        }
    }

    fn neighbours(&self) -> Vec<Card> {
        self.parts.engine.as_peer().map(|peer| peer.discovery().neighbours()).unwrap_or_default()
    }

    pub fn status(&self) -> StatusView {
        let (card, cpus) = (&self.parts.card, self.parts.engine.cpus());
        let machines = self.barter().map(Barter::listings).unwrap_or_default();
        let counters = self.parts.grid.as_ref().map(|grid| grid.transfers.counters()).unwrap_or_default();
        StatusView {
            name: card.name.clone(),
            id: card.id,
            version: env!("CARGO_PKG_VERSION").into(),
            role: self.role().into(),
            addresses: card.addresses.iter().map(|address| format!("{address}/p2p/{}", card.id)).collect(),
            dashboard: self.parts.dashboard.clone(),
            cpus: CpusView {
                total: cpus.total,
                own: cpus.own,
                lent: cpus.lent,
                free: cpus.total.saturating_sub(cpus.own + cpus.lent),
            },
            neighbours: self.neighbours().into_iter().map(|card| card.name).collect(),
            workers: machines.into_iter().skip(1).map(|machine| machine.name).collect(),
            paused: self.parts.engine.is_paused(),
            isolation: self.isolation(),
            contacts: self.contact_views(),
            bytes_sent: counters.bytes_sent,
            bytes_received: counters.bytes_received,
            warnings: self.warnings(),
        }
    }

    fn isolation(&self) -> String {
        let pool = &self.parts.pool;
        let limits = if pool.has_cgroup() { "; limits by cgroup" } else { "" };
        format!("{}{limits}", pool.hosting().isolation)
    }

    fn contact_views(&self) -> Vec<ContactView> {
        let addresses = if self.parts.site.is_some() {
            self.parts.site.as_slice()
        } else {
            &self.parts.config.discovery.contacts
        };
        let view = |address: &String| {
            let result = self.contacts.get(address).cloned();
            let id = result.clone().and_then(Result::ok);
            ContactView { address: address.clone(), id, error: result.and_then(Result::err) }
        };
        addresses.iter().map(view).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.parts.journal.fault());
        self.on_network(|network| warnings.extend(network.warnings()));
        warnings.extend(self.lack_of_room());
        warnings.extend(self.draining.then(|| "draining: the node stops when its running tasks end".into()));
        warnings.extend(self.parts.machine.shortage_of_descriptors(&self.parts.config));
        if self.parts.grid.is_none() {
            warnings.push("there is no grid secret, so this node works alone; `potluck init` or `potluck join` makes one".into());
        }
        warnings.extend(self.parts.machine.withheld().map(|reason| format!("lending nothing: {reason}")));
        let hosting = self.parts.pool.hosting();
        if let (Role::Peer, Isolation::Unavailable(cause)) =
            (self.parts.config.discovery.role, &hosting.isolation)
        {
            warnings.push(format!("no sandbox: {cause}"));
        }
        let unreadable = |folder| {
            format!(
                "guests cannot read {folder}, which [lend] software lists; check that it exists, and its mode"
            )
        };
        warnings.extend(hosting.unreadable.iter().map(unreadable));
        match self.worker_standing() {
            Some(WorkerStanding::Joining) => warnings.push("this worker has not joined its site yet".into()),
            Some(WorkerStanding::Refused) => warnings.push(self.refusal()),
            _ => {}
        }
        warnings
    }

    pub(super) fn worker_standing(&self) -> Option<WorkerStanding> {
        if let Engine::Worker(worker) = &self.parts.engine { Some(worker.site().standing()) } else { None }
    }

    pub(super) fn refusal(&self) -> String {
        let id = self.parts.card.id;
        format!(
            "the site refused this worker; its owner can add \"{id}\" to `workers` under [node], and run `potluck reload`"
        )
    }

    pub fn peers(&self) -> Vec<PeerView> {
        let accounts: BTreeMap<NodeId, &Account> = self
            .barter()
            .into_iter()
            .flat_map(Barter::accounts)
            .map(|account| (account.card.id, account))
            .collect();
        let known = self.parts.engine.as_peer().map(|peer| peer.discovery().known()).unwrap_or_default();
        let known: BTreeMap<NodeId, _> = known.iter().map(|peer| (peer.card.id, peer)).collect();
        let cards =
            accounts.values().map(|account| &account.card).chain(known.values().map(|peer| &peer.card));
        let cards: BTreeMap<NodeId, &Card> =
            cards.chain(self.connected.values()).map(|card| (card.id, card)).collect();
        let view = |(id, card): (NodeId, &Card)| {
            let conduct = accounts.get(&id).map(|account| account.conduct).unwrap_or_default();
            PeerView {
                name: card.name.clone(),
                id,
                connected: self.connected.contains_key(&id),
                relayed: self.parts.grid.as_ref().is_some_and(|grid| grid.network.is_relayed(id)),
                neighbour: known.get(&id).is_some_and(|peer| peer.neighbour),
                rating: known.get(&id).map_or(0.0, |peer| peer.rating),
                reliability: conduct.reliability(),
                completed: conduct.completed,
                cancelled: conduct.cancelled,
                failed: conduct.failed,
                requests: conduct.requests,
                grants: conduct.grants,
            }
        };
        let mut peers: Vec<PeerView> = cards.into_iter().map(view).collect();
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        peers
    }

    pub fn ledger(&self) -> Vec<LedgerView> {
        let difference = |more: Favours, less: Favours| (more - less).as_f64() - (less - more).as_f64();
        let view = |account: &Account| {
            let Account { card, earned, paid, .. } = account;
            LedgerView {
                name: card.name.clone(),
                id: card.id,
                given: earned.work,
                received: paid.work,
                fees: difference(earned.fees, paid.fees),
                fees_earned: earned.fees,
                fees_paid: paid.fees,
                balance: difference(earned.work + earned.fees, paid.work + paid.fees),
                rank: account.rank(),
            }
        };
        let accounts = self.barter().into_iter().flat_map(Barter::accounts);
        let traded = accounts.filter(|account| {
            (account.earned, account.paid) != Default::default() || account.conduct.completed > 0
        });
        let mut ledger: Vec<LedgerView> = traded.map(view).collect();
        ledger.sort_by(|a, b| a.name.cmp(&b.name));
        ledger
    }

    pub fn reservations(&self) -> Vec<ReservationView> {
        let Some(barter) = self.barter() else { return Vec::new() };
        let views = barter.holdings().into_iter().map(|holding| {
            let own = Some(&self.parts.card).filter(|card| card.id == holding.buyer);
            ReservationView {
                name: own
                    .or_else(|| barter.card(holding.buyer))
                    .map(|card| card.name.clone())
                    .unwrap_or_default(),
                id: holding.buyer,
                machine: holding.machine,
                slots: holding.slots,
                running: holding.running,
                suspended: holding.suspended,
                cpus: holding.reserved.cpus,
                memory: holding.reserved.memory,
                disk: holding.reserved.disk,
                price: holding.price,
                expires: self.parts.clock.timestamp(holding.expires),
            }
        });
        views.collect()
    }

    /// Adds the node's own troubles to the job's, since its user may see nothing else.
    pub fn job_status(&self, job: JobId) -> Option<JobStatus> {
        let mut status = self.barter()?.job(job)?;
        status.notices.extend(self.parts.journal.fault());
        status.notices.extend(self.lack_of_room());
        let contacts = self.contact_views();
        if contacts.iter().all(|contact| contact.error.is_some()) && self.neighbours().is_empty() {
            let failure = |ContactView { address, error, .. }| {
                Some(format!("cannot reach {}: {}", printable(&address), error?))
            };
            status.notices.extend(contacts.into_iter().filter_map(failure));
        }
        Some(status)
    }

    pub fn open_tasks(&self, job: JobId, numbers: std::ops::Range<TaskNumber>) -> Vec<TaskView> {
        let tasks = self.barter().map(|barter| barter.open_tasks(job, numbers)).unwrap_or_default();
        let views = tasks.into_iter().map(|task| match task.running {
            Some((node, started)) => TaskView {
                attempts: task.attempts,
                node: Some(node),
                started: Some(self.parts.clock.timestamp(started)),
                ..TaskView::bare(task.task, potluck_proto::State::Running)
            },
            None => TaskView {
                attempts: task.attempts,
                reason: task.is_suspended.then(|| "suspended while the machine's owner uses it".into()),
                ..TaskView::bare(task.task, potluck_proto::State::Queued)
            },
        });
        views.collect()
    }
}
