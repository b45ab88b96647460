-- A job in a shared project has a row here, beside its recipe.
CREATE TABLE shares (
    job     INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    sharing BLOB NOT NULL
) STRICT;

-- The chunks of its files that each node has read.
CREATE TABLE reads (
    job   INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    path  BLOB NOT NULL,
    chunk INTEGER NOT NULL,
    node  TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (job, path, chunk, node)
) STRICT, WITHOUT ROWID;

-- What its tasks looked for in vain.
CREATE TABLE missed (
    job  INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    path BLOB NOT NULL,
    PRIMARY KEY (job, path)
) STRICT, WITHOUT ROWID;
