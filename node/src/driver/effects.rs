//! Turns the network's events into inputs, and the engine's outputs into deeds.

use std::time::Duration;

use potluck_engine::barter::{self, Errand, WorkerStanding};
use potluck_engine::{FindId, Input, Output};
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::{SiteMessage, TradeMessage};
use potluck_proto::{Amounts, AttemptId, Blob, Ending, GPUS, Message, NodeId, Outcome, RunId, printable};
use potluck_resources::launcher;

use super::ranks::Greeting;
use super::{Driver, Remote};
use crate::ranks;
use potluck_network::{Event, Network, Stream};

impl Driver {
    pub(super) fn take_event(&mut self, event: Event) {
        match event {
            Event::Message { from, message: Message::Tail(message) } => self.take_tail(from, message),
            Event::Message { from, message } => {
                let before = self.worker_standing();
                self.handle(Input::Message { from, message });
                match self.worker_standing().filter(|standing| Some(*standing) != before) {
                    Some(WorkerStanding::Joined) => tracing::info!("joined the site"),
                    Some(WorkerStanding::Refused) => tracing::error!("{}", self.refusal()),
                    _ => {}
                }
            }
            Event::Reached { address, peer } => {
                if self.contacts.insert(address.clone(), Ok(peer)) != Some(Ok(peer)) {
                    tracing::info!(%peer, "reached {}", printable(&address));
                }
                self.handle(Input::Reached { address, peer });
            }
            Event::Unreached { address, cause } => {
                if self.contacts.insert(address.clone(), Err(cause.clone())) != Some(Err(cause.clone())) {
                    tracing::warn!("cannot reach {}: {cause}; trying again", printable(&address));
                }
                self.handle(Input::Unreached { address });
            }
            Event::Connected(card) => {
                self.connected.insert(card.id, card.clone());
                self.note_address();
                self.handle(Input::Connected(card));
            }
            Event::Lost(peer) => {
                self.connected.remove(&peer);
                self.handle(Input::Lost(peer));
            }
            Event::Addresses(addresses) => {
                self.parts.card.addresses = addresses;
                self.note_address();
                self.handle(Input::Introduce(self.parts.card.clone()));
            }
            Event::Service(event) => self.handle(Input::Service(event)),
            Event::Parcel(files) => {
                if let Some(grid) = &self.parts.grid {
                    grid.transfers.take_parcel(files);
                }
            }
            Event::Files { from, stream } => self.serve_files(from, stream),
            Event::Rank { from, stream } => self.take_rank_stream(from, stream),
        }
    }

    pub(super) fn carry_out(&mut self) {
        while let Some(output) = self.parts.engine.poll_output() {
            match output {
                Output::Send { to, message } => self.send(to, message),
                Output::Reach(address) => self.on_network(|network| network.reach(address)),
                Output::Learn(card) => self.on_network(|network| network.learn(card)),
                Output::Found { id, offer } => self.finds.add(id, offer),
                Output::FindEnded { id, report } => self.finds.end(id, report),
                Output::Probed { seller, answer } => {
                    self.finds.add_verdicts(FindId(answer.id), (seller, answer.verdicts))
                }
                Output::Remember(peers) => self.parts.journal.remember(peers),
                Output::Service(request) => self.on_network(|network| network.serve(request)),
                Output::Start { run, launch } => self.start(run, *launch),
                Output::Steer { run, wish: Wish::Run } => self.parts.pool.resume(run),
                Output::Steer { run, wish: Wish::Suspend } => self.parts.pool.suspend(run),
                Output::Steer { run, wish: Wish::Stop } => self.parts.pool.stop(run),
                Output::Fetch { errand, from, attempt, blobs } => self.fetch(errand, from, attempt, blobs),
                Output::Append { sequence, records } => {
                    self.parts.journal.append(sequence, records, self.parts.clock)
                }
            }
        }
    }

    pub(super) fn note_address(&mut self) {
        if let Some(address) = ranks::master_address(&self.parts.card, self.connected.values().next()) {
            self.handle(barter::Input::Address(address));
        }
    }

    pub(super) fn on_network(&self, act: impl FnOnce(&Network)) {
        if let Some(grid) = &self.parts.grid {
            act(&grid.network);
        }
    }

    fn send(&self, to: NodeId, message: Message) {
        let Some(grid) = &self.parts.grid else { return };
        match &message {
            Message::Trade(TradeMessage::Run { task, .. }) => grid.transfers.send_ahead(to, task),
            Message::Site(SiteMessage::Start { launch, .. }) => grid.transfers.send_ahead(to, &launch.task),
            _ => {}
        }
        grid.network.send(to, message);
    }

    fn start(&mut self, run: RunId, launch: Launch) {
        let env = self.environment(&launch);
        let Launch { buyer, attempt, task, needs, time, network, guest, at_home, .. } = launch;
        let home = (at_home && !guest).then(|| task.home.clone());
        // Rank 0 reserves nothing, but has the limits of a task with one CPU.
        let needs = Amounts { cpus: needs.cpus.max(1), ..needs };
        let greeting = Greeting { buyer, attempt, has_network: network || !guest };
        let channel = task.seat.as_ref().map(|_| self.connect_rank(run, greeting));
        let launch = launcher::Launch { task, home, env, needs, time, guest, network };
        match channel {
            None => self.parts.pool.start(run, launch),
            Some(Ok(channel)) => self.parts.pool.start_rank(run, launch, channel.into()),
            Some(Err(error)) => self
                .take_exit(run, Outcome::bare(Ending::HostFault(format!("cannot make a socket: {error}")))),
        }
    }

    fn environment(&self, Launch { attempt, task, needs, units, .. }: &Launch) -> Vec<(String, String)> {
        let mut env = vec![
            ("POTLUCK_JOB".into(), attempt.job.to_string()),
            ("POTLUCK_TASK".into(), attempt.task.to_string()),
            ("POTLUCK_ATTEMPT".into(), attempt.number.to_string()),
            ("POTLUCK_NODE".into(), self.parts.card.name.clone()),
            ("POTLUCK_CPUS".into(), needs.cpus.max(1).to_string()),
        ];
        env.extend(task.seat.iter().flat_map(|seat| ranks::variables(task, seat)));
        let list = |units: &[u32]| units.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        for (name, units) in units {
            let name = name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            env.push((format!("POTLUCK_USES_{name}"), list(units)));
        }
        // Where GPUs are handed out, a task that asked for none sees none. Rank 0 could not ask.
        if needs.cpus > 0 && self.parts.config.resources.counted.contains_key(GPUS) {
            let gpus = units.iter().find(|(name, _)| name == GPUS);
            env.push(("CUDA_VISIBLE_DEVICES".into(), gpus.map(|(_, units)| list(units)).unwrap_or_default()));
        }
        env
    }

    fn fetch(&self, errand: Errand, from: NodeId, attempt: AttemptId, blobs: Vec<Blob>) {
        let Some(grid) = &self.parts.grid else { return };
        let (transfers, remote) = (grid.transfers.clone(), self.parts.remote.clone());
        let report =
            move |result| remote.tell(move |driver| driver.handle(barter::Input::Fetched { errand, result }));
        if transfers.unpack(&blobs) {
            return report(Ok(()));
        }
        let driver = self.parts.remote.clone();
        tokio::spawn(async move {
            let fetching = async {
                loop {
                    match transfers.fetch(from, attempt, blobs.clone()).await {
                        Err(error) if driver.wait_for_room(errand, &error, &blobs).await => {}
                        result => break result.map_err(|error| error.to_string()),
                    }
                }
            };
            report(tokio::select! {
                result = fetching => result,
                () = driver.until_unwanted(errand) => Err("the task no longer needs them".into()),
            });
        });
    }

    fn serve_files(&self, reader: NodeId, stream: Stream) {
        let Some(grid) = &self.parts.grid else { return };
        let (transfers, remote) = (grid.transfers.clone(), self.parts.remote.clone());
        let allowed = move |attempt| async move {
            remote.pose(move |driver| driver.engine().blobs_for(reader, attempt)).await.unwrap_or_default()
        };
        tokio::spawn(async move { transfers.serve(reader, stream, allowed).await });
    }
}

impl Remote {
    /// Ends when the attempt that inputs are fetched for has been cancelled or handed back.
    async fn until_unwanted(&self, errand: Errand) {
        let Errand::Inputs { buyer, attempt } = errand else { return std::future::pending().await };
        let is_wanted = move |driver: &mut Driver| driver.barter().is_none_or(|it| it.hosts(buyer, attempt));
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.pose(is_wanted).await != Ok(true) {
                return;
            }
        }
    }
}
