-- A template's job that grows, or whose tasks each follow one of another job, has its tasks in parts. Its row in
-- `recipes` is their model.
CREATE TABLE parts (
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    first   INTEGER NOT NULL,
    last    INTEGER NOT NULL,
    recipe  BLOB NOT NULL,
    sharing BLOB,
    PRIMARY KEY (job, last)
) STRICT;

-- Each of the job's tasks follows only the earlier job's task of its own number.
ALTER TABLE dependencies ADD COLUMN by_task INTEGER NOT NULL DEFAULT 0;

-- NULL if the job names the file for as long as it is kept. Otherwise, how many times it does for now.
ALTER TABLE job_blobs ADD COLUMN passing INTEGER;

-- The tasks whose stdin and stdout go once their client has released them.
CREATE TABLE passing_tasks (
    job   INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task  INTEGER NOT NULL,
    stdin BLOB NOT NULL,
    PRIMARY KEY (job, task)
) STRICT, WITHOUT ROWID;

-- The outcomes that have yet to be offered to the cache. A later release may drop those that it cannot read.
CREATE TABLE unkept (
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    task    INTEGER NOT NULL,
    outcome BLOB NOT NULL,
    PRIMARY KEY (job, task)
) STRICT;

-- Why tasks ran, why results were not kept, and what was assumed of those that were reused.
CREATE TABLE cache_notes (
    job   INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind  INTEGER NOT NULL,
    text  TEXT NOT NULL,
    first INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (job, kind, text)
) STRICT, WITHOUT ROWID;
