//! The views of a node that come from its memory rather than its database.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_control::views::{CpusView, LedgerView, PeerView, ReservationView, SettingView, StatusView};
use potluck_dashboard::{LoadView, Totals, WorkView};
use potluck_engine::barter::{Account, Barter, RunningAttempt, WorkerStanding};
use potluck_proto::settings::Workers;
use potluck_proto::{Blob, Card, Favours, NodeId};
use potluck_store::Journal;

use super::activity::Activity;
use super::connections::{Connections, refusal};
use super::drain::Drain;
use super::engine::ClockedEngine;
use super::grid::Grid;
use super::host::Host;
use super::lender::Lender;
use super::profile::Profile;
use super::requester::Reply;
use super::room::DiskRoom;
use crate::settings;

/// A request that changes nothing.
pub enum Question {
    Ping(Reply<()>),
    Role(Reply<&'static str>),
    Status(Reply<StatusView>),
    Settings(Reply<Vec<SettingView>>),
    Peers(Reply<Vec<PeerView>>),
    Ledger(Reply<Vec<LedgerView>>),
    Reservations(Reply<Vec<ReservationView>>),
    Work(Reply<Vec<WorkView>>),
    Load(Reply<Vec<LoadView>>),
    Totals(Reply<Totals>),
    BlobsInUse(Reply<Vec<Blob>>),
    StorageBounds(Reply<StorageBounds>),
    IsDiskFull(Reply<bool>),
    AdmitsClient(NodeId, Reply<bool>),
}

pub struct StorageBounds {
    /// The most that the file cache may hold at present.
    pub cache_bytes: u64,
    pub keep_jobs: Option<Duration>,
}

/// Reads the driver's parts.
pub struct Views<'a> {
    pub profile: &'a Profile,
    pub engine: &'a ClockedEngine,
    pub host: &'a Host,
    pub journal: &'a Journal,
    pub grid: Option<&'a Grid>,
    pub connections: &'a Connections,
    pub room: &'a DiskRoom,
    pub activity: &'a Activity,
    pub drain: &'a Drain,
    pub lender: &'a Lender,
}

impl Views<'_> {
    pub fn answer(&self, question: Question) {
        match question {
            Question::Ping(reply) => reply.send(()),
            Question::Role(reply) => reply.send(self.profile.role()),
            Question::Status(reply) => reply.send(self.status()),
            Question::Settings(reply) => {
                reply.send(settings::views(&self.profile.config, &self.profile.home))
            }
            Question::Peers(reply) => reply.send(self.peers()),
            Question::Ledger(reply) => reply.send(self.ledger()),
            Question::Reservations(reply) => reply.send(self.reservations()),
            Question::Work(reply) => reply.send(self.work()),
            Question::Load(reply) => reply.send(self.activity.samples()),
            Question::Totals(reply) => reply.send(self.activity.totals(self.borrowed_cpus())),
            Question::BlobsInUse(reply) => reply.send(self.engine.inner.blobs_in_use()),
            Question::StorageBounds(reply) => reply.send(self.storage_bounds()),
            Question::IsDiskFull(reply) => reply.send(self.room.is_full()),
            Question::AdmitsClient(client, reply) => reply.send(self.admits_client(client)),
        }
    }

    /// The gate has seen only the key of the node that the client came through.
    fn admits_client(&self, client: NodeId) -> bool {
        let (config, grid) = (&self.profile.config, &self.profile.config.grid);
        !grid.deny.contains(&client)
            && self.grid.is_none_or(|grid| grid.members.list().admits(client))
            && match &config.node.clients {
                Workers::Any => grid.allow.is_empty() || grid.allow.contains(&client),
                Workers::Listed(listed) => listed.contains(&client),
            }
    }

    pub fn status(&self) -> StatusView {
        let (card, cpus) = (&self.profile.card, self.engine.inner.cpus());
        let machines = self.engine.barter().map(Barter::listings).unwrap_or_default();
        let counters = self.grid.map(|grid| grid.files.counters()).unwrap_or_default();
        StatusView {
            name: card.name.clone(),
            id: card.id,
            version: env!("CARGO_PKG_VERSION").into(),
            role: self.profile.role().into(),
            addresses: card.addresses.iter().map(|address| format!("{address}/p2p/{}", card.id)).collect(),
            dashboard: self.profile.dashboard.clone(),
            cpus: CpusView {
                total: cpus.total,
                own: cpus.own,
                lent: cpus.lent,
                free: cpus.total.saturating_sub(cpus.own + cpus.lent),
            },
            neighbours: self.engine.neighbours().into_iter().map(|card| card.name).collect(),
            workers: machines.into_iter().skip(1).map(|machine| machine.name).collect(),
            paused: self.engine.inner.is_paused(),
            isolation: self.host.isolation(),
            contacts: self.connections.contact_views(self.profile.contacts()),
            bytes_sent: counters.bytes_sent,
            bytes_received: counters.bytes_received,
            warnings: self.warnings(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.journal.fault());
        warnings.extend(self.grid.iter().flat_map(|grid| grid.network.warnings()));
        warnings.extend(self.grid.iter().flat_map(|grid| grid.members.warnings(self.connections)));
        warnings.extend(self.warnings_of_terms());
        warnings.extend(self.room.lack());
        if self.drain.has_begun() {
            warnings.push("draining: the node stops when its running tasks end".into());
        }
        warnings.extend(self.host.shortage_of_descriptors(self.profile));
        if self.grid.is_none() {
            let advice = "`potluck init` or `potluck join` makes one";
            warnings.push(format!("there is no grid secret, so this node works alone; {advice}"));
        }
        warnings.extend(self.engine.barter().map(Barter::ledger_notices).unwrap_or_default());
        warnings.extend(self.host.lending_warnings(self.profile));
        match self.engine.worker_standing() {
            Some(WorkerStanding::Joining) => warnings.push("this worker has not joined its site yet".into()),
            Some(WorkerStanding::Refused) => warnings.push(refusal(self.profile.card.id)),
            _ => {}
        }
        warnings
    }

    pub fn warnings_of_terms(&self) -> Vec<String> {
        self.lender.warnings(self.profile, self.grid.map(|grid| &grid.members))
    }

    /// The node's own troubles, as far as they hold up its jobs.
    pub fn troubles_of_every_job(&self) -> Vec<String> {
        let mut troubles = Vec::from_iter(self.journal.fault());
        troubles.extend(self.room.lack());
        troubles.extend(self.grid.and_then(|grid| grid.members.own_expulsion()));
        let failures = self.connections.failures_of_all(self.profile.contacts());
        if !failures.is_empty() && self.engine.neighbours().is_empty() {
            troubles.extend(failures);
        }
        troubles
    }

    fn storage_bounds(&self) -> StorageBounds {
        let config = &self.profile.config;
        let cache_bytes =
            if self.room.is_full() { 0 } else { settings::cache_size(config, self.host.disk()) };
        StorageBounds { cache_bytes, keep_jobs: config.storage.keep_jobs }
    }

    fn peers(&self) -> Vec<PeerView> {
        let accounts: BTreeMap<NodeId, &Account> = self
            .engine
            .barter()
            .into_iter()
            .flat_map(Barter::accounts)
            .map(|account| (account.card.id, account))
            .collect();
        let known = self.engine.inner.as_peer().map(|peer| peer.discovery().known()).unwrap_or_default();
        let known: BTreeMap<NodeId, _> = known.iter().map(|peer| (peer.card.id, peer)).collect();
        let cards =
            accounts.values().map(|account| &account.card).chain(known.values().map(|peer| &peer.card));
        let cards: BTreeMap<NodeId, &Card> =
            cards.chain(self.connections.cards()).map(|card| (card.id, card)).collect();
        let view = |(id, card): (NodeId, &Card)| {
            let conduct = accounts.get(&id).map(|account| account.conduct).unwrap_or_default();
            PeerView {
                name: card.name.clone(),
                id,
                connected: self.connections.is_connected(id),
                relayed: self.grid.is_some_and(|grid| grid.network.is_relayed(id)),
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

    fn ledger(&self) -> Vec<LedgerView> {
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
        let accounts = self.engine.barter().into_iter().flat_map(Barter::accounts);
        let traded = accounts.filter(|account| {
            (account.earned, account.paid) != Default::default() || account.conduct.completed > 0
        });
        let mut ledger: Vec<LedgerView> = traded.map(view).collect();
        ledger.sort_by(|a, b| a.name.cmp(&b.name));
        ledger
    }

    fn reservations(&self) -> Vec<ReservationView> {
        let Some(barter) = self.engine.barter() else { return Vec::new() };
        let views = barter.holdings().into_iter().map(|holding| {
            let own = Some(&self.profile.card).filter(|card| card.id == holding.buyer);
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
                expires: self.engine.clock.timestamp(holding.expires),
            }
        });
        views.collect()
    }

    /// This node's attempts that run at other sites.
    fn borrowings(&self) -> impl Iterator<Item = RunningAttempt> {
        self.engine.running_attempts().filter(|attempt| attempt.seller != self.profile.card.id)
    }

    pub fn borrowed_cpus(&self) -> u32 {
        self.borrowings().map(|attempt| attempt.cpus).sum()
    }

    fn work(&self) -> Vec<WorkView> {
        let Some(barter) = self.engine.barter() else { return Vec::new() };
        let mut cpus = BTreeMap::<NodeId, (u32, u32)>::new();
        for holding in barter.holdings().iter().filter(|holding| holding.buyer != self.profile.card.id) {
            cpus.entry(holding.buyer).or_default().0 += holding.reserved.cpus;
        }
        for attempt in self.borrowings() {
            cpus.entry(attempt.seller).or_default().1 += attempt.cpus;
        }
        let name = |id| barter.card(id).map(|card| card.name.clone()).unwrap_or_default();
        let busy = cpus.into_iter().filter(|(_, cpus)| *cpus != (0, 0));
        busy.map(|(id, (lent, borrowed))| WorkView { name: name(id), id, lent, borrowed }).collect()
    }
}
