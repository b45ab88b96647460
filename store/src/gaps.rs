//! Remembers the outputs that were forgotten from the middle of a chain of jobs. A later follower gets
//! whatever else has their names, and must be told.

use anyhow::Result;
use potluck_control::Delivery;
use potluck_proto::units::show_some;
use potluck_proto::{Fate, JobId, printable};
use rusqlite::{Row, Transaction};

use crate::columns::{Coded, integer, unsigned};
use crate::database::Store;

/// The outputs that are not in the folder, or that an older job's would now take the place of.
const MISSED: &str = "WITH RECURSIVE above(job) AS ( \
        SELECT earlier FROM dependencies WHERE job = ?1 \
        UNION SELECT earlier FROM dependencies JOIN above USING (job)) \
    SELECT DISTINCT path FROM files WHERE job = ?1 AND fate != ?2 \
    AND (delivery != ?3 OR path IN (SELECT path FROM files WHERE job IN above AND fate != ?2)) ORDER BY path";

const TELL_FOLLOWERS: &str = "WITH RECURSIVE below(earlier) AS ( \
        SELECT job FROM dependencies WHERE earlier = ?1 \
        UNION SELECT job FROM dependencies JOIN below USING (earlier)) \
    INSERT OR IGNORE INTO gaps SELECT earlier, ?1, ?2, 0 FROM below";

/// Call it before the job's rows go.
pub(crate) fn note_forgetting(db: &Transaction, job: JobId) -> rusqlite::Result<()> {
    let job = integer(job.0);
    if !db.prepare_cached("SELECT 1 FROM dependencies WHERE earlier = ?")?.exists([job])? {
        return Ok(());
    }
    let path = |row: &Row| Ok(printable(&String::from_utf8_lossy(&row.get::<_, Vec<u8>>(0)?)));
    let mut missed = db.prepare_cached(MISSED)?;
    let paths = missed.query_map((job, Coded(&Fate::Keep), Coded(&Delivery::Done)), path)?;
    let paths: Vec<String> = paths.collect::<Result<_, _>>()?;
    if !paths.is_empty() {
        db.prepare_cached(TELL_FOLLOWERS)?.execute((job, show_some(&paths)))?;
    }
    Ok(())
}

pub(crate) fn pass_on(db: &Transaction, earlier: JobId, follower: JobId) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO gaps SELECT ?, forgotten, files, 1 FROM gaps WHERE job = ?")?
        .execute([follower.0, earlier.0].map(integer))
        .map(drop)
}

pub struct GapTable<'a>(pub &'a Store);

impl GapTable<'_> {
    /// A sentence for each forgotten job whose outputs this one was to get.
    pub fn notices(&self, job: JobId) -> Result<Vec<String>> {
        let notice = |row: &Row| {
            let (forgotten, files) = (unsigned(row, 0)?, row.get::<_, String>(1)?);
            Ok(format!(
                "it follows job {forgotten}, which has been forgotten with its outputs ({files}); any file of \
                 such a name that its tasks get is not that job's, and may be stale"
            ))
        };
        let query = "SELECT forgotten, files FROM gaps WHERE job = ? AND is_missed";
        self.0.read(|db| db.prepare_cached(query)?.query_map([integer(job.0)], notice)?.collect())
    }
}
