//! Shares slots in proportion to rank. Strangers have none, so they share what creditors leave.

use super::random::Random;
use super::{Claim, Negotiator};

pub struct ByFavours;

impl Negotiator for ByFavours {
    fn pick(&self, claims: &[Claim]) -> Option<usize> {
        // The Sainte-Laguë quotient, which favours neither large shares nor small ones.
        let quotient = |index: usize| claims[index].rank / (2.0 * f64::from(claims[index].cpus) + 1.0);
        let creditors = (0..claims.len()).filter(|&index| claims[index].rank > 0.0);
        creditors.max_by(|&a, &b| quotient(a).total_cmp(&quotient(b))).or_else(|| Random.pick(claims))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deal<const N: usize>(ranks: [f64; N], slots: u32) -> [u32; N] {
        let mut claims = ranks.map(|rank| Claim { rank, cpus: 0, lot: 0 });
        for _ in 0..slots {
            claims[ByFavours.pick(&claims).unwrap()].cpus += 1;
        }
        claims.map(|claim| claim.cpus)
    }

    #[test]
    fn slots_follow_rank() {
        assert_eq!(deal([30.0, 10.0, 0.0], 8), [6, 2, 0]);
    }

    #[test]
    fn strangers_share_equally() {
        assert_eq!(deal([0.0, 0.0], 8), [4, 4]);
    }
}
