-- A job whose tasks are added one by one has a row here, and none in `recipes`.
CREATE TABLE setups (
    job       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    terms     BLOB NOT NULL,
    setup     BLOB NOT NULL,
    abandoned INTEGER             -- NULL while it is open; then whether the node had to close it
) STRICT;

CREATE TABLE tasks (
    job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task       INTEGER NOT NULL,
    definition BLOB NOT NULL,
    carried    BLOB,              -- once it has inherited: those of its inputs that are among its outputs
    PRIMARY KEY (job, task)
) STRICT;

-- A job's rows in `dependencies` need name only the jobs that it follows directly.
CREATE INDEX dependencies_by_earlier ON dependencies (earlier);
