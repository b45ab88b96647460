//! Finds the software that commands in a folder would use, beyond the system's. It runs none of it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bstr::ByteSlice;
use potluck_proto::place::as_path;

const ENVIRONMENT_VARIABLES: [&str; 3] = ["VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"];
/// Each is a list of folders in which some language looks for code.
const SEARCH_PATHS: &str = "LD_LIBRARY_PATH LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH PKG_CONFIG_PATH PYTHONPATH \
    R_LIBS R_LIBS_USER R_LIBS_SITE PERL5LIB CLASSPATH JAVA_HOME NODE_PATH GEM_HOME GEM_PATH";
/// Beneath the user's home. Without its cache, matplotlib reads every font in every task.
const USER_LIBRARIES: [&str; 8] = [
    "R",
    "perl5",
    ".local/share/gem",
    ".gem/ruby",
    ".julia/packages",
    ".julia/artifacts",
    ".julia/compiled",
    ".cache/matplotlib",
];
/// Beneath the project.
const LOCAL_LIBRARIES: [&str; 2] = ["node_modules", "renv/library"];

#[derive(Default)]
pub struct Software {
    /// They need their hidden files.
    pub environments: Vec<PathBuf>,
    /// Some are single files, and some do not exist.
    pub folders: Vec<PathBuf>,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut entries =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort();
    entries.into_iter()
}

fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file() || folder.join("conda-meta").is_dir()
}

fn listed_in(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
}

pub fn find(project: &Path, home: &Path) -> Software {
    let mut found = Software::default();
    let local = entries(project).chain(entries(&project.join(".pixi/envs")));
    for environment in
        ENVIRONMENT_VARIABLES.into_iter().flat_map(listed_in).chain(local).filter(|it| is_environment(it))
    {
        found.add_environment(environment, home);
    }
    found.environments.extend(LOCAL_LIBRARIES.map(|name| project.join(name)));
    listed_in("PATH").into_iter().for_each(|folder| found.add_programs(folder, project, home));
    // An entry of a class path may end in `*`.
    let searched = SEARCH_PATHS.split_whitespace().flat_map(listed_in);
    found
        .folders
        .extend(searched.map(|path| if path.ends_with("*") { path.with_file_name("") } else { path }));
    found.folders.extend(USER_LIBRARIES.map(|name| home.join(name)));
    for packages in package_folders(&home.join(".local")) {
        found.add_editable_installs(&packages);
        found.environments.push(packages);
    }
    found
}

/// What an interpreter of that installation or environment needs.
pub fn of_interpreter(prefix: &Path, home: &Path) -> Software {
    let mut found = Software::default();
    match is_environment(prefix) {
        true => found.add_environment(prefix.into(), home),
        false => found.add_installation(&prefix.join("bin/python"), home),
    }
    found
}

fn package_folders(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&prefix.join("lib")).map(|python| python.join("site-packages")).filter(|folder| folder.is_dir())
}

impl Software {
    fn add_environment(&mut self, folder: PathBuf, home: &Path) {
        if self.environments.contains(&folder) {
            return;
        }
        self.environments.push(folder.clone());
        package_folders(&folder).for_each(|packages| self.add_editable_installs(&packages));
        let python = folder.join("bin/python");
        if let Ok(real) = python.canonicalize() {
            self.add_installation(&real, home);
        }
        // These add the links on the way, such as the one by which uv names the newest patch of a version.
        self.folders.push(python);
        let settings = fs::read(folder.join("pyvenv.cfg")).unwrap_or_default();
        let base = settings
            .lines()
            .find_map(|line| line.split_once_str("=").filter(|(key, _)| key.trim_ascii() == b"home"));
        self.folders.extend(base.map(|(_, programs)| as_path(programs.trim_ascii()).to_owned()));
    }

    /// That of an interpreter in some `bin`.
    fn add_installation(&mut self, program: &Path, home: &Path) {
        match program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent) {
            Some(prefix) if prefix != home && prefix != home.join(".local") => {
                self.environments.push(prefix.into())
            }
            prefix => self.folders.extend(prefix.map(|prefix| prefix.join("lib"))),
        }
    }

    fn add_editable_installs(&mut self, packages: &Path) {
        for entry in entries(packages) {
            match entry.extension().and_then(|ending| ending.to_str()) {
                Some("pth" | "egg-link") => {
                    let text = fs::read(&entry).unwrap_or_default();
                    self.folders.extend(
                        text.lines()
                            .filter(|line| line.starts_with(b"/"))
                            .map(|line| as_path(line.trim_ascii()).to_owned()),
                    );
                }
                Some("dist-info") => self.folders.extend(editable_source(&entry)),
                _ => {}
            }
        }
    }

    /// A folder on `PATH`, with what its programs load from beside it, and what its links lead to.
    fn add_programs(&mut self, folder: PathBuf, project: &Path, home: &Path) {
        let Ok(real) = folder.canonicalize() else { return };
        let Some(prefix) = folder.parent() else { return };
        if potluck_project::system_folders().any(|system| real.starts_with(system))
            && !real.starts_with(home)
            && !is_environment(prefix)
        {
            return self.folders.push(folder);
        } else if is_environment(prefix) && folder.ends_with("bin") {
            return self.add_environment(prefix.into(), home);
        } else if folder.ends_with("shims") {
            self.folders.push(prefix.into());
        } else if folder.ends_with("bin") && !real.starts_with(project) {
            let is_mixed = prefix == home || prefix == home.join(".local");
            let beside = ["lib", "lib64", "libexec"].into_iter().chain((!is_mixed).then_some("share"));
            self.folders.extend(beside.map(|name| prefix.join(name)));
        }
        self.folders.push(folder);
        for link in entries(&real).filter(|entry| entry.is_symlink()) {
            let Some(target) = link.canonicalize().ok().filter(|target| target.is_file()) else { continue };
            match target.ancestors().nth(2).filter(|prefix| is_environment(prefix)) {
                Some(environment) => self.add_environment(environment.into(), home),
                None if target
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")) =>
                {
                    self.add_installation(&target, home)
                }
                None => {}
            }
            self.folders.push(link);
        }
    }
}

/// As an installer has recorded it, by PEP 610.
fn editable_source(metadata: &Path) -> Option<PathBuf> {
    let origin: serde_json::Value =
        serde_json::from_slice(&fs::read(metadata.join("direct_url.json")).ok()?).ok()?;
    let path =
        origin["url"].as_str()?.strip_prefix("file://").filter(|_| origin["dir_info"]["editable"] == true)?;
    Some(as_path(&Vec::from_iter(percent_encoding::percent_decode_str(path))).into())
}
