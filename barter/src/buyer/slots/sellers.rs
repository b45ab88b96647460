//! The sellers that searches have found, and the order in which to prefer them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use potluck_proto::{Hash, Listing, NodeId, Offer, Time, limits};

use super::deal::Deal;
use crate::context::Context;
use crate::timing::OFFER_LIFE;

/// What a seller that already has the job's large input counts as, against its price.
const HAS_INPUT_DISCOUNT: f64 = 0.7;

pub struct Sellers {
    sellers: BTreeMap<NodeId, KnownSeller>,
    /// Breaks ties, differently for each buyer, so that they do not all go to the same seller.
    salt: u64,
}

pub struct KnownSeller {
    pub machines: Vec<Listing>,
    /// The shortest path that any of its offers has come by.
    pub finders: Vec<NodeId>,
    pub heard: Time,
    pub round_trip: Duration,
    inputs: VecDeque<Hash>,
    /// Until its next offer. Its machines are kept, as results from them may still come.
    is_given_up: bool,
}

impl KnownSeller {
    pub fn note_input(&mut self, input: Hash) {
        if !self.inputs.contains(&input) {
            self.inputs.truncate(limits::REMEMBERED_INPUTS - 1);
            self.inputs.push_front(input);
        }
    }

    fn is_recent(&self, context: &Context) -> bool {
        !self.is_given_up && context.now - self.heard < context.stretched(OFFER_LIFE)
    }
}

impl Sellers {
    pub fn new(salt: u64) -> Self {
        Self { sellers: BTreeMap::new(), salt }
    }

    pub fn get(&self, id: NodeId) -> Option<&KnownSeller> {
        self.sellers.get(&id)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut KnownSeller> {
        self.sellers.get_mut(&id)
    }

    pub fn give_up(&mut self, id: NodeId) {
        if let Some(seller) = self.sellers.get_mut(&id) {
            (seller.is_given_up, seller.inputs) = (true, VecDeque::new());
        }
    }

    pub fn recent(&self, context: &Context) -> impl Iterator<Item = (&NodeId, &KnownSeller)> {
        self.sellers.iter().filter(|(_, seller)| seller.is_recent(context))
    }

    /// Returns nothing if there is no room for another seller.
    pub fn take_offer(&mut self, context: &mut Context, offer: Offer) -> Option<&KnownSeller> {
        let id = offer.seller.id;
        if self.sellers.len() >= limits::KNOWN_SELLERS && !self.sellers.contains_key(&id) {
            self.sellers.retain(|_, seller| seller.is_recent(context));
            if self.sellers.len() >= limits::KNOWN_SELLERS {
                return None;
            }
        }
        let mut finders = offer.finders;
        finders.retain(|&finder| finder != id && finder != context.me);
        let seller = self.sellers.entry(id).or_insert_with(|| KnownSeller {
            machines: Vec::new(),
            finders: finders.clone(),
            heard: context.now,
            round_trip: Duration::ZERO,
            inputs: VecDeque::new(),
            is_given_up: false,
        });
        if finders.len() < seller.finders.len() || !seller.is_recent(context) {
            seller.finders = finders;
        }
        (seller.machines, seller.heard, seller.is_given_up) = (offer.machines, context.now, false);
        context.ledger.meet(offer.seller);
        Some(seller)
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
            let has_input =
                input.is_some_and(|input| self.get(id).is_some_and(|seller| seller.inputs.contains(&input)));
            let discount = if has_input { HAS_INPUT_DISCOUNT } else { 1.0 };
            // The added hundredth lets speed and reliability rank sellers that ask nothing.
            let speed = conduct.speed * deal.listed_speed.unwrap_or(1.0);
            let dearness = (deal.price.as_f64() + 0.01) * discount / (speed * conduct.reliability());
            let tie = u64::from_le_bytes(std::array::from_fn(|index| id.0[index])) ^ self.salt;
            // Among equals, one that was lately full is asked last, but keeps its place while it is waited for.
            let is_awaited = deal.is_short && deal.wanted > 0;
            (id != context.me, dearness, (!is_awaited, deal.fell_short, tie), id)
        };
        let mut ranked: Vec<_> = deals.map(worth).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        ranked.into_iter().map(|(.., id)| id).collect()
    }
}
