//! What a queue asks of its slots. Queues that ask for the same share one order.

use potluck_proto::message::trade::{Order, OrderId, OrderScope};
use potluck_proto::{Favours, Features, JobId};

#[derive(Clone, PartialEq)]
pub struct OrderSpec {
    pub order: Order,
    pub max_price: Favours,
    /// What its tasks ask of their host's release.
    pub required: Features,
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
        self.order.id(OrderScope { max_price, sole_job: paced_job, spread_job, required })
    }

    /// Whether any of its tasks can go to any seller, at no cost to the others.
    pub fn is_elastic(&self) -> bool {
        self.paced_job.or(self.spread_job).is_none()
    }
}
