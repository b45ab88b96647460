//! Requirement expressions, such as `cpus >= 8 && gpu`.

use serde::{Deserialize, Serialize};

use crate::Listing;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requirement(String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RequirementError(String);

impl Requirement {
    pub fn matches(&self, listing: &Listing) -> bool {
        listing.labels.contains_key(&self.0)
    }
}

impl std::str::FromStr for Requirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        if text.chars().all(char::is_alphanumeric) {
            Ok(Self(text.into()))
        } else {
            Err(RequirementError(format!("{text:?} is not a label")))
        }
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
