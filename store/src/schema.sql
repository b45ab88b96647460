-- Times are microseconds since 1970, and favours are millionths. A BLOB that is no path, hash or id
-- holds a value in Potluck's codec, whose layout belongs to this schema's version.

CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE jobs (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    user      INTEGER,            -- NULL for the node's owner
    name      TEXT NOT NULL,
    folder    BLOB NOT NULL,
    total     INTEGER NOT NULL,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed    INTEGER NOT NULL DEFAULT 0,
    cost      INTEGER NOT NULL DEFAULT 0,
    round     INTEGER NOT NULL DEFAULT 0,
    submitted INTEGER NOT NULL,
    ended     INTEGER,
    shelved   INTEGER,            -- the node's running time when a sweep first found it ended
    state     BLOB,               -- NULL until it ends; tasks with no result share it
    reason    TEXT,
    links     BLOB NOT NULL       -- those in `folder` that files may be delivered through
) STRICT;

-- Apart from `jobs`, because it can be large and is seldom read.
CREATE TABLE recipes (
    job    INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    terms  BLOB NOT NULL,
    recipe BLOB NOT NULL
) STRICT;

CREATE TABLE results (
    cursor      INTEGER PRIMARY KEY AUTOINCREMENT,
    job         INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task        INTEGER NOT NULL,
    succeeded   INTEGER NOT NULL,
    attempts    INTEGER NOT NULL,
    node        TEXT NOT NULL,
    exit_code   INTEGER,
    signal      INTEGER,
    reason      TEXT,
    started     INTEGER NOT NULL,
    ended       INTEGER NOT NULL,
    cpu_seconds REAL NOT NULL,
    peak_memory INTEGER NOT NULL,
    has_files   INTEGER NOT NULL,
    stdout      BLOB NOT NULL,
    stderr      BLOB NOT NULL,
    UNIQUE (job, task)
) STRICT;
CREATE INDEX results_in_commit_order ON results (job);

CREATE TABLE files (
    job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task     INTEGER NOT NULL,
    path     BLOB NOT NULL,
    fate     BLOB NOT NULL,
    delivery BLOB NOT NULL,
    file     BLOB NOT NULL,
    PRIMARY KEY (job, task, path)
) STRICT;

-- Tasks that have failed before and get another attempt.
CREATE TABLE tries (
    job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task     INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    PRIMARY KEY (job, task)
) STRICT, WITHOUT ROWID;

-- A job is held while it has rows here that are not met. They outlast the earlier job.
CREATE TABLE dependencies (
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    earlier INTEGER NOT NULL,
    met     INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, earlier)
) STRICT, WITHOUT ROWID;
CREATE INDEX unmet_dependencies ON dependencies (job) WHERE NOT met;

CREATE TABLE job_blobs (
    job  INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    hash BLOB NOT NULL,
    PRIMARY KEY (job, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_blobs_by_hash ON job_blobs (hash);

CREATE TABLE accounts (
    peer    BLOB PRIMARY KEY,
    account BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE history (
    minute   INTEGER NOT NULL,    -- since 1970
    peer     BLOB NOT NULL,
    given    INTEGER NOT NULL,
    received INTEGER NOT NULL,
    fees     REAL NOT NULL,       -- in whole favours, earned less paid
    PRIMARY KEY (minute, peer)
) STRICT, WITHOUT ROWID;
