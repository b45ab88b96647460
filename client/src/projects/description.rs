//! Says what sharing a project lets hosts do.

use std::path::{Path, PathBuf};

use potluck_project::{IGNORE_FILE, Overview, shown, system_folders};
use potluck_proto::place::{as_bytes, as_path};

use super::project::{Project, short};
use crate::error::{Error, Result};

const EXAMPLES: usize = 8;

impl Project {
    /// Several lines for its user: who may read and change what, and what is withheld. It fails if a
    /// `.potluckignore` cannot be used.
    pub fn describe(&self) -> Result<String> {
        let scope = &self.scope;
        let Overview { withheld, dead_links } = Overview::of(scope).map_err(Error::Local)?;
        let inside = |path: &[u8]| {
            path.strip_prefix(&scope.project[..])
                .and_then(|rest| rest.strip_prefix(b"/"))
                .map_or_else(|| short(scope, path), shown)
        };
        let hosts = match Vec::from_iter(self.members().map(|(_, name)| potluck_proto::printable(name))) {
            names if names.is_empty() => "any member of the grid that runs a task".into(),
            names => format!("only {}, while running a task,", names.join(", ")),
        };
        let mut lines =
            vec![format!("{hosts} may read{}:", if scope.read_only { "" } else { " and change" })];
        lines.extend(scope.project_folders().map(|folder| format!("  {}", short(scope, folder))));
        lines.push("and may read this software:".into());
        lines.extend(self.software().map(|folder| format!("  {}", short(scope, as_bytes(folder)))));
        let system = Vec::from_iter(system_folders().filter(|folder| as_path(folder.as_bytes()).exists()));
        lines.push(format!(
            "  {} and what programs need of /etc, as far as every user may read them",
            system.join(", ")
        ));
        lines.push(format!("withheld are hidden files unless a command names them, credentials, what {IGNORE_FILE} lists, and all else:"));
        lines.extend(withheld.iter().take(EXAMPLES).map(|(path, _)| format!("  {}", inside(path))));
        lines.extend(
            (withheld.len() > EXAMPLES).then(|| format!("  and {} more here", withheld.len() - EXAMPLES)),
        );
        lines.push("  the rest of your home folder, and variables that look like secrets".into());
        for (link, target) in dead_links.iter().take(EXAMPLES) {
            lines.push(format!("  {}, where {} leads", short(scope, target), inside(link)));
        }
        lines.push(match scope.read_only {
            true => "only a task's outputs come back, as outside a project; they are still their host's work".into(),
            false => "changes to scripts, sources and hidden files are kept apart unless you ask for them, as with --out\n\
                      all else that hosts send back is used as it is, so a program that a task builds is only as safe as its host".to_owned(),
        });
        lines.extend(self.software().filter(|folder| lacks_bytecode(folder)).map(|folder| {
            let folder = short(scope, as_bytes(folder));
            format!("note: {folder} has no bytecode, so every task compiles what it imports; `python -m compileall -q {folder}` spares them that")
        }));
        Ok(lines.join("\n"))
    }
}

/// Whether it is a Python environment whose packages are mostly not compiled, as `uv` leaves them.
fn lacks_bytecode(environment: &Path) -> bool {
    let inside =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let packages = inside(environment.join("lib"))
        .flat_map(|version| inside(version.join("site-packages")))
        .filter(|package| package.join("__init__.py").exists());
    let (compiled, bare): (Vec<_>, Vec<_>) =
        packages.partition(|package| package.join("__pycache__").exists());
    bare.len() > compiled.len()
}
