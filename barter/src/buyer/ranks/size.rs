//! How many slots a gang needs, and how many of them its sellers could give.

use potluck_proto::NodeId;

use crate::buyer::runner::JobView;
use crate::buyer::slots::Deal;

#[derive(Clone, Copy)]
pub struct Size {
    pub ranks: u32,
    /// Of each rank but the first.
    pub copies: u32,
}

impl Size {
    /// Rank 0 takes none.
    pub fn slots(self) -> u32 {
        self.slots_per_seller().saturating_mul(self.copies)
    }

    /// No seller gets two copies of a rank.
    pub fn slots_per_seller(self) -> u32 {
        self.ranks.saturating_sub(1)
    }

    /// The deals with the sellers that the gang may buy from.
    pub fn usable_deals<'a>(view: &JobView<'a>) -> impl Iterator<Item = (&'a NodeId, &'a Deal)> {
        let (me, borrows) = (view.context.me, view.slots.borrows(view.context));
        view.main_order().into_iter().flat_map(move |open| {
            let deals = open.deals.iter();
            deals.filter(move |(seller, deal)| {
                **seller == me || (borrows && deal.price <= open.spec.max_price)
            })
        })
    }

    fn supply(self, view: &JobView, slots: impl Fn(&Deal) -> u32) -> u32 {
        Self::usable_deals(view).map(|(_, deal)| slots(deal).min(self.slots_per_seller())).sum()
    }

    /// The slots that are granted and that it could use.
    pub fn held(self, view: &JobView) -> u32 {
        self.supply(view, Deal::idle)
    }

    /// The most that it could hold if the known sellers were idle.
    pub fn capacity(self, view: &JobView) -> u32 {
        self.supply(view, |deal| deal.capacity)
    }

    pub fn could_fit(self, view: &JobView) -> bool {
        self.capacity(view) >= self.slots()
    }

    /// For every seller that a thorough search has found.
    pub fn is_too_large(self, view: &JobView) -> bool {
        view.main_order().is_some_and(|open| view.slots.knows_all_sellers(view.context, open))
            && !self.could_fit(view)
    }
}
