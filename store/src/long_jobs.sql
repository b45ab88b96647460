-- The last good checkpoint of each task that has not succeeded. Its job holds the file as a passing one.
CREATE TABLE checkpoints (
    job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task       INTEGER NOT NULL,
    hash       BLOB NOT NULL,
    size       INTEGER NOT NULL,
    is_foreign INTEGER NOT NULL,
    PRIMARY KEY (job, task)
) STRICT, WITHOUT ROWID;

-- Each task's latest attempts that started and did not succeed, in the order of their row ids.
CREATE TABLE setbacks (
    job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task   INTEGER NOT NULL,
    node   TEXT NOT NULL,
    reason TEXT NOT NULL
) STRICT;

CREATE INDEX setbacks_by_task ON setbacks (job, task);

-- The other homes that have handed jobs to this node. Their jobs have `user` as theirs.
CREATE TABLE clients (
    user  INTEGER PRIMARY KEY,
    id    BLOB NOT NULL UNIQUE,
    name  TEXT NOT NULL,
    spent INTEGER NOT NULL DEFAULT 0  -- on jobs that have been forgotten
) STRICT;

CREATE TRIGGER keep_clients_spending AFTER DELETE ON jobs BEGIN
    UPDATE clients SET spent = spent + old.cost WHERE user = old.user;
END;

-- What a client has sent of its project beyond the snapshot. Each row is a part of one of the job's files.
CREATE TABLE supplies (
    job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    path   BLOB NOT NULL,
    chunk  INTEGER NOT NULL,          -- -1 for a folder's listing
    hash   BLOB NOT NULL,
    start  INTEGER NOT NULL,
    length INTEGER NOT NULL,
    PRIMARY KEY (job, path, chunk)
) STRICT, WITHOUT ROWID;

-- What large files held when they were last uploaded. A later release may drop the rows.
CREATE TABLE stamps (
    stamp BLOB NOT NULL UNIQUE,       -- with its user
    hash  BLOB NOT NULL,
    size  INTEGER NOT NULL
) STRICT;
