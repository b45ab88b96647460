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
    started: Instant,
    /// The wall clock at `Time::ZERO`, in microseconds. It is fixed so that equal times show as equal.
    epoch: i64,
}

impl Clock {
    pub fn start() -> Self {
        let mut clock = Self { started: Instant::now(), epoch: 0 };
        clock.follow_wall_clock();
        clock
    }

    pub fn now(&self) -> Time {
        Time::ZERO + HEAD_START + self.started.elapsed()
    }

    pub fn instant(&self, time: Time) -> Instant {
        self.started + (time - (Time::ZERO + HEAD_START))
    }

    /// Takes in a jump of the wall clock, or a sleep of the machine.
    pub fn follow_wall_clock(&mut self) {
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

fn micros(time: Time) -> i64 {
    (time - Time::ZERO).as_micros().try_into().unwrap_or(i64::MAX)
}

pub fn timestamp(micros_since_1970: i64) -> Timestamp {
    Timestamp::from_microsecond(micros_since_1970).unwrap_or(Timestamp::MAX)
}
