//! A bartering peer, as a pure state machine. Its buyer turns jobs into orders and streams tasks to
//! the slots that it is granted; its seller deals the site's slots among buyers, its own first; the
//! ledger records what each side owes.

mod buyer;
mod context;
mod copy_fetch;
mod interface;
mod ledger;
mod lending;
mod outbox;
pub mod policy;
mod seller;
mod site;
pub mod timing;

use std::collections::{BTreeMap, BTreeSet};

use buyer::Buyer;
pub use buyer::{JobStatus, OpenTask, RunningAttempt};
use context::Context;
pub use interface::FetchPurpose as Errand;
pub use interface::{
    FetchPurpose, ForDiscovery, Input, JobPast, NewJob, Origin, Output, Record, TaskResult, Tries,
};
use ledger::Ledger;
pub use ledger::{Account, Conduct};
pub use lending::{LendingTerms, MemberTerms};
use outbox::Outbox;
use potluck_proto::checkpoint::CheckpointMessage;
use potluck_proto::message::{SiteMessage, TradeMessage};
use potluck_proto::settings::BarterSettings;
use potluck_proto::{
    AttemptId, Blob, Card, JobId, JobTerms, Key, Listing, Message, NodeId, Offer, RunId, Seat, TaskNumber,
    Time,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use seller::Seller;
pub use seller::{Holding, SiteCpus};
use site::WorkerPool;
pub use site::{Worker, WorkerStanding};

pub struct Barter {
    context: Context,
    buyer: Buyer,
    seller: Seller,
    workers: WorkerPool,
    /// Inputs have come in that no decision has been made on.
    undecided: bool,
    /// When to go on with decisions that were broken off.
    resumes: Option<Time>,
}

/// Time stands still while a node's own buyer and seller talk. After so many rounds they pause, so that the node goes
/// on serving.
const ROUNDS_AT_ONCE: usize = 256;
const PAUSE_AFTER_ROUNDS: std::time::Duration = std::time::Duration::from_millis(50);

impl Barter {
    /// `seed` must differ each time that a node starts.
    pub fn new(now: Time, key: Key, settings: BarterSettings, origin: Origin, seed: u64) -> Self {
        let (me, mut rng) = (key.id(), ChaCha8Rng::seed_from_u64(seed));
        let seller = Seller::new(rng.next_u64(), origin.paused);
        let ledger = Ledger::new(now, origin.book, origin.accounts);
        let mut context = Context {
            now,
            me,
            key,
            settings,
            ledger,
            out: Outbox::new(me),
            rng,
            site_features: BTreeMap::new(),
            lending: Default::default(),
        };
        let buyer = Buyer::new(&mut context, origin.networked, origin.transient);
        Self { context, buyer, seller, workers: WorkerPool::default(), undecided: true, resumes: None }
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        self.context.now = now;
        self.undecided = true;
        let Self { context, buyer, seller, workers, .. } = self;
        match input {
            Input::Tick => {}
            Input::Message { from, .. } if from == context.me => {}
            Input::Message { from, message } => self.take_message(from, message),
            Input::Met(card) => context.ledger.meet(card),
            Input::Connected(peer) => context.ledger.compare_with(now, peer, &mut context.out),
            Input::Lost(peer) => {
                buyer.lose_connection(context, peer);
                workers.lose_connection(peer);
                context.lending.lose_connection(peer);
            }
            Input::Machine(listing) => seller.describe(context, context.me, *listing, false),
            Input::Offer { search, offer } => buyer.take_offer(context, search, offer),
            Input::Submit(job) => buyer.submit(context, *job),
            Input::Open(job) => buyer.open(context, *job),
            Input::Ready { job, tasks } => buyer.take_ready(context, job, tasks),
            Input::Reuse { job, task, outcome } => buyer.reuse(context, job, task, *outcome),
            Input::End { job, state, reason } => buyer.end_job(context, job, state, reason),
            Input::Mark { job, mark } => buyer.mark(job, mark),
            Input::Cancel(job) => buyer.cancel(context, job),
            Input::Probe { seller, request } => {
                context.out.send(seller, TradeMessage::Probe(Box::new(request)))
            }
            Input::Address(address) => buyer.set_address(address),
            Input::Abort { attempt, code } => buyer.take_abort(context, attempt, code),
            Input::Unread { job, rank } => buyer.take_unread(context, job, rank),
            Input::Mpi { attempt, has_network } => buyer.take_mpi(context, attempt, has_network),
            Input::Retry { job, tasks } => buyer.retry(context, job, tasks),
            Input::Drain { at_once } => seller.drain(context, at_once),
            Input::DiskFull(is_full) => context.out.disk_is_full = is_full,
            Input::Pause(paused) => {
                context.out.record(Record::Paused(paused));
                seller.set_paused(context, paused);
            }
            Input::Reconfigure(settings) => {
                context.settings = settings;
                for worker in workers.dismiss_barred(context) {
                    seller.remove_machine(context, worker);
                }
                seller.reconfigure(context);
                buyer.reconsider();
            }
            Input::Exited { run, outcome } => seller.take_exit(context, run, *outcome),
            Input::NextStarted { after } => seller.take_next_start(context, after),
            Input::NextDeclined { after } => seller.take_next_refusal(context, after),
            Input::Fetched { errand, result } => match errand {
                FetchPurpose::Inputs { buyer, attempt } => {
                    seller.take_inputs(context, buyer, attempt, result)
                }
                FetchPurpose::Results(attempt) => buyer.take_files(context, attempt, result),
                FetchPurpose::WorkerResults(run) => {
                    if let Some(outcome) = workers.take_files(context, run, result) {
                        seller.take_exit(context, run, outcome);
                    }
                }
                FetchPurpose::Checkpoint(attempt) => buyer.take_copy(context, attempt, result),
                FetchPurpose::WorkerCheckpoint(run) => {
                    if let Some(blob) = workers.take_copy(run, result) {
                        seller.take_saved(context, run, blob);
                    }
                }
                FetchPurpose::WorkerInputs(_) => {}
            },
            Input::Supplied(job) => buyer.take_supplies(context, job),
            Input::Saved { run, blob } => seller.take_saved(context, run, blob),
            Input::Lend(terms) => seller.set_lending_terms(context, terms),
            Input::Passing { key, member } => context.lending.note_passing(key, member),
            Input::Client { user, member } => context.lending.note_client(user, member),
            Input::EvictRun(run) => seller.evict_run(context, run),
            Input::EvictMember(member) => seller.evict_member(context, member),
            Input::CutOff(node) => {
                seller.drop_buyer(context, node);
                buyer.drop_seller(context, node);
                if workers.dismiss(node) {
                    seller.remove_machine(context, node);
                }
            }
            Input::Durable(sequence) => context.out.durable(sequence),
        }
    }

    fn take_message(&mut self, from: NodeId, message: Message) {
        match message {
            Message::Trade(message) => self.take_trade(from, message),
            Message::SignedRequest(request) => {
                self.seller.take_signed_request(&mut self.context, from, &request)
            }
            Message::Gathering { order, held } => self.seller.take_gathering(from, order, held),
            Message::Site(message) => self.take_site(from, message),
            Message::Checkpoint(CheckpointMessage::OfAttempt { attempt, copy }) => {
                self.buyer.take_offered_copy(&mut self.context, from, attempt, copy)
            }
            Message::Checkpoint(CheckpointMessage::OfRun { run, copy }) => {
                self.workers.take_offered_copy(&mut self.context, from, run, copy)
            }
            Message::Discovery(_) | Message::Tail(_) | Message::Members(_) => {}
        }
    }

    fn take_site(&mut self, from: NodeId, message: SiteMessage) {
        let Self { context, seller, workers, .. } = self;
        match message {
            SiteMessage::Heartbeat { listing, paused, runs } => {
                if !workers.admit(context, from, &listing) {
                    return;
                }
                let site = seller.machines().name_of(context.me);
                seller.describe(context, from, Listing { site, ..*listing }, paused);
                for run in workers.take_lost_runs(from, &runs) {
                    seller.lose_run(context, run);
                }
                workers.send_roster(context, from);
            }
            SiteMessage::Exited { run, outcome } => {
                if let Some(outcome) = workers.take_exit(context, from, run, outcome) {
                    seller.take_exit(context, run, outcome);
                }
            }
            _ => {}
        }
    }

    fn take_trade(&mut self, from: NodeId, message: TradeMessage) {
        let Self { context, buyer, seller, .. } = self;
        match message {
            TradeMessage::Poll { round } => seller.take_poll(context, from, round),
            TradeMessage::Request(request) => seller.take_request(context, from, *request),
            TradeMessage::Run { ticket, time, task } => seller.take_run(context, from, ticket, time, task),
            TradeMessage::Retract(attempt) => seller.give_back(context, from, attempt, false),
            TradeMessage::Cancel(attempt) => seller.give_back(context, from, attempt, true),
            TradeMessage::Settled(attempts) => seller.take_settled(from, attempts),
            TradeMessage::Receipt(receipt) => {
                context.ledger.take_receipt(context.now, context.me, from, *receipt, &mut context.out)
            }
            TradeMessage::Banked { book, totals } => {
                context.ledger.take_confirmation(&context.key, from, (book, totals), &mut context.out)
            }
            TradeMessage::Probe(request) => seller.take_probe(context, from, *request),
            TradeMessage::Probed(answer) => context.out.push(Output::Probed { seller: from, answer }),
            TradeMessage::Grant(grant) => buyer.take_grant(context, from, grant),
            TradeMessage::Moved { attempt, stand } => buyer.take_move(context, from, attempt, stand),
            TradeMessage::Ended(report) => buyer.take_report(context, from, *report),
            TradeMessage::Returned { attempt, why } => buyer.take_return(context, from, attempt, why),
            TradeMessage::Holding { round, attempts } => buyer.take_holding(context, from, round, attempts),
        }
    }

    /// Decisions are made here, not in [`Self::handle`], so inputs that arrive together are one batch.
    pub fn poll_output(&mut self) -> Option<Output> {
        if std::mem::take(&mut self.undecided) {
            self.decide();
        }
        self.context.out.pop()
    }

    fn decide(&mut self) {
        self.context.out.send_overdue(self.context.now);
        for worker in self.workers.check_heartbeats(&self.context) {
            self.seller.remove_machine(&mut self.context, worker);
        }
        self.resumes = Some(self.context.now + PAUSE_AFTER_ROUNDS);
        for _ in 0..ROUNDS_AT_ONCE {
            self.seller.decide(&mut self.context);
            if self.talk_to_self() {
                continue;
            }
            self.buyer.decide(&mut self.context, self.workers.has_workers());
            if !self.talk_to_self() && !self.buyer.is_undecided() {
                self.resumes = None;
                break;
            }
        }
        let Self { context, seller, workers, .. } = self;
        workers.carry_out(context, seller.take_instructions());
        context.ledger.end_turn(context.now, &context.key, &mut context.out);
        context.out.end_turn();
        if self.talk_to_self() {
            self.decide();
        }
    }

    fn talk_to_self(&mut self) -> bool {
        let messages = self.context.out.take_to_self();
        let any = !messages.is_empty();
        messages.into_iter().for_each(|message| self.take_message(self.context.me, message));
        any
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let Self { context, buyer, seller, workers, .. } = self;
        Time::earliest([
            self.resumes,
            buyer.next_deadline(),
            seller.next_deadline(),
            workers.next_deadline(),
            context.ledger.next_deadline(),
            context.out.next_deadline(),
        ])
    }

    /// The blobs that `peer` may fetch for this attempt: its inputs, or its results.
    pub fn blobs_for(&self, peer: NodeId, attempt: AttemptId) -> Vec<Blob> {
        let mut blobs = self.buyer.input_blobs(peer, attempt);
        blobs.extend(self.seller.attempts().result_blobs(peer, attempt));
        blobs.extend(self.workers.input_blobs(peer, attempt));
        blobs
    }

    /// Whether `peer` may read the view of this attempt's job here. Unless this node is the `buyer`, that is one
    /// of its workers, for which it asks the buyer.
    pub fn may_read_view(&self, peer: NodeId, buyer: NodeId, attempt: AttemptId) -> bool {
        buyer == self.context.me && self.buyer.is_running_at(peer, attempt)
            || self.workers.runs_for(peer, buyer, attempt)
    }

    /// The blobs that attempts need, and that no record names yet.
    pub fn blobs_in_use(&self) -> Vec<Blob> {
        let mut blobs = Vec::new();
        self.buyer.blobs_in_use(&mut blobs);
        self.seller.attempts().blobs_in_use(&mut blobs);
        self.workers.blobs_in_use(&mut blobs);
        blobs
    }

    /// The place of a rank that this node has sent out, while its run lasts.
    pub fn seat(&self, attempt: AttemptId) -> Option<&Seat> {
        self.buyer.seat(attempt)
    }

    /// The same for a turn, while it may yet count.
    pub fn turn(&self, attempt: AttemptId) -> Option<&potluck_proto::calls::Turn> {
        self.buyer.turn(attempt)
    }

    /// Whether the job is still in the run that a [`Seat`] names.
    pub fn is_under_way(&self, job: JobId, run: u64) -> bool {
        self.buyer.is_under_way(job, run)
    }

    /// Whether the attempt waits, runs or keeps its result at this site.
    pub fn hosts(&self, buyer: NodeId, attempt: AttemptId) -> bool {
        self.seller.attempts().hosts(buyer, attempt)
    }

    /// The other nodes that have work here, that have work of this node's, or that are its workers.
    pub fn partners(&self) -> BTreeSet<NodeId> {
        let machines = self.seller.machines().iter().map(|(id, _)| id);
        let all = self.seller.attempts().buyers().chain(self.buyer.sellers()).chain(machines);
        all.filter(|id| *id != self.context.me).collect()
    }

    /// The member whose task or probe the run is, unless that is this node's owner or one of its users.
    pub fn guest_of(&self, run: RunId) -> Option<NodeId> {
        self.seller.member_of(&self.context, run).filter(|member| *member != self.context.me)
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.context.ledger.accounts()
    }

    /// A sentence for each peer whose ledger has been found to differ from this one since the start.
    pub fn ledger_notices(&self) -> Vec<String> {
        self.context.ledger.notices()
    }

    pub fn card(&self, peer: NodeId) -> Option<&Card> {
        self.context.ledger.card(peer)
    }

    pub fn cpus(&self) -> SiteCpus {
        self.seller.machines().cpus()
    }

    pub fn holdings(&self) -> Vec<Holding> {
        self.seller.holdings()
    }

    pub fn listings(&self) -> Vec<Listing> {
        self.seller.machines().listings(self.context.me)
    }

    pub fn is_paused(&self) -> bool {
        self.seller.machines().is_paused()
    }

    /// Whether the site could stop now and waste no work.
    pub fn is_drained(&self) -> bool {
        self.seller.attempts().is_drained(self.context.now)
    }

    /// Whether a checkpoint would be lost if the site stopped now.
    pub fn has_checkpoints_to_save(&self) -> bool {
        self.seller.attempts().has_checkpoints_to_save(self.context.now)
    }

    /// Nothing once the job has ended.
    pub fn job(&self, job: JobId) -> Option<JobStatus> {
        self.buyer.status(&self.context, job)
    }

    pub fn terms(&self, job: JobId) -> Option<&JobTerms> {
        self.buyer.terms(job)
    }

    /// The job's unfinished tasks that have had an attempt.
    pub fn open_tasks(&self, job: JobId, numbers: std::ops::Range<TaskNumber>) -> Vec<OpenTask> {
        self.buyer.open_tasks(job, numbers)
    }

    /// This node's attempts that run now, here or elsewhere, in the order of their jobs and tasks.
    pub fn running_attempts(&self) -> impl Iterator<Item = RunningAttempt> {
        self.buyer.running_attempts()
    }

    /// The machine of this site that runs the buyer's attempt, and the run's id there.
    pub fn run_of(&self, buyer: NodeId, attempt: AttemptId) -> Option<(NodeId, RunId)> {
        self.seller.attempts().run_of(buyer, attempt)
    }

    /// Why the job's tasks do not run at the offer's site. Empty if they can.
    pub fn obstacles(&self, job: JobId, offer: &Offer) -> Vec<String> {
        let mut obstacles = self.buyer.obstacles(&self.context, job, offer);
        let probe = self
            .terms(job)
            .and_then(|terms| terms.probe.as_ref())
            .filter(|_| offer.seller.id == self.context.me);
        let failure = probe.and_then(|command| self.seller.probes().own_failure(command));
        obstacles.extend(failure.map(|cause| format!("it fails the probe: {cause}")));
        obstacles
    }

    /// Warnings about names in the job's requirement that none of these sites knows.
    pub fn unknown_names(&self, job: JobId, offers: &[Offer]) -> Vec<String> {
        self.buyer.unknown_names(job, offers)
    }
}
