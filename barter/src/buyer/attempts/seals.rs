//! Seals one job's attempts, so that those which come back can be told from any that it never sent.

use std::sync::Arc;

use potluck_proto::message::trade::Ticket;
use potluck_proto::{Bag, NodeId, Task};

use crate::context::Context;

pub struct Seals {
    /// How often `retry` has queued the job again. Seals cover it, so that earlier rounds' attempts are refused.
    round: u32,
    /// A job without these keeps the seals of release 0.1.0, which its attempts may have.
    marked: Option<(u64, Arc<dyn Bag>)>,
}

impl Seals {
    pub fn new(round: u32) -> Self {
        Self { round, marked: None }
    }

    pub fn mark(&mut self, mark: u64, bag: Arc<dyn Bag>) {
        self.marked = Some((mark, bag));
    }

    pub fn make(&self, context: &Context, seller: NodeId, ticket: Ticket, task: &Task) -> u64 {
        match self.marked {
            Some((mark, _)) => ticket.seal_for_task(&context.key, seller, mark, self.round, task),
            None => self.unmarked(context, seller, ticket),
        }
    }

    /// The ticket's task must be open.
    pub fn is_genuine(&self, context: &Context, seller: NodeId, ticket: Ticket) -> bool {
        ticket.attempt.seal
            == match &self.marked {
                Some((_, bag)) => {
                    self.make(context, seller, ticket, &bag.task(ticket.attempt.task, ticket.slot))
                }
                None => self.unmarked(context, seller, ticket),
            }
    }

    fn unmarked(&self, context: &Context, seller: NodeId, ticket: Ticket) -> u64 {
        ticket.seal(&context.key, context.ledger.book(), seller, self.round)
    }
}
