//! Sends signed requests for slots, and checks the grants that answer them.

use potluck_proto::message::trade::{Contract, Grant, OrderId, Request, Serial};
use potluck_proto::{Message, NodeId, limits};

use super::order::OpenOrder;
use super::sellers::KnownSeller;
use crate::ForDiscovery;
use crate::context::Context;
use crate::timing::PATIENCE;

pub struct Requests {
    serial: Serial,
    /// This peer lives for one command.
    transient: bool,
    /// The other sellers that have been sent a request since [`Self::take_asked`].
    asked: Vec<NodeId>,
}

impl Requests {
    pub fn new(life: u64, transient: bool) -> Self {
        Self { serial: Serial { life, count: 0 }, transient, asked: Vec::new() }
    }

    pub fn take_asked(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.asked)
    }

    /// Replaces the request that stands at the seller.
    pub fn ask(
        &mut self,
        context: &mut Context,
        id: OrderId,
        open: &mut OpenOrder,
        seller: NodeId,
        slots: u32,
    ) {
        self.serial.count += 1;
        let oldest_job = open.oldest_job();
        let Some(deal) = open.deals.get_mut(&seller) else { return };
        if deal.wanted == 0 && seller != context.me {
            context.ledger.edit(seller).conduct.requests += 1;
        }
        if slots < deal.wanted {
            deal.lowered = self.serial.count;
        }
        (deal.wanted, deal.serial, deal.oldest_job) = (slots, self.serial.count, oldest_job);
        deal.granted = deal.granted.min(slots);
        deal.asked.get_or_insert(context.now);
        self.repeat(context, id, open, seller);
    }

    /// Repeats the request at a heartbeat.
    pub fn renew(&mut self, context: &mut Context, id: OrderId, open: &mut OpenOrder, seller: NodeId) {
        if let Some(deal) = open.deals.get_mut(&seller) {
            deal.is_short |= deal.signing.note_renewal();
        }
        self.repeat(context, id, open, seller);
    }

    /// Sends the request that stands, which renews its lease and calls for a grant.
    pub fn repeat(&mut self, context: &mut Context, id: OrderId, open: &mut OpenOrder, seller: NodeId) {
        let Some(deal) = open.deals.get_mut(&seller) else { return };
        let (life, order, price) = (self.serial.life, &open.spec.order, deal.price);
        if seller != context.me {
            self.asked.push(seller);
        }
        let request = Request {
            id,
            order: order.clone(),
            serial: Serial { life, count: deal.serial },
            slots: deal.wanted,
            oldest_job: deal.oldest_job,
            price,
            signature: None,
            transient: self.transient,
        };
        let contract = Contract { buyer: context.me, seller, life, id, order, price };
        let message = deal.signing.sign(context, &contract, &open.spec.required, request);
        context.out.send_message(seller, message);
        if deal.wanted > deal.granted && open.gathered > 0 {
            context.out.send_message(seller, Message::Gathering { order: id, held: open.gathered });
        }
    }

    pub fn take_grant(
        &mut self,
        context: &mut Context,
        open: &mut OpenOrder,
        seller: NodeId,
        known: Option<&mut KnownSeller>,
        grant: Grant,
    ) {
        let (life, id) = (self.serial.life, grant.id);
        let Some(deal) = open.deals.get_mut(&seller).filter(|_| grant.serial.life == life) else { return };
        deal.signing.note_grant();
        let is_answer = grant.serial.count == deal.serial;
        if grant.serial.count > deal.serial || (is_answer && grant.slots > deal.wanted) {
            return tracing::warn!(from = %seller, "refused a grant: it is larger than the request");
        }
        if grant.price != deal.price {
            // The next negotiation makes a new contract at this price, if the job will pay it.
            deal.set_price(grant.price);
            deal.asked = None;
            return self.ask(context, id, open, seller, 0);
        }
        let contract =
            Contract { buyer: context.me, seller, life, id, order: &open.spec.order, price: deal.price };
        if seller != context.me && !deal.signing.verify(&contract, grant.signature) {
            return tracing::warn!(from = %seller, "refused a grant: its contract is unsigned or altered");
        }
        let slots =
            grant.slots.min(if grant.serial.count < deal.lowered { deal.granted } else { deal.wanted });
        if let Some(known) = known.filter(|_| deal.granted == 0) {
            if let Some(asked) = deal.asked.filter(|_| is_answer) {
                known.round_trip = (context.now - asked).min(PATIENCE);
            }
            if slots > 0 {
                context.ledger.edit(seller).conduct.grants += 1;
                context.out.tell_discovery(ForDiscovery::Sold { seller, finders: known.finders.clone() });
            }
        }
        (deal.granted, deal.capacity) = (slots, grant.capacity.min(limits::SLOTS_PER_REQUEST));
        if is_answer {
            deal.asked = None;
            deal.is_short = slots < deal.wanted;
            deal.fell_short = if deal.is_short { Some(context.now) } else { deal.fell_short };
        }
        if open.spec.reservation.is_some() {
            tell_of_gathered_slots(context, id, open);
        }
    }
}

/// The number is rounded down, to within a quarter, or a large gang would write to every seller for each slot.
fn tell_of_gathered_slots(context: &mut Context, order: OrderId, open: &mut OpenOrder) {
    let held: u32 = open.deals.values().map(|deal| deal.granted).sum();
    let held = held - held % (1 << (held.max(4).ilog2() - 2));
    if std::mem::replace(&mut open.gathered, held) != held {
        for (&seller, _) in open.deals.iter().filter(|(_, deal)| deal.wanted > deal.granted) {
            context.out.send_message(seller, Message::Gathering { order, held });
        }
    }
}
