//! What a queue asks of its slots. Queues that ask for the same share one order.

use potluck_proto::message::trade::{Order, OrderId, OrderScope};
use potluck_proto::{Favours, Features, JobId, NodeId};

#[derive(Clone, PartialEq)]
pub struct OrderSpec {
    pub order: Order,
    pub max_price: Favours,
    /// What its tasks ask of their host's release.
    pub required: Features,
    /// A job that names the only other sellers that may run its tasks.
    pub hosts: Option<(JobId, Vec<NodeId>)>,
    /// The job whose budget or deadline limits what the order buys.
    pub paced_job: Option<JobId>,
    /// The job whose tasks must be spread, so that each seller may take only some of them.
    pub spread_job: Option<JobId>,
    /// Its slots are not filled as they are granted, but held until its job fills them.
    pub is_reservation: bool,
}

impl OrderSpec {
    pub fn id(&self) -> OrderId {
        let Self { max_price, paced_job, spread_job, ref required, .. } = *self;
        let sole_job = paced_job.or(self.hosts.as_ref().map(|(job, _)| *job));
        self.order.id(OrderScope { max_price, sole_job, spread_job, required })
    }

    /// Of a seller other than this node.
    pub fn admits(&self, seller: NodeId) -> bool {
        self.hosts.as_ref().is_none_or(|(_, hosts)| hosts.contains(&seller))
    }

    /// Whether any of its tasks can go to any seller, at no cost to the others.
    pub fn is_elastic(&self) -> bool {
        self.paced_job.or(self.spread_job).is_none()
    }
}
