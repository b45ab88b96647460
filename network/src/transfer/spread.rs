//! Spreads a job's large input among its sellers as a tree. The submitter sends it to the first few,
//! and refers each later one to an earlier, with a signed pass for that job and that file alone.

use hashlink::LruCache;
use potluck_proto::message::files::{Pass, Permission};
use potluck_proto::{Blob, JobId, NodeId, limits};

pub struct Spread {
    /// Of this node's inputs, in the order that they asked.
    holders: LruCache<(JobId, Blob), Vec<Holder>>,
    /// What this node has fetched, and for whose job.
    held: LruCache<(NodeId, JobId, Blob), ()>,
}

struct Holder {
    node: NodeId,
    is_seed: bool,
    referrals: usize,
}

impl Spread {
    pub fn new() -> Self {
        Self { holders: LruCache::new(limits::SHARED_FILES), held: LruCache::new(limits::SHARED_FILES) }
    }

    /// The holder that `reader` should go to, if any. It is always one that asked earlier, so no two
    /// can wait for each other.
    pub fn refer(
        &mut self,
        file: (JobId, Blob),
        reader: NodeId,
        can_be_dialled: bool,
        tried: &[NodeId],
    ) -> Option<NodeId> {
        let mut holders = self.holders.remove(&file).unwrap_or_default();
        holders.retain(|holder| !tried.contains(&holder.node));
        let place = holders.iter().position(|holder| holder.node == reader).unwrap_or(holders.len());
        let is_seed = holders.get(place).is_some_and(|holder| holder.is_seed)
            || holders.iter().filter(|holder| holder.is_seed).count() < limits::SEEDS
            || tried.len() >= limits::DETOURS;
        let earlier = holders[..place].iter_mut().filter(|_| !is_seed);
        let source = earlier
            .min_by_key(|holder| {
                (holder.referrals >= limits::REFERRALS_PER_HOLDER, !holder.is_seed, holder.referrals)
            })
            .map(|holder| {
                holder.referrals += 1;
                holder.node
            });
        match holders.get_mut(place) {
            Some(holder) => holder.is_seed = source.is_none(),
            None if can_be_dialled => {
                holders.push(Holder { node: reader, is_seed: source.is_none(), referrals: 0 })
            }
            None => {}
        }
        self.holders.insert(file, holders);
        source
    }

    pub fn hold(&mut self, owner: NodeId, job: JobId, blob: Blob) {
        self.held.insert((owner, job, blob), ());
    }

    /// Anyone can sign a pass, so it counts only for what this node fetched for its signer's job.
    pub fn honours(&mut self, pass: Pass, permission: &Permission) -> bool {
        self.held.contains_key(&(pass.owner, permission.job, permission.blob)) && permission.is_given_by(pass)
    }
}
