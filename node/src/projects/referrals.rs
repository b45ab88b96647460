//! Spares a submitter's link: each chunk goes to the first few hosts that ask, and the rest are sent to those.

use std::collections::HashMap;

use bstr::BString;
use hashlink::LruCache;
use potluck_proto::{NodeId, Signature, limits};

/// One job's.
pub struct Referrals {
    /// The last hosts that were sent each chunk.
    holders: LruCache<(BString, u64), Vec<NodeId>>,
    passes: HashMap<NodeId, Signature>,
}

impl Default for Referrals {
    fn default() -> Self {
        Self { holders: LruCache::new(limits::REFERRED_CHUNKS), passes: HashMap::new() }
    }
}

impl Referrals {
    /// The host that `reader` should ask, or nothing if it is to be sent the chunk.
    pub fn refer(
        &mut self,
        chunk: (BString, u64),
        reader: NodeId,
        can_be_dialled: bool,
        insists: bool,
    ) -> Option<NodeId> {
        let mut holders = self.holders.remove(&chunk).unwrap_or_default();
        holders.retain(|holder| *holder != reader);
        let holder = holders.first().copied().filter(|_| holders.len() >= limits::SEEDS && !insists);
        if holder.is_some() {
            holders.rotate_left(1);
        } else if can_be_dialled {
            // One that insists has most likely tried the last in vain.
            holders.truncate(limits::SEEDS - 1);
            holders.push(reader);
        }
        self.holders.insert(chunk, holders);
        holder
    }

    pub fn pass(&mut self, reader: NodeId, sign: impl FnOnce() -> Signature) -> Signature {
        *self.passes.entry(reader).or_insert_with(sign)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_hosts_take_turns_at_the_first_and_one_that_fails_is_replaced() {
        let mut referrals = Referrals::default();
        let mut refer = |host, insists| {
            referrals.refer(("f".into(), 0), NodeId([host; 32]), true, insists).map(|holder| holder.0[0])
        };
        assert_eq!([1, 2, 3, 4, 5].map(|host| refer(host, false)), [None, None, Some(1), Some(2), Some(1)]);
        assert_eq!([refer(5, true), refer(6, false), refer(7, false)], [None, Some(2), Some(5)]);
    }
}
