//! Measures the machine, as far as this process's cgroup may use it.

use std::fs;
use std::hint::black_box;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use sysinfo::{CpuRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub cpus: u32,
    pub memory: u64,
    /// Counts the caches that the kernel would give up.
    pub free_memory: u64,
    pub disk: u64,
    pub free_disk: u64,
    pub free_swap: u64,
    pub speed_mhz: u32,
    /// From 0 to 100, since the sample before.
    pub load: u8,
    pub on_battery: bool,
    pub arch: String,
    pub os: String,
}

pub struct Monitor {
    system: System,
    folder: PathBuf,
    /// Read once: the clock of a core moves with its load, and a listing should not.
    speed_mhz: u32,
}

impl Monitor {
    /// `folder` is on the file system that tasks use. It need not exist yet.
    pub fn new(folder: &Path) -> Self {
        let mut system = System::new().expect("sysinfo supports Linux");
        system.refresh_cpu_specifics(CpuRefreshKind::everything());
        let this_process = ProcessesToUpdate::Some(&[own_pid()]);
        system.refresh_processes_specifics(
            this_process,
            false,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        let fastest = system.cpus().iter().map(|cpu| cpu.frequency()).max().unwrap_or(0);
        Self { system, folder: folder.into(), speed_mhz: fastest.try_into().unwrap_or(u32::MAX) }
    }

    pub fn sample(&mut self) -> Sample {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        let mut memory = self.system.total_memory();
        let mut free_memory = self.system.available_memory();
        let mut free_swap = self.system.free_swap();
        if let Some(cgroup) = self.system.process(own_pid()).and_then(|process| process.cgroup_limits()) {
            memory = memory.min(cgroup.total_memory);
            // The cgroup's own figure for free memory counts its file cache as used.
            free_memory = free_memory.min(memory.saturating_sub(cgroup.rss));
            free_swap = free_swap.min(cgroup.free_swap);
        }
        let disk = self.folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
        Sample {
            cpus: std::thread::available_parallelism().map_or(1, NonZero::get) as u32,
            memory,
            free_memory,
            disk: disk.as_ref().map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize)),
            free_disk: disk.as_ref().map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize)),
            free_swap,
            speed_mhz: self.speed_mhz,
            load: self.system.global_cpu_usage().round().clamp(0.0, 100.0) as u8,
            on_battery: on_battery(Path::new("/sys/class/power_supply")),
            arch: std::env::consts::ARCH.into(),
            os: std::env::consts::OS.into(),
        }
    }
}

/// The CPU time that all programs have used since the machine started, and its number of cores.
pub fn busy_time() -> (Duration, u32) {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let mut lines = stat.lines().filter(|line| line.starts_with("cpu"));
    // User, nice and system time.
    let ticks = lines.next().unwrap_or_default().split_whitespace().skip(1).take(3);
    (duration_of(ticks.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()), lines.count().max(1) as u32)
}

pub(crate) fn duration_of(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// One core's speed at a mix of arithmetic and memory reads: about 1000 on a typical one. It takes
/// some milliseconds, and counts CPU time, so other programs do not lower it.
pub fn benchmark() -> u32 {
    const ROUNDS: usize = 6;
    const TYPICAL_ROUND: Duration = Duration::from_micros(1300);
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let mut table = vec![0u64; 1 << 15];
    let (mut state, mut sum) = (1u64, 0f64);
    let mut best = Duration::MAX;
    for _ in 0..ROUNDS {
        let start = cpu_time();
        for _ in 0..1 << 17 {
            state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let cell = &mut table[(state >> 49) as usize];
            (state, *cell) = (state.wrapping_add(*cell), state);
            sum += (state as f64).sqrt();
        }
        black_box(sum);
        best = best.min(cpu_time().saturating_sub(start));
    }
    ((1000.0 * TYPICAL_ROUND.div_duration_f64(best)) as u32).max(1)
}

fn own_pid() -> Pid {
    Pid::from_u32(std::process::id())
}

pub fn has_battery() -> bool {
    any_battery(Path::new("/sys/class/power_supply"), None)
}

fn on_battery(supplies: &Path) -> bool {
    any_battery(supplies, Some("Discharging"))
}

fn any_battery(supplies: &Path, status: Option<&str>) -> bool {
    fs::read_dir(supplies).into_iter().flatten().flatten().any(|supply| {
        let is =
            |name, value| fs::read_to_string(supply.path().join(name)).is_ok_and(|it| it.trim() == value);
        // A wireless mouse has a battery too, whose scope is "Device".
        is("type", "Battery") && !is("scope", "Device") && status.is_none_or(|status| is("status", status))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_describes_a_real_machine_before_the_folder_exists() {
        let sample = Monitor::new(&std::env::temp_dir().join("not/made/yet")).sample();
        assert!(sample.cpus >= 1);
        assert!(0 < sample.free_memory && sample.free_memory <= sample.memory, "{sample:?}");
        assert!(0 < sample.free_disk && sample.free_disk <= sample.disk, "{sample:?}");
        assert_eq!(sample.os, "linux");
    }

    #[test]
    fn the_benchmark_measures_real_work() {
        let score = benchmark();
        assert!((2..100_000).contains(&score), "{score}");
    }

    #[test]
    fn only_the_machines_own_battery_counts() {
        let supplies = tempfile::tempdir().unwrap();
        let supply = |name: &str, scope: &str, status: &str| {
            let folder = supplies.path().join(name);
            fs::create_dir_all(&folder).unwrap();
            for (file, value) in [("type", "Battery"), ("scope", scope), ("status", status)] {
                fs::write(folder.join(file), format!("{value}\n")).unwrap();
            }
        };
        supply("mouse", "Device", "Discharging");
        supply("BAT0", "System", "Charging");
        assert!(!on_battery(supplies.path()));
        supply("BAT0", "System", "Discharging");
        assert!(on_battery(supplies.path()));
    }
}
