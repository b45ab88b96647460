//! Decides whether a path or a program means the same on another machine.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use potluck_proto::place::system_paths;
use potluck_proto::{Outside, RelativePath, printable};

use crate::disk::{self, Disk, as_path};
use crate::glob::{Glob, Step};
use crate::shell;
use crate::snapshot::Tree;

/// Why a task stays on the submitting node. It completes "because ...".
pub type Reason = String;

pub struct Placement {
    folder: PathBuf,
    user_home: Option<PathBuf>,
    search_path: Vec<Disk>,
    root: Disk,
    programs: HashMap<Vec<u8>, Option<Reason>>,
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

/// The link that lets `../name/...` mean, from a task's folder, what it means from `folder`.
pub fn link(folder: &Path, up: usize, name: &[u8]) -> Option<Outside> {
    let above = folder.ancestors().nth(up).unwrap_or(Path::new("/"));
    Some(Outside {
        up: up.try_into().ok()?,
        name: RelativePath::tidy(name).ok()?,
        target: above.join(as_path(name)).as_os_str().as_bytes().into(),
    })
}

/// The links for a pattern such as `../*.txt`, which only a look at the disk can give.
pub fn wild_links(folder: &Path, glob: &Glob) -> Vec<Outside> {
    let (up, steps) = glob.resolve();
    let step = steps.first().copied().unwrap_or(Step::ANY);
    if up == 0 || glob.is_absolute() || !step.is_wild() {
        return Vec::new();
    }
    let names = folder.ancestors().nth(up).and_then(disk::list).unwrap_or_default();
    names.iter().filter(|name| step.matches(name)).filter_map(|name| link(folder, up, name)).collect()
}

impl Placement {
    pub fn new(folder: &Path, user_home: Option<&[u8]>, search_path: &[u8]) -> Self {
        Self {
            folder: folder.into(),
            user_home: user_home.map(|home| as_path(home).into()),
            search_path: search_path
                .split_str(":")
                .map(|entry| Disk::new(&folder.join(as_path(entry))))
                .collect(),
            root: Disk::new(Path::new("/")),
            programs: HashMap::new(),
        }
    }

    fn is_system(&self, path: &Path) -> bool {
        // A job's folder or a home may lie under /opt or /usr, and what is in them is still the user's.
        let is_users = |folder: &PathBuf| folder.components().count() > 2 && path.starts_with(folder);
        let listed = system_paths().chain(["/dev"]).any(|folder| path.starts_with(folder));
        listed && !is_users(&self.folder) && !self.user_home.iter().any(is_users)
    }

    /// A path that does not exist yet counts too, as a task may be about to write it; but text such as
    /// `/pattern/d`, which begins with no real folder, does not.
    pub fn of_path(&mut self, glob: &Glob, must_exist: bool) -> Option<Reason> {
        let (up, steps) = glob.resolve();
        if !glob.is_absolute() {
            return (up > 0).then(|| format!("{} is outside this folder", shown(as_path(&glob.text()))));
        }
        self.root.is_folder(&steps.first()?.text())?;
        let path: PathBuf =
            Path::new("/").join(as_path(&bstr::join("/", steps.iter().map(|step| step.text()))));
        let is_home = self.user_home.as_ref() == Some(&path);
        if self.is_system(&path) || must_exist && (is_home || !glob.is_wild() && !path.exists()) {
            return None;
        }
        Some(match path.strip_prefix(&self.folder) {
            Ok(relative) if relative != Path::new("") => {
                format!(
                    "{} is an absolute path (written as {}, it would travel)",
                    shown(&path),
                    shown(relative)
                )
            }
            _ => format!("{} is outside this folder", shown(&path)),
        })
    }

    pub fn of_program(&mut self, program: &[u8]) -> Option<Reason> {
        if !self.programs.contains_key(program) {
            let reason = match program.contains(&b'/') {
                true => self.of_interpreter(&self.folder.join(as_path(program))),
                false if shell::is_builtin(program) => None,
                false => self.of_installed(program),
            };
            self.programs.insert(program.to_vec(), reason);
        }
        self.programs[program].clone()
    }

    fn of_installed(&mut self, name: &[u8]) -> Option<Reason> {
        let path = self
            .search_path
            .iter_mut()
            .find_map(|folder| (folder.is_folder(name) == Some(false)).then(|| folder.path(name)))?;
        self.of_executable(&path)
    }

    fn of_executable(&self, path: &Path) -> Option<Reason> {
        if path.ancestors().nth(2).is_some_and(is_environment) {
            return Some(format!("{} comes from a virtual environment", shown(path)));
        }
        (!self.is_system(path)).then(|| format!("{} is not one of the system's programs", shown(path)))
    }

    /// A script travels, but the program in its `#!` line does not.
    fn of_interpreter(&mut self, script: &Path) -> Option<Reason> {
        let mut start = Vec::new();
        script.is_file().then(|| File::open(script))?.ok()?.take(256).read_to_end(&mut start).ok()?;
        let mut words = start.strip_prefix(b"#!")?.lines().next()?.fields();
        match words.next()? {
            env if env.ends_with(b"/env") => self.of_installed(words.find(|word| !word.starts_with(b"-"))?),
            interpreter => self.of_executable(as_path(interpreter)),
        }
    }
}
