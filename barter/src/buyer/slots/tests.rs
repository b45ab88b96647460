use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Contract, Request};
use potluck_proto::{Amounts, Card, Favours, Listing};

use super::*;
use crate::buyer::queues::QueueKind;
use crate::buyer::samples::{JOB, context, key, node, sent};
use crate::seller::fixtures;
use crate::timing::THOROUGH_SEARCH;

const QUEUE: QueueId = (JOB, QueueKind::Main);

fn spec() -> OrderSpec {
    OrderSpec {
        order: fixtures::request(0).order,
        max_price: Favours(10),
        required: Default::default(),
        hosts: None,
        paced_job: None,
        spread_job: None,
        reservation: None,
    }
}

fn machine(cpus: u32, price: u64) -> Listing {
    Listing {
        free: Amounts::cpus(cpus),
        lendable: Amounts::cpus(cpus),
        price: Favours(price),
        ..Listing::default()
    }
}

/// An order at a node with no slots of its own, whose search has found these sellers, numbered from 1.
struct Market {
    context: Context,
    slots: Slots,
    id: OrderId,
}

impl Market {
    fn new(spec: OrderSpec, machines: &[Listing]) -> Self {
        let mut context = context();
        let mut slots = Slots::new(&mut context, true, false);
        let id = slots.file(&context, QUEUE, None, spec, false);
        slots.orders.act_on(id).unwrap().deals.insert(node(0), Deal::default());
        slots.survey(&mut context, id);
        for (seller, machine) in (1..).zip(machines) {
            let seller = Card { id: node(seller), name: String::new(), addresses: Vec::new() };
            let offer = Offer { seller, machines: vec![machine.clone()], finders: Vec::new(), hops: 1 };
            slots.take_offer(&mut context, 1, offer);
        }
        context.now = context.now + THOROUGH_SEARCH;
        Self { context, slots, id }
    }

    /// Returns the requests that go to other nodes.
    fn negotiate(&mut self, tasks: u32) -> Vec<(NodeId, Request)> {
        let need = Need {
            ready: &|_, enough| tasks.min(enough),
            share: &|_, _| u32::MAX,
            limits: Limits::default(),
        };
        self.slots.take_changed();
        self.slots.negotiate(&mut self.context, self.id, &need);
        let requests = sent(&mut self.context).into_iter().map(|(seller, message)| match message {
            TradeMessage::Request(request) => (seller, *request),
            other => panic!("{other:?} is no request"),
        });
        requests.collect()
    }

    fn grant(&mut self, seller: u8, signer: u8, request: &Request, slots: u32) {
        let &Request { id, ref order, serial, price, .. } = request;
        let contract = Contract { buyer: node(0), seller: node(seller), life: serial.life, id, order, price };
        let signature = Some(contract.sign(&key(signer)));
        let grant = Grant { id, serial, slots, capacity: 4, price, signature };
        self.slots.take_grant(&mut self.context, node(seller), grant);
    }

    fn order(&self) -> &OpenOrder {
        self.slots.order(self.id).unwrap()
    }
}

fn slots_asked(requests: &[(NodeId, Request)]) -> Vec<(NodeId, u32)> {
    requests.iter().map(|(seller, request)| (*seller, request.slots)).collect()
}

#[test]
fn the_cheapest_seller_is_asked_first_and_the_next_for_what_it_falls_short_by() {
    let mut market = Market::new(spec(), &[machine(4, 2), machine(4, 1), machine(4, 11)]);
    let requests = market.negotiate(5);
    assert_eq!(slots_asked(&requests), [(node(2), 4), (node(1), 1)]);

    market.grant(2, 2, &requests[0].1, 2);
    assert_eq!(market.slots.take_changed(), [market.id]);
    assert_eq!(slots_asked(&market.negotiate(5)), [(node(1), 3)]);
}

#[test]
fn a_grant_counts_only_with_its_sellers_signature() {
    let mut market = Market::new(spec(), &[machine(4, 1)]);
    let (_, request) = market.negotiate(4).remove(0);
    market.grant(1, 2, &request, 4);
    assert_eq!(market.order().deals[&node(1)].idle(), 0);
    market.grant(1, 1, &request, 4);
    assert_eq!(market.order().deals[&node(1)].idle(), 4);
}

#[test]
fn a_long_queue_needs_no_negotiation_until_more_than_a_load_changes() {
    let mut market = Market::new(spec(), &[machine(4, 1)]);
    market.negotiate(1000);
    let (slots, id) = (&mut market.slots, market.id);

    slots.take_load(id, node(1), Load { running: 3, ..Load::default() });
    assert_eq!(slots.take_moved(id, |_, enough| enough), Some([node(1)].into()));
    assert_eq!(slots.take_moved(id, |_, _| 1), None);
    slots.take_load(id, node(1), Load { running: 2, suspended: 1, ..Load::default() });
    assert_eq!(slots.take_moved(id, |_, enough| enough), None);
}

#[test]
fn a_machine_that_does_not_suit_is_not_asked_and_why_says_so() {
    let mut spec = spec();
    spec.order.network = true;
    let mut market = Market::new(spec.clone(), &[machine(4, 1)]);
    assert_eq!(market.negotiate(1), []);
    assert!(market.order().is_hopeless);
    assert_eq!(obstacles(&spec, &machine(4, 1), false), ["it does not let guests use the network"]);
}

#[test]
fn an_order_goes_with_its_last_queue() {
    let mut market = Market::new(spec(), &[machine(4, 1)]);
    market.negotiate(4);
    market.slots.unfile(&QUEUE, market.id);
    assert_eq!(slots_asked(&market.negotiate(0)), [(node(1), 0)]);
    assert!(!market.slots.has_orders());
}
