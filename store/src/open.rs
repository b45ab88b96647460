//! Opens the database: makes a new one, upgrades an old one, and reports a damaged one untouched.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use potluck_proto::limits;
use rusqlite::{Connection, ErrorCode};
use rusqlite_migration::{M, Migrations};

use crate::disk::free_space;

const MIGRATIONS: &[M] = &[
    M::up(include_str!("schema.sql")),
    M::up(include_str!("open_jobs.sql")),
    M::up(include_str!("gaps.sql")),
    M::up(include_str!("projects.sql")),
    M::up(include_str!("calls.sql")),
    M::up(include_str!("pipelines.sql")),
    M::up(include_str!("long_jobs.sql")),
    M::up(include_str!("guests.sql")),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// A commit outlasts a power cut.
    Synced,
    /// For a node that lives as long as one command.
    Scratch,
}

/// One connection to write with, and one to read.
pub fn connect(path: &Path, durability: Durability) -> Result<(Connection, Connection)> {
    let connect = || {
        match fs::metadata(path) {
            _ if durability == Durability::Scratch => {}
            Ok(file) => check(path, file.len() <= limits::CHECKED_DATABASE_BYTES)?,
            Err(_) => create(path)?,
        }
        anyhow::Ok((writer(path, durability)?, Connection::open(path)?))
    };
    connect().with_context(|| {
        // SQLite calls some writes to a full disk an I/O error.
        let is_full = free_space(path).is_some_and(|free| free < limits::FULL_DISK_BYTES);
        format!(
            "cannot open the database {}{}",
            path.display(),
            if is_full { ", whose disk is full" } else { "" }
        )
    })
}

/// It gets its name only when it is whole, so an empty file of that name is always a damaged one.
fn create(path: &Path) -> Result<()> {
    let log = path.with_extension("db-wal");
    ensure!(!log.exists() && !path.is_symlink(), damaged("it is missing, though the node had one"));
    let draft = path.with_extension("new");
    // SQLite gives its side files the mode of this one, and discards those of an empty database.
    File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    let database = writer(&draft, Durability::Synced)?;
    // Closing would do this too, but would hide a full disk.
    database.pragma_update(None, "wal_checkpoint", "TRUNCATE")?;
    drop(database);
    fs::rename(&draft, path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}

fn writer(path: &Path, durability: Durability) -> Result<Connection> {
    let mut writer = Connection::open(path)?;
    writer.pragma_update(
        None,
        "synchronous",
        if durability == Durability::Synced { "FULL" } else { "OFF" },
    )?;
    writer.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    writer.pragma_update(None, "journal_mode", "WAL")?;
    writer.pragma_update(None, "journal_size_limit", 8 << 20)?;
    writer.pragma_update(None, "foreign_keys", true)?;
    Migrations::from_slice(MIGRATIONS).to_latest(&mut writer)?;
    Ok(writer)
}

/// Checks that this release can use an existing database, and with `thoroughly` that every page is sound.
pub fn check(path: &Path, thoroughly: bool) -> Result<()> {
    // SQLite would take it for a new one, and delete its log.
    ensure!(fs::metadata(path)?.len() > 0, damaged("it is empty"));
    let explain = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => anyhow!(damaged(error)),
        _ => error.into(),
    };
    let database = Connection::open(path)?;
    let version: u32 =
        database.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(explain)?;
    ensure!(version > 0, damaged("it is not one of Potluck's"));
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "a newer Potluck wrote it (format {version}); upgrade this one"
    );
    if thoroughly {
        let verdict: String =
            database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(explain)?;
        ensure!(verdict == "ok", damaged(verdict.lines().last().unwrap_or_default()));
    }
    Ok(())
}

fn damaged(sign: impl std::fmt::Display) -> String {
    format!(
        "it is damaged ({sign}); restore it from a backup, or move potluck.db* away to start with no jobs and \
         an empty ledger"
    )
}
