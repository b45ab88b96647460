//! Why a home's settings could not be read, and where the fault lies.

use std::path::{Path, PathBuf};
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{origin}: {problem}")]
    Invalid { origin: Origin, problem: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is damaged: a key is 64 hex digits; restore it from a backup, or delete it to give this node \
         a new id, which forfeits the favours that it is owed",
        .0.display()
    )]
    DamagedKey(PathBuf),
    #[error("the system gave no random bytes: {0}")]
    Random(getrandom::Error),
}

impl ConfigError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

/// Where a setting was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Variable(String),
}

impl Origin {
    pub(crate) fn fault(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid { origin: self.clone(), problem: problem.to_string() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => f.write_str(name),
        }
    }
}

/// The candidate that `typed` was most likely meant to be.
pub(crate) fn nearest<T>(
    typed: &str,
    candidates: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> String,
) -> Option<T> {
    let typed = typed.to_lowercase();
    let likeness = |candidate: &T| strsim::jaro_winkler(&typed, &name(candidate));
    candidates.into_iter().min_by(|a, b| likeness(b).total_cmp(&likeness(a)))
}
