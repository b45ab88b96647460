//! One shared project: its folders, its software and its terms.

use std::fs;
use std::path::{Component, Path, PathBuf};

use bstr::BString;
use potluck_project::{Scope, Zone, shown};
use potluck_proto::NodeId;
use potluck_proto::place::{as_bytes, as_path, is_within};

use super::software::{self, Software};
use crate::error::{Error, Result};

/// As in Linux.
const LINKS_FOLLOWED: usize = 40;
/// Tasks see these as empty, so that a notice can name the folder in one that a program looked for.
const COMMON_FOLDERS: [&str; 5] = [".cache", ".config", ".local/lib", ".local/share", ".local/state"];

/// What hosts may read and change for the jobs that are submitted in one folder, or below it.
#[derive(Clone, Debug)]
pub struct Project {
    pub(super) scope: Scope,
    /// The names of those in the scope's `with`, as they were when they were added.
    pub(super) members: Vec<String>,
    pub(super) record: Option<PathBuf>,
}

pub fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|cause| Error::file("share", path, cause))
}

/// As a user would type it.
pub fn short(scope: &Scope, path: &[u8]) -> String {
    match path.strip_prefix(&scope.user_home[..]) {
        Some(rest @ [b'/', ..]) if !scope.user_home.is_empty() => format!("~{}", shown(rest)),
        _ => shown(path),
    }
}

fn add_once(list: &mut Vec<BString>, path: &Path) {
    if list.iter().all(|known| known != as_bytes(path)) {
        list.push(as_bytes(path).into());
    }
}

impl Project {
    pub(super) fn new(real_folder: &Path) -> Result<Self> {
        let mut project = Self {
            scope: Scope { project: as_bytes(real_folder).into(), ..Scope::default() },
            members: Vec::new(),
            record: None,
        };
        // A shell's idea of its folder may pass through links, and so may what was installed from there.
        let logical = std::env::var_os("PWD").map(PathBuf::from);
        logical
            .filter(|path| path.canonicalize().is_ok_and(|it| it == real_folder))
            .inspect(|path| project.add_way_to(path));
        Ok(project)
    }

    /// Takes the user's and Potluck's homes as they are now.
    pub(super) fn refresh(&mut self, potluck_home: &Path) -> Result<()> {
        let resolve = |path: &Path| {
            let existing = path
                .ancestors()
                .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
            BString::from(as_bytes(existing.unwrap_or_else(|| path.into()).components().as_path()))
        };
        self.scope.potluck_home = resolve(potluck_home);
        // A user with no home of its own, as in a container, has the root.
        if let Some(home) = std::env::home_dir().filter(|home| home.is_absolute() && resolve(home) != "/") {
            self.scope.user_home = resolve(&home);
            self.add_way_to(&home);
            let common = COMMON_FOLDERS.map(|name| as_path(&self.scope.user_home).join(name));
            common.iter().for_each(|folder| add_once(&mut self.scope.aliases, folder));
        }
        Ok(self.scope.check()?)
    }

    /// Returns a notice for each other folder that is gone.
    pub(super) fn leave_out_missing(&mut self) -> Vec<String> {
        let gone = Vec::from_iter(self.scope.also.extract_if(.., |folder| !as_path(folder).is_dir()));
        gone.iter()
            .map(|folder| {
                format!(
                    "warning: {} is shared with this project, and is not there",
                    short(&self.scope, folder)
                )
            })
            .collect()
    }

    /// Shows tasks each link that `path` passes through.
    fn add_way_to(&mut self, path: &Path) {
        let Ok(path) = std::path::absolute(path) else { return };
        let steps = |path: &Path| Vec::from_iter(path.components().rev().map(|step| PathBuf::from(&step)));
        let (mut reached, mut ahead, mut links) = (PathBuf::new(), steps(&path), 0);
        while let Some(step) = ahead.pop().filter(|_| links < LINKS_FOLLOWED) {
            match step.components().next() {
                Some(Component::ParentDir) => _ = reached.pop(),
                Some(Component::Normal(_) | Component::RootDir) => reached.push(step),
                _ => {}
            }
            if let Ok(target) = fs::read_link(&reached) {
                if matches!(self.scope.zone(as_bytes(&reached)), Zone::Withheld(_) | Zone::Leading) {
                    add_once(&mut self.scope.aliases, &reached);
                }
                ahead.extend(steps(&target));
                reached.pop();
                links += 1;
            }
        }
    }

    pub(super) fn add_software(&mut self) {
        self.add_found(software::find(self.folder(), as_path(&self.scope.user_home)));
    }

    /// Returns a notice if that shares more than before.
    pub(super) fn add_installations(&mut self, prefixes: &[PathBuf]) -> Option<String> {
        let before = Vec::from_iter(self.software().map(Path::to_owned));
        for prefix in prefixes {
            self.add_found(software::of_interpreter(prefix, as_path(&self.scope.user_home)));
        }
        let added = self.software().filter(|folder| before.iter().all(|known| known != folder));
        let added = Vec::from_iter(added.map(|folder| short(&self.scope, as_bytes(folder))));
        (!added.is_empty())
            .then(|| format!("hosts may also read {}, which this job runs from", added.join(", ")))
    }

    fn add_found(&mut self, Software { environments, folders }: Software) {
        let all =
            environments.iter().map(|path| (path, true)).chain(folders.iter().map(|path| (path, false)));
        for (path, is_environment) in all {
            let Ok(real) = path.canonicalize() else { continue };
            let zone = self.scope.zone(as_bytes(&real));
            let holds_project = self.scope.project_folders().any(|folder| is_within(folder, as_bytes(&real)));
            if self.scope.check_folder(as_bytes(&real)).is_err() || is_environment && holds_project {
                continue;
            } else if is_environment
                && zone != Zone::System
                && self.scope.environments.iter().all(|it| !is_within(as_bytes(&real), it))
            {
                self.scope.software.retain(|known| !is_within(known, as_bytes(&real)));
                add_once(&mut self.scope.environments, &real);
            } else if !is_environment && !matches!(zone, Zone::System | Zone::Software) {
                add_once(&mut self.scope.software, &real);
            }
            self.add_way_to(path);
        }
    }

    /// Lets tasks read and change this folder too. A single file is only read.
    pub fn add(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let real = real(path.as_ref())?;
        self.scope.check_folder(as_bytes(&real))?;
        if real != self.folder() {
            add_once(if real.is_dir() { &mut self.scope.also } else { &mut self.scope.software }, &real);
        }
        self.add_way_to(path.as_ref());
        Ok(())
    }

    /// Lets this member host its tasks. Once it has one, no other may, beside the user's own node and its workers.
    pub fn add_member(&mut self, id: NodeId, name: impl Into<String>) {
        let with = self.scope.with.get_or_insert_default();
        if !with.contains(&id) {
            with.push(id);
            self.members.push(name.into());
        }
    }

    /// Only the plain delivery rules then write to it.
    pub fn make_read_only(&mut self) {
        self.scope.read_only = true;
    }

    /// Absolute, and through no link.
    pub fn folder(&self) -> &Path {
        as_path(&self.scope.project)
    }

    /// The other folders that tasks may read and change.
    pub fn also(&self) -> impl Iterator<Item = &Path> {
        self.scope.also.iter().map(|folder| as_path(folder))
    }

    /// What tasks may only read, beside the system's software.
    pub fn software(&self) -> impl Iterator<Item = &Path> {
        let outside = self.scope.software.iter().filter(|folder| self.scope.zone(folder) == Zone::Software);
        self.scope.environments.iter().chain(outside).map(|folder| as_path(folder))
    }

    /// The only members that may host its tasks. With none, any may.
    pub fn members(&self) -> impl Iterator<Item = (NodeId, &str)> {
        self.scope.with.iter().flatten().copied().zip(self.members.iter().map(String::as_str))
    }

    /// Whether only the plain delivery rules write to it.
    pub fn is_read_only(&self) -> bool {
        self.scope.read_only
    }
}
