//! `--env` and `--record-env`, and GNU parallel's own variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use bstr::{BString, ByteSlice};

use crate::output;

/// What the `--env` options ask for.
#[derive(Default)]
pub struct Asked {
    pub set: Vec<(BString, BString)>,
    /// The names that `_` stands for. They were not asked for one by one, so no secret among them travels.
    pub unrecorded: Vec<OsString>,
}

pub fn read(options: &[OsString]) -> anyhow::Result<Asked> {
    if let Some(options) = env::var_os("PARALLEL").filter(|text| !text.as_bytes().trim_ascii().is_empty()) {
        output::notice(format_args!(
            "warning: Potluck does not read $PARALLEL; give its options on the command line: {}",
            options.display()
        ));
    }
    let mut asked = Asked::default();
    for option in options.iter().map(|option| option.as_bytes()) {
        if let Some((name, value)) = option.split_once_str("=") {
            ensure!(!name.is_empty(), "--env needs a name before the =, as in --env SEED=1");
            asked.set.push((name.into(), value.into()));
            continue;
        }
        for name in option.split_str(",") {
            if name == b"_" {
                asked.unrecorded = unrecorded()?;
            } else if let Some(variable) = exported(name) {
                asked.set.push(variable);
            } else {
                output::notice(format_args!(
                    "warning: --env {0}: no such variable is exported here; give it as {0}=VALUE",
                    name.as_bstr()
                ));
            }
        }
    }
    Ok(asked)
}

/// The variable of that name, or else the one in which bash hands on the function.
fn exported(name: &[u8]) -> Option<(BString, BString)> {
    [name.to_vec(), [b"BASH_FUNC_", name, b"%%"].concat()].into_iter().find_map(|name| {
        let value = env::var_os(OsStr::from_bytes(&name))?;
        Some((name.into(), value.into_vec().into()))
    })
}

/// Where GNU parallel keeps the names of a clean environment, so that one record serves both programs.
fn record_path() -> anyhow::Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let shared = ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"].into_iter().filter_map(set);
    let shared =
        shared.flat_map(|list| Vec::from_iter(env::split_paths(&list))).map(|it| it.join("parallel"));
    let folder =
        set("PARALLEL_HOME").map(PathBuf::from).or_else(|| shared.into_iter().find(|it| it.is_dir()));
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".parallel")));
    Ok(folder
        .context("you have no home folder; name one for the record with PARALLEL_HOME")?
        .join("ignored_vars"))
}

pub fn record() -> anyhow::Result<()> {
    let path = record_path()?;
    let names: Vec<u8> = env::vars_os().flat_map(|(name, _)| [name.as_bytes(), b"\n"].concat()).collect();
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, names));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    output::notice(format_args!("--env _ will leave out the variables that are named in {}", path.display()));
    Ok(())
}

fn unrecorded() -> anyhow::Result<Vec<OsString>> {
    let path = record_path()?;
    let record = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!(
                "--env _ sends what a clean shell lacks; first run `potluck run --record-env` in such a shell"
            )
        }
        record => record.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let names = env::vars_os().map(|(name, _)| name);
    Ok(names.filter(|name| record.lines().all(|line| line.trim_ascii() != name.as_bytes())).collect())
}
