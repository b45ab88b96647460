//! One standing request: its lease, its slots, the attempts that wait for them, and the grant that
//! answers it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::terms::SignedTerms;
use potluck_proto::message::trade::{self, Grant, Order, OrderId, Request, User};
use potluck_proto::{Amounts, AttemptId, Favours, Features, NodeId, Signature, Task, Time, codec};
use potluck_resources::reservations::Holder;

use super::machines::{Booking, Machines};
use super::matching::Matches;
use super::slots::{Slot, Slots, Tenure};
use crate::context::Context;
use crate::timing::LEASE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContractKey {
    pub buyer: NodeId,
    pub id: OrderId,
}

pub struct Contract {
    pub key: ContractKey,
    /// The latest one. When its lease runs out, it asks for no slots.
    pub request: Request,
    pub envelope: Envelope,
    pub holder: Holder,
    /// Whose terms it falls under: the buyer, the member behind its passing key, or a client.
    pub member: NodeId,
    pub expires: Time,
    pub matches: Matches,
    pub slots: Slots,
    /// Attempts that wait for a slot or for their inputs.
    pub queue: VecDeque<AttemptId>,
    /// The slots that its gang says it holds, here and elsewhere.
    pub gathered: u32,
    signature: Option<Signature>,
    announced: Option<Grant>,
}

/// What a signed request brings besides the request. A plain one brings the default.
#[derive(Clone, Default, PartialEq)]
pub struct Envelope {
    /// They have been checked.
    pub terms: Option<SignedTerms>,
    /// What a machine must have to run the contract's tasks.
    pub required: Features,
}

/// An attempt that waits only for a slot.
pub struct Ready {
    /// Its place in the contract's queue.
    pub index: usize,
    pub task: Arc<Task>,
    pub time: Option<Duration>,
}

/// The seller's own decision about an attempt in a slot. To stop one is to evict it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steering {
    pub key: ContractKey,
    pub attempt: AttemptId,
    pub wish: Wish,
}

/// The slots of one contract on one machine.
#[derive(Clone, Debug)]
pub struct Holding {
    pub buyer: NodeId,
    pub machine: String,
    pub slots: u32,
    pub running: u32,
    pub suspended: u32,
    pub reserved: Amounts,
    pub price: Favours,
    pub expires: Time,
}

/// What buyer and seller sign.
pub fn terms_of(buyer: NodeId, seller: NodeId, request: &Request) -> trade::Contract<'_> {
    let Request { id, order, price, serial, .. } = request;
    trade::Contract { buyer, seller, life: serial.life, id: *id, order, price: *price }
}

impl Contract {
    pub fn new(context: &Context, buyer: NodeId, request: Request, envelope: Envelope) -> Self {
        Self {
            holder: if buyer == context.me && !request.order.user.is_client() {
                Holder::Owner
            } else {
                Holder::Guest
            },
            member: match context.lending.client(request.order.user) {
                Some(client) if buyer == context.me => client,
                _ => context.lending.member_behind(buyer),
            },
            key: ContractKey { buyer, id: request.id },
            request,
            envelope,
            expires: context.now + context.stretched(LEASE),
            matches: Matches::default(),
            slots: Slots::default(),
            queue: VecDeque::new(),
            gathered: 0,
            signature: None,
            announced: None,
        }
    }

    pub fn order(&self) -> &Order {
        &self.request.order
    }

    /// Whether the request bears the terms and the signature that have been checked already.
    pub fn has_terms_of(&self, new: &Request, envelope: &Envelope) -> bool {
        let old = &self.request;
        (&old.order, old.price, old.serial.life, old.signature, &self.envelope)
            == (&new.order, new.price, new.serial.life, new.signature, envelope)
    }

    /// Takes the request as the latest. It is answered even if the grant says nothing new.
    pub fn renew(&mut self, context: &Context, request: Request, envelope: Envelope) {
        if !self.has_terms_of(&request, &envelope) {
            self.signature = None;
        }
        (self.request, self.envelope) = (request, envelope);
        self.expires = context.now + context.stretched(LEASE);
        self.announced = None;
    }

    /// How many slots to deal it. A request at an outdated price gets none.
    pub fn demand(&self, context: &Context) -> u32 {
        if self.request.price == self.asking_price(context) { self.request.slots } else { 0 }
    }

    /// For a gang that could use this site, a rank that is the same at every seller: the one that holds most comes first,
    /// and then chance decides. The owner's has none if it needs no other site.
    pub fn lot(&self, context: &Context, machines: &Machines) -> Option<(Reverse<u32>, u64)> {
        let capacity =
            self.order().gang.then(|| self.capacity(context, machines)).filter(|slots| *slots > 0)?;
        let stays_home = self.holder == Holder::Owner && (self.order().home || self.request.slots < capacity);
        (!stays_home).then(|| (Reverse(self.gathered), codec::digest(&(self.key.buyer, self.key.id.0))))
    }

    fn asking_price(&self, context: &Context) -> Favours {
        if self.key.buyer == context.me { Favours::ZERO } else { context.settings.price }
    }

    fn granted(&self) -> u32 {
        self.slots.lasting().min(self.request.slots)
    }

    /// Whether its slots have work for some turns, so that the buyer need not hear of each task at once.
    pub fn has_long_queue(&self) -> bool {
        self.queue.len() > 2 * self.slots.all().len()
    }

    /// Takes the attempt from the queue, to run in one of its slots. It stays if the reservation is no longer good.
    pub fn launch(
        &mut self,
        context: &Context,
        machines: &mut Machines,
        booking: Booking,
        Ready { index, task, time }: Ready,
    ) -> Option<Launch> {
        let units = machines.admit(booking, context.now, self.expires)?;
        let machine = machines.get(booking.machine)?;
        let attempt = self.queue.remove(index)?;
        let (buyer, order, is_own) = (self.key.buyer, self.order(), booking.machine == context.me);
        let offers_network =
            || machine.listing().network && context.lending.allows_network(self.member, is_own);
        Some(Launch {
            buyer,
            attempt,
            needs: order.needs.clone(),
            units,
            time,
            network: order.network || (order.gang && offers_network()),
            guest: buyer != context.me || order.user != User::Owner || task.resumes_from_foreign(),
            at_home: buyer == context.me && is_own,
            task,
        })
    }

    /// Whether it is a gang's, and none of its ranks has come.
    pub fn is_gathering(&self) -> bool {
        self.order().gang && self.queue.is_empty() && self.slots.all().iter().all(|slot| slot.is_unused)
    }

    pub fn has_surplus(&self) -> bool {
        self.slots.all().len() > self.request.slots as usize
    }

    /// What the slot takes of its machine.
    pub fn held_by(&self, slot: &Slot) -> Amounts {
        let needs = &self.order().needs;
        let lacks_cpus = slot.suspended || slot.tenure == Tenure::Backfilled;
        Amounts { cpus: if lacks_cpus { 0 } else { needs.cpus }, ..needs.clone() }
    }

    /// Tells the buyer how many slots it has, if that is news.
    pub fn announce(&mut self, context: &mut Context, machines: &Machines) {
        let (ContractKey { buyer, id }, price) = (self.key, self.asking_price(context));
        if price != self.request.price {
            self.signature = None;
        } else if self.signature.is_none() && buyer != context.me {
            self.signature = Some(match &self.envelope.terms {
                Some(terms) => terms.accept(&context.key),
                None => terms_of(buyer, context.me, &self.request).sign(&context.key),
            });
        }
        let capacity = self.capacity(context, machines);
        let (serial, slots, signature) = (self.request.serial, self.granted(), self.signature);
        let grant = Grant { id, serial, slots, capacity, price, signature };
        if self.announced.as_ref() != Some(&grant) {
            self.announced = Some(grant.clone());
            context.out.send(buyer, TradeMessage::Grant(grant));
        }
    }

    /// The slots that it could have if nobody else wanted any.
    fn capacity(&self, context: &Context, machines: &Machines) -> u32 {
        let on = |id| {
            let fitting = machines.get(id)?.book().limit(self.holder).fits(&self.order().needs);
            Some(fitting.min(self.slots_allowed(context, id == context.me)))
        };
        self.matches.possible().filter_map(on).sum::<u32>().min(self.slots_allowed(context, false))
    }

    /// How many the owner's terms allow its member on a machine, which `is_own` or else a worker.
    pub fn slots_allowed(&self, context: &Context, is_own: bool) -> u32 {
        let lending = &context.lending;
        if self.holder == Holder::Owner {
            u32::MAX
        } else if self.order().network && !lending.allows_network(self.member, is_own) {
            0
        } else {
            lending.most_cpus(self.member, is_own) / self.order().needs.cpus.max(1)
        }
    }

    /// The CPUs that its slots hold on the machines that pass the test.
    pub fn cpus_on(&self, test: impl Fn(NodeId) -> bool) -> u32 {
        let active = self.slots.all().iter().filter(|slot| !slot.suspended && test(slot.machine()));
        active.count() as u32 * self.order().needs.cpus
    }

    /// Empties the queue if there is no slot to wait for.
    pub fn take_unservable(&mut self) -> VecDeque<AttemptId> {
        // A rank must not wait for a slot that another holds, which may be waiting for it.
        let has_spare_rank = self.order().gang && self.queue.len() > self.slots.usable();
        if has_spare_rank || self.granted() == 0 { std::mem::take(&mut self.queue) } else { VecDeque::new() }
    }

    pub fn is_over(&self) -> bool {
        self.request.slots == 0 && self.slots.all().is_empty()
    }

    pub fn holdings(&self, machines: &Machines) -> Vec<Holding> {
        let mut holdings = Vec::new();
        for (id, machine) in machines.iter() {
            let mut holding = Holding {
                buyer: self.key.buyer,
                machine: machine.name().into(),
                slots: 0,
                running: 0,
                suspended: 0,
                reserved: Amounts::default(),
                price: self.request.price,
                expires: self.expires,
            };
            for slot in self.slots.on(id) {
                holding.slots += 1;
                holding.running += u32::from(slot.attempt.is_some() && !slot.suspended);
                holding.suspended += u32::from(slot.suspended);
                holding.reserved.add(&self.held_by(slot));
            }
            holdings.extend((holding.slots > 0).then_some(holding));
        }
        holdings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seller::fixtures::{context, node, request, sent, site};

    fn grants(contract: &mut Contract, context: &mut Context) -> Vec<Grant> {
        contract.announce(context, &site(1));
        let grant = |message| if let TradeMessage::Grant(grant) = message { Some(grant) } else { None };
        sent(context).into_iter().filter_map(grant).collect()
    }

    #[test]
    fn a_grant_is_repeated_only_in_answer_to_a_request() {
        let context = &mut context();
        let contract = &mut Contract::new(context, node(1), request(1), Default::default());
        assert_eq!(grants(contract, context).len(), 1);
        assert_eq!(grants(contract, context).len(), 0);
        contract.renew(context, request(1), Envelope::default());
        assert_eq!(grants(contract, context).len(), 1);
    }

    #[test]
    fn a_request_at_an_outdated_price_gets_the_new_one_and_no_signature() {
        let context = &mut context();
        let contract = &mut Contract::new(context, node(1), request(1), Default::default());
        let signature = grants(contract, context)[0].signature;
        assert!(terms_of(node(1), node(0), &request(1)).is_signed(node(0), signature));
        context.settings.price = Favours(7);
        let grant = grants(contract, context).remove(0);
        assert_eq!((grant.price, grant.signature, contract.demand(context)), (Favours(7), None, 0));
    }
}
