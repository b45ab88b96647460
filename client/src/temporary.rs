//! A node that lives only as long as the handles to it. This crate holds no node, so it runs the `potluck`
//! program, unless the caller supplies one.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use potluck_control::protocol::TEMPORARY_NODE_COMMAND;

use crate::error::{Error, Result};

/// A running node that stops, and removes its home, when it is dropped.
pub trait TemporaryNode: Send + Sync + 'static {
    /// The folder that holds its control socket.
    fn home(&self) -> &Path;
}

/// It stops when its stdin closes, so it cannot outlive this process.
pub struct NodeProcess {
    child: Child,
    home: PathBuf,
}

impl NodeProcess {
    /// Returns once the node serves. It takes its settings from `user_home`.
    pub fn start(program: &Path, user_home: &Path, cpus: Option<u32>) -> Result<Self> {
        let failed = |cause: io::Error| {
            Error::CannotStart(format!("cannot run {} to start a node: {cause}", program.display()))
        };
        let mut command = Command::new(program);
        command.arg(TEMPORARY_NODE_COMMAND).arg(user_home).args(cpus.map(|cpus| cpus.to_string()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C at the terminal is for the caller, who may still want the node.
        let mut child = command.process_group(0).spawn().map_err(failed)?;

        let mut home = Vec::new();
        let mut stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        if stdout.read_until(0, &mut home).is_ok() && home.pop() == Some(0) {
            // A pipe that nobody reads would fill, and then block the node.
            child.stderr = None;
            return Ok(Self { child, home: OsString::from_vec(home).into() });
        }
        let output = child.wait_with_output().map_err(failed)?;
        Err(Error::CannotStart(format!(
            "{} started no node ({}): {}",
            program.display(),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        )))
    }
}

impl TemporaryNode for NodeProcess {
    fn home(&self) -> &Path {
        &self.home
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        // Closing the pipe is not enough once a forked process has a copy of it.
        if let Some(mut stdin) = self.child.stdin.take() {
            let _ = stdin.write_all(b"\n");
        }
        let _ = self.child.wait();
    }
}
