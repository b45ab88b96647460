//! Who this node is, and the settings that it goes by.

use std::path::PathBuf;

use potluck_config::Config;
use potluck_proto::Card;
use potluck_proto::settings::Role;

pub struct Profile {
    pub home: PathBuf,
    pub config: Config,
    pub card: Card,
    /// The address of a worker's peer.
    pub site: Option<String>,
    /// The URL, with its token.
    pub dashboard: Option<String>,
}

impl Profile {
    pub fn role(&self) -> &'static str {
        match self.config.discovery.role {
            _ if self.site.is_some() => "worker",
            Role::Peer => "peer",
            Role::Contact => "contact",
            Role::Leaf => "leaf",
        }
    }

    /// The addresses that it dials to enter the grid.
    pub fn contacts(&self) -> &[String] {
        if self.site.is_some() { self.site.as_slice() } else { &self.config.discovery.contacts }
    }
}
