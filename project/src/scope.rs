//! What a project shares, as far as a path alone can tell.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use potluck_proto::message::view::ViewTerms;
use potluck_proto::place::is_within;
use potluck_proto::{NodeId, RelativePath, limits, printable};
use serde::{Deserialize, Serialize};

use crate::system;

/// Files that hold passwords, tokens or keys. They are withheld wherever they lie.
const CREDENTIALS: &[&str] = &[
    ".condarc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "credentials",
    "credentials.json",
    "credentials.toml",
    "grid.secret",
    "http.token",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "node.key",
    "pip.conf",
];
/// Hidden names that say which interpreter to use, or hold a program's shared libraries.
const NEEDED_TO_LOAD: &[&str] = &[".libs", ".dylibs", ".python-version", ".tool-versions"];
/// Every task has its host's own.
const HOSTS_OWN: &[&str] = &["/dev", "/potluck", "/proc", "/sys"];

/// Every path is absolute and tidy and, but for `aliases`, passes through no link. It is stored with its job
/// and sent to the node as it is, so a later release adds to it in a type of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub project: BString,
    /// Other folders that tasks may read and change.
    pub also: Vec<BString>,
    /// Software that is shared with its hidden files: virtual environments and interpreters.
    pub environments: Vec<BString>,
    /// Software whose hidden files are withheld, such as an editable install or a folder on `PATH`.
    pub software: Vec<BString>,
    /// Paths by which programs reach the others. Each link along one is shown, and nothing else.
    pub aliases: Vec<BString>,
    /// What the job's words name that is hidden, or lies outside its folder. It shows only the project's hidden files.
    pub named: BTreeSet<BString>,
    pub user_home: BString,
    pub potluck_home: BString,
    /// Only the plain delivery rules write to the project.
    pub read_only: bool,
    /// The only members that may host its tasks, beside this node's own site.
    pub with: Option<Vec<NodeId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// The project or one of the other folders, whose path is this long. [`Sights`](crate::Sights) may still withhold it.
    Project(usize),
    Software,
    /// Software too, if every user may read it.
    System,
    /// It shows only what leads to something shared.
    Leading,
    Withheld(Withheld),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    NotShared,
    Hidden,
    Ignored,
    Credentials,
    PotluckHome,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum ScopeError {
    #[error("{0} is not a tidy absolute path")]
    Untidy(String),
    #[error("{0} is your home folder or holds it, and cannot be shared; share a folder inside it")]
    Home(String),
    #[error("{0} is in the Potluck home, which is never shared")]
    PotluckHome(String),
    #[error("{0} cannot be shared, because every task has its host's own")]
    HostsOwn(String),
    #[error("a project can share at most {} folders", limits::SHARED_FOLDERS)]
    TooMany,
}

pub fn shown(path: &[u8]) -> String {
    printable(&path.to_str_lossy())
}

impl Scope {
    pub fn check(&self) -> Result<(), ScopeError> {
        if self.shared_folders().count() + self.aliases.len() > limits::SHARED_FOLDERS {
            return Err(ScopeError::TooMany);
        }
        let is_tidy = |path: &[u8]| {
            path.strip_prefix(b"/").is_some_and(|rest| RelativePath::try_from(BString::from(rest)).is_ok())
        };
        self.shared_folders().try_for_each(|folder| self.check_folder(folder))?;
        let untidy = self.shared_folders().chain(&self.aliases).find(|path| !is_tidy(path));
        untidy.map_or(Ok(()), |path| Err(ScopeError::Untidy(shown(path))))
    }

    /// The project and the other folders that tasks may change.
    pub fn project_folders(&self) -> impl DoubleEndedIterator<Item = &BString> {
        [&self.project].into_iter().chain(&self.also)
    }

    fn shared_folders(&self) -> impl Iterator<Item = &BString> {
        self.project_folders().chain(&self.environments).chain(&self.software)
    }

    fn is_potluck_home(&self, path: &[u8]) -> bool {
        !self.potluck_home.is_empty() && is_within(path, &self.potluck_home)
    }

    /// The paths that must be reachable, though the folders above them may not be shared.
    pub(crate) fn destinations(&self) -> impl Iterator<Item = &[u8]> {
        let own = self.shared_folders().chain(&self.aliases).chain([&self.user_home]).map(|path| &path[..]);
        own.chain(system::system_folders().chain(["/etc/alternatives"]).map(|folder| folder.as_bytes()))
    }

    pub(crate) fn leads_on(&self, path: &[u8]) -> bool {
        self.destinations().any(|destination| is_within(destination, path))
    }

    pub fn zone(&self, path: &[u8]) -> Zone {
        if self.is_potluck_home(path) {
            return Zone::Withheld(Withheld::PotluckHome);
        }
        match self.zone_by_folder(path) {
            Zone::Withheld(Withheld::NotShared | Withheld::Hidden) if self.leads_on(path) => Zone::Leading,
            zone => zone,
        }
    }

    /// The innermost of the shared folders decides, but only an environment is software within the project.
    fn zone_by_folder(&self, path: &[u8]) -> Zone {
        let innermost = |folders: &mut dyn Iterator<Item = &BString>| {
            folders.filter(|folder| is_within(path, folder)).map(|folder| folder.len()).max()
        };
        let project = innermost(&mut self.project_folders());
        let environment = innermost(&mut self.environments.iter());
        let software = innermost(&mut self.software.iter());
        // A home may lie under /usr or /opt, and is still the user's.
        let is_in_home = self.user_home.len() > 1 && is_within(path, &self.user_home);
        let (root, zone) = match (environment, project, software, system::root_length(path)) {
            (Some(root), ..) if environment > project => (root, Zone::Software),
            (_, Some(root), ..) => (root, Zone::Project(root)),
            (_, _, Some(root), _) => {
                let hides = path[root..].split_str("/").any(is_hidden);
                (root, if hides { Zone::Withheld(Withheld::Hidden) } else { Zone::Software })
            }
            (.., Some(root)) if !is_in_home => (root, Zone::System),
            _ => return Zone::Withheld(Withheld::NotShared),
        };
        // Libraries have folders called `credentials`, and what is in those is code.
        let is_credential = |name: &[u8]| {
            is_among(name, CREDENTIALS)
                && (name != b"credentials" || project.is_some() && zone != Zone::Software)
        };
        if path[root..].split_str("/").any(is_credential) {
            Zone::Withheld(Withheld::Credentials)
        } else {
            zone
        }
    }

    /// Whether the job's words name `path`, or something beneath it.
    pub(crate) fn leads_to_named(&self, path: &[u8]) -> bool {
        let beneath = BString::from([path, b"/"].concat());
        self.named.range(beneath.clone()..).next().is_some_and(|named| named.starts_with(&beneath))
    }

    /// Whether it can be shared at all, as the project, another folder or software.
    pub fn check_folder(&self, folder: &[u8]) -> Result<(), ScopeError> {
        if is_within(&self.user_home, folder) || folder == b"/" {
            Err(ScopeError::Home(shown(folder)))
        } else if self.is_potluck_home(folder) {
            Err(ScopeError::PotluckHome(shown(folder)))
        } else if HOSTS_OWN.iter().any(|own| is_within(folder, own.as_bytes())) {
            Err(ScopeError::HostsOwn(shown(folder)))
        } else {
            Ok(())
        }
    }

    /// What a host is told, for a job that was submitted in `folder` at `taken`.
    pub fn terms(&self, folder: &[u8], taken: i64) -> ViewTerms {
        let outside = self.software.iter().filter(|folder| self.zone(folder) == Zone::Software);
        ViewTerms {
            taken,
            folder: folder.into(),
            project: self.project_folders().cloned().collect(),
            software: self
                .environments
                .iter()
                .chain(outside)
                .cloned()
                .chain(system::system_folders().map(BString::from))
                .collect(),
            user_home: self.user_home.clone(),
        }
    }
}

fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|listed| listed.as_bytes() == name)
}

pub(crate) fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && !is_among(name, NEEDED_TO_LOAD)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope() -> Scope {
        Scope {
            project: "/opt/ada/work".into(),
            environments: vec!["/opt/ada/work/.venv".into(), "/opt/ada/.local/python".into()],
            software: vec!["/opt/ada/lib".into(), "/opt/ada/work/bin".into()],
            user_home: "/opt/ada".into(),
            potluck_home: "/opt/ada/work/grid".into(),
            ..Scope::default()
        }
    }

    #[test]
    fn each_path_is_in_the_zone_of_its_innermost_folder() {
        for (path, zone) in [
            ("/opt/ada/work/bin/tool", Zone::Project(13)),
            ("/opt/ada/work/.venv/lib/numpy/.libs/x.so", Zone::Software),
            ("/opt/ada/work/.venv/lib/azure/credentials/x.py", Zone::Software),
            ("/opt/ada/work/.venv/pip.conf", Zone::Withheld(Withheld::Credentials)),
            ("/opt/ada/work/grid/config.toml", Zone::Withheld(Withheld::PotluckHome)),
            ("/opt/ada/lib/.git/config", Zone::Withheld(Withheld::Hidden)),
            ("/opt/ada/.local", Zone::Leading),
            ("/opt/ada/.local/share", Zone::Withheld(Withheld::NotShared)),
            ("/opt/ada/workshop", Zone::Withheld(Withheld::NotShared)),
            ("/opt/other/tool", Zone::System),
            ("/etc", Zone::Leading),
            ("/etc/python3.11/sitecustomize.py", Zone::System),
            ("/etc/passwd", Zone::Withheld(Withheld::NotShared)),
        ] {
            assert_eq!(scope().zone(path.as_bytes()), zone, "{path}");
        }
    }

    #[test]
    fn the_home_and_what_holds_it_cannot_be_shared() {
        assert_eq!(scope().check(), Ok(()));
        for folder in
            ["/", "/opt", "/opt/ada", "/opt/ada/work/grid/files", "/proc/self", "/opt/ada/x/..", "x"]
        {
            assert!(Scope { also: vec![folder.into()], ..scope() }.check().is_err(), "{folder}");
        }
    }
}
