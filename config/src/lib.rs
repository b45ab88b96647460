//! What a node's home says about it: `config.toml` and its overrides in the environment, checked and
//! turned into typed settings, the node's key, and the invitation that a home is made from.

mod address;
mod error;
mod hours;
mod keys;
mod load;
mod secret;
mod settings;
mod show;
mod token;
mod value;

pub use address::{check_dial_address, check_listen_address};
pub use error::{ConfigError, Origin};
pub use hours::Hours;
pub use keys::{check_name, parse_ttl};
pub use secret::{KEY_FILE, create_folder, create_private_file, load_or_create_key, random_secret};
pub use settings::{
    Config, DEFAULT_HTTP_LISTEN, DEFAULT_LISTEN, GridConfig, HttpConfig, LendConfig, MemberConfig,
    NodeConfig, Origins, ResourcesConfig, Share, StorageConfig, When,
};
pub use token::{ClosedInvitation, Invitation, Token, TokenError};

pub const CONFIG_FILE: &str = "config.toml";
