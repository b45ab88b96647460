//! Files' way between machines. A fetch, or a read of a shared project, takes time, and succeeds only if the nodes
//! on its way can be reached and their engines allow it.

use std::collections::BTreeSet;
use std::time::Duration;

use potluck_engine::Engine;
use potluck_engine::barter::FetchPurpose;
use potluck_proto::message::site::Launch;
use potluck_proto::message::view::ViewTerms;
use potluck_proto::{
    AttemptId, Blob, Ending, Hash, Input, InputKind, JobId, NodeId, RelativePath, Task, TaskDetails, Time,
    codec, limits,
};

use super::machine::Machine;
use super::network::Endpoints;
use super::node::Node;
use super::program::Program;

/// How soon a fetch or a read that got no answer is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// What a job's tasks read. Those that read anything also print too much for a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileUse {
    #[default]
    None,
    /// One input that all share.
    Input,
    /// A shared project, which each reads as it ends.
    View,
}

fn blob(content: &[u8]) -> Blob {
    Blob { hash: Hash::of(content), size: limits::INLINE_BYTES as u64 + 1 }
}

impl FileUse {
    pub(super) fn input(self, job: JobId) -> Option<Blob> {
        (self == Self::Input).then(|| blob(&codec::encode(&job)))
    }

    pub(super) fn output(self, attempt: AttemptId) -> Option<Blob> {
        (self != Self::None).then(|| blob(&codec::encode(&attempt)))
    }

    pub(super) fn equip(self, job: JobId, task: Task) -> Task {
        let path = RelativePath::tidy(b"input").expect("it is a plain name");
        let inputs =
            self.input(job).map(|blob| Input { path, kind: InputKind::File { blob, executable: false } });
        let view = || TaskDetails { view: Some(ViewTerms::default().into()), ..TaskDetails::default() };
        Task { inputs: inputs.into_iter().collect(), details: (self == Self::View).then(view), ..task }
    }
}

pub(super) struct Fetch {
    pub purpose: FetchPurpose,
    pub from: NodeId,
    pub attempt: AttemptId,
    pub blobs: Vec<Blob>,
    pub began: Time,
}

pub(super) enum Read {
    Answered,
    Waiting,
    GivenUp(Ending),
}

/// Every machine's file store. They outlast crashes.
#[derive(Default)]
pub(super) struct Stores(BTreeSet<(Node, Blob)>);

/// The grid, as one that asks for files finds it.
pub(super) struct Peers<'a> {
    pub machines: &'a [Machine],
    pub endpoints: &'a Endpoints,
}

impl Stores {
    pub fn add(&mut self, node: Node, blobs: impl IntoIterator<Item = Blob>) {
        self.0.extend(blobs.into_iter().map(|blob| (node, blob)));
    }

    pub fn has(&self, node: Node, blob: Blob) -> bool {
        self.0.contains(&(node, blob))
    }

    /// Nothing while it still waits for an answer.
    pub fn try_fetch(
        &mut self,
        node: Node,
        fetch: &Fetch,
        peers: &Peers,
        now: Time,
    ) -> Option<Result<(), String>> {
        let lacking = Vec::from_iter(fetch.blobs.iter().copied().filter(|blob| !self.has(node, *blob)));
        if lacking.is_empty() {
            return Some(Ok(()));
        }
        let Some((source, engine)) = peers.answering(node, fetch.from) else {
            return (now - fetch.began >= Duration::from_secs(limits::STALL_SECONDS))
                .then(|| Err("nothing moved".into()));
        };
        let allowed = engine.blobs_for(peers.endpoints[node].card.id, fetch.attempt);
        if !lacking.iter().all(|blob| allowed.contains(blob) && self.has(source, *blob)) {
            return Some(Err("the peer refused a file".into()));
        }
        self.add(node, lacking);
        Some(Ok(()))
    }
}

impl Peers<'_> {
    fn answering(&self, asker: Node, id: NodeId) -> Option<(Node, &Engine)> {
        let node = self.endpoints.find(id).filter(|node| self.endpoints.can_reach(asker, *node))?;
        match &self.machines[node.0] {
            Machine { program: Some(Program::Engine(engine)), frozen: None, .. } => Some((node, engine)),
            _ => None,
        }
    }

    /// A process in a shared project ends only once this is answered, or given up. Others make no read.
    pub fn last_read(&self, reader: Node, launch: &Launch, waited: Duration) -> Option<Read> {
        launch.task.view()?;
        Some(if self.answer_read(reader, launch) {
            Read::Answered
        } else if waited < limits::VIEW_PATIENCE {
            Read::Waiting
        } else {
            Read::GivenUp(Ending::HostFault("no answer".into()))
        })
    }

    /// Whether a task's read of its project is answered now. A worker asks through its site's peer.
    fn answer_read(&self, mut reader: Node, launch: &Launch) -> bool {
        let id = |node: Node| self.endpoints[node].card.id;
        for asked in self.machines[reader.0].spec.site.map(id).into_iter().chain([launch.buyer]) {
            if asked != id(reader) {
                let allows = |engine: &Engine| {
                    engine.as_peer().is_some_and(|peer| {
                        peer.barter().may_read_view(id(reader), launch.buyer, launch.attempt)
                    })
                };
                let Some((next, _)) = self.answering(reader, asked).filter(|(_, engine)| allows(engine))
                else {
                    return false;
                };
                reader = next;
            }
        }
        true
    }
}
