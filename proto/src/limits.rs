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
/// Fields that a signed statement may gain in all later releases together.
pub const ADDED_FIELDS: u64 = 64;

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
/// Features that a node has or a job asks for. They take up to half of a listing's room for counted things.
pub const FEATURES: usize = LABELS_PER_NODE / 2;
pub const FEATURE_BYTES: usize = 32;
/// The locales that a launcher remembers having looked for. One task can name thirteen.
pub const LOCALES_PER_JOB: usize = 64;

// Configuration

/// `config.toml` or a secret's file. Room for the longest `allow` list.
pub const CONFIG_BYTES: usize = MIB;
/// Entries in `allow`, `deny`, `workers` or `accountants`.
pub const CONFIGURED_PEERS: usize = 10_000;
/// Each is dialled until it answers, and all of them go into an invitation.
pub const CONFIGURED_CONTACTS: usize = 64;
/// Each is a sandbox rule and an entry in a guest's `PATH`.
pub const SOFTWARE_FOLDERS: usize = 64;
/// An invitation. Reading one takes time that grows with the square of its length.
pub const TOKEN_BYTES: usize = 16 * KIB;

// Jobs and tasks

pub const TASKS_PER_JOB: u64 = 1_000_000_000;
/// Jobs that one `--after` may name.
pub const EARLIER_JOBS: usize = 10_000;
/// Explicit tasks in one addition to an open job, which is one commit.
pub const TASKS_PER_BATCH: usize = 1000;
/// Explicit tasks of one job that have no result. At this many, whoever adds more is made to wait.
pub const UNFINISHED_TASKS: u64 = 10_000;
/// The same for the commands and file names of those that are ready to run, which are held in memory.
pub const READY_TASK_BYTES: usize = 64 * MIB;
/// Tasks that one explicit task may follow: each passes on a file or more.
pub const EARLIER_TASKS: usize = FILES_PER_TASK;
/// By default, how long a job stays open with no word from the client that adds to it.
pub const OPEN_JOB_IDLE: std::time::Duration = std::time::Duration::from_secs(3600);
/// Linux's `PATH_MAX`.
pub const PATH_BYTES: usize = 4096;
/// Files and folders that go with one task, or come back from it.
pub const FILES_PER_TASK: usize = 100_000;
/// A task's command, variables and file names, with integers at their full width. It leaves room in a
/// message for what travels with the task.
pub const TASK_BYTES: usize = MESSAGE_BYTES - MIB;
/// The names of the files that a task leaves. The rest of a message is for their hashes and sizes.
pub const OUTPUT_NAME_BYTES: usize = MESSAGE_BYTES / 2;
/// Output up to this size rides in the result, and saves a transfer.
pub const INLINE_BYTES: usize = 16 * KIB;
/// All that one result carries inline.
pub const INLINE_BYTES_PER_RESULT: usize = 64 * KIB;

// Job syntax

/// One list of arguments, with its index. Ten thousand arguments of 20 KB fit, and so does the job's frame.
pub const ARGUMENT_LIST_BYTES: usize = 512 * MIB;
/// Quotes, brackets and inner shells within each other. Reading them recurses.
pub const SHELL_NESTING: usize = 32;
/// Words that one `{a,b}` pattern is expanded to when looking for the files that it names.
pub const BRACE_CHOICES: usize = 256;

// Requirement expressions

/// Every node that a search reaches parses its requirement.
pub const REQUIREMENT_BYTES: usize = 4 * KIB;
/// Brackets and negations within each other. Parsing and matching recurse this deep.
pub const REQUIREMENT_DEPTH: usize = 32;

// Discovery

/// The hops that a query may travel: several times the width of any grid with random links.
pub const TTL: u8 = 32;
/// The neighbours that a node may choose, and so the cards in one answer from a contact node.
pub const NEIGHBOURS: usize = 64;
/// Links that others chose. Each costs a connection, and a message in every flood.
pub const ACCEPTED_LINKS: usize = 64;
/// Nodes registered at one contact node. Past this it still answers, but hands out no more.
pub const REGISTERED_NODES: usize = 131_072;
/// The longest that a peer may ask to be kept in a table without renewing.
pub const LEASE_SECONDS: u64 = 3600;
/// Query ids remembered. A flood passes in well under the time that it takes to see this many.
pub const SEEN_QUERIES: usize = 2048;
/// Floods whose echo a node is still collecting.
pub const OPEN_ECHOES: usize = 256;
/// Other nodes' standing queries held here. One that is pushed out is back at its next renewal.
pub const WATCHES: usize = 64;
/// Label names in an echo, which only serve to suggest a spelling.
pub const LABELS_PER_ECHO: usize = 256;
/// Sellers that one search keeps.
pub const OFFERS_PER_SEARCH: usize = 16_384;
/// Requests from one peer: far above a neighbour's share of a busy grid of 10,000.
pub const REQUESTS_PER_SECOND: u32 = 500;
/// How far one peer may run ahead of that rate.
pub const REQUEST_BURST: u32 = 2000;
/// Peers whose rate is tracked at once.
pub const THROTTLED_PEERS: usize = 1024;
/// A site's description in gossip or the index: room for a full site with a few labels on each machine.
pub const SITE_BYTES: usize = 256 * KIB;
/// Listings in one message, which keeps it under the limit even if each is as large as can be.
pub const SITES_PER_MESSAGE: usize = 32;
/// The largest grid that may gossip: every node holds and forwards every listing.
pub const GOSSIP_NODES: usize = 1000;
/// Listings taken from one seller each second: several times what a sound one sends.
pub const LISTINGS_PER_SECOND: u32 = 2;
/// How far one seller may run ahead of that rate.
pub const LISTING_BURST: u32 = 20;
/// The most parts that a dimension of the index is cut in at first. The cells number its sixth power.
pub const INDEX_CUTS: u8 = 5;
/// How often a cell may be halved. With the cuts, a coordinate still fits a byte.
pub const INDEX_DIVISIONS: u8 = 5;
/// The closest peers that Kademlia finds, and so the most replicas of a cell. Fewer than its usual 20
/// make a query a sixth the size.
pub const CLOSEST_PEERS: usize = 8;
/// Cells that one update or lookup may visit, and whose owners a node remembers.
pub const CELLS_PER_UPDATE: usize = 4096;
/// Kademlia queries under way at once.
pub const OPEN_LOCATES: usize = 16;
/// Cells, listings in cells and subscriptions that one node holds, all counted together.
pub const INDEX_ROWS: usize = 65_536;
/// The listings that one node holds for the index.
pub const INDEX_BYTES: usize = 64 * MIB;
/// One buyer's subscriptions in one cell.
pub const SUBSCRIPTIONS_PER_BUYER: usize = 32;
/// Sellers in one page of a lookup.
pub const SELLERS_PER_PAGE: usize = 32;
/// The longest peer list.
pub const KNOWN_PEERS: usize = 1024;
/// The nodes at the end of a path whose cards travel with a hit or a sale.
pub const REMEMBERED_HOPS: usize = 4;
/// The most trials that another node's word counts for, however many it claims.
pub const HEARSAY_TRIALS: f32 = 100.0;
/// The farthest ring that Undertow sounds. Each is several times as costly as the last.
pub const MARCO_HOPS: u8 = 4;
/// The requirements that a Marco may carry.
pub const MARCO_REQUIREMENTS: usize = 4;
/// The recent requirements for which Wave and Undertow keep direct peers.
pub const DEMANDS: usize = 16;

// Network

/// Open connections. Far above the neighbours, buyers and sellers of one node.
pub const CONNECTIONS: u32 = 4096;
/// Connections that have not yet proved the secret, and so may be anyone's.
pub const UNPROVED_CONNECTIONS: u32 = 256;
/// Of those, from one IP address: a classroom behind one NAT may start at once.
pub const UNPROVED_CONNECTIONS_PER_HOST: usize = 64;
/// Frames read from one peer, which may also run a second ahead. A task takes about three.
pub const MESSAGES_PER_SECOND: u32 = 50_000;
/// Relays that a node behind a NAT keeps: one to use, and one for when that goes.
pub const RELAYS: usize = 2;
/// Nodes that one relay takes calls for.
pub const RELAYED_NODES: usize = 1024;
/// Connections that one relay carries, however long they last and however much goes through them.
pub const CIRCUITS: usize = 4096;
/// Of those, for one peer. Each is a stream, and a connection has room for 256 or more.
pub const CIRCUITS_PER_PEER: usize = 128;
/// Circuits that a node asks for at once. libp2p's relays and their clients drop the eleventh request.
pub const CIRCUIT_DIALS: usize = 8;
/// New circuits for one peer, after a burst of `CIRCUITS_PER_PEER`.
pub const CIRCUITS_PER_SECOND: u32 = 20;
/// How often a peer is asked to dial back.
pub const DIAL_BACK_SECONDS: u64 = 300;
/// The peers that are asked to: of one network, and in all.
pub const CALLERS_PER_NETWORK: usize = 2;
pub const CALLERS: usize = 16;
/// The starts of a peer that are remembered, to tell a second node with its key from a restart.
pub const INCARNATIONS: usize = 8;
/// How long two nodes with one key are reported after they were last seen.
pub const DUPLICATE_KEY_SECONDS: u64 = 120;
pub use DUPLICATE_KEY_SECONDS as TWIN_SECONDS;
/// The pause after a peer's second failed dial in a row. It doubles with each further one.
pub const REDIAL_MILLIS: u64 = 125;
/// Enough to hold back a storm of dials. A search that names a dead peer waits this long to hear so.
pub const SLOWEST_REDIAL_MILLIS: u64 = 500;
/// How soon a quiet connection is tested. Neighbours write to each other more often than this.
pub const PING_SECONDS: u64 = 15;
/// The pause between tests doubles up to this, which still keeps a NAT's mapping for TCP open.
pub const LONGEST_PING_SECONDS: u64 = 60;
/// Two nodes that dial each other at once, on both transports, make four.
pub const CONNECTIONS_PER_PEER: usize = 8;
/// Peers that are connected or being dialled.
pub const OUTBOXES: usize = 2 * CONNECTIONS as usize;
/// What may wait for one peer: a few of the largest messages.
pub const OUTBOX_BYTES: usize = 4 * MESSAGE_BYTES;
/// Events that the node has not yet taken. Past this, peers are made to wait.
pub const NETWORK_EVENTS: usize = 256;
/// Peers met, and separately peers heard of, whose addresses are kept: a whole large grid.
pub const ADDRESS_BOOK_PEERS: usize = 16_384;
/// A card with the longest name and addresses.
pub const HELLO_BYTES: usize = 16 * KIB;
/// The buffer that messages are read through, and the most that is written between stall checks.
pub const LINK_BUFFER_BYTES: usize = 16 * KIB;
/// Different warnings about peers in one `WARNING_SECONDS`, so that no one can fill the log.
pub const WARNINGS: usize = 64;
pub const WARNING_SECONDS: u64 = 60;
/// For connecting, encrypting and proving the secret; and again for the hello.
pub const HANDSHAKE_SECONDS: u64 = 10;
/// The head start that an address gets over the next, as in RFC 8305.
pub const DIAL_STAGGER_MILLIS: u64 = 250;
/// The head start that TCP gets over QUIC, which is slower and notices a dead peer later.
pub const QUIC_FALLBACK_MILLIS: u64 = 1000;
/// How long a nearby host takes to say that a UDP port is closed.
pub const UDP_REFUSAL_MILLIS: u64 = 50;
/// How long the port of a node that has just ended may stay taken.
pub const PORT_RELEASE_MILLIS: u64 = 1000;
/// A cable that is plugged in brings an address to life, and libp2p reports no event for it.
pub const INTERFACE_CHECK_SECONDS: u64 = 10;
/// A connection that has carried a message stays open for one to two of these, which spans the renewal of a listing.
pub const IDLE_SECONDS: u64 = 400;
/// It then closes once it has had no stream for this long, as one does that served only a walk of Kademlia.
pub const STREAMLESS_SECONDS: u64 = 20;
/// How often a peer that is being written to must confirm what it has read.
pub const CONFIRM_SECONDS: u64 = 2;
/// A peer that takes or gives no byte for this long, when it should, is frozen or cut off.
pub const STALL_SECONDS: u64 = 20;
/// How long a flush, or a move to a newer connection, waits for the peer to confirm.
pub const FLUSH_SECONDS: u64 = 3;
/// How long what has already arrived on a broken connection may take to be read.
pub const LAST_WORDS_MILLIS: u64 = 1000;
/// Streams of small files from one peer, and again of large ones: enough to hide their round trips.
pub const TRANSFERS_PER_PEER: usize = 16;
/// Requests for files that are answered for one peer at once. Its further ones wait.
pub const ANSWERS_PER_PEER: usize = 4 * TRANSFERS_PER_PEER;
/// A request that names the most files that a task may have.
pub const FILE_REQUEST_BYTES: usize = 64 * FILES_PER_TASK;
/// Small inputs that travel ahead of one task, each of at most `INLINE_BYTES`.
pub const PARCEL_FILES: usize = 8;
/// Such files that wait in memory for their task: those of a full queue of events.
pub const HELD_PARCEL_FILES: usize = PARCEL_FILES * NETWORK_EVENTS / 2;
/// Small inputs that a node remembers having sent, so as not to send them to the same peer again.
pub const SENT_PARCEL_FILES: usize = 65_536;
/// A receiver confirms a large file in slices of this size. At least one may be on its way.
pub const SLICE_BYTES: usize = 64 * KIB;
/// Slices on their way to one peer: 320 MiB/s over a 50 ms round trip.
pub const SLICES_IN_FLIGHT: usize = 256;
/// How much longer than on an idle link a slice may take. It is what files add to a message's delay.
pub const TRANSFER_QUEUE_MILLIS: u64 = 25;
/// Broken transfers whose beginnings are kept, and for how long.
pub const PARTIAL_FILES: usize = 32;
pub const PARTIAL_FILE_SECONDS: u64 = 1800;
/// From this size on, sellers get a job's input from each other. Below it, the detour costs more.
pub const SHARED_FILE_BYTES: u64 = 256 * KIB as u64;
/// Sellers to which the submitter itself sends such an input.
pub const SEEDS: usize = 2;
/// Sellers to which each seller passes it on.
pub const REFERRALS_PER_HOLDER: usize = 3;
/// Such inputs whose holders a node remembers, and again those that it may pass on.
pub const SHARED_FILES: usize = 4096;
/// After this many sellers have failed to pass an input on, the submitter sends it.
pub const DETOURS: usize = 2;
/// A seller that passes an input on more slowly than this, its own wait included, has failed.
pub const SLOWEST_DETOUR_BYTES_PER_SECOND: u64 = 64 * KIB as u64;
/// A file moves in pieces of this size, two of which are in memory at once.
pub const TRANSFER_PIECE_BYTES: usize = 256 * KIB;
/// Up to this size, reading or writing a file costs less than handing it to another thread.
pub const SMALL_FILE_BYTES: usize = 64 * KIB;
/// Each rank takes one, and so does each turn. yamux sets 256 KiB of its 1 GiB window aside for each.
pub const STREAMS_PER_CONNECTION: u32 = RANKS + INTERPRETERS as u32 + 512;
/// What one QUIC stream may have in flight: 80 MiB/s over a 50 ms round trip.
pub const QUIC_STREAM_BYTES: u32 = 4 * MIB as u32;
/// Room for every transfer and then some, so that files never hold up messages.
pub const QUIC_CONNECTION_BYTES: u32 = (TRANSFERS_PER_PEER as u32 + 2) * QUIC_STREAM_BYTES;

// Launcher

/// How long a task that a launcher was given ahead waits for the running one.
pub const LINE_UP_WAIT: std::time::Duration = std::time::Duration::from_millis(25);
/// Long enough to span the gaps in a stream of tasks, short enough that an idle node is one process.
pub const LAUNCHER_IDLE: std::time::Duration = std::time::Duration::from_secs(10);
/// Idle launchers that stay when none of them suits the next task. Each holds a descriptor.
pub const UNSUITED_LAUNCHERS: usize = 16;
/// How long a node that is stopping waits for its launchers to clean up. They go on without it.
pub const LAUNCHER_SHUTDOWN: std::time::Duration = std::time::Duration::from_secs(10);
/// How long a starting node waits for the guest that tries out the sandbox.
pub const LAUNCHER_TRIAL: std::time::Duration = std::time::Duration::from_secs(60);
/// How long busy processes may outlive a task's main one.
pub const TASK_LINGER: std::time::Duration = std::time::Duration::from_secs(2);
/// The same if they all read from pipes, as those of a `>(...)` do, and so will end by themselves.
pub const PIPE_READERS_LINGER: std::time::Duration = std::time::Duration::from_secs(600);
/// What comes back from outside a task's folder. More is likely to be software that the task installed.
pub const OUTSIDE_FILES: usize = 10_000;
pub const OUTSIDE_BYTES: u64 = 1024 * MIB as u64;
/// Linux's `MAX_ARG_STRLEN`. A longer script reaches bash in a file.
pub const EXEC_ARGUMENT_BYTES: usize = 128 * KIB;
/// A task can change an input this small within one tick of the file system's clock, so its
/// content is compared. For a larger one, times and size tell.
pub const COMPARED_INPUT_BYTES: u64 = MIB as u64;
/// For each CPU that a task holds. A large parallel build stays well below; a fork bomb does not.
pub const PROCESSES_PER_CPU: u64 = 1024;
/// Numerical libraries start a thread for each core of the machine, in every process.
pub const THREADS_PER_CPU: u64 = 8192;
/// Stdout and stderr of a task that gave no `--disk`. One that prints without end stops here, long
/// before it has filled a large disk.
pub const PRINTED_BYTES: u64 = 8 * 1024 * MIB as u64;
/// With less memory or disk than this left on a machine, a task that stated no need must go.
pub const SPARE_BYTES: u64 = 256 * MIB as u64;
/// Ending a task that holds less than this would not relieve a machine.
pub const RELIEF_BYTES: u64 = 64 * MIB as u64;

// Barter

/// Slots that one request may ask for: every CPU of the largest site.
pub const SLOTS_PER_REQUEST: u32 = CPUS_PER_MACHINE * MACHINES_PER_SITE as u32;
/// Kinds of task that one buyer may have open with a seller. Its further requests wait for a renewal.
pub const CONTRACTS_PER_BUYER: usize = 1024;
/// Ended contracts that a seller remembers, so that a late request does not open them again.
pub const ENDED_CONTRACTS: usize = 4096;
/// Tasks sent ahead of a free slot, for one contract.
pub const BACKLOG_PER_CONTRACT: u32 = 512;
/// Attempts that a seller holds for one buyer: waiting, running, or ended and not yet settled.
pub const ATTEMPTS_PER_BUYER: usize = 50_000;
/// Machines that an order may name as ones to avoid.
pub const AVOIDED_PLACES: usize = 1024;
/// Sellers whose offers a buyer remembers.
pub const KNOWN_SELLERS: usize = 1024;
/// A job's search is content with this many sellers until its buyer wants more. It dials twice as many.
pub const SELLERS_AT_FIRST: usize = 64;
/// Nodes whose names and addresses are remembered in case they are owed a finder's fee.
pub const KNOWN_CARDS: usize = 4096;
/// Large inputs that a buyer remembers having sent to each seller.
pub const REMEMBERED_INPUTS: usize = 64;
/// Large outputs of which a buyer remembers the host, and a host the buyer.
pub const REMEMBERED_OUTPUTS: usize = 10_000;
/// Smaller files are not worth choosing a seller for.
pub const LARGE_INPUT_BYTES: u64 = MIB as u64;
/// Past this many accounts, receipts from strangers are refused.
pub const ACCOUNTS: usize = 100_000;
/// Records on their way to disk. Past this, no new task starts until the disk catches up.
pub const UNCOMMITTED_RECORDS: usize = 10_000;
/// Failures of one job on one machine that may await a second opinion before it gets no more tasks.
pub const HELD_FAILURES: usize = 16;
/// Different missing programs that one job tracks. Further ones share an entry.
pub const FAULT_CAUSES: usize = 64;
/// Of a task's files, how many are searched for a shell's complaint about a missing program, and how much
/// of each and of stdout. Stderr is searched whole.
pub const FILES_SEARCHED: usize = 64;
pub const SEARCHED_BYTES: u64 = 64 * KIB as u64;
/// Different sets of machines that one job's retries avoid at a time. Each takes an order of its own.
pub const RETRY_QUEUES: usize = 16;
/// What one job says about the machines that its tasks left, and about the programs that they lacked.
pub const REMARKS: usize = 8;
/// The files that a notice names, of those that it counts.
pub const FILES_NAMED: usize = 3;
/// A seller's explanation of an ending.
pub const REASON_BYTES: usize = 8 * KIB;

// Probes

/// The command.
pub const PROBE_BYTES: usize = 4 * KIB;
/// Enough to import a large library from a cold disk.
pub const PROBE_TIME: std::time::Duration = std::time::Duration::from_secs(20);
/// What a probe may write and print.
pub const PROBE_DISK_BYTES: u64 = 64 * MIB as u64;
/// At once. They take no slot, so this is all that they can cost a machine's owner.
pub const PROBES_PER_MACHINE: usize = 2;
/// How often a site runs a probe for one peer, once its burst is used up.
pub const PROBE_INTERVAL: std::time::Duration = std::time::Duration::from_secs(2);
pub const PROBE_BURST: u32 = 30;
/// Verdicts that a site remembers.
pub const KNOWN_PROBES: usize = 1024;

// Ranks and replicas

/// Each rank may hold a stream to the submitting node, and a mailbox there.
pub const RANKS: u32 = 1024;
pub const REPLICAS: u32 = 16;
/// One message between ranks. Bulk data belongs in files, or in MPI.
pub const CHANNEL_MESSAGE_BYTES: usize = MIB;
/// What one copy of a rank may leave unread before its senders wait.
pub const MAILBOX_BYTES: usize = 8 * MIB;
/// As in MPICH's own launcher. A library splits a longer value among several entries.
pub const PMI_KEY_BYTES: usize = 64;
pub const PMI_VALUE_BYTES: usize = KIB;
pub const PMI_ENTRIES_PER_RANK: usize = 256;
/// Tasks of one job that some of their replicas have started, while the others wait for a seller.
pub const PARTLY_REPLICATED_TASKS: usize = 256;

// Following running tasks

/// Of each stream, in one answer. A longer line is broken when tasks' lines are interleaved.
pub const TAIL_BYTES: usize = 32 * KIB;
/// Answers that one launcher may owe. They fit its socket's buffer, so a frozen node cannot block it.
pub const PEEKS_PER_LAUNCHER: usize = 2;
/// Tasks that one `logs --follow` reads at once. The output of others comes when they end.
pub const TAILED_TASKS: usize = 256;
/// Questions that a node has put to others.
pub const OPEN_TAILS: usize = 4 * TAILED_TASKS;
/// How long one silent node holds up the output of the others.
pub const TAIL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

// The dashboard

/// Requests being served at once. Further ones wait in the kernel's queue.
pub const HTTP_CONNECTIONS: usize = 32;
/// A request's line and headers. Browsers send every cookie of `localhost`, whatever the port.
pub const HTTP_HEAD_BYTES: usize = 64 * KIB;
/// For a request and its answer, so that silent clients cannot keep the places.
pub const HTTP_EXCHANGE: std::time::Duration = std::time::Duration::from_secs(20);
/// An hour of the node's load, at one sample in two seconds.
pub const LOAD_SAMPLES: usize = 1800;
/// Ended tasks in a timeline, and separately running ones. More bars would be thinner than a pixel.
pub const TIMELINE_TASKS: usize = 1000;
/// Rows in one table of the page. The JSON routes give all.
pub const DASHBOARD_ROWS: usize = 100;

// Simulations

/// Each costs 50 to 150 KiB.
pub const SIM_NODES: u32 = 100_000;
/// Sites or peers that trade. Each may deal with every other.
pub const SIM_TRADERS: u32 = 500;
/// Searches in one run, chaos runs, or turns.
pub const SIM_REPEATS: u32 = 1_000_000;
/// Tasks in a trace. Each of its jobs costs about a kilobyte.
pub const SIM_TASKS: u64 = 10_000_000;
/// Rows of one sweep.
pub const SIM_ROWS: usize = 1000;
/// A trace or a list of machines, once unpacked.
pub const SIM_INPUT_BYTES: u64 = 1 << 30;
pub const SIM_LINE_BYTES: u64 = 64 * KIB as u64;
/// A trace's span, or one job's run time: ten years.
pub const SIM_SECONDS: f64 = 3.2e8;

// The node

/// Rows in one answer on the control socket.
pub const PAGE_ROWS: usize = 1000;
/// Inline output in one answer on the control socket.
pub const PAGE_BYTES: u64 = 4 * MIB as u64;
/// Commands that may talk to a node at once. Each has a thread.
pub const CONTROL_CONNECTIONS: usize = 512;
/// The default size of the cache: files that no job or attempt needs. A tenth of the disk, if that is less.
pub const FILE_CACHE_BYTES: u64 = 10 << 30;
/// By default, the days of the node's running time for which an ended job is kept.
pub const JOB_DAYS: u64 = 30;
/// The ledger's history is kept for this many days on which there was trade. The totals are kept for ever.
pub const HISTORY_DAYS: i64 = 90;
/// Inputs that a running node knows again by their size and times, without reading them.
pub const REMEMBERED_UPLOADS: usize = 16_384;
/// With less room than this a disk counts as full: the database can no longer be sure of a commit.
pub const FULL_DISK_BYTES: u64 = MIB as u64;
/// The same for a disk's inodes: enough to set up a few slots.
pub const FULL_DISK_FILES: u64 = 32;
/// A larger database would delay the start by seconds, so only `doctor` reads it through.
pub const CHECKED_DATABASE_BYTES: u64 = 64 * MIB as u64;
/// Descriptors kept for the database, connections and transfers. Each slot takes one of the rest.
pub const SPARE_DESCRIPTORS: u64 = 100;
/// Delivered files that are synced one by one. For more, one sync of their file system is quicker.
pub const FILES_PER_SYNC: usize = 64;
/// Delivered files that are written, and held open, before all are synced together.
pub const STAGED_FILES: usize = 4096;
/// Delivered files that a user's home knows again. Each takes 32 bytes.
pub const REMEMBERED_DELIVERIES: u64 = 1 << 19;
/// The old content of files that earlier jobs replaced, in a user's home.
pub const REPLACED_BYTES: u64 = 10 << 30;
pub const JOB_NAME_BYTES: usize = 256;

// Shared projects

/// The project, the other folders, its software and the links that lead to those.
pub const SHARED_FOLDERS: usize = 1024;
/// Files and folders in a project and its other folders, less its software. A submission looks at each.
pub const PROJECT_ENTRIES: usize = 2_000_000;
/// A file up to this size is copied at submission, until those come to `SNAPSHOT_BYTES`.
pub const SOURCE_FILE_BYTES: u64 = MIB as u64;
pub const SNAPSHOT_BYTES: u64 = 256 * MIB as u64;
/// A file is fetched, cached and passed on in pieces of this size.
pub const CHUNK_BYTES: u64 = MIB as u64;
/// One answer must fit in a message.
pub const BYTES_PER_READ: u64 = 12 * MIB as u64;
pub const CHUNKS_PER_READ: usize = 1024;
pub const ENTRIES_PER_FOLDER: usize = 150_000;
/// Entries of other folders that come with a listing, when the buyer is far away.
pub const ENTRIES_AHEAD: usize = 20_000;
/// What one job's tasks may list on one host, which holds it in memory.
pub const VIEW_ENTRIES: usize = 1_000_000;
pub const VIEW_NAME_BYTES: usize = 64 * MIB;
/// Chunks that a host holds in memory, for all its views together.
pub const VIEW_MEMORY_BYTES: u64 = 128 * MIB as u64;
/// How long a read waits for its buyer before the attempt is given up.
pub const VIEW_PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);
/// Requests of one host that a buyer works on at once.
pub const VIEW_ANSWERS_PER_PEER: usize = 16;
/// Chunks of one job for which the buyer remembers who holds them.
pub const REFERRED_CHUNKS: usize = 200_000;
/// How long after a job's last task a host still passes its chunks on.
pub const CHUNKS_LENT_FOR: std::time::Duration = std::time::Duration::from_secs(60);
/// Names that were looked for in vain, as one result reports them and as a job keeps them.
pub const MISSED_PER_TASK: usize = 2000;
pub const MISSED_PER_JOB: usize = 100_000;
/// Pairs of a peer and a file that it has shown itself to have. One that is forgotten is sent again.
pub const KNOWN_HOLDINGS: usize = 4 * FILES_PER_TASK;

// Calls

/// A larger call travels as an object, and objects and answers in pieces of this size.
pub const CALL_FRAME_BYTES: usize = 256 * KIB;
/// Short calls that wait at one interpreter, and their bytes.
pub const CALLS_AHEAD: usize = 512;
pub const CALL_BYTES_AHEAD: usize = MIB;
/// The interpreters of one job at once. Each takes one of its caller's descriptors.
pub const INTERPRETERS: usize = 512;
/// A turn ends after the first call that finishes later than this, so that its host is paid and others get a chance.
pub const TURN_TIME: std::time::Duration = std::time::Duration::from_secs(10);
/// How long a turn holds its slot for a next call.
pub const TURN_LINGER: std::time::Duration = std::time::Duration::from_millis(500);
/// How long a guest's interpreter keeps its memory without a turn.
pub const INTERPRETER_IDLE: std::time::Duration = std::time::Duration::from_secs(60);

/// The names of all that one cached task reads. It is about 200,000 paths.
pub const NOTED_READ_BYTES: usize = 16 * MIB;
/// A cache knows a larger file by its size and its times, as reading it through would take too long.
pub const HASHED_FILE_BYTES: u64 = 4096 * MIB as u64;
/// Results that a cache holds for one command, each for other files.
pub const RESULTS_PER_COMMAND: usize = 4;
/// Files whose hashes a cache remembers.
pub const REMEMBERED_DIGESTS: u64 = 500_000;
/// Different things that are noted of one job's use of the cache.
pub const CACHE_NOTES: u64 = 1000;
/// By default, all that it keeps.
pub const RESULT_CACHE_BYTES: u64 = 10 * 1024 * MIB as u64;
/// Snapshots whose listings a buyer holds in memory for its hosts. A stream or a stage may have one for each task.
pub const OPEN_VIEWS: usize = 128;
/// A block or a record of `--pipe`, which is held in memory.
pub const RECORD_BYTES: usize = 1024 * MIB;

/// The earlier attempts that are remembered of one task.
pub const HISTORY_PER_TASK: usize = 20;
/// How long a task has to save after SIGTERM, unless its job says, and the most that a host gives, unless its owner says.
pub const GRACE: std::time::Duration = std::time::Duration::from_secs(30);
pub const HOSTS_GRACE: std::time::Duration = std::time::Duration::from_secs(60);
/// Between two copies of a running task's checkpoint, unless its job says, and the least that a host accepts.
pub const CHECKPOINT_PERIOD: std::time::Duration = std::time::Duration::from_secs(300);
pub const SHORTEST_CHECKPOINT_PERIOD: std::time::Duration = std::time::Duration::from_secs(1);
/// How long past its time a node that stops waits for checkpoints to be saved and fetched.
pub const SAVING_AT_STOP: std::time::Duration = std::time::Duration::from_secs(600);

/// The connections that other homes' commands may have to one node, and the bytes of the greeting that opens each.
pub const CLIENT_CONNECTIONS: usize = 128;
pub const CLIENT_GREETING_BYTES: usize = 4 * KIB;
/// What a client sends unasked, beyond its snapshot: of its project's large files, and again of the rest of files that
/// tasks have begun to read.
pub const SENT_AHEAD_BYTES: u64 = 1024 * MIB as u64;
/// The parts of one job's project that its node remembers to ask its client for.
pub const WANTS_PER_JOB: usize = 4096;
/// The end of a task's stdout, and of its stderr, that the dashboard shows.
pub const SHOWN_OUTPUT_BYTES: usize = 32 * KIB;
/// The download of a file of this size goes on after a restart.
pub const RESUMABLE_BYTES: u64 = 16 * MIB as u64;

// Closed grids

/// The keys that one list admits in its life, and how many of them may be made admins.
pub const MEMBERS: usize = 4096;
pub const ADMINS: usize = 32;
/// The changes that a list holds, and those of them that make or expel an admin. Admins who act at once may
/// together pass the two limits above, and there must still be room to expel everyone.
pub const MEMBER_CHANGES: usize = 4 * MEMBERS;
pub const ADMIN_CHANGES: usize = 8 * ADMINS;
/// Lists that a node's owner has been asked to accept.
pub const PROPOSED_LISTS: usize = 8;
/// The longest that a node which has been away waits for the other members before it serves anyone, and how many it asks.
pub const CATCH_UP: std::time::Duration = std::time::Duration::from_secs(3);
pub const CATCH_UP_MEMBERS: usize = 32;
/// What is put aside meanwhile. The protocols repeat whatever is dropped.
pub const CATCH_UP_EVENTS: usize = 4096;
/// Newcomers for whom one member is waiting on an admin.
pub const CARRIED_NEWCOMERS: usize = 64;
/// Lists that a node reads at once from peers that its own does not admit.
pub const STRANGERS_LISTS: usize = 8;
/// A frame of the gate other than a list.
pub const GATE_FRAME_BYTES: usize = KIB;

// The lender

/// The guests that a machine remembers, in all and of one member, and how much of each one's command.
pub const RECORDED_GUESTS: u64 = 20_000;
pub const RECORDED_GUESTS_PER_MEMBER: u64 = 5000;
pub const RECORDED_COMMAND_BYTES: usize = KIB;
/// Guests that a worker has been told of, and that have not started.
pub const ANNOUNCED_GUESTS: usize = 4096;
/// How long an evicted guest's CPUs are kept from its member, so that its task goes elsewhere.
pub const EVICTION_PAUSE: std::time::Duration = std::time::Duration::from_secs(30);
/// The ended guests that the dashboard shows.
pub const DASHBOARD_GUESTS: u64 = 20;
