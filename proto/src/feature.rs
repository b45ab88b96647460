//! Features: the names of what a node can do that the first release could not.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits;

const MOUNTS_ON: &str = "mounts-on-";

/// A short name of lower-case letters, digits and hyphens. It may be one that only a later release knows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Feature(Cow<'static, str>);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum FeatureError {
    #[error(
        "{0:?} is not a feature's name; use up to {limit} lower-case letters, digits and hyphens",
        limit = limits::FEATURE_BYTES
    )]
    Name(String),
    #[error("{0} features are over the limit of {limit}", limit = limits::FEATURES)]
    TooMany(usize),
}

impl Feature {
    /// Contracts that are signed as they are sent, and that name the features which their tasks need.
    pub const SIGNED_TERMS: Self = Self(Cow::Borrowed("signed-terms"));

    /// Files' times and modes, both ways; and links, folders and files outside the task's folder in results.
    pub const FILE_DETAILS: Self = Self(Cow::Borrowed("file-details"));

    /// Tasks in shared projects, and the stream on which hosts read them.
    pub const VIEWS: Self = Self(Cow::Borrowed("views"));

    /// Tasks that are the turns of an interpreter, their streams, and views that follow a project's changes.
    pub const CALLS: Self = Self(Cow::Borrowed("calls"));

    /// Tasks that have a stdin or whose reads are noted, and views that use the outputs which a host has made.
    pub const PIPELINES: Self = Self(Cow::Borrowed("pipelines"));

    /// Tasks that save a folder when they are interrupted, and go on from it.
    pub const CHECKPOINTS: Self = Self(Cow::Borrowed("checkpoints"));

    /// The list of a closed grid's members, and the redeeming of its invitations.
    pub const MEMBERS: Self = Self(Cow::Borrowed("members"));

    /// Word of how many slots a job with ranks holds, so that sellers agree on which to serve first.
    pub const GATHERING: Self = Self(Cow::Borrowed("gathering"));

    /// A machine that can mount a view, and has this build's kind of processor.
    pub fn view_mounts() -> Self {
        Self(format!("{MOUNTS_ON}{}", std::env::consts::ARCH.replace('_', "-")).into())
    }

    /// The processor, if it is a machine's [`Self::view_mounts`]. That is no matter of its release.
    pub fn mounts_on(&self) -> Option<&str> {
        self.0.strip_prefix(MOUNTS_ON)
    }

    /// What a job loses on a host that lacks it, if this build knows.
    pub fn loss(&self) -> Option<&'static str> {
        (*self == Self::FILE_DETAILS).then_some(
            "files' times and modes, links, empty folders and files outside the task's folder were not carried",
        )
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Feature {
    type Error = FeatureError;

    fn try_from(name: String) -> Result<Self, FeatureError> {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if is_plain && (1..=limits::FEATURE_BYTES).contains(&name.len()) {
            Ok(Self(name.into()))
        } else {
            Err(FeatureError::Name(name))
        }
    }
}

impl FromStr for Feature {
    type Err = FeatureError;

    fn from_str(name: &str) -> Result<Self, FeatureError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A set of at most [`limits::FEATURES`]. The default, which is empty, is what release 0.1.0 has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Vec<Feature>")]
pub struct Features(BTreeSet<Feature>);

impl Features {
    /// Those that every node of this build has.
    pub fn built_in() -> Self {
        Self(
            [
                Feature::SIGNED_TERMS,
                Feature::FILE_DETAILS,
                Feature::VIEWS,
                Feature::CALLS,
                Feature::PIPELINES,
                Feature::CHECKPOINTS,
                Feature::MEMBERS,
                Feature::GATHERING,
            ]
            .into(),
        )
    }

    pub fn from_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, FeatureError> {
        let features: Result<Vec<Feature>, _> = names.into_iter().map(|name| name.as_ref().parse()).collect();
        features?.try_into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, feature: &Feature) -> bool {
        self.0.contains(feature)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Feature> {
        self.0.iter()
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    /// Those that a worker keeps behind a peer that has `relay`, which need mount nothing itself.
    pub fn passing_through(&self, relay: &Self) -> Self {
        Self(self.iter().filter(|it| relay.contains(it) || it.mounts_on().is_some()).cloned().collect())
    }

    /// Those that an upgrade brings.
    pub fn of_release(&self) -> Self {
        Self(self.iter().filter(|it| it.mounts_on().is_none()).cloned().collect())
    }

    /// A set that is full stays as it is.
    pub fn with(mut self, feature: Feature) -> Self {
        if self.0.len() < limits::FEATURES {
            self.0.insert(feature);
        }
        self
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }
}

impl TryFrom<Vec<Feature>> for Features {
    type Error = FeatureError;

    fn try_from(features: Vec<Feature>) -> Result<Self, FeatureError> {
        let features = BTreeSet::from_iter(features);
        if features.len() > limits::FEATURES {
            return Err(FeatureError::TooMany(features.len()));
        }
        Ok(Self(features))
    }
}

/// As a sentence names them: "the feature `views`", or "the features `links`, `modes`".
impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.iter().map(|feature| format!("`{feature}`")).collect();
        write!(f, "the feature{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
    }
}

/// What a job's tasks ask of their hosts' releases.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobFeatures {
    /// A host that lacks one of these gets none of the tasks.
    pub required: Features,
    /// A host that lacks one of these still runs tasks, and the job gets a notice.
    pub optional: Features,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    fn decoded(names: &[String]) -> Result<Features, String> {
        codec::decode(&codec::encode(&names)).map_err(|error| error.to_string())
    }

    #[test]
    fn names_that_this_build_does_not_know_are_kept() {
        let features = decoded(
            &[
                "later",
                "gathering",
                "members",
                "checkpoints",
                "pipelines",
                "calls",
                "views",
                "signed-terms",
                "file-details",
            ]
            .map(String::from),
        )
        .unwrap();
        assert_eq!(features.shared_with(&Features::built_in()), Features::built_in());
        assert_eq!(features.without(&Features::built_in()).to_string(), "the feature `later`");
    }

    #[test]
    fn names_and_sets_are_bounded() {
        for name in ["", "Views", "a b", "\x1b[2J", &"x".repeat(limits::FEATURE_BYTES + 1)] {
            assert!(decoded(&[name.into()]).unwrap_err().contains("not a feature's name"), "{name:?}");
        }
        let many: Vec<String> = (0..=limits::FEATURES).map(|number| number.to_string()).collect();
        assert!(decoded(&many).unwrap_err().contains("over the limit"));
        assert!(decoded(&many[1..]).is_ok());
    }
}
