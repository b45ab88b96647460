//! The node that runs in this process when none is running: for `run`, or for a program that uses the library.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;
use potluck_client::{TEMPORARY_NODE_COMMAND, TemporaryNode};
use potluck_node::Embedded;

pub struct InProcess(Embedded);

impl InProcess {
    pub fn start(home: &Path, cpus_wanted: Option<u32>) -> anyhow::Result<Self> {
        Embedded::start(home, cpus_wanted).map(Self)
    }
}

impl TemporaryNode for InProcess {
    fn home(&self) -> &Path {
        self.0.home()
    }
}

/// Does what [`TEMPORARY_NODE_COMMAND`] promises.
pub fn serve() -> anyhow::Result<ExitCode> {
    let home =
        std::env::args_os().nth(2).with_context(|| format!("{TEMPORARY_NODE_COMMAND} needs a home"))?;
    let cpus = std::env::args_os().nth(3).map(|cpus| cpus.to_string_lossy().parse()).transpose();
    let node = InProcess::start(home.as_ref(), cpus.context("cannot read the number of CPUs")?)?;
    let folder = std::path::absolute(node.home())?;
    let mut stdout = io::stdout();
    stdout.write_all(&[folder.as_os_str().as_bytes(), b"\0"].concat())?;
    stdout.flush()?;
    io::copy(&mut io::stdin().take(1), &mut io::sink())?;
    Ok(ExitCode::SUCCESS)
}
