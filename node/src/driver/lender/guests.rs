//! The guests that run on this machine now, and their way into the record.

use std::collections::BTreeMap;

use jiff::Timestamp;
use potluck_control::lending::{GuestState, GuestView};
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{Ending, NodeId, Outcome, RunId, limits};
use potluck_store::Journal;

use crate::driver::host::Host;

pub struct Guests {
    running: BTreeMap<RunId, Guest>,
    /// On a worker, the members that its site's peer has said these runs are for.
    announced: BTreeMap<RunId, (NodeId, String)>,
    last_id: u64,
    journal: Journal,
}

struct Guest {
    view: GuestView,
    is_recorded: bool,
    is_evicted: bool,
}

impl Guests {
    pub fn new(last_id: u64, journal: Journal) -> Self {
        Self { running: BTreeMap::new(), announced: BTreeMap::new(), last_id, journal }
    }

    pub fn announce(&mut self, run: RunId, member: NodeId, name: &str) {
        if self.announced.len() >= limits::ANNOUNCED_GUESTS {
            self.announced.clear();
        }
        let name = if potluck_config::check_name(name).is_ok() { name.into() } else { member.to_string() };
        self.announced.insert(run, (member, name));
    }

    pub fn note_start(&mut self, run: RunId, launch: &Launch, member: (NodeId, String)) {
        let (buyer_id, buyer) = self.announced.remove(&run).unwrap_or(member);
        self.last_id += 1;
        let mut command = launch.task.command.as_line().to_string();
        if command.len() > limits::RECORDED_COMMAND_BYTES {
            command.replace_range(command.floor_char_boundary(limits::RECORDED_COMMAND_BYTES).., "...");
        }
        let (id, state, cpus, started) =
            (self.last_id, GuestState::Running, launch.needs.cpus, Timestamp::now());
        let view =
            GuestView { id, buyer, buyer_id, command, state, cpus, started, ended: None, cpu_seconds: 0.0 };
        self.running.insert(run, Guest { view, is_recorded: false, is_evicted: false });
    }

    pub fn note_wish(&mut self, run: RunId, wish: Wish) {
        if let Some(guest) = self.running.get_mut(&run) {
            guest.view.state = match wish {
                Wish::Run => GuestState::Running,
                Wish::Suspend => GuestState::Suspended,
                Wish::Stop => GuestState::Stopping,
            };
        }
    }

    pub fn note_end(&mut self, run: RunId, outcome: &Outcome) {
        let Some(Guest { view, is_evicted, .. }) = self.running.remove(&run) else { return };
        let was_stopped = outcome.ending == Ending::Stopped || outcome.ending.has_made_room_for_owner();
        let state = match outcome.succeeded() {
            true => GuestState::Succeeded,
            false if was_stopped && is_evicted => GuestState::Evicted,
            false if was_stopped => GuestState::Stopped,
            false => GuestState::Failed,
        };
        let cpu_seconds = outcome.usage.cpu.as_secs_f64();
        self.journal.record_guest(GuestView { state, ended: Some(Timestamp::now()), cpu_seconds, ..view });
    }

    /// A short guest is written once, at its end. A long one must be there even if the node dies.
    pub fn record_lasting_ones(&mut self) {
        for guest in self.running.values_mut().filter(|guest| !guest.is_recorded) {
            guest.is_recorded = true;
            self.journal.record_guest(guest.view.clone());
        }
    }

    /// As the node stops.
    pub fn record_all_as_stopped(&self, host: &Host) {
        for (_, view) in self.views(host) {
            self.journal.record_guest(GuestView {
                state: GuestState::Stopped,
                ended: Some(Timestamp::now()),
                ..view
            });
        }
    }

    pub fn views(&self, host: &Host) -> Vec<(RunId, GuestView)> {
        let view = |(run, guest): (&RunId, &Guest)| {
            (*run, GuestView { cpu_seconds: host.cpu_of(*run).as_secs_f64(), ..guest.view.clone() })
        };
        self.running.iter().map(view).collect()
    }

    /// Notes why they are about to end, and returns them.
    pub fn mark_evicted(
        &mut self,
        host: &Host,
        is_meant: impl Fn(&GuestView) -> bool,
    ) -> Vec<(RunId, GuestView)> {
        self.running
            .values_mut()
            .filter(|guest| is_meant(&guest.view))
            .for_each(|guest| guest.is_evicted = true);
        self.views(host).into_iter().filter(|(_, view)| is_meant(view)).collect()
    }
}
