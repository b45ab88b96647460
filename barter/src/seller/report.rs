//! What the seller shows of itself.

use potluck_proto::{Amounts, Favours, Listing, NodeId, Time};
use potluck_resources::reservations::Holder;

use super::Seller;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteCpus {
    pub total: u32,
    pub own: u32,
    pub lent: u32,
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

impl Seller {
    /// The peer's own machine comes first.
    pub fn listings(&self, me: NodeId) -> Vec<Listing> {
        let workers = self.machines.iter().filter(|(id, _)| **id != me).map(|(_, machine)| machine);
        self.machines.get(&me).into_iter().chain(workers).map(|machine| machine.listing()).collect()
    }

    pub fn name_of(&self, machine: NodeId) -> Option<String> {
        self.machines.get(&machine).map(|machine| machine.name().into())
    }

    pub fn cpus(&self) -> SiteCpus {
        let mut cpus = SiteCpus::default();
        for book in self.machines.values().map(|machine| &machine.book) {
            cpus.total += book.limit(Holder::Owner).cpus;
            cpus.own += book.used().cpus - book.lent().cpus;
            cpus.lent += book.lent().cpus;
        }
        cpus
    }

    pub fn holdings(&self) -> Vec<Holding> {
        let mut holdings = Vec::new();
        for (key, contract) in &self.contracts {
            let (needs, price) = (&contract.request.order.needs, contract.request.price);
            for (&id, machine) in &self.machines {
                let mut holding = Holding {
                    buyer: key.buyer,
                    machine: machine.name().into(),
                    slots: 0,
                    running: 0,
                    suspended: 0,
                    reserved: Amounts::default(),
                    price,
                    expires: contract.expires,
                };
                for slot in contract.slots.iter().filter(|slot| slot.machine == id) {
                    holding.slots += 1;
                    holding.running += u32::from(slot.attempt.is_some() && !slot.suspended);
                    holding.suspended += u32::from(slot.suspended);
                    holding
                        .reserved
                        .add(&Amounts { cpus: if slot.suspended { 0 } else { needs.cpus }, ..needs.clone() });
                }
                holdings.extend((holding.slots > 0).then_some(holding));
            }
        }
        holdings
    }
}
