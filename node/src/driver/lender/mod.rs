//! The owner's side of lending: who the guests are, ending them, and the terms for each member.

mod guests;
mod member_terms;

use anyhow::{Context, Result, ensure};
use guests::Guests;
use member_terms::HeldNames;
use potluck_control::lending::GuestView;
use potluck_engine::barter;
use potluck_proto::NodeId;
use potluck_store::{Fact, GuestTable, Journal, Store};

use super::acquaintances::Acquaintances;
use super::host::Host;
use super::members::{Candidates, Members};
use super::profile::Profile;
use super::requester::Reply;
use crate::members::id_of;

pub enum LenderRequest {
    Guests(Reply<Vec<GuestView>>),
    Evict(String, Reply<Result<Vec<GuestView>>>),
    /// Frees what launchers keep for their next guests.
    RetireLaunchers(Reply<()>),
    Names(Vec<NodeId>, Reply<Vec<String>>),
}

pub struct Lender {
    pub guests: Guests,
    held_names: HeldNames,
}

impl Lender {
    pub fn load(store: &Store, journal: &Journal) -> Result<Self> {
        Ok(Self {
            guests: Guests::new(GuestTable(store).last_id()?, journal.clone()),
            held_names: HeldNames::new(store.fact(Fact::HeldNames)?.unwrap_or_default(), journal.clone()),
        })
    }

    /// Returns what the engine must be told.
    pub fn take_request(
        &mut self,
        request: LenderRequest,
        host: &mut Host,
        known: &Acquaintances,
    ) -> Vec<barter::Input> {
        let mut inputs = Vec::new();
        match request {
            LenderRequest::Guests(reply) => reply.send(self.running(host)),
            LenderRequest::Evict(target, reply) => {
                reply.send(self.evict(&target, host, &known.all(), &mut inputs))
            }
            LenderRequest::RetireLaunchers(reply) => {
                host.retire_idle_guests_launchers();
                reply.send(());
            }
            LenderRequest::Names(nodes, reply) => {
                reply.send(nodes.into_iter().map(|id| known.name_of(id, id)).collect())
            }
        }
        inputs
    }

    fn running(&self, host: &Host) -> Vec<GuestView> {
        self.guests.views(host).into_iter().map(|it| it.1).collect()
    }

    /// Returns the guests that `target` means, and adds what ends them to `inputs`.
    fn evict(
        &mut self,
        target: &str,
        host: &Host,
        known: &Candidates,
        inputs: &mut Vec<barter::Input>,
    ) -> Result<Vec<GuestView>> {
        let running = self.running(host);
        let id = target.parse().ok().filter(|id| running.iter().any(|guest| guest.id == *id));
        let member = id.is_none().then(|| member_called(target, &running, known)).transpose()?;
        let meant =
            self.guests.mark_evicted(host, |guest| Some(guest.id) == id || Some(guest.buyer_id) == member);
        inputs.extend(member.map(barter::Input::EvictMember));
        // A member's probes have no contract, and so are ended one by one.
        inputs.extend(meant.iter().map(|(run, _)| barter::Input::EvictRun(*run)));
        Ok(meant.into_iter().map(|(_, guest)| guest).collect())
    }

    /// They get no time for a checkpoint.
    pub fn kill_unlisted(&mut self, host: &mut Host, members: &Members) {
        for (run, _) in self.guests.mark_evicted(host, |guest| !members.list().admits(guest.buyer_id)) {
            host.kill(run);
        }
    }

    /// Whether `[lend.members]` has a name that stands for nobody yet.
    pub fn has_names_to_hold(&self, profile: &Profile) -> bool {
        profile.site.is_none() && !self.held_names.is_settled(&profile.config.lend)
    }

    /// The terms on a machine of so many `cpus`, if they have changed.
    pub fn take_new_terms(&mut self, known: &Acquaintances, cpus: u32) -> Option<barter::LendingTerms> {
        let lend = &known.profile.config.lend;
        if self.has_names_to_hold(known.profile) {
            self.held_names.hold(lend, &known.all());
        }
        known.profile.site.is_none().then(|| self.held_names.take_new_terms(lend, cpus))?
    }

    /// What `[lend.members]` does not do as its owner may think.
    pub fn warnings(&self, profile: &Profile, members: Option<&Members>) -> Vec<String> {
        let named = &profile.config.lend.members;
        if profile.site.is_some() && !named.is_empty() {
            return vec!["[lend.members] does nothing on a worker; set it on the site's peer".into()];
        }
        let ids = named.keys().filter_map(|id| id.parse::<NodeId>().ok());
        let unlisted = ids.filter(|id| members.is_some_and(|members| !members.list().admits(*id)));
        let unlisted =
            unlisted.map(|id| format!("[lend.members] has the id {id}, which is no member of this grid"));
        unlisted.chain(self.held_names.warnings()).collect()
    }
}

fn member_called(target: &str, running: &[GuestView], known: &Candidates) -> Result<NodeId> {
    let of_guests = id_of(target, running.iter().map(|guest| (guest.buyer_id, guest.buyer.as_str())))?;
    let member = of_guests.map_or_else(|| id_of(target, known.names()), |id| Ok(Some(id)))?;
    ensure!(
        member.is_some() || target.parse::<u64>().is_err(),
        "guest {target} is not running; `potluck guests` lists those that are"
    );
    member.with_context(|| {
        format!("no guest or member is called {target:?}; `potluck guests` lists who runs here")
    })
}
