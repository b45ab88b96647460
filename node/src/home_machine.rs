//! Which machine a home belongs to. On a network disk every machine of a lab sees the same home, but a key is one
//! node's, and SQLite's log works only among the processes of one kernel.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use potluck_proto::printable;
use potluck_resources::account::Account;
use potluck_resources::monitor;

const FILE: &str = "machine";
const LOCAL: &str = "local";
/// What `statfs` says of the file systems that machines share.
const SHARED_KINDS: [(u32, &str); 11] = [
    (0x6969, "NFS"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x00c3_6400, "Ceph"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x0102_1997, "9P"),
    // As for sshfs and GlusterFS.
    (0x6573_5546, "FUSE"),
];

/// The kind of its file system, if other machines may have it too.
pub fn shared_kind(folder: &Path) -> Option<&'static str> {
    let magic = rustix::fs::statfs(folder).ok()?.f_type as u32;
    SHARED_KINDS.iter().find(|(known, _)| *known == magic).map(|(_, name)| *name)
}

/// Lab machines are often clones with one id, so the name counts too.
fn record(home: &Path) -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    format!("{}\n{}\n{}\n", monitor::host_name(), id.trim(), shared_kind(home).unwrap_or(LOCAL))
}

/// Fails if the home is another machine's. One on a local disk may have been moved here, and is anyone's.
pub fn check(home: &Path) -> Result<()> {
    let (theirs, ours) = (fs::read_to_string(home.join(FILE)).unwrap_or_default(), record(home));
    let (theirs, ours) = (Vec::from_iter(theirs.lines()), Vec::from_iter(ours.lines()));
    let [name, id, kind] = theirs[..] else { return Ok(()) };
    // A file server sees the homes that it exports as local.
    let Some(kind) = [kind, ours[2]].into_iter().find(|kind| *kind != LOCAL) else { return Ok(()) };
    if ours[..2] == [name, id] {
        return Ok(());
    }
    let (name, user) = (printable(name), &Account::of_tasks(false).name);
    bail!(
        "{home} is on {kind}, and is the home of the node on {name}; two machines cannot share one. Give this machine \
         its own, with a token from `potluck invite` on {name}:\n  \
         export POTLUCK_HOME=/var/tmp/potluck-{user}; potluck join TOKEN\n\
         If that node has moved here for good, remove {home}/{FILE}.",
        home = home.display(),
        kind = printable(kind),
    )
}

/// Makes the home this machine's, unless it is another's.
pub fn claim(home: &Path) -> Result<()> {
    let (path, record) = (home.join(FILE), record(home));
    // Of two machines that start at once, only one can make the file.
    let _ = potluck_config::create_private_file(&path, &record);
    check(home)?;
    match fs::read_to_string(&path) {
        Ok(present) if present != record => {
            fs::write(&path, record).with_context(|| format!("cannot write {}", path.display()))
        }
        // A full disk must not keep a node from starting.
        _ => Ok(()),
    }
}
