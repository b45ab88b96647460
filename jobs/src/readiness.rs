//! What waits for what. The same rules serve jobs after jobs and tasks after tasks: a follower is ready
//! once all that it follows has succeeded, and never will be once any of that has failed.

use std::collections::{BTreeMap, BTreeSet};

/// Each edge is touched a fixed number of times, whatever the shape of the graph.
pub struct Readiness<K> {
    /// What each follower still waits for. No set is empty.
    awaited: BTreeMap<K, BTreeSet<K>>,
    followers: BTreeMap<K, BTreeSet<K>>,
}

impl<K> Default for Readiness<K> {
    fn default() -> Self {
        Self { awaited: BTreeMap::new(), followers: BTreeMap::new() }
    }
}

impl<K: Copy + Ord> Readiness<K> {
    /// Returns whether the follower has anything to wait for.
    pub fn wait(&mut self, follower: K, unfinished: impl IntoIterator<Item = K>) -> bool {
        for earlier in unfinished {
            self.awaited.entry(follower).or_default().insert(earlier);
            self.followers.entry(earlier).or_default().insert(follower);
        }
        self.is_waiting(follower)
    }

    pub fn is_waiting(&self, follower: K) -> bool {
        self.awaited.contains_key(&follower)
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Returns the followers that are ready now.
    pub fn succeed(&mut self, earlier: K) -> Vec<K> {
        let followers = self.followers.remove(&earlier).unwrap_or_default();
        followers.into_iter().filter(|follower| remove(&mut self.awaited, *follower, earlier)).collect()
    }

    /// Returns all that waited for it, however indirectly, in order. They wait no more.
    pub fn fail(&mut self, earlier: K) -> Vec<K> {
        let (mut blocked, mut unvisited) = (Vec::new(), vec![earlier]);
        while let Some(failed) = unvisited.pop() {
            for follower in self.followers.remove(&failed).unwrap_or_default() {
                self.withdraw(follower);
                blocked.push(follower);
                unvisited.push(follower);
            }
        }
        blocked.sort_unstable();
        blocked
    }

    /// The follower stops waiting. Its own followers go on waiting for it.
    pub fn withdraw(&mut self, follower: K) {
        for earlier in self.awaited.remove(&follower).unwrap_or_default() {
            remove(&mut self.followers, earlier, follower);
        }
    }

    /// All that must yet succeed before the follower is ready, however indirectly.
    pub fn awaited_by(&self, follower: K) -> BTreeSet<K> {
        let (mut all, mut unvisited) = (BTreeSet::new(), vec![follower]);
        while let Some(waiting) = unvisited.pop() {
            unvisited.extend(self.awaited.get(&waiting).into_iter().flatten().filter(|it| all.insert(**it)));
        }
        all
    }
}

/// Returns whether that was the key's last member.
fn remove<K: Ord>(sets: &mut BTreeMap<K, BTreeSet<K>>, key: K, member: K) -> bool {
    let was_last = sets.get_mut(&key).is_some_and(|set| set.remove(&member) && set.is_empty());
    if was_last {
        sets.remove(&key);
    }
    was_last
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2 and 3 follow 1, and 4 follows both.
    fn diamond() -> Readiness<u32> {
        let mut graph = Readiness::default();
        assert!(!graph.wait(1, []));
        assert!(graph.wait(2, [1]) && graph.wait(3, [1, 1]) && graph.wait(4, [2, 3]));
        graph
    }

    #[test]
    fn a_follower_is_ready_once_when_the_last_that_it_follows_succeeds() {
        let mut graph = diamond();
        assert_eq!(graph.awaited_by(4), [1, 2, 3].into());
        assert_eq!([1, 3, 2, 2].map(|key| graph.succeed(key)), [vec![2, 3], vec![], vec![4], vec![]]);
        assert!(graph.awaited.is_empty() && graph.followers.is_empty());
    }

    #[test]
    fn a_failure_blocks_each_that_depends_on_it_once_and_no_other() {
        let mut graph = diamond();
        graph.wait(6, [5]);
        assert_eq!(graph.fail(1), [2, 3, 4]);
        assert_eq!(graph.succeed(5), [6]);
        assert!(graph.awaited.is_empty() && graph.followers.is_empty());
    }

    #[test]
    fn a_withdrawn_follower_is_not_made_ready() {
        let mut graph = diamond();
        graph.withdraw(2);
        assert_eq!(graph.succeed(1), [3]);
        assert!(graph.is_waiting(4));
    }

    #[test]
    fn a_long_chain_fails_without_recursion() {
        let mut graph = Readiness::default();
        (1..50_000).for_each(|key| assert!(graph.wait(key, [key - 1])));
        assert_eq!(graph.fail(0).len(), 49_999);
    }
}
