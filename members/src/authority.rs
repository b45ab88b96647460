//! Decides which changes stand.
//!
//! A change stands if its author was made an admin by one that stands, and no expulsion that stands leaves it out. That
//! rule refers to itself, and its answer is taken to be its well-founded model, found by Van Gelder's alternating
//! fixpoint. What that leaves undecided is a dispute: admins who have expelled each other.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::members::{Act, Change};
use potluck_proto::{Hash, NodeId};

pub type Hashed<'a> = (Hash, &'a Change);

/// The changes that make or expel an admin. No other change bears on what stands.
pub fn about_admins<'a>(founder: NodeId, changes: &[Hashed<'a>]) -> Vec<Hashed<'a>> {
    let promoted = changes.iter().filter_map(|(_, change)| match change.act {
        Act::Promote(member) => Some(member),
        _ => None,
    });
    let admins: BTreeSet<NodeId> = promoted.chain([founder]).collect();
    let bears = |(_, change): &Hashed| match &change.act {
        Act::Admit { .. } => false,
        Act::Promote(_) => true,
        Act::Expel { member, .. } => admins.contains(member),
    };
    changes.iter().copied().filter(bears).collect()
}

pub struct Authority<'a> {
    upheld: &'a BTreeSet<Hash>,
    certain: Powers<'a>,
    possible: Powers<'a>,
}

/// Who may sign, and which of their changes stand, if just these changes about admins do.
#[derive(Default, PartialEq)]
struct Powers<'a> {
    standing: BTreeSet<Hash>,
    signers: BTreeSet<NodeId>,
    kept: BTreeMap<NodeId, Vec<&'a BTreeSet<Hash>>>,
}

impl<'a> Powers<'a> {
    fn spares(&self, (hash, change): Hashed) -> bool {
        self.kept.get(&change.author).into_iter().flatten().all(|keeps| keeps.contains(&hash))
    }

    /// All that follows from the founder, less what the expulsions in `self` leave out.
    fn survivors(&self, founder: NodeId, changes: &[Hashed<'a>], upheld: &BTreeSet<Hash>) -> Self {
        let mut next = Self { signers: [founder].into(), ..Self::default() };
        let mut waiting =
            Vec::from_iter(changes.iter().filter(|it| upheld.contains(&it.0) || self.spares(**it)));
        loop {
            let is_authorised =
                |it: &mut &Hashed| upheld.contains(&it.0) || next.signers.contains(&it.1.author);
            let found = Vec::from_iter(waiting.extract_if(.., is_authorised));
            if found.is_empty() {
                return next;
            }
            for (hash, change) in found {
                next.standing.insert(*hash);
                match &change.act {
                    Act::Promote(member) => _ = next.signers.insert(*member),
                    Act::Expel { member, keeps } => next.kept.entry(*member).or_default().push(keeps),
                    Act::Admit { .. } => {}
                }
            }
        }
    }
}

impl<'a> Authority<'a> {
    /// The expulsions in `upheld` stand whatever else does.
    pub fn of(founder: NodeId, about_admins: &[Hashed<'a>], upheld: &'a BTreeSet<Hash>) -> Self {
        let mut certain = Powers::default();
        loop {
            let possible = certain.survivors(founder, about_admins, upheld);
            let next = possible.survivors(founder, about_admins, upheld);
            if next.standing == certain.standing {
                return Self { upheld, certain: next, possible };
            }
            certain = next;
        }
    }

    pub fn is_disputed(&self) -> bool {
        self.certain.standing != self.possible.standing
    }

    pub fn stands(&self, it: Hashed) -> bool {
        self.upheld.contains(&it.0) || self.certain.signers.contains(&it.1.author) && self.possible.spares(it)
    }

    /// Whether it would stand if a dispute went its way.
    pub fn may_stand(&self, it: Hashed) -> bool {
        self.upheld.contains(&it.0) || self.possible.signers.contains(&it.1.author) && self.certain.spares(it)
    }
}
