//! What a queue asks of its slots. Queues that ask for the same share one order.

use potluck_proto::message::trade::{Order, OrderId, OrderScope};
use potluck_proto::{Favours, Features, JobId, NodeId, codec};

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
    /// Its slots are not filled as they are granted, but held until its job fills them. The number is that of the job's
    /// turn, so that each has an id of its own, and with that a new lot at the sellers.
    pub reservation: Option<u32>,
}

impl OrderSpec {
    pub fn id(&self) -> OrderId {
        let Self { max_price, paced_job, spread_job, ref required, .. } = *self;
        let sole_job = paced_job.or(self.hosts.as_ref().map(|(job, _)| *job));
        let id = self.order.id(OrderScope { max_price, sole_job, spread_job, required });
        self.reservation.filter(|turn| *turn > 0).map_or(id, |turn| OrderId(codec::digest(&(id.0, turn))))
    }

    /// The same for orders that differ only in their memory, disk, priority, price or job.
    pub fn kind(&self) -> OrderId {
        let mut order = self.order.clone();
        (order.needs.memory, order.needs.disk, order.priority) = (0, 0, 0);
        let scope = OrderScope {
            max_price: Favours::ZERO,
            sole_job: None,
            spread_job: None,
            required: &self.required,
        };
        OrderId(codec::digest(&(order.id(scope).0, self.hosts.as_ref().map(|(_, hosts)| hosts))))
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
