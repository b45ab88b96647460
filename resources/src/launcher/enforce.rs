//! Holds a task's whole tree to what it reserved, by measuring it several times a second. A task
//! that ends before its first measurement costs nothing here.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use potluck_proto::units::show_size;
use potluck_proto::{Ending, codec, limits};
use rustix::net::{SendFlags, send};
use rustix::process::Pid;

use super::cgroup::Cgroup;
use super::folder::Slot;
use super::measure::{self, BLOCK, MachineTime, ProcessSample};
use super::orders::{Eviction, Launch, Space, Store, Update};
use super::priority::Priority;
use super::task_limits::{Limits, name};
use crate::sandbox::{Identity, SharedMemory};

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_SAMPLE_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_DISK_PERIOD: Duration = Duration::from_secs(10);
/// A measurement is followed by a rest this many times as long.
const REST_FACTOR: u32 = 50;
/// CPU time is counted in hundredths of a second, so a shorter window would be mostly noise.
const CPU_WINDOW: Duration = Duration::from_millis(400);
/// Less than this share of a core is the noise of any machine.
const NOTICEABLE_CPU: f64 = 0.1;
/// The node hears of a change once it is this large.
const NEWS_BYTES: u64 = 4 << 20;
const NEWS_CPU: Duration = Duration::from_millis(250);

pub struct Enforcer<'a> {
    limits: Limits,
    launch: &'a Launch,
    slot: &'a Slot,
    identity: Identity,
    priority: Option<&'a mut Priority>,
    cgroup: Option<&'a mut Cgroup>,
    sample_due: Instant,
    disk_due: Instant,
    /// The last sample's figure for memory, and the exact one at that time.
    calibration: (u64, u64),
    process_memory: u64,
    peak_memory: u64,
    files: Space,
    printed: u64,
    out_of_disk: bool,
    reported: Space,
    cpu_window: Option<(Instant, Duration, MachineTime)>,
    cpu_owed: Duration,
    /// What a turn's interpreter had used before it, once that has been measured.
    earlier_cpu: Option<Duration>,
    cpu: Duration,
    reported_cpu: Duration,
}

impl<'a> Enforcer<'a> {
    pub fn new(
        limits: Limits,
        launch: &'a Launch,
        slot: &'a Slot,
        identity: Identity,
        priority: Option<&'a mut Priority>,
        cgroup: Option<&'a mut Cgroup>,
    ) -> Self {
        let due = Instant::now() + SHORTEST_PERIOD / 2;
        Self {
            limits,
            launch,
            slot,
            identity,
            priority,
            cgroup,
            sample_due: due,
            // Files fill far more slowly than memory, and cost more to count.
            disk_due: due + SHORTEST_PERIOD,
            calibration: (0, 0),
            process_memory: 0,
            peak_memory: 0,
            files: Space::default(),
            printed: 0,
            out_of_disk: false,
            reported: Space::default(),
            cpu_window: None,
            cpu_owed: Duration::ZERO,
            earlier_cpu: launch.task.turn().is_none().then_some(Duration::ZERO),
            cpu: Duration::ZERO,
            reported_cpu: Duration::ZERO,
        }
    }

    pub fn due(&self) -> Instant {
        self.sample_due
    }

    pub fn count_printed(&mut self, length: usize) {
        self.printed += length as u64;
    }

    /// Fails with the reason if the task must end. `reaped_cpu` is that of its processes that are gone.
    pub fn check(&mut self, reaped_cpu: Duration) -> Result<(), String> {
        self.check_disk()?;
        let start = Instant::now();
        if start < self.sample_due {
            return Ok(());
        }
        let sample = measure::sample_processes(self.limits.processes as usize + 1);
        let Limits { processes, threads, .. } = self.limits;
        for (what, count, limit) in
            [("processes", sample.processes.len() as u64, processes), ("threads", sample.threads, threads)]
        {
            if count > limit {
                return Err(format!("had {count} {what} or more, over its limit of {limit}; raise --cpus"));
            }
        }
        self.measure_memory(&sample);
        let cpu = reaped_cpu + sample.cpu;
        self.cpu = cpu.saturating_sub(*self.earlier_cpu.get_or_insert(cpu));
        self.count_cpu(&sample, cpu);
        self.sample_due = next_due(start, LONGEST_SAMPLE_PERIOD);
        if start >= self.disk_due {
            self.measure_files(&sample.processes)?;
        }
        let memory = self.held().memory;
        self.peak_memory = self.peak_memory.max(memory);
        if memory > self.limits.space.memory {
            return Err(self.limits.passed(Store::Memory, memory));
        }
        self.check_disk()
    }

    fn held(&self) -> Space {
        // A file in memory that is also mapped is in both figures.
        Space { memory: self.process_memory.max(self.files.memory), disk: self.files.disk + self.printed }
    }

    /// Tells the node what the task holds and has computed, unless it has been told of nearly that.
    pub fn tell_news(&mut self, node: &UnixStream) -> io::Result<()> {
        let (held, told) = (self.held(), self.reported);
        if held.memory.abs_diff(told.memory).max(held.disk.abs_diff(told.disk)) >= NEWS_BYTES {
            self.reported = held;
            // A frozen node must not hold up the measuring. So small a frame goes whole or not at all.
            let _ = send(node, &codec::frame(&Update::Holding(held))?, SendFlags::DONTWAIT);
        }
        if self.launch.guest && self.cpu >= self.reported_cpu + NEWS_CPU {
            self.reported_cpu = self.cpu;
            let _ = send(node, &codec::frame(&Update::Computed(self.cpu))?, SendFlags::DONTWAIT);
        }
        Ok(())
    }

    /// The exact figure is costly, so it is taken only before a kill, or when the rough one has moved.
    fn measure_memory(&mut self, sample: &ProcessSample) {
        let (rough, exact) = self.calibration;
        let moved = sample.memory.abs_diff(rough) > rough / 8;
        self.process_memory = if sample.processes.len() < 2 {
            sample.memory
        } else if moved
            || sample.memory > self.limits.space.memory
            || sample.memory > 2 * exact + limits::SPARE_BYTES
        {
            self.calibration =
                (sample.memory, self.identity.reading(|| measure::exact_memory(&sample.processes)));
            self.calibration.1
        } else {
            (exact + sample.memory).saturating_sub(rough)
        };
    }

    fn measure_files(&mut self, processes: &[Pid]) -> Result<(), String> {
        let start = Instant::now();
        let (named, unreadable) = measure::disk_use(&self.slot.measured());
        if unreadable.is_some() && self.launch.guest {
            self.out_of_disk = true;
            return Err(
                "made a folder too deep or too tightly locked for its use of disk to be measured".into()
            );
        }
        let task = &self.launch.task;
        let inputs = task.blobs().map(|blob| blob.size).sum::<u64>() + 2 * BLOCK * task.inputs.len() as u64;
        self.files = self.identity.reading(|| measure::nameless_files(processes));
        self.files.memory =
            self.files.memory.max(self.slot.shared_memory.as_ref().map_or(0, SharedMemory::used));
        self.files.disk += named.saturating_sub(inputs);
        self.disk_due = next_due(start, LONGEST_DISK_PERIOD);
        Ok(())
    }

    fn check_disk(&mut self) -> Result<(), String> {
        let reason = if self.limits.stated.disk == 0 && self.printed > limits::PRINTED_BYTES {
            let (printed, limit) = (show_size(self.printed), show_size(limits::PRINTED_BYTES));
            format!("printed {printed} of output, over the limit of {limit}; allow more with --disk")
        } else if self.held().disk > self.limits.space.disk {
            let cause = if self.printed > self.files.disk { "printed so much output that it " } else { "" };
            format!("{cause}{}", self.limits.passed(Store::Disk, self.held().disk))
        } else {
            return Ok(());
        };
        self.out_of_disk = true;
        Err(reason)
    }

    fn count_cpu(&mut self, sample: &ProcessSample, cpu: Duration) {
        let Some(priority) = &mut self.priority else { return };
        if cpu.is_zero() || self.cpu_window.is_some_and(|(since, ..)| since.elapsed() < CPU_WINDOW) {
            return;
        }
        priority.hold_down(&sample.processes, cpu);
        let (now, machine) = (Instant::now(), measure::machine_time());
        if let Some((since, cpu_before, machine_before)) = self.cpu_window.replace((now, cpu, machine)) {
            let window = now - since;
            let own = cpu.saturating_sub(cpu_before).div_duration_f64(window);
            let others = machine.busy.saturating_sub(machine_before.busy).div_duration_f64(window) - own;
            self.cpu_owed = window.mul_f64(excess(own, others, self.limits.cpus, machine.cores));
        }
    }

    /// How long the task must now be stopped.
    pub fn take_cpu_owed(&mut self) -> Duration {
        std::mem::take(&mut self.cpu_owed)
    }

    /// Time spent stopped must not make room for the next burst.
    pub fn restart_cpu_count(&mut self) {
        self.cpu_window = None;
        self.sample_due = Instant::now();
    }

    pub fn evict(&mut self, Eviction { store, is_for_owner }: Eviction) -> Ending {
        self.out_of_disk = store == Store::Disk;
        if is_for_owner {
            return Ending::made_room_for_owner();
        }
        Ending::crowded_out(self.held().get(store), name(store))
    }

    /// Replaces the ending of a task that passed a limit after it was last measured.
    pub fn final_word(&mut self, ending: Ending) -> Ending {
        let failed = ending != Ending::Exited(0);
        let killed = self.cgroup.as_mut().is_some_and(|cgroup| cgroup.ran_out_of_memory());
        match ending {
            Ending::Exited(_) | Ending::Signalled(_) if killed && failed => {
                let peak = self.peak_memory.max(Cgroup::memory_max(&self.limits));
                Ending::OverLimit(self.limits.passed(Store::Memory, peak))
            }
            Ending::Exited(_) | Ending::Signalled(_) => {
                self.check_disk().map_or_else(Ending::OverLimit, |()| ending)
            }
            _ => ending,
        }
    }

    /// If so, the task's files and most of its output are not worth keeping.
    pub fn is_out_of_disk(&self) -> bool {
        self.out_of_disk
    }

    pub fn printed(&self) -> u64 {
        self.printed
    }

    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }
}

fn next_due(start: Instant, longest: Duration) -> Instant {
    Instant::now() + (start.elapsed() * REST_FACTOR).clamp(SHORTEST_PERIOD, longest)
}

/// By what fraction a task that used `own` cores passed what it may use: its reservation, or all
/// the cores that no other program is on.
fn excess(own: f64, others: f64, reserved: u32, cores: u32) -> f64 {
    let idle = f64::from(cores) - (others - NOTICEABLE_CPU).ceil().max(0.0);
    let allowed = idle.max(reserved.into());
    if own > allowed + NOTICEABLE_CPU { own / allowed - 1.0 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::excess;

    #[test]
    fn a_task_may_use_its_reservation_and_any_idle_cores() {
        assert_eq!(excess(7.9, 0.05, 1, 8), 0.0);
        assert_eq!(excess(4.0, 4.0, 4, 8), 0.0);
        assert_eq!(excess(5.0, 3.0, 1, 8), 0.0);
        assert_eq!(excess(1.5, 0.5, 1, 2), 0.5);
    }
}
