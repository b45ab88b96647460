//! Which buyer gets the next slot that the owner does not need.

mod favours;
mod none;
mod random;

use potluck_proto::settings::NegotiatorKind;

/// A buyer that could use one more slot.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// What this node owes it, plus the logarithm of all that it ever gave. Zero for a stranger.
    pub rank: f64,
    /// The CPUs that it has been dealt so far in this batch.
    pub cpus: u32,
    /// A random number, drawn afresh for each batch.
    pub lot: u64,
}

pub trait Negotiator {
    /// Whether this peer sends and answers supplying requests.
    fn negotiates(&self) -> bool {
        true
    }

    /// The index of the claim that gets the next slot. It is called until slots or claims run out.
    fn pick(&self, claims: &[Claim]) -> Option<usize>;
}

pub fn of(kind: NegotiatorKind) -> &'static dyn Negotiator {
    match kind {
        NegotiatorKind::None => &none::Silent,
        NegotiatorKind::Random => &random::Random,
        NegotiatorKind::Favours => &favours::ByFavours,
    }
}
