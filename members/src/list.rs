//! One copy of a grid's list: the changes that it has taken, and the members that they make.
//!
//! A change is taken only if it stands when it comes, so an expelled admin cannot fill the list. It is then kept even if
//! it stops standing, while there is room, so that copies which swap all their changes end up the same.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::members::{Act, Bundle, Change, Founding, Verdict};
use potluck_proto::{Hash, Key, NodeId, codec, limits, printable};
use serde::{Deserialize, Serialize};

use crate::authority::{Authority, Hashed, about_admins};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub is_admin: bool,
    pub is_expelled: bool,
    pub admitted_by: NodeId,
    pub invitation: Option<NodeId>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("only an admin may do that, and this node is not one; `potluck members` lists them")]
    NotAdmin,
    #[error(
        "the list of members is frozen, since admins have expelled each other; `potluck status` says how to go on"
    )]
    Frozen,
    #[error(
        "node {0} has been expelled, and its key can never be admitted again; it can join with a new home"
    )]
    Expelled(NodeId),
    #[error("node {0} is not a member; `potluck members` lists them")]
    Unlisted(NodeId),
    #[error(
        "an admin cannot expel itself; make another with `potluck members admin`, and let that one do it"
    )]
    Itself,
    #[error("a name is 1 to {} bytes of text, with no control character", limits::NAME_BYTES)]
    Name,
    #[error("the list has had its {0} {1}; `potluck members close --again` starts a new one")]
    Full(usize, &'static str),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct MemberList {
    stored: Stored,
    /// One for each of the changes.
    hashes: Vec<Hash>,
    standing: BTreeSet<Hash>,
    members: BTreeMap<NodeId, Member>,
    digest: Hash,
}

/// It is its own frozen form.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stored {
    founding: Founding,
    changes: Vec<Change>,
    /// The changes that would put the others in dispute. While there are any, nothing else is taken.
    disputed: Vec<Change>,
    upheld: BTreeSet<Hash>,
}

impl From<Stored> for MemberList {
    fn from(stored: Stored) -> Self {
        let hashes = stored.changes.iter().map(Change::hash).collect();
        let mut list = Self {
            stored,
            hashes,
            standing: BTreeSet::new(),
            members: BTreeMap::new(),
            digest: Hash([0; 32]),
        };
        list.work_out_members();
        list
    }
}

impl From<MemberList> for Stored {
    fn from(list: MemberList) -> Self {
        list.stored
    }
}

/// What came of adding changes.
enum Added {
    Settled,
    Disputed(Vec<Change>),
}

impl MemberList {
    /// A list whose first admin is `admin`. `members` must have that key too.
    pub fn found(admin: &Key, at: u64, members: BTreeMap<NodeId, String>) -> Result<Self, ChangeError> {
        if members.len() > limits::MEMBERS {
            return Err(ChangeError::Full(limits::MEMBERS, "members"));
        }
        let founding = Founding { admin: admin.id(), at };
        let admit =
            |(member, name)| Change::new(admin, founding, Act::Admit { member, name, invitation: None });
        let changes: Vec<Change> = members.into_iter().map(admit).collect();
        if !changes.iter().all(is_well_formed) {
            return Err(ChangeError::Name);
        }
        Ok(Stored { founding, changes, disputed: Vec::new(), upheld: BTreeSet::new() }.into())
    }

    /// Nothing unless it is whole, and the founder has signed some of it.
    pub fn from_bundle(bundle: &Bundle, upheld: BTreeSet<Hash>) -> Option<Self> {
        let (founding, changes, disputed) = (bundle.founding, Vec::new(), Vec::new());
        let mut list = Self::from(Stored { founding, changes, disputed, upheld });
        list.merge(bundle);
        (bundle.is_whole && list.members.contains_key(&founding.admin)).then_some(list)
    }

    pub fn founding(&self) -> Founding {
        self.stored.founding
    }

    /// Equal for two copies that have nothing to learn from each other.
    pub fn digest(&self) -> Hash {
        self.digest
    }

    pub fn upheld(&self) -> &BTreeSet<Hash> {
        &self.stored.upheld
    }

    /// Expelled ones too.
    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.members.get(&id)
    }

    /// Expelled ones too.
    pub fn all(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().map(|(id, member)| (*id, member))
    }

    pub fn current(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.all().filter(|(_, member)| !member.is_expelled)
    }

    /// All whom it was ever used for, even if another admission of theirs is the one that shows.
    pub fn users_of(&self, invitation: NodeId) -> BTreeSet<NodeId> {
        let user = |change: &Change| match change.act {
            Act::Admit { member, invitation: Some(used), .. } if used == invitation => Some(member),
            _ => None,
        };
        self.stored.changes.iter().filter_map(user).collect()
    }

    pub fn verdict(&self, id: NodeId) -> Verdict {
        match self.get(id) {
            Some(member) if member.is_expelled => Verdict::Expelled,
            Some(_) => Verdict::Admitted,
            None => Verdict::Unlisted,
        }
    }

    pub fn is_admin(&self, id: NodeId) -> bool {
        self.get(id).is_some_and(|member| member.is_admin && !member.is_expelled)
    }

    pub fn is_frozen(&self) -> bool {
        !self.stored.disputed.is_empty()
    }

    /// How many changes it has taken. Later ones go at the end, and only a full list ever drops any.
    pub fn length(&self) -> usize {
        self.hashes.len()
    }

    pub fn whole(&self) -> Bundle {
        Bundle { is_whole: true, ..self.since(0) }
    }

    /// The changes that it has taken since it had this [`length`](Self::length).
    pub fn since(&self, length: usize) -> Bundle {
        let Stored { founding, changes, disputed, .. } = &self.stored;
        let changes = changes.get(length..).unwrap_or_default().to_vec();
        Bundle { founding: *founding, changes, disputed: disputed.clone(), is_whole: false }
    }

    /// A member may see it all. An expelled one learns that it is, and not who has come since.
    pub fn bundle_for(&self, id: NodeId) -> Option<Bundle> {
        match self.verdict(id) {
            Verdict::Admitted => Some(self.whole()),
            Verdict::Expelled => {
                let mut bundle = self.since(0);
                bundle.changes.retain(|change| !matches!(change.act, Act::Admit { .. }));
                Some(bundle)
            }
            Verdict::Unlisted => None,
        }
    }

    /// Whether `author` may change the list now.
    pub fn check_author(&self, author: NodeId) -> Result<(), ChangeError> {
        match self.is_admin(author) {
            _ if self.is_frozen() => Err(ChangeError::Frozen),
            true => Ok(()),
            false => Err(ChangeError::NotAdmin),
        }
    }

    /// A member stays as it is.
    pub fn admit(
        &mut self,
        admin: &Key,
        member: NodeId,
        name: String,
        invitation: Option<NodeId>,
    ) -> Result<(), ChangeError> {
        self.check_author(admin.id())?;
        match self.verdict(member) {
            Verdict::Admitted => Ok(()),
            Verdict::Expelled => Err(ChangeError::Expelled(member)),
            _ if self.members.len() >= limits::MEMBERS => Err(ChangeError::Full(limits::MEMBERS, "members")),
            Verdict::Unlisted => self.sign(admin, Act::Admit { member, name, invitation }),
        }
    }

    pub fn promote(&mut self, admin: &Key, member: NodeId) -> Result<(), ChangeError> {
        self.check_author(admin.id())?;
        match self.verdict(member) {
            Verdict::Unlisted => Err(ChangeError::Unlisted(member)),
            Verdict::Expelled => Err(ChangeError::Expelled(member)),
            _ if self.is_admin(member) => Ok(()),
            _ if self.all().filter(|(_, it)| it.is_admin).count() >= limits::ADMINS => {
                Err(ChangeError::Full(limits::ADMINS, "admins"))
            }
            Verdict::Admitted => self.sign(admin, Act::Promote(member)),
        }
    }

    /// What the member has done as an admin stands, as far as this copy knows of it.
    pub fn expel(&mut self, admin: &Key, member: NodeId) -> Result<(), ChangeError> {
        self.check_author(admin.id())?;
        let its_own = self.hashed().filter(|(hash, it)| it.author == member && self.standing.contains(hash));
        let keeps = its_own.map(|(hash, _)| hash).collect();
        match self.verdict(member) {
            _ if member == admin.id() => Err(ChangeError::Itself),
            Verdict::Unlisted => Err(ChangeError::Unlisted(member)),
            Verdict::Expelled => Ok(()),
            Verdict::Admitted => self.sign(admin, Act::Expel { member, keeps }),
        }
    }

    fn sign(&mut self, admin: &Key, act: Act) -> Result<(), ChangeError> {
        let change = Change::new(admin, self.founding(), act);
        if !is_well_formed(&change) {
            return Err(ChangeError::Name);
        }
        self.add(std::slice::from_ref(&change));
        if self.standing.contains(&change.hash()) {
            Ok(())
        } else {
            Err(ChangeError::Full(self.length(), "changes"))
        }
    }

    /// Takes the changes that stand. If some would make a dispute, the list is frozen as it was before those.
    pub fn merge(&mut self, bundle: &Bundle) {
        let is_too_long = bundle.changes.len() > limits::MEMBER_CHANGES
            || bundle.disputed.len() > 2 * limits::ADMIN_CHANGES;
        if bundle.founding != self.founding() || self.is_frozen() || is_too_long {
            return;
        }
        let added = match self.add(&bundle.changes) {
            Added::Settled => self.add(&bundle.disputed),
            Added::Disputed(_) => {
                self.add_until_disputed(&bundle.changes);
                self.add(&bundle.changes)
            }
        };
        if let Added::Disputed(changes) = added {
            self.stored.disputed = changes;
            self.work_out_members();
        }
    }

    /// One expulsion at a time, a copy that has missed both sides of a dispute follows the side of its sender.
    fn add_until_disputed(&mut self, changes: &[Change]) {
        let new = self.new_among(changes);
        let all = Vec::from_iter(self.hashed().chain(new.iter().copied()));
        let turns = BTreeSet::from_iter(about_admins(self.founding().admin, &all).into_iter().map(|it| it.0));
        for step in new.chunk_by(|a, b| !turns.contains(&a.0) && !turns.contains(&b.0)) {
            if let Added::Disputed(_) = self.add(&Vec::from_iter(step.iter().map(|it| it.1.clone()))) {
                return;
            }
        }
    }

    /// The admins between whom an owner must choose.
    pub fn disputants(&self) -> BTreeSet<NodeId> {
        self.disputed_expulsions().into_iter().map(|(_, author)| author).collect()
    }

    /// Lets the disputed expulsions that `admin` signed stand, which undoes what the expelled have done since.
    pub fn uphold(&mut self, admin: NodeId) {
        let chosen = self.disputed_expulsions().into_iter().filter(|(_, author)| *author == admin);
        self.stored.upheld.extend(chosen.map(|(hash, _)| hash));
        let disputed = std::mem::take(&mut self.stored.disputed);
        if let Added::Disputed(changes) = self.add(&disputed) {
            self.stored.disputed = changes;
        }
        self.work_out_members();
    }

    fn disputed_expulsions(&self) -> Vec<(Hash, NodeId)> {
        let all = Vec::from_iter(self.hashed().chain(self.stored.disputed.iter().map(|it| (it.hash(), it))));
        let ruling = about_admins(self.founding().admin, &all);
        let authority = Authority::of(self.founding().admin, &ruling, self.upheld());
        let is_disputed = |it: &&Hashed| {
            matches!(it.1.act, Act::Expel { .. }) && authority.may_stand(**it) && !authority.stands(**it)
        };
        ruling.iter().filter(is_disputed).map(|(hash, change)| (*hash, change.author)).collect()
    }

    fn hashed(&self) -> impl Iterator<Item = Hashed<'_>> {
        self.hashes.iter().copied().zip(&self.stored.changes)
    }

    fn new_among<'a>(&self, changes: &'a [Change]) -> Vec<Hashed<'a>> {
        let mut seen = BTreeSet::from_iter(self.hashes.iter().copied());
        // Each connection brings a whole list, most of it in this copy's order. Comparing is far cheaper than hashing.
        let others =
            changes.iter().enumerate().filter(|(index, it)| self.stored.changes.get(*index) != Some(it));
        let sound = others.filter(|(_, it)| is_well_formed(it)).map(|(_, it)| (it.hash(), it));
        sound.filter(|(hash, _)| seen.insert(*hash)).collect()
    }

    /// Adds nothing if there would be a dispute, or if any that would count is forged or over a limit.
    fn add(&mut self, changes: &[Change]) -> Added {
        let (founding, new) = (self.founding(), self.new_among(changes));
        if new.is_empty() {
            return Added::Settled;
        }
        let ruling = about_admins(founding.admin, &Vec::from_iter(self.hashed().chain(new.iter().copied())));
        // Two full copies must still be able to meet.
        if ruling.len() > 2 * limits::ADMIN_CHANGES {
            return Added::Settled;
        }
        let authority = Authority::of(founding.admin, &ruling, self.upheld());
        let is_disputed = authority.is_disputed();
        let counts =
            |it: &Hashed| authority.may_stand(*it) && (!is_disputed || ruling.iter().any(|of| of.0 == it.0));
        let counted = Vec::from_iter(new.into_iter().filter(counts));
        let fits = |all: &[Hashed]| {
            all.len() <= limits::MEMBER_CHANGES
                && about_admins(founding.admin, all).len() <= limits::ADMIN_CHANGES
        };
        let mut kept = Vec::from_iter(self.hashed().chain(counted.iter().copied()));
        // An expelled admin may have filled this copy before the news came.
        if !fits(&kept) {
            kept.retain(|it| authority.stands(*it));
        }
        // Signatures come last, so that changes which would not count cost next to nothing.
        if !(is_disputed || fits(&kept)) || !counted.iter().all(|(_, change)| change.is_signed(founding)) {
            return Added::Settled;
        }
        if is_disputed {
            return Added::Disputed(counted.into_iter().map(|it| it.1.clone()).collect());
        }
        (self.hashes, self.stored.changes) = kept.into_iter().map(|(hash, it)| (hash, it.clone())).unzip();
        self.work_out_members();
        Added::Settled
    }

    fn work_out_members(&mut self) {
        let (founding, all) = (self.founding(), Vec::from_iter(self.hashed()));
        let ruling = about_admins(founding.admin, &all);
        let authority = Authority::of(founding.admin, &ruling, self.upheld());
        let standing = BTreeMap::from_iter(all.into_iter().filter(|it| authority.stands(*it)));
        let mut members = BTreeMap::new();
        for Change { author, act, .. } in standing.values() {
            let (Act::Admit { member: id, .. } | Act::Promote(id) | Act::Expel { member: id, .. }) = act;
            let member = members.entry(*id).or_insert_with(|| Member {
                name: String::new(),
                is_admin: *id == founding.admin,
                is_expelled: false,
                admitted_by: *author,
                invitation: None,
            });
            match act {
                Act::Admit { name, invitation, .. } => {
                    (member.name, member.admitted_by, member.invitation) =
                        (name.clone(), *author, *invitation);
                }
                Act::Promote(_) => member.is_admin = true,
                Act::Expel { .. } => member.is_expelled = true,
            }
        }
        let standing: BTreeSet<Hash> = standing.into_keys().collect();
        self.digest = Hash::of(&codec::encode(&(founding, &standing, self.is_frozen())));
        (self.standing, self.members) = (standing, members);
    }
}

fn is_well_formed(change: &Change) -> bool {
    match &change.act {
        Act::Admit { name, .. } => (1..=limits::NAME_BYTES).contains(&name.len()) && printable(name) == *name,
        Act::Promote(_) => true,
        Act::Expel { member, keeps } => *member != change.author && keeps.len() <= limits::MEMBER_CHANGES,
    }
}
