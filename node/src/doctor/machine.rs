//! Checks the sandbox, the disks, the database and the clock.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use potluck_config::{Config, KEY_FILE};
use potluck_control::views::StatusView;
use potluck_proto::limits;
use potluck_proto::settings::Role;
use potluck_proto::units::{show_duration, show_size};
use potluck_resources::blobs::BlobStore;
use potluck_resources::launcher::{Pool, PoolSettings};
use potluck_store::{DATABASE_FILE, free_space};

use super::apparmor;
use super::findings::{Findings, Verdict};
use crate::driver::Machine;
use crate::home_machine;

/// A machine with no clock of its own starts in 1970, when no QUIC certificate is valid.
const EARLIEST_TRUE_TIME: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
/// A file server's clock may differ by this much.
const TOLERATED_SKEW: Duration = Duration::from_secs(300);

pub fn check_sandbox(findings: &mut Findings, home: &Path, config: &Config, status: Option<&StatusView>) {
    if config.discovery.role != Role::Peer && config.node.users.is_none() {
        return findings.add("sandbox", Verdict::Ok, "this node takes no guests, and needs none");
    }
    let isolation = match status {
        Some(status) => status.isolation.clone(),
        None => try_pool(home, config, |pool| pool.hosting().isolation.to_string())
            .unwrap_or_else(|error| format!("none: {error:#}")),
    };
    match isolation.strip_prefix("none: ") {
        None if isolation.contains("namespaces") => findings.add("sandbox", Verdict::Ok, isolation),
        None => findings.add(
            "sandbox",
            Verdict::Warning,
            format_args!(
                "{isolation}, with no namespaces; guests are confined, but have no /tmp, no loopback and no Unix sockets, \
                 which Python's multiprocessing, Java and R's clusters can need; {}, and restart the node",
                apparmor::advice()
            ),
        ),
        Some(_) if !config.lend.isolate => findings.add(
            "sandbox",
            Verdict::Warning,
            "[lend] isolate is false, so guests can do all that you can; remove that line unless you trust every member",
        ),
        Some(cause) => findings.add(
            "sandbox",
            Verdict::Problem,
            format_args!(
                "there is none, so this node lends nothing: {cause}; use a kernel with Landlock enabled, or if you \
                 trust every member set [lend] isolate = false"
            ),
        ),
    }
}

/// It is tried as this command's user, which a running node need not be.
pub fn check_views(findings: &mut Findings, home: &Path, config: &Config) {
    let cause = match try_pool(home, config, Pool::try_views) {
        _ if config.discovery.role == Role::Contact => return,
        Ok(Ok(())) => {
            return findings.add("projects", Verdict::Ok, "tasks in shared projects get a view of them here");
        }
        Ok(Err(cause)) => cause,
        Err(error) => format!("{error:#}"),
    };
    let mend = if cause.contains("/dev/fuse") {
        "load the fuse module and `chmod 666 /dev/fuse`, as most systems do, or give a container --device /dev/fuse".into()
    } else if cause.contains("the disk that holds") {
        "use a --home on a local disk, such as ext4 or XFS, or on a container's volume".into()
    } else {
        apparmor::advice()
    };
    findings.add(
        "projects",
        Verdict::Warning,
        format_args!("this machine hosts no shared projects, and runs your own in the real folder: {cause}; {mend}, and restart the node"),
    );
}

pub fn try_pool<T>(home: &Path, config: &Config, ask: impl FnOnce(&mut Pool) -> T) -> Result<T> {
    let folder = tempfile::tempdir_in(nearest_folder(home)).or_else(|_| tempfile::tempdir())?;
    let (work, blobs) = (folder.path().join("work"), BlobStore::at(folder.path().join("files")));
    blobs.prepare()?;
    let (mut pool, _) =
        Pool::new(PoolSettings { work: work.clone(), blobs, program: "/proc/self/exe".into() })?;
    Machine::new(&work).prepare(&mut pool, config, home);
    Ok(ask(&mut pool))
}

/// A home that does not exist yet will be made there.
fn nearest_folder(home: &Path) -> &Path {
    home.ancestors().find(|folder| folder.exists()).unwrap_or(home)
}

pub fn check_disks(findings: &mut Findings, home: &Path) {
    let temporary = std::env::temp_dir();
    let free_up =
        "free some space, as with `potluck forget` or a lower [storage] cache, or use another --home";
    for (folder, advice) in
        [(nearest_folder(home), free_up), (&temporary, "`run` with no node needs it; set TMPDIR")]
    {
        let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&[1; 4096]));
        let shown = folder.display();
        match (written, free_space(folder)) {
            (_, Some(free)) if folder.exists() && free < limits::FULL_DISK_BYTES => {
                findings.add("disk", Verdict::Problem, format_args!("{shown} is full; {advice}"));
            }
            (Err(cause), _) => findings.add(
                "disk",
                Verdict::Problem,
                format_args!("cannot write to {shown}: {cause}; {advice}"),
            ),
            (_, Some(free)) if free < limits::SPARE_BYTES => {
                findings.add(
                    "disk",
                    Verdict::Warning,
                    format_args!("{shown} has only {} free; {advice}", show_size(free)),
                );
            }
            (_, Some(free)) => {
                findings.add("disk", Verdict::Ok, format_args!("{shown} has {} free", show_size(free)))
            }
            (_, None) => findings.add("disk", Verdict::Ok, format_args!("{shown} can be written")),
        }
    }
}

/// Returns whether the home is this machine's to open.
pub fn check_home(findings: &mut Findings, home: &Path) -> bool {
    if let Err(error) = home_machine::check(home) {
        findings.add("home", Verdict::Problem, error);
        return false;
    }
    if let Some(kind) = home_machine::shared_kind(nearest_folder(home)) {
        let advice = "only one machine can run a node in it, and tasks are slower there; set POTLUCK_HOME to a local folder";
        findings.add("home", Verdict::Warning, format_args!("{} is on {kind}: {advice}", home.display()));
    }
    true
}

pub fn check_database(findings: &mut Findings, home: &Path) {
    let path = home.join(DATABASE_FILE);
    if path.exists() {
        match potluck_store::check_database(&path, true) {
            Ok(()) => findings.add("database", Verdict::Ok, format_args!("{} is sound", path.display())),
            Err(error) => {
                findings.add("database", Verdict::Problem, format_args!("{}: {error:#}", path.display()))
            }
        }
    }
}

/// Peers need not agree on the time, so only a clock that is plainly wrong matters.
pub fn check_clock(findings: &mut Findings, home: &Path) {
    let (now, advice) = (SystemTime::now(), "set it, as with `timedatectl set-ntp true`");
    let shown = jiff::ZonedDateTime::now().strftime("%F %R %Z").to_string();
    let written = [KEY_FILE, DATABASE_FILE]
        .into_iter()
        .filter_map(|file| home.join(file).metadata().ok()?.modified().ok());
    match written.max().and_then(|latest| latest.duration_since(now).ok()) {
        _ if now < SystemTime::UNIX_EPOCH + EARLIEST_TRUE_TIME => {
            findings.add("clock", Verdict::Problem, format_args!("it says {shown}; {advice}"));
        }
        Some(behind) if behind > TOLERATED_SKEW => findings.add(
            "clock",
            Verdict::Warning,
            format_args!(
                "it says {shown}, {} before this home was last written; {advice}",
                show_duration(behind)
            ),
        ),
        _ => findings.add("clock", Verdict::Ok, format_args!("it says {shown}, which lending hours go by")),
    }
}
