//! The most tasks that one submitter's engine can get through in a second, with no processes, sockets or disk.

use std::time::{Duration, Instant};

use potluck_engine::barter::Record;
use potluck_proto::Key;
use rand::RngExt;
use rustix::time::{ClockId, clock_gettime};

use crate::Setting;
use crate::mean::ratio;
use crate::world::{Job, Kind, Notice, Spec, World};

/// About what starting a program takes. Each differs a little, so results come one at a time, which is the dearest way.
const TASK: Duration = Duration::from_micros(500);
const LATENCY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
pub struct Rate {
    pub tasks: u64,
    /// With none, the tasks run on the submitting node.
    pub sellers: u32,
    /// On each.
    pub slots: u32,
}

#[derive(Debug)]
pub struct Figures {
    /// For each second of processor time that the submitter's engine takes.
    pub tasks_per_s: f64,
    /// And that the whole simulation takes.
    pub simulated_tasks_per_s: f64,
    pub messages_per_task: f64,
}

impl Rate {
    pub fn run(self, setting: &Setting) -> Figures {
        let mut world = World::new(setting.seed);
        (world.make_key, world.links.latency) = (Key::from_seed, LATENCY);
        let spec =
            |node| Spec::new(&setting.settings, if node == 0 && self.sellers > 0 { 0 } else { self.slots });
        let submitter = world.join((0..=self.sellers).map(spec))[0];
        world.stopwatch = Some((submitter, Duration::ZERO));
        let (began, cpu_before) = (Instant::now(), thread_time());
        world.submit(submitter, Job::new(self.tasks, TASK));
        let mut done = 0u64;
        while done < self.tasks {
            let (before, until) = (done, world.now() + Duration::from_secs(2));
            while let Some((node, notice)) = world.advance(until) {
                if let Notice::Running(run) = notice {
                    let pace = world.rng.random_range(0.8..1.2);
                    world.set_pace(node, run, pace);
                } else if let Notice::Committed(Record::Result(_)) = notice {
                    done += 1;
                    if done.is_multiple_of(1024) {
                        (setting.progress)(done as f64 / self.tasks as f64);
                    }
                }
            }
            // The settings forbid the trade.
            if done == before {
                break;
            }
        }
        // The stopwatch also runs while another program has the processor, so only its share is used.
        let cpu = (thread_time() - cpu_before).as_secs_f64();
        let share = world.stopwatch.map_or(1.0, |(_, spent)| spent.div_duration_f64(began.elapsed()));
        Figures {
            tasks_per_s: ratio(done as f64, cpu * share),
            simulated_tasks_per_s: ratio(done as f64, cpu),
            messages_per_task: ratio(world.traffic.of(&[Kind::Trade]) as f64, done as f64),
        }
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
