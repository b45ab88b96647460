//! This node's copy of the list, which the gate shares, and its way to the disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parking_lot::MutexGuard;
use potluck_members::{ChangeError, MemberList, Membership};
use potluck_network::Credentials;
use potluck_proto::members::Verdict;
use potluck_proto::{Hash, Key, NodeId};

use crate::members;

pub const OPEN_GRID: &str =
    "this grid is open, and so has no list of members; `potluck members close` makes one";

pub struct OwnList {
    key: Key,
    credentials: Credentials,
    /// The user's, even for a node that lives as long as one command.
    home: PathBuf,
    is_passing: bool,
    saved: Option<Hash>,
    /// Why the latest news is not on disk.
    fault: Option<String>,
}

impl OwnList {
    pub fn new(key: Key, credentials: Credentials, home: PathBuf, is_passing: bool) -> Self {
        let saved = credentials.membership.lock().digest();
        Self { key, credentials, home, is_passing, saved, fault: None }
    }

    pub fn lock(&self) -> MutexGuard<'_, Membership> {
        self.credentials.membership.lock()
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn id(&self) -> NodeId {
        self.key.id()
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn configure(&mut self, admin: Option<NodeId>) {
        self.lock().configure(admin);
    }

    /// What the list says of this node, or of the home that vouches for it.
    pub fn own_verdict(&self) -> Verdict {
        self.lock().verdict(self.credentials.home_key.as_ref().unwrap_or(&self.key).id())
    }

    pub fn is_admin(&self) -> bool {
        self.lock().list().is_some_and(|list| list.is_admin(self.id()))
    }

    pub fn admits(&self, id: NodeId) -> bool {
        self.lock().admits(id)
    }

    /// The owner's act takes effect only if it reaches the disk.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Membership) -> Result<T>) -> Result<T> {
        let mut edited = self.lock().clone();
        let outcome = change(&mut edited)?;
        members::write(&self.home, &edited)?;
        (self.saved, self.fault) = (edited.digest(), None);
        *self.lock() = edited;
        Ok(outcome)
    }

    pub fn sign(&mut self, act: impl FnOnce(&mut MemberList, &Key) -> Result<(), ChangeError>) -> Result<()> {
        let key = self.key.clone();
        self.edit(|membership| Ok(act(membership.list_mut().context(OPEN_GRID)?, &key)?))
    }

    pub fn check_closing(&self, again: bool) -> Result<()> {
        ensure!(
            again || self.lock().list().is_none(),
            "this grid is closed already; if its admins' keys are lost or stolen, `members close --again` starts a new list"
        );
        members::check_configured(&self.lock(), self.id())
    }

    pub fn found(&mut self, names: BTreeMap<NodeId, String>) -> Result<()> {
        let list = members::found(&self.key, names, self.lock().list())?;
        self.adopt(list)
    }

    pub fn adopt(&mut self, list: MemberList) -> Result<()> {
        self.edit(|membership| {
            membership.adopt(list);
            Ok(())
        })
    }

    /// News from peers is enforced even if it cannot be written. The next call then tries again.
    pub fn keep_saved(&mut self) {
        let membership = self.lock();
        let Some(list) = membership.list().filter(|list| Some(list.digest()) != self.saved) else { return };
        let written = if self.is_passing {
            members::merge(&self.home, list)
        } else {
            members::write(&self.home, &membership)
        };
        let (digest, count) = (list.digest(), list.current().count());
        drop(membership);
        match written {
            Err(error) if !self.is_passing => self.fault = Some(format!("{error:#}")),
            _ => {
                tracing::info!(members = count, "the list of members has changed");
                (self.saved, self.fault) = (Some(digest), None);
            }
        }
    }
}
