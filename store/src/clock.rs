//! The engine's monotonic time, and what it is on the wall clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use potluck_engine::jobs::Date;
use potluck_proto::Time;

/// The clock starts this late, so that a result from before the start still has a time.
const HEAD_START: Duration = Duration::from_secs(365 * 24 * 3600);
const TOLERATED_DRIFT_MICROS: u64 = 500_000;

#[derive(Clone, Copy)]
pub struct Clock {
    /// Since the machine's start. Unlike an `Instant`, that goes on while it sleeps.
    started: Duration,
    /// One moment since the machine last slept, on both clocks.
    moment: (Instant, Time),
    /// The wall clock at `Time::ZERO`, in microseconds. It is fixed so that equal times show as equal.
    epoch: i64,
}

impl Clock {
    pub fn start() -> Self {
        let mut clock =
            Self { started: since_boot(), moment: (Instant::now(), Time::ZERO + HEAD_START), epoch: 0 };
        clock.follow_wall_clock();
        clock
    }

    pub fn now(&self) -> Time {
        Time::ZERO + HEAD_START + since_boot().saturating_sub(self.started)
    }

    pub fn instant(&self, time: Time) -> Instant {
        self.moment.0 + (time - self.moment.1)
    }

    /// Takes in a jump of the wall clock, or a sleep of the machine.
    pub fn follow_wall_clock(&mut self) {
        // In this order, so that no alarm rings before its time.
        let now = self.now();
        self.moment = (Instant::now(), now);
        let epoch = Timestamp::now().as_microsecond() - micros(self.now());
        if epoch.abs_diff(self.epoch) > TOLERATED_DRIFT_MICROS {
            self.epoch = epoch;
        }
    }

    /// The date at `Time::ZERO`.
    pub fn epoch(&self) -> Date {
        Date(self.epoch)
    }

    /// In nanoseconds since 1970, with no drift, for a time that is compared with those of files.
    pub fn exact_date(&self, time: Time) -> i64 {
        let age = (self.now() - time).as_nanos() as i128;
        (Timestamp::now().as_nanosecond() - age).try_into().unwrap_or(i64::MAX)
    }

    pub fn timestamp(&self, time: Time) -> Timestamp {
        timestamp(self.epoch.saturating_add(micros(time)))
    }
}

fn since_boot() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
}

fn micros(time: Time) -> i64 {
    (time - Time::ZERO).as_micros().try_into().unwrap_or(i64::MAX)
}

pub fn timestamp(micros_since_1970: i64) -> Timestamp {
    Timestamp::from_microsecond(micros_since_1970).unwrap_or(Timestamp::MAX)
}
