//! `completions` and `man`: both are made from the definitions behind `--help`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

pub fn completions(mut command: clap::Command, shell: Shell) -> anyhow::Result<()> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "potluck", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man_pages(command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    let write = || std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
    write().with_context(|| format!("cannot write man pages to {}", folder.display()))
}
