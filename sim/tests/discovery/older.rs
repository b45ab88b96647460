//! Plays nodes of the releases that know only the index's spatial layout.
//!
//! Such a node's neighbours hear from it what an older one would answer to the census. It is itself told that the
//! grid has long been spatial, and its lookups lose the mark of a newer buyer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use potluck_proto::Message;
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::IndexMessage;
use potluck_sim::world::{Node, World};

const CENSUS_TAG: u64 = 0;

#[derive(Default)]
pub struct Older(Rc<RefCell<BTreeSet<Node>>>);

impl Older {
    pub fn add(&self, world: &mut World, node: Node) {
        self.0.borrow_mut().insert(node);
        let older = self.0.clone();
        world.tap = Some(Box::new(move |from, to, message| {
            let Message::Discovery(DiscoveryMessage::Index(message)) = message else { return true };
            let (is_from_older, is_to_older) = (older.borrow().contains(&from), older.borrow().contains(&to));
            match &mut **message {
                IndexMessage::Lookup(lookup) if is_from_older => lookup.salt = !lookup.salt,
                IndexMessage::Page(page) if page.tag == CENSUS_TAG && is_from_older => {
                    (page.refused, page.next, page.from) = (false, None, 0);
                }
                IndexMessage::Page(page) if page.tag == CENSUS_TAG && is_to_older => {
                    (page.next, page.from) = (Some(u64::MAX), 0);
                }
                _ => {}
            }
            true
        }));
    }
}
