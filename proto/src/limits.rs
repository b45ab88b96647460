//! Every bound on a message, queue or table, with its reason.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// Messages and frames

/// Room for a task with the most files that one may have.
pub const MESSAGE_BYTES: usize = 16 * MIB;
/// bincode counts an integer at its full width, so a decoded message may be larger than its bytes.
pub const DECODED_MESSAGE_BYTES: usize = 4 * MESSAGE_BYTES;
/// One frame between the CLI, the node and a launcher. The largest is a job with its arguments.
pub const LOCAL_FRAME_BYTES: usize = 1024 * MIB;

// Cards and listings

pub const NAME_BYTES: usize = 64;
pub const ADDRESSES_PER_NODE: usize = 16;
pub const ADDRESS_BYTES: usize = 512;
pub const LABELS_PER_NODE: usize = 64;
pub const LABEL_BYTES: usize = 256;
/// Machines in one site, the peer's own included.
pub const MACHINES_PER_SITE: usize = 256;
/// A slot is a process and a few table rows, so this is far above any real machine.
pub const CPUS_PER_MACHINE: u32 = 4096;

// Configuration

/// `config.toml` or a secret's file. Room for the longest `allow` list.
pub const CONFIG_BYTES: usize = MIB;
/// Entries in `allow`, `deny`, `workers` or `accountants`.
pub const CONFIGURED_PEERS: usize = 10_000;
/// Each is dialled until it answers, and all of them go into an invitation.
pub const CONFIGURED_CONTACTS: usize = 64;
/// Every neighbour is a lasting connection, and a copy of each flood.
pub const CONFIGURED_NEIGHBOURS: usize = 32;
/// With two neighbours or more, a flood this deep has covered any real grid.
pub const CONFIGURED_TTL: u8 = 16;
/// Each is a sandbox rule and an entry in a guest's `PATH`.
pub const SOFTWARE_FOLDERS: usize = 64;

// Jobs and tasks

pub const TASKS_PER_JOB: u64 = 1_000_000_000;
/// Linux's `PATH_MAX`.
pub const PATH_BYTES: usize = 4096;
/// Files and folders that go with one task, or come back from it.
pub const FILES_PER_TASK: usize = 100_000;
/// Output up to this size rides in the result, and saves a transfer.
pub const INLINE_BYTES: usize = 16 * KIB;
/// All that one result carries inline.
pub const INLINE_BYTES_PER_RESULT: usize = 64 * KIB;

// Requirement expressions

// Discovery

// Network

// Launcher

/// Long enough to span the gaps in a stream of tasks, short enough that an idle node is one process.
pub const LAUNCHER_IDLE: std::time::Duration = std::time::Duration::from_secs(10);
/// How long a node that is stopping waits for its launchers to clean up. They go on without it.
pub const LAUNCHER_SHUTDOWN: std::time::Duration = std::time::Duration::from_secs(10);
/// How long busy processes may outlive a task's main one, as the reader of a `>(...)` does.
pub const TASK_LINGER: std::time::Duration = std::time::Duration::from_secs(2);
/// Linux's `MAX_ARG_STRLEN`. A longer script reaches bash in a file.
pub const EXEC_ARGUMENT_BYTES: usize = 128 * KIB;
/// A task can change an input this small within one tick of the file system's clock, so its
/// content is compared. For a larger one, times and size tell.
pub const COMPARED_INPUT_BYTES: u64 = MIB as u64;

// Barter
