//! All that other threads may ask of the driver. A method that returns an answer blocks, unless it is `async`.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use potluck_control::Bookmark;
use potluck_control::lending::GuestView;
use potluck_control::members::{ListChange, ListChanged};
use potluck_control::views::{LedgerView, PeerView, ReservationView, SettingView, StatusView, TailView};
use potluck_dashboard::{LoadView, Totals, WorkView};
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, Card, Hash, JobId, NodeId, TaskNumber};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::files::FileRequest;
use super::jobs::{JobRequest, JobsHandle};
use super::lender::LenderRequest;
use super::members::{Candidates, MembersRequest};
use super::project_views::ProjectRequest;
use super::ranks::RankRequest;
use super::requester::{Envelope, Reply, Requester};
use super::searches::{SearchHandle, SearchRequest};
use super::tails::TailRequest;
use super::turns::Admission;
use super::views::{Question, StorageBounds};

pub enum Request {
    Question(Question),
    Jobs(JobRequest),
    Search(SearchRequest),
    Tail(TailRequest),
    Files(FileRequest),
    Project(ProjectRequest),
    Rank(RankRequest),
    Turn(Admission),
    Members(MembersRequest),
    Lender(LenderRequest),
    /// Another home has been admitted as a client, with this name and user.
    Client(NodeId, String, User),
    Tunnel(Card, Reply<std::io::Result<UnixStream>>),
    Supplied(JobId),
    SpentBlocks(Reply<Vec<Hash>>),
    /// The journal has committed the appends up to this one.
    Durable(u64),
    Pause(bool, Reply<()>),
    Reload(Reply<Result<Vec<String>>>),
    Drain(Option<Duration>, Reply<()>),
    DrainOrStop(Option<Duration>),
    Stop,
}

pub type Requests = UnboundedReceiver<Envelope<Request>>;

#[derive(Clone)]
pub struct DriverHandle {
    queue: UnboundedSender<Envelope<Request>>,
    requests: Requester<Request>,
    questions: Requester<Question>,
}

impl DriverHandle {
    pub fn new() -> (Self, Requests) {
        let (queue, inbox) = mpsc::unbounded_channel();
        let requests = Requester::new(queue.clone());
        (Self { queue, questions: requests.of_kind(Request::Question), requests }, inbox)
    }

    pub(super) fn requester<K: 'static>(&self, kind: fn(K) -> Request) -> Requester<K> {
        self.requests.of_kind(kind)
    }

    pub fn jobs(&self) -> JobsHandle {
        JobsHandle::new(self.requester(Request::Jobs))
    }

    pub fn searches(&self) -> SearchHandle {
        SearchHandle::new(self.requester(Request::Search))
    }

    /// Returns once the nodes that run the job's tasks have answered, or taken too long.
    pub fn tail(
        &self,
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    ) -> Result<Vec<TailView>> {
        self.requests.ask_blocking(|reply| Request::Tail(TailRequest { job, only, bookmarks, reply }))
    }

    /// Why tasks in shared projects can have no view on this machine, if so.
    pub fn lack_of_views(&self) -> Result<Option<String>> {
        Ok(self.requests.ask_blocking(|reply| Request::Project(ProjectRequest::Try(reply)))?.err())
    }

    /// A socket that leads to that node's control server.
    pub fn tunnel(&self, to: Card) -> Result<std::io::Result<UnixStream>> {
        self.requests.ask_blocking(|reply| Request::Tunnel(to, reply))
    }

    pub fn admits_client(&self, client: NodeId) -> Result<bool> {
        self.questions.ask_blocking(|reply| Question::AdmitsClient(client, reply))
    }

    pub fn report_client(&self, id: NodeId, name: String, user: User) {
        self.requests.tell(Request::Client(id, name, user));
    }

    /// Returns once the nodes that are known or `found` have said whom they deal with, or taken too long.
    pub fn take_census(&self, found: Vec<Card>, again: bool) -> Result<Candidates> {
        self.requests
            .ask_blocking(|reply| Request::Members(MembersRequest::Census { found, again, reply }))?
    }

    pub fn found_list(&self, members: BTreeMap<NodeId, String>) -> Result<()> {
        self.requests.ask_blocking(|reply| Request::Members(MembersRequest::Found(members, reply)))?
    }

    pub fn change_list(&self, change: ListChange) -> Result<ListChanged> {
        self.requests.ask_blocking(|reply| Request::Members(MembersRequest::Change(change, reply)))?
    }

    pub fn running_guests(&self) -> Result<Vec<GuestView>> {
        self.requests.ask_blocking(|reply| Request::Lender(LenderRequest::Guests(reply)))
    }

    pub fn evict(&self, target: String) -> Result<Vec<GuestView>> {
        self.requests.ask_blocking(|reply| Request::Lender(LenderRequest::Evict(target, reply)))?
    }

    pub fn retire_launchers(&self) -> Result<()> {
        self.requests.ask_blocking(|reply| Request::Lender(LenderRequest::RetireLaunchers(reply)))
    }

    pub fn names_of(&self, nodes: Vec<NodeId>) -> Result<Vec<String>> {
        self.requests.ask_blocking(|reply| Request::Lender(LenderRequest::Names(nodes, reply)))
    }

    pub fn report_supplied(&self, job: JobId) {
        self.requests.tell(Request::Supplied(job));
    }

    pub fn report_durable(&self, sequence: u64) {
        self.requests.tell(Request::Durable(sequence));
    }

    pub fn set_paused(&self, paused: bool) -> Result<()> {
        self.requests.ask_blocking(|reply| Request::Pause(paused, reply))
    }

    /// A bad file changes nothing. Returns a notice for each change that has to wait for a restart.
    pub fn reload(&self) -> Result<Vec<String>> {
        self.requests.ask_blocking(Request::Reload)?
    }

    /// Returns as the drain begins. After `patience`, the node stops whatever still runs.
    pub fn drain(&self, patience: Option<Duration>) -> Result<()> {
        self.requests.ask_blocking(|reply| Request::Drain(patience, reply))
    }

    /// Stops a node that is draining already.
    pub fn drain_or_stop(&self, patience: Option<Duration>) {
        self.requests.tell(Request::DrainOrStop(patience));
    }

    pub fn stop(&self) {
        self.requests.tell(Request::Stop);
    }

    pub fn is_stopped(&self) -> bool {
        self.queue.is_closed()
    }

    /// Succeeds if the driver answers at all.
    pub fn ping(&self) -> Result<()> {
        self.questions.ask_blocking(Question::Ping)
    }

    pub fn role(&self) -> Result<&'static str> {
        self.questions.ask_blocking(Question::Role)
    }

    pub fn status(&self) -> Result<StatusView> {
        self.questions.ask_blocking(Question::Status)
    }

    pub fn settings(&self) -> Result<Vec<SettingView>> {
        self.questions.ask_blocking(Question::Settings)
    }

    pub fn peers(&self) -> Result<Vec<PeerView>> {
        self.questions.ask_blocking(Question::Peers)
    }

    pub fn ledger(&self) -> Result<Vec<LedgerView>> {
        self.questions.ask_blocking(Question::Ledger)
    }

    pub fn reservations(&self) -> Result<Vec<ReservationView>> {
        self.questions.ask_blocking(Question::Reservations)
    }

    pub fn work(&self) -> Result<Vec<WorkView>> {
        self.questions.ask_blocking(Question::Work)
    }

    pub fn load(&self) -> Result<Vec<LoadView>> {
        self.questions.ask_blocking(Question::Load)
    }

    pub fn totals(&self) -> Result<Totals> {
        self.questions.ask_blocking(Question::Totals)
    }

    /// The blobs that attempts need now.
    pub fn blobs_in_use(&self) -> Result<Vec<Blob>> {
        self.questions.ask_blocking(Question::BlobsInUse)
    }

    pub fn storage_bounds(&self) -> Result<StorageBounds> {
        self.questions.ask_blocking(Question::StorageBounds)
    }

    /// Waits until this host is done with some blocks of `--pipe`.
    pub async fn spent_blocks(&self) -> Result<Vec<Hash>> {
        self.requests.ask(Request::SpentBlocks).await
    }

    pub async fn is_disk_full(&self) -> Result<bool> {
        self.questions.ask(Question::IsDiskFull).await
    }
}
