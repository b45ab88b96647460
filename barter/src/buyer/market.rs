//! The sellers that searches have found, and the order in which to prefer them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use potluck_proto::message::trade::Place;
use potluck_proto::{Hash, Listing, NodeId, Offer, Requirement, Time, limits};

use super::Buyer;
use super::orders::{Deal, OpenOrder};
use crate::ForDiscovery;
use crate::context::{Context, is_due};
use crate::timing::{GATHERING, OFFER_LIFE, PATIENCE, THOROUGH_SEARCH};

pub struct Market {
    sellers: BTreeMap<NodeId, Seller>,
    /// Orders with the same requirement share one search.
    searches: BTreeMap<Option<Requirement>, Search>,
    last_search: u64,
    next_gathered: Option<Time>,
    /// Breaks ties, differently for each buyer, so that they do not all go to the same seller.
    salt: u64,
}

pub struct Seller {
    machines: Vec<Listing>,
    /// The shortest path that any of its offers has come by.
    pub finders: Vec<NodeId>,
    pub heard: Time,
    pub round_trip: Duration,
    inputs: VecDeque<Hash>,
}

struct Search {
    running: Option<u64>,
    since: Time,
    /// When the first offers will have come in.
    gathered: Time,
    last_needed: Time,
}

/// What a seller that already has the job's large input counts as, against its price.
const HAS_INPUT_DISCOUNT: f64 = 0.7;

impl Market {
    pub fn new(salt: u64) -> Self {
        Self {
            sellers: BTreeMap::new(),
            searches: BTreeMap::new(),
            last_search: 0,
            next_gathered: None,
            salt,
        }
    }

    pub fn seller(&self, id: NodeId) -> Option<&Seller> {
        self.sellers.get(&id)
    }

    pub fn seller_mut(&mut self, id: NodeId) -> Option<&mut Seller> {
        self.sellers.get_mut(&id)
    }

    pub fn forget(&mut self, id: NodeId) {
        self.sellers.remove(&id);
    }

    /// Gives a new order the sellers that earlier searches found.
    pub fn seed(&self, context: &Context, order: &mut OpenOrder) {
        let (now, life) = (context.now, context.stretched(OFFER_LIFE));
        for (&id, seller) in self.sellers.iter().filter(|(_, seller)| now - seller.heard < life) {
            // What was free then was often taken by our own last job, so it is not held against the seller.
            seller.consider(id, order, false);
        }
    }

    /// The order needs other sellers. A search starts if `lacking`, or if none is recent.
    pub fn need(&mut self, context: &mut Context, requirement: &Option<Requirement>, lacking: bool) {
        let (now, life) = (context.now, context.stretched(OFFER_LIFE));
        let is_fresh = |search: &Search| search.running.is_some() || now - search.last_needed < life;
        let recent = self.searches.get(requirement).is_some_and(is_fresh);
        if !recent {
            let search = Search { running: None, since: now, gathered: now + PATIENCE, last_needed: now };
            self.searches.insert(requirement.clone(), search);
        }
        let Some(search) = self.searches.get_mut(requirement).filter(|_| lacking || !recent) else { return };
        search.last_needed = now;
        if search.running.is_none() {
            self.last_search += 1;
            search.running = Some(self.last_search);
            context.out.tell_discovery(ForDiscovery::Search {
                search: self.last_search,
                requirement: requirement.clone(),
            });
        }
    }

    pub fn is_gathering(&self, now: Time, requirement: &Option<Requirement>) -> bool {
        self.searches.get(requirement).is_some_and(|search| now < search.gathered)
    }

    pub fn has_just_gathered(&mut self, now: Time) -> bool {
        is_due(&mut self.next_gathered, now)
    }

    pub fn has_searched_thoroughly(&self, now: Time, requirement: &Option<Requirement>) -> bool {
        self.searches.get(requirement).is_some_and(|search| now - search.since >= THOROUGH_SEARCH)
    }

    pub fn is_searching(&self) -> bool {
        self.searches.values().any(|search| search.running.is_some())
    }

    /// Stops the searches that no order has needed lately.
    pub fn tidy(&mut self, context: &mut Context) {
        let (now, lately) = (context.now, context.stretched(THOROUGH_SEARCH));
        for search in self.searches.values_mut().filter(|search| now - search.last_needed > lately) {
            if let Some(search) = search.running.take() {
                context.out.tell_discovery(ForDiscovery::StopSearch(search));
            }
        }
        self.searches.retain(|_, search| now - search.last_needed < context.stretched(OFFER_LIFE));
    }

    /// This node first, then the lowest price for work that is likely to get done.
    pub fn by_preference<'a>(
        &self,
        context: &Context,
        deals: impl Iterator<Item = (&'a NodeId, &'a Deal)>,
        input: Option<Hash>,
    ) -> Vec<NodeId> {
        let worth = |(&id, deal): (&NodeId, &Deal)| {
            let conduct = context.ledger.conduct(id);
            let has_input = input
                .is_some_and(|input| self.seller(id).is_some_and(|seller| seller.inputs.contains(&input)));
            let discount = if has_input { HAS_INPUT_DISCOUNT } else { 1.0 };
            // The added hundredth lets speed and reliability rank sellers that ask nothing.
            let dearness = (deal.price.as_f64() + 0.01) * discount / (conduct.speed * conduct.reliability());
            let tie = u64::from_le_bytes(std::array::from_fn(|index| id.0[index])) ^ self.salt;
            // Among equals, one that was lately full is asked last, but keeps its place while it is waited for.
            let is_awaited = deal.is_short && deal.wanted > 0;
            (id != context.me, dearness, (!is_awaited, deal.fell_short, tie), id)
        };
        let mut ranked: Vec<_> = deals.map(worth).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        ranked.into_iter().map(|(.., id)| id).collect()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_gathered
    }
}

impl Seller {
    pub fn note_input(&mut self, input: Hash) {
        if !self.inputs.contains(&input) {
            self.inputs.truncate(limits::REMEMBERED_INPUTS - 1);
            self.inputs.push_front(input);
        }
    }

    /// Opens or refreshes the order's deal with this seller, if its machines could serve it. Once a
    /// request stands, the seller's grants keep the deal up to date.
    fn consider(&self, id: NodeId, open: &mut OpenOrder, is_fresh: bool) {
        let order = &open.order;
        let is_lone = self.machines.iter().all(|machine| machine.site.is_none());
        if order.home
            || open.deals.get(&id).is_some_and(|deal| !deal.is_unused())
            || (is_lone && order.avoid.contains(&Place { seller: id, machine: id }))
        {
            return;
        }
        let suitable = self.machines.iter().filter(|machine| {
            order.require.as_ref().is_none_or(|require| require.matches(machine))
                && (machine.network || !order.network)
                && !(machine.refuses_probes && order.probe.is_some())
        });
        let capacity: u32 = suitable.clone().map(|machine| machine.lendable.fits(&order.needs)).sum();
        let is_full = is_fresh && suitable.clone().all(|machine| machine.free.fits(&order.needs) == 0);
        if let Some(price) = suitable.map(|machine| machine.price).next().filter(|_| capacity > 0) {
            let deal = open.deals.entry(id).or_default();
            deal.set_price(price);
            (deal.capacity, deal.is_short) = (capacity, is_full);
        }
    }
}

impl Buyer {
    pub fn take_offer(&mut self, context: &mut Context, search: u64, offer: Offer) {
        let (id, market, now) = (offer.seller.id, &mut self.market, context.now);
        if id == context.me {
            return;
        }
        if let Some(search) = market.searches.values_mut().find(|known| known.running == Some(search))
            && now + GATHERING < search.gathered
        {
            search.gathered = now + GATHERING;
            market.next_gathered.get_or_insert(search.gathered);
        }
        if market.sellers.len() >= limits::KNOWN_SELLERS && !market.sellers.contains_key(&id) {
            market.sellers.retain(|_, seller| now - seller.heard < context.stretched(OFFER_LIFE));
            if market.sellers.len() >= limits::KNOWN_SELLERS {
                return;
            }
        }
        let mut finders = offer.finders;
        finders.retain(|&finder| finder != id && finder != context.me);
        let seller = market.sellers.entry(id).or_insert_with(|| Seller {
            machines: Vec::new(),
            finders: finders.clone(),
            heard: now,
            round_trip: Duration::ZERO,
            inputs: VecDeque::new(),
        });
        if finders.len() < seller.finders.len() || now - seller.heard >= context.stretched(OFFER_LIFE) {
            seller.finders = finders;
        }
        (seller.machines, seller.heard) = (offer.machines, now);
        context.ledger.meet(offer.seller);
        for (&order_id, order) in &mut self.orders {
            seller.consider(id, order, true);
            self.touched_orders.insert(order_id);
        }
    }
}
