//! cgroup v2, where the node was given a group of its own. The kernel then backs the launcher's
//! measurements with limits that hold between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::paths::cannot;
use super::task_limits::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// Where the node moves to, since a group that has groups below it may hold no process.
const NODE: &str = "node";
/// The launcher lives in its tasks' group, as moving each task there would cost milliseconds.
const LAUNCHER_BYTES: u64 = 32 << 20;
const ORDINARY_WEIGHT: u32 = 100;

/// Takes over this process's cgroup, if it was delegated and holds no other process.
pub fn claim() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let name = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let own = Path::new(ROOT).join(name);
    // systemd marks what it delegates. A container's group is the root of its namespace, and unlike
    // the true root it has a type.
    let marked = |name| rustix::fs::getxattr(&own, name, &mut [0; 1]).is_ok();
    let is_delegated =
        || marked("user.delegate") || marked("trusted.delegate") || name.is_empty() || unit_delegates(name);
    let read = |file| fs::read_to_string(own.join(file)).ok();
    let offered = read("cgroup.controllers")?;
    let usable = CONTROLLERS.iter().all(|wanted| offered.split_whitespace().any(|it| it == *wanted));
    let alone = read("cgroup.procs")?.trim() == std::process::id().to_string();
    if !(usable && alone && read("cgroup.type").is_some() && is_delegated()) {
        return None;
    }
    fs::create_dir_all(own.join(NODE)).ok()?;
    fs::write(own.join(NODE).join("cgroup.procs"), "0").ok()?;
    fs::write(own.join("cgroup.subtree_control"), CONTROLLERS.map(|name| format!("+{name}")).join(" "))
        .ok()?;
    Some(own)
}

/// Before release 251, systemd leaves no mark, and must be asked.
fn unit_delegates(group: &str) -> bool {
    let unit = group.rsplit('/').next().unwrap_or(group);
    let manager = if group.contains("/user@") { "--user" } else { "--system" };
    let answer =
        Command::new("systemctl").args([manager, "show", "--property=Delegate", "--", unit]).output();
    answer.is_ok_and(|answer| answer.stdout.trim_ascii() == b"Delegate=yes")
}

/// One launcher's group.
pub struct Cgroup {
    folder: PathBuf,
    yields: bool,
    applied: Option<Limits>,
    kills: u64,
}

impl Cgroup {
    pub fn join(folder: &Path, yields: bool) -> io::Result<Self> {
        fs::create_dir_all(folder).map_err(cannot("make the cgroup", folder))?;
        let cgroup = Self { folder: folder.into(), yields, applied: None, kills: 0 };
        cgroup.set("cgroup.procs", 0)?;
        Ok(cgroup)
    }

    pub fn memory_max(limits: &Limits) -> u64 {
        limits.space.memory.saturating_add(LAUNCHER_BYTES).min(i64::MAX as u64)
    }

    pub fn limit(&mut self, limits: &Limits) -> io::Result<()> {
        if self.applied != Some(*limits) {
            let weight = limits.cpus * if self.yields { 1 } else { ORDINARY_WEIGHT };
            self.set("cpu.weight", weight.min(10_000).into())?;
            self.set("memory.max", Self::memory_max(limits))?;
            // Not zero, or a suspended guest could not be swapped out for the owner. A kernel may not count swap.
            if self.folder.join("memory.swap.max").exists() {
                self.set("memory.swap.max", Self::memory_max(limits))?;
            }
            // Above the launcher's own limit, which gives a reason; the kernel takes at most 2^22.
            self.set("pids.max", (limits.threads + limits.threads / 4).min(1 << 22))?;
            self.applied = Some(*limits);
        }
        Ok(())
    }

    /// Whether the group has met its limit on memory since the last call.
    pub fn ran_out_of_memory(&mut self) -> bool {
        let events = fs::read_to_string(self.folder.join("memory.events")).unwrap_or_default();
        let kills = events.lines().find_map(|line| line.strip_prefix("oom ")?.parse().ok()).unwrap_or(0);
        std::mem::replace(&mut self.kills, kills) < kills
    }

    fn set(&self, name: &str, value: u64) -> io::Result<()> {
        let file = self.folder.join(name);
        fs::write(&file, value.to_string()).map_err(cannot("write", &file))
    }
}
