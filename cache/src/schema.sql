-- Another layout takes another file name, since a cache need not be carried over.

CREATE TABLE IF NOT EXISTS results (
    id      INTEGER PRIMARY KEY,
    command BLOB NOT NULL,        -- a hash of the command, its folder, its user and its stdin
    used    INTEGER NOT NULL,     -- in microseconds since 1970
    result  BLOB NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS results_by_command ON results (command);
CREATE INDEX IF NOT EXISTS results_by_use ON results (used);

-- What results share, by its hash: groups of facts, variables, and outputs.
CREATE TABLE IF NOT EXISTS objects (
    hash      BLOB PRIMARY KEY,
    file_size INTEGER NOT NULL,   -- of an output, which is a file beside the database
    content   BLOB
) STRICT;

CREATE TABLE IF NOT EXISTS uses (
    result INTEGER NOT NULL REFERENCES results ON DELETE CASCADE,
    object BLOB NOT NULL,
    PRIMARY KEY (result, object)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_object ON uses (object);

-- It spares reading an unchanged file again.
CREATE TABLE IF NOT EXISTS digests (
    stamp  BLOB NOT NULL UNIQUE,
    digest BLOB NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS totals (file_bytes INTEGER NOT NULL) STRICT;
INSERT INTO totals SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM totals);
CREATE TRIGGER IF NOT EXISTS count_in AFTER INSERT ON objects WHEN new.file_size > 0
    BEGIN UPDATE totals SET file_bytes = file_bytes + new.file_size; END;
CREATE TRIGGER IF NOT EXISTS count_out AFTER DELETE ON objects WHEN old.file_size > 0
    BEGIN UPDATE totals SET file_bytes = file_bytes - old.file_size; END;
