//! Every interval that barter waits for.

use std::time::Duration;

/// How often a buyer polls its sellers and renews its leases, and a worker reports to its peer.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// Unanswered heartbeats after which the other side counts as gone. Beats are counted, not seconds,
/// so that a node that was itself asleep does not wake to find everyone dead.
pub const MISSED_BEATS: u32 = 4;
/// How long a reservation lasts without a renewal.
pub const LEASE: Duration = Duration::from_secs(10);
/// How long a seller keeps the running tasks and results of a buyer that has gone silent.
pub const GRACE: Duration = Duration::from_secs(30 * 60);
/// How often contended slots are dealt again, and jobs are checked against their limits.
pub const REVIEW: Duration = Duration::from_millis(250);
/// How long a buyer counts on an unanswered request before it asks the next seller too.
pub const PATIENCE: Duration = Duration::from_millis(500);
/// How long a retry waits for machines that are busy with other work, before it goes back to one that it failed on.
pub const RETRY_PATIENCE: Duration = Duration::from_secs(60);
/// After the first offer, how long a buyer waits for better ones.
pub const GATHERING: Duration = Duration::from_millis(40);
/// How long a search must have run before finding nobody means that there is nobody.
pub const THOROUGH_SEARCH: Duration = Duration::from_millis(1500);
/// How long the offers of a finished search spare the next job a new one.
pub const OFFER_LIFE: Duration = Duration::from_secs(30);
/// After a restart, the longest that a buyer waits to hear what its sellers still hold.
pub const RECOVERY: Duration = Duration::from_secs(3);
/// Payments within this time share one receipt.
pub const RECEIPT_BATCH: Duration = Duration::from_millis(200);
/// The longest pause between tries to reach a peer that does not answer.
pub const SLOWEST_RETRY: Duration = Duration::from_secs(300);
/// How long a probe's verdict stands. A failure is soon tried again, as somebody may be mending it.
pub const PASSED_PROBE_LIFE: Duration = Duration::from_secs(600);
pub const FAILED_PROBE_LIFE: Duration = Duration::from_secs(30);
/// How long a job with ranks holds some slots while it waits for the rest. The first time is brief, as jobs that come
/// together each take what is nearest, and none may have enough.
pub const FIRST_RESERVING: Duration = Duration::from_millis(100);
pub const RESERVING: Duration = Duration::from_secs(1);
pub const LONGEST_RESERVING: Duration = Duration::from_secs(1024);
/// How long a slot of such a job is idle before other tasks may use its CPUs. Most jobs have their slots sooner.
pub const BACKFILL_AFTER: Duration = Duration::from_millis(500);
/// After a reservation has run out, the next comes at a random time within a window, which doubles.
pub const BACK_OFF: Duration = Duration::from_millis(125);
pub const LONGEST_BACK_OFF: Duration = Duration::from_millis(250);
/// How long news of very short tasks may wait for more, while the seller has others to go on with.
pub const NEWS_BATCH: Duration = Duration::from_millis(5);
