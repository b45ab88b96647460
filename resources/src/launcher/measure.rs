//! Reads what a task's processes and folders hold, and how busy the machine is.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use rustix::process::{Pid, getpid};
use walkdir::WalkDir;

use super::orders::Space;
use super::tree;
use crate::monitor::duration_of;

/// The least that a file counts for, so that empty ones cannot use up the disk's inodes.
pub const BLOCK: u64 = 4096;

#[derive(Default)]
pub struct ProcessSample {
    pub processes: Vec<Pid>,
    pub threads: u64,
    /// Counts a page once for each process that shares it. Pages of files are left out, since the
    /// kernel can take them back.
    pub memory: u64,
    /// Includes the processes that these have reaped.
    pub cpu: Duration,
}

/// Stops counting after `most` processes.
pub fn sample_processes(most: usize) -> ProcessSample {
    let mut sample =
        ProcessSample { processes: tree::descendants().take(most).collect(), ..ProcessSample::default() };
    for process in &sample.processes {
        let stat = tree::stat(*process);
        sample.cpu += cpu_time(&stat);
        sample.threads += stat.get(17).and_then(|threads| threads.parse().ok()).unwrap_or(0);
        sample.memory += resident(*process);
    }
    sample
}

/// The CPU time of this process and all below it, ended or not.
pub fn cpu_with_tasks() -> Duration {
    tree::descendants().chain([getpid()]).map(|process| cpu_time(&tree::stat(process))).sum()
}

/// User and system time, for a process and for the children that it has reaped.
fn cpu_time(stat: &[String]) -> Duration {
    duration_of(stat.iter().skip(11).take(4).filter_map(|field| field.parse::<u64>().ok()).sum())
}

/// Adds up lines such as `RssAnon: 12 kB`. A process's first thread may have exited, so any will do.
fn memory_lines(process: Pid, file: &str, names: [&str; 3]) -> Option<u64> {
    tree::threads(process).find_map(|thread| {
        let text = fs::read(format!("/proc/{thread}/{file}")).ok()?;
        let kibibytes = |name: &str| {
            let rest = text.lines().find_map(|line| line.strip_prefix(name.as_bytes()))?;
            rest.fields().next()?.to_str().ok()?.parse::<u64>().ok()
        };
        names.into_iter().map(kibibytes).sum::<Option<u64>>().map(|sum| sum * 1024)
    })
}

fn resident(process: Pid) -> u64 {
    memory_lines(process, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0)
}

/// Counts a shared page once. It is exact, but walks every page table.
pub fn exact_memory(processes: &[Pid]) -> u64 {
    let share = |process| memory_lines(process, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    processes.iter().map(|process| share(*process).unwrap_or_else(|| resident(*process))).sum()
}

/// The files that the processes hold open and that have no name, so that no walk finds them.
pub fn nameless_files(processes: &[Pid]) -> Space {
    let mut space = Space::default();
    let mut seen = HashSet::new();
    for process in processes {
        for open in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
            // The link tells. A FUSE file system, as in some containers, still counts a name.
            let name = fs::read_link(open.path()).unwrap_or_default();
            let name = name.as_os_str().as_encoded_bytes();
            if name.ends_with(b" (deleted)")
                && let Ok(file) = fs::metadata(open.path())
                && seen.insert((file.dev(), file.ino()))
            {
                let is_in_memory = name.starts_with(b"/memfd:") || name.contains_str("/dev/shm/");
                let store = if is_in_memory { &mut space.memory } else { &mut space.disk };
                *store += file.blocks() * 512;
            }
        }
    }
    space
}

/// What the folders hold, and one below them that cannot be read, if there is one.
pub fn disk_use(folders: &[PathBuf]) -> (u64, Option<PathBuf>) {
    let (mut used, mut unreadable) = (0, None);
    let mut linked = HashSet::new();
    let walk = |folder| WalkDir::new(folder).follow_root_links(false).min_depth(1);
    for entry in folders.iter().flat_map(walk) {
        match entry.and_then(|entry| entry.metadata()) {
            Ok(file) if file.is_file() && file.nlink() > 1 && !linked.insert(file.ino()) => {}
            Ok(file) => used += BLOCK.max(file.blocks() * 512),
            Err(error) => {
                let kind = error.io_error().map(std::io::Error::kind);
                if matches!(kind, Some(ErrorKind::PermissionDenied | ErrorKind::InvalidFilename)) {
                    unreadable = error.path().map(Path::to_path_buf);
                }
            }
        }
    }
    (used, unreadable)
}

/// The CPU time of all the machine's cores since it started.
#[derive(Clone, Copy)]
pub struct MachineTime {
    pub cores: u32,
    pub busy: Duration,
}

pub fn machine_time() -> MachineTime {
    let (busy, cores) = crate::monitor::busy_time();
    MachineTime { cores, busy }
}
