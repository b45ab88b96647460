//! Which peer has shown that it has which file, by sending it or being sent it. Knowing a file's hash is
//! no right to its content, so a cached file serves only the buyers that are noted here.

use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_proto::{Hash, NodeId, limits};

pub struct Holdings(Mutex<LruCache<(NodeId, Hash), ()>>);

impl Default for Holdings {
    fn default() -> Self {
        Self(LruCache::new(limits::KNOWN_HOLDINGS).into())
    }
}

impl Holdings {
    pub fn note(&self, peer: NodeId, file: Hash) {
        self.0.lock().insert((peer, file), ());
    }

    pub fn has(&self, peer: NodeId, file: Hash) -> bool {
        self.0.lock().get(&(peer, file)).is_some()
    }
}
