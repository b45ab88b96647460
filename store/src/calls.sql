-- A job of calls has a row here, and none in `recipes` or `setups`. Its turns leave only their results.
CREATE TABLE call_jobs (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE
) STRICT;
