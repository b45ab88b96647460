-- The latest runs of other members' tasks and probes on this machine.
CREATE TABLE guests (
    id          INTEGER PRIMARY KEY,
    member      BLOB NOT NULL,
    name        TEXT NOT NULL,
    command     TEXT NOT NULL,
    state       TEXT NOT NULL,
    cpus        INTEGER NOT NULL,
    started     INTEGER NOT NULL,     -- in microseconds since 1970
    ended       INTEGER,
    cpu_seconds REAL NOT NULL
) STRICT;

CREATE INDEX guests_by_member ON guests (member);
