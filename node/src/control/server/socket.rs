//! Makes the control socket, for its owner alone or for one Unix group as well.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result};
use potluck_control::protocol::{socket_path, with_short_socket_path};
use socket2::{Domain, SockAddr, Socket, Type};

const BACKLOG: i32 = 1024;

/// The caller holds the home's lock, so a socket that is already there is a dead node's.
pub fn bind(home: &Path, group: Option<&str>) -> Result<UnixListener> {
    let gid = group.map(|name| {
        let group = nix::unistd::Group::from_name(name)?;
        group
            .map(|group| group.gid.as_raw())
            .with_context(|| format!("`node.users` names the group {name:?}, which does not exist"))
    });
    let (gid, path) = (gid.transpose()?, socket_path(home));
    let bind = || -> std::io::Result<UnixListener> {
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        with_short_socket_path(home, |short| socket.bind(&SockAddr::unix(short)?))?;
        // Nobody can connect before `listen`, so the mode is right from the first connection.
        fs::set_permissions(&path, Permissions::from_mode(if gid.is_some() { 0o660 } else { 0o600 }))?;
        if gid.is_some() {
            chown(&path, None, gid)?;
            chown(home, None, gid)?;
            fs::set_permissions(home, Permissions::from_mode(fs::metadata(home)?.mode() | 0o010))?;
        }
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    bind().with_context(|| format!("cannot make the control socket {}", path.display()))
}

/// Wakes the thread that accepts, so that it sees the node has stopped, and removes the socket.
pub fn close(home: &Path) {
    let _ = with_short_socket_path(home, |short| UnixStream::connect(short));
    let _ = fs::remove_file(socket_path(home));
}
