//! Decides what is old enough to forget. Age is the node's own running time, never the difference of
//! two dates, so a jump of the wall clock expires nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_proto::{Fate, JobId, limits};

use crate::columns::{Coded, integer, unsigned};
use crate::database::{Fact, Store};
use potluck_control::Delivery;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Retention {
    store: Arc<Store>,
    /// When the running time on disk was last brought up to date.
    counted: Instant,
    history_trimmed: Option<Instant>,
}

impl Retention {
    pub fn start(store: Arc<Store>) -> Self {
        Self { store, counted: Instant::now(), history_trimmed: None }
    }

    /// The jobs that ended longer than `retention` ago, and have no output that waits to be delivered.
    pub fn expired_jobs(&mut self, retention: Option<Duration>) -> Result<Vec<JobId>> {
        if self.history_trimmed.is_none_or(|at| at.elapsed() > DAY) {
            self.trim_history()?;
            self.history_trimmed = Some(Instant::now());
        }
        let elapsed = std::mem::replace(&mut self.counted, Instant::now()).elapsed();
        let has_ended =
            self.store.read(|db| db.prepare("SELECT 1 FROM jobs WHERE ended IS NOT NULL")?.exists([]))?;
        // A node with nothing to count leaves its disk asleep.
        let Some(retention) = retention.filter(|_| has_ended) else { return Ok(Vec::new()) };
        let running_time = self.store.fact::<Duration>(Fact::RunningTime)?.unwrap_or_default() + elapsed;
        let [now, retention] =
            [running_time, retention].map(|time| integer(time.as_micros().try_into().unwrap_or(u64::MAX)));
        self.store.write(|db| {
            Fact::RunningTime.set(db, &running_time)?;
            db.execute("UPDATE jobs SET shelved = ? WHERE ended IS NOT NULL AND shelved IS NULL", [now])?;
            let mut expired = db.prepare(
                "SELECT id FROM jobs WHERE shelved <= ? AND NOT EXISTS \
                 (SELECT 1 FROM files JOIN results USING (job, task) WHERE job = jobs.id \
                 AND (fate != ? OR succeeded AND job IN (SELECT job FROM shares)) AND delivery NOT IN (?, ?))",
            )?;
            let terms = (now - retention, Coded(&Fate::Keep), Coded(&Delivery::Done), Coded(&Delivery::Kept));
            expired.query_map(terms, |row| unsigned(row, 0).map(JobId))?.collect()
        })
    }

    fn trim_history(&self) -> Result<()> {
        let trim = "DELETE FROM history WHERE minute < 1440 * \
                    (SELECT DISTINCT minute / 1440 AS day FROM history ORDER BY day DESC LIMIT 1 OFFSET ?)";
        self.store.write(|db| db.execute(trim, [limits::HISTORY_DAYS - 1]).map(drop))
    }
}
