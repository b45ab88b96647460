//! A view of nothing, with which a machine tries whether it can mount one.

use std::sync::Arc;

use potluck_proto::NodeId;
use potluck_proto::message::view::{Answer, Ask};

use crate::cache::ChunkCache;
use crate::upstream::{Patience, Upstream};
use crate::view::{View, ViewSetup};

struct Nothing;

impl Upstream for Nothing {
    fn ask(&self, _: Option<(NodeId, Vec<String>)>, ask: Ask, _: &Patience) -> Result<Answer, String> {
        Ok(match ask {
            Ask::List { path, .. } => Answer::Listings(vec![(path, Vec::new())]),
            _ => Answer::Noted,
        })
    }
}

pub fn empty_view() -> Arc<View> {
    Arc::new(View::new(ViewSetup {
        buyer: NodeId([0; 32]),
        taken: 0,
        upstream: Box::new(Nothing),
        cache: ChunkCache::new(Default::default()).into(),
        is_own: true,
        host_settings: Default::default(),
    }))
}
