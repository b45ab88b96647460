//! Tells whether something changed after a moment, by its change time. The times of files come from a
//! coarse clock, which on a network file system is another machine's.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::staged::Staged;

/// Since 1970, by this machine's clock.
pub type Micros = i64;

const SECOND: Micros = 1_000_000;
/// Above the kernel's longest tick.
const TICK: Micros = 20_000;
/// Some file systems count in steps of 2 s.
const COARSEST_STEP: Micros = 2 * SECOND;
/// How well another machine's clock can be read through one file.
const SKEW_ERROR: Micros = 100_000;

/// From the least reason for care to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Older,
    Unsure,
    Newer,
}

fn micros(seconds: i64, nanoseconds: i64) -> Micros {
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds / 1000)
}

fn read(clock: ClockId) -> Micros {
    let time = clock_gettime(clock);
    micros(time.tv_sec, time.tv_nsec as _)
}

pub fn now() -> Micros {
    read(ClockId::Realtime)
}

/// Returns once any file that is written will be dated after `moment`. That takes at most one tick.
pub fn let_pass(moment: Micros) {
    while (0..TICK).contains(&(moment - read(ClockId::RealtimeCoarse))) {
        std::thread::sleep(Duration::from_micros(250));
    }
}

/// The clock that dates the files of one folder.
#[derive(Clone, Copy, Default)]
pub struct FileClock {
    device: u64,
    /// How far it is ahead of this machine's.
    skew: Micros,
    /// How far a time that it gives may be from the truth.
    error: Micros,
}

impl FileClock {
    /// Reads it from a new file there. Where none can be made, it is taken to be this machine's.
    pub fn of(folder: &Path) -> Self {
        let before = now();
        let new = Staged::new(&folder.join("probe"), false).and_then(|staged| staged.file().metadata());
        let Ok(new) = new else { return Self::default() };
        let (device, time) = (new.dev(), micros(new.ctime(), new.ctime_nsec()));
        Self { device, ..Self::from_reading(before, time, now(), new.ctime_nsec() == 0) }
    }

    fn from_reading(before: Micros, time: Micros, after: Micros, is_coarse: bool) -> Self {
        let (lag, error) = if is_coarse { (COARSEST_STEP, COARSEST_STEP) } else { (TICK, 0) };
        match (before - lag..=after).contains(&time) {
            true => Self { device: 0, skew: 0, error },
            false => Self { device: 0, skew: time - after, error: error + SKEW_ERROR + (after - before) },
        }
    }

    pub fn change_time(self, file: &Metadata) -> Micros {
        let skew = if file.dev() == self.device { self.skew } else { 0 };
        micros(file.ctime(), file.ctime_nsec()).saturating_sub(skew)
    }

    pub fn age(self, changed: Micros, since: Micros) -> Age {
        // A time that has yet to come means that the clock was set back.
        if changed.max(since) > now() + self.error || changed.abs_diff(since) < self.error.unsigned_abs() {
            Age::Unsure
        } else if changed > since {
            Age::Newer
        } else {
            Age::Older
        }
    }

    pub fn age_of(self, file: &Metadata, since: Micros) -> Age {
        self.age(self.change_time(file), since)
    }

    /// Whether the folder, or a link to it, may have come to its name since then, with files in it that look
    /// old. A rename sets only its change time, and work inside it sets both.
    pub fn may_have_moved(self, folder: &Metadata, since: Micros) -> bool {
        let was_renamed = (folder.ctime(), folder.ctime_nsec()) != (folder.mtime(), folder.mtime_nsec());
        (was_renamed || folder.is_symlink()) && self.age_of(folder, since) == Age::Newer
    }

    pub fn was_made_after(self, folder: &Metadata, since: Micros) -> bool {
        let made = folder.created().ok().and_then(|made| made.duration_since(std::time::UNIX_EPOCH).ok());
        made.is_some_and(|made| self.age(made.as_micros() as Micros - self.skew, since) == Age::Newer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_written_once_a_moment_has_passed_is_newer() {
        let folder = tempfile::tempdir().unwrap();
        let (clock, path) = (FileClock::of(folder.path()), folder.path().join("file"));
        for _ in 0..20 {
            std::fs::write(&path, "before").unwrap();
            let (before, moment) = (path.metadata().unwrap(), now());
            let_pass(moment);
            std::fs::write(&path, "after").unwrap();
            assert_ne!(clock.age_of(&before, moment), Age::Newer);
            assert_ne!(clock.age_of(&path.metadata().unwrap(), moment), Age::Older);
        }
    }

    #[test]
    fn a_clock_that_is_off_or_coarse_is_allowed_for() {
        let then = now() - 3600 * SECOND;
        let ahead = FileClock::from_reading(then, then + 300 * SECOND, then, false);
        assert_eq!(ahead.skew, 300 * SECOND);
        let coarse = FileClock::from_reading(then, then - SECOND, then, true);
        assert_eq!(coarse.skew, 0);
        let ages = [-3, -1, 3].map(|seconds| coarse.age(then + seconds * SECOND, then));
        assert_eq!(ages, [Age::Older, Age::Unsure, Age::Newer]);
        assert_eq!(FileClock::default().age(then, now() + SECOND * 60), Age::Unsure);
    }
}
