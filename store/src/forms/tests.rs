//! Rows that the released binary wrote.

use std::collections::BTreeSet;

use potluck_proto::{Amounts, Bag, Blob, Favours, Halt, Hash, Input, InputKind, Outside};
use rusqlite::{Connection, OpenFlags};

use super::*;

const DATABASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0.1.0/home/potluck.db");
/// BLOB columns that hold a path, a hash or an id as it is.
const RAW_COLUMNS: [&str; 5] =
    ["jobs.folder", "files.path", "job_blobs.hash", "accounts.peer", "history.peer"];

/// Decodes the bytes, and asserts that the value encodes to the same ones.
#[track_caller]
fn read<T: Stored>(bytes: &[u8]) -> T {
    let value = T::from_bytes(bytes).unwrap();
    assert_eq!(value.to_bytes(), bytes);
    value
}

fn read_hex<T: Stored>(text: &str) -> T {
    read(&hex::decode(text.trim()).unwrap())
}

fn path(text: &str) -> RelativePath {
    RelativePath::tidy(text.as_bytes()).unwrap()
}

fn check_blob(column: &str, fact: &str, bytes: &[u8]) {
    match (column, fact) {
        ("recipes.recipe", _) => read::<Recipe>(bytes).validate().unwrap(),
        ("recipes.terms", _) => _ = read::<JobTerms>(bytes),
        ("jobs.state", _) => _ = read::<State>(bytes),
        ("jobs.links", _) => _ = read::<Vec<RelativePath>>(bytes),
        ("results.stdout" | "results.stderr", _) => _ = read::<Content>(bytes),
        ("files.file", _) => _ = read::<OutputFile>(bytes),
        ("files.fate", _) => _ = read::<Fate>(bytes),
        ("files.delivery", _) => _ = read::<Delivery>(bytes),
        ("accounts.account", _) => _ = read::<Account>(bytes),
        ("facts.value", "book") => _ = read::<u64>(bytes),
        ("facts.value", "paused") => _ = read::<bool>(bytes),
        ("facts.value", "peers") => _ = read::<Vec<Remembered>>(bytes),
        ("facts.value", "running time") => _ = read::<Duration>(bytes),
        _ => panic!("{column} {fact} has no stored form"),
    }
}

#[test]
fn every_blob_of_the_released_database_encodes_back_to_the_same_bytes() {
    let db = Connection::open_with_flags(DATABASE, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let query =
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.type = 'BLOB'";
    let mut columns = db.prepare(query).unwrap();
    let mut checked = BTreeSet::new();
    for names in columns.query_map([], |row| <(String, String)>::try_from(row)).unwrap() {
        let (table, name) = names.unwrap();
        let column = format!("{table}.{name}");
        if RAW_COLUMNS.contains(&column.as_str()) {
            continue;
        }
        let fact = if table == "facts" { "name" } else { "''" };
        let mut rows =
            db.prepare(&format!("SELECT {fact}, {name} FROM {table} WHERE {name} NOT NULL")).unwrap();
        for row in rows.query_map([], |row| <(String, Vec<u8>)>::try_from(row)).unwrap() {
            let (fact, bytes) = row.unwrap();
            check_blob(&column, &fact, &bytes);
            checked.insert(column.clone());
        }
    }
    assert_eq!(checked.len(), 11, "{checked:?}");
}

#[test]
fn a_released_recipe_makes_the_tasks_that_it_made() {
    let recipe: Recipe = read_hex(include_str!("../../fixtures/recipe.hex"));
    recipe.validate().unwrap();
    assert_eq!(
        (1..=recipe.task_count()).map(|task| recipe.sequence(task)).collect::<Vec<_>>(),
        [1, 3, 4, 5, 6, 7, 8]
    );
    assert_eq!(recipe.command_line(1, 1), "./tool 008 near; cat link");
    assert_eq!(recipe.command_line(8, 1), "./tool 020 far; cat venv/bin/python");
    assert_eq!(recipe.home_only(), [3..4, 5..6, 7..8].into_iter().collect());
    assert_eq!(recipe.named_links().collect::<Vec<_>>(), [&path("link")]);

    let file = |content: &[u8], executable| InputKind::File {
        blob: Blob { hash: Hash::of(content), size: content.len() as u64 },
        executable,
    };
    let inputs = [
        ("data", InputKind::Folder),
        ("data/empty", InputKind::Folder),
        ("data/notes", file(b"text\n", false)),
        ("link", file(b"text\n", false)),
        ("tool", file(b"#!/bin/sh\n", true)),
    ];
    let task = recipe.task(1, 1);
    assert_eq!(task.inputs, inputs.map(|(name, kind)| Input { path: path(name), kind }));
    assert_eq!(task.required, [path("out/near")]);
    assert_eq!(task.env, [("A".into(), "1".into())]);
    assert_eq!(
        task.home.env,
        [("PATH".into(), "/usr/bin:/bin".into()), ("HOME".into(), "/nonexistent".into())]
    );
    let target = "/tmp/potluck-pinned/project/venv".into();
    assert_eq!(task.home.outside, [Outside { up: 0, name: path("venv"), target }]);
}

#[test]
fn released_terms_mean_what_they_meant() {
    let bag = JobTerms {
        needs: Amounts { cpus: 2, memory: 3 << 20, disk: 4 << 20, counted: [("matlab".into(), 5)].into() },
        time: Some(Duration::from_secs(6)),
        require: Some("gpu && cpus > 7".parse().unwrap()),
        probe: Some("test 8".into()),
        network: true,
        tries: 9,
        at_once: Some(10),
        priority: -11,
        max_price: Some(Favours(12_000_000)),
        budget: Some(Favours(13_000_000)),
        deadline: Some(Duration::from_secs(14)),
        halt: Some(Halt { counts: Some(State::Failed), after: 15, now: true }),
        replicas: 3,
        agree: true,
        ..JobTerms::default()
    };
    assert_eq!(read_hex::<JobTerms>(include_str!("../../fixtures/terms-of-a-bag.hex")), bag);
    let ranks = JobTerms { ranks: Some(4), local: true, copies: false, ..JobTerms::default() };
    assert_eq!(read_hex::<JobTerms>(include_str!("../../fixtures/terms-of-ranks.hex")), ranks);
}

/// Queries compare these as bytes, and the released database does not hold every one.
#[test]
fn each_variant_keeps_its_bytes() {
    let states = [State::Queued, State::Running, State::Succeeded, State::Failed, State::Cancelled];
    assert_eq!(["00", "01", "02", "03", "04"].map(read_hex::<State>), states);
    let fates = [Fate::Replace, Fate::Append { skip: 7 }, Fate::Arrive, Fate::Keep];
    assert_eq!(["00", "0107", "02", "03"].map(read_hex::<Fate>), fates);
    let deliveries = [Delivery::Waiting, Delivery::Appending { at: 7 }, Delivery::Done, Delivery::Kept];
    assert_eq!(["00", "0107", "02", "03"].map(read_hex::<Delivery>), deliveries);
}

#[test]
fn a_damaged_row_is_refused_with_its_cause() {
    let cause = |bytes: &[u8]| Vec::<RelativePath>::from_bytes(bytes).unwrap_err().to_string();
    assert!(cause(b"\x01\x02..").contains("not a path inside"));
    assert!(cause(b"\x01\x01a?").contains("1 bytes too many"));
}
