//! Holds `docs/limits.md` to the limits that the code has.

use std::collections::BTreeMap;

use potluck_proto::{limits, units};

macro_rules! values {
    ($($count:ident)*; $($time:ident)*) => {
        BTreeMap::from([$((stringify!($count), limits::$count as u64),)* $((stringify!($time), limits::$time.as_secs()),)*])
    };
}

#[test]
fn the_manual_states_the_true_limits() {
    let stated = include_str!("../docs/limits.md").lines().filter_map(|line| {
        let [_, _, limit, _, name, _] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            return None;
        };
        let limit = limit.replace(',', "").replace(" bytes", "").replace(" s", "");
        Some((name.strip_prefix('`')?.strip_suffix('`')?, units::parse_size(&limit).unwrap()))
    });
    let real = values! {
        TASKS_PER_JOB ARGUMENT_LIST_BYTES LOCAL_FRAME_BYTES SHELL_NESTING EXEC_ARGUMENT_BYTES TASK_BYTES
        FILES_PER_TASK OUTPUT_NAME_BYTES PATH_BYTES PRINTED_BYTES PROCESSES_PER_CPU THREADS_PER_CPU
        JOB_NAME_BYTES REQUIREMENT_BYTES REQUIREMENT_DEPTH PROBE_BYTES CONFIG_BYTES TOKEN_BYTES NAME_BYTES
        LABELS_PER_NODE LABEL_BYTES CONFIGURED_CONTACTS CONFIGURED_PEERS CPUS_PER_MACHINE SPARE_DESCRIPTORS
        MACHINES_PER_SITE CONTROL_CONNECTIONS MESSAGE_BYTES OUTBOX_BYTES CONNECTIONS UNPROVED_CONNECTIONS
        CONNECTIONS_PER_PEER HANDSHAKE_SECONDS STALL_SECONDS REQUESTS_PER_SECOND REQUEST_BURST TTL
        CONTRACTS_PER_BUYER ATTEMPTS_PER_BUYER REGISTERED_NODES ACCOUNTS FILE_CACHE_BYTES JOB_DAYS
        HISTORY_DAYS FULL_DISK_BYTES CHECKED_DATABASE_BYTES
        REMEMBERED_DELIVERIES REPLACED_BYTES OUTSIDE_FILES OUTSIDE_BYTES
        RANKS REPLICAS CHANNEL_MESSAGE_BYTES MAILBOX_BYTES
        EARLIER_JOBS HTTP_CONNECTIONS HTTP_HEAD_BYTES UNPROVED_CONNECTIONS_PER_HOST
        MESSAGES_PER_SECOND RELAYED_NODES CIRCUITS
        TASKS_PER_BATCH UNFINISHED_TASKS READY_TASK_BYTES EARLIER_TASKS FEATURES FEATURE_BYTES
        SHARED_FOLDERS PROJECT_ENTRIES SOURCE_FILE_BYTES SNAPSHOT_BYTES ENTRIES_PER_FOLDER VIEW_ENTRIES
        VIEW_NAME_BYTES VIEW_MEMORY_BYTES MISSED_PER_TASK MISSED_PER_JOB INTERPRETERS CALLS_AHEAD
        HISTORY_PER_TASK SENT_AHEAD_BYTES CLIENT_CONNECTIONS RESUMABLE_BYTES;
        PROBE_TIME OPEN_JOB_IDLE VIEW_PATIENCE TURN_TIME INTERPRETER_IDLE SAVING_AT_STOP
    };
    assert_eq!(BTreeMap::from_iter(stated), real);
}
