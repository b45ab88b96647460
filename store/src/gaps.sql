-- Outputs that `job` can no longer pass on, as the earlier job that made them has been forgotten.
CREATE TABLE gaps (
    job       INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    forgotten INTEGER NOT NULL,
    files     TEXT NOT NULL,      -- as a notice names them
    is_missed INTEGER NOT NULL,   -- whether `job` came later, and so never had them itself
    PRIMARY KEY (job, forgotten)
) STRICT, WITHOUT ROWID;
