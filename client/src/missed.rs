//! Finds the files that a failed task seems to have looked for, and that are here but did not go with it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use potluck_control::views::{InputsView, ResultView};
use potluck_proto::RelativePath;

use crate::connection::Connection;
use crate::error::{Error, Result};

const READ_BYTES: u64 = 8 << 10;
/// Bounds the looks at the disk, for a task with inputs in thousands of folders.
const FOLDERS_TRIED: usize = 16;
const MOST_NAMED: usize = 16;
const QUOTES: &str = "'\"`‘’“”„«»<>[]";
const MODULE_ENDINGS: [&str; 5] = ["", ".py", ".js", ".rb", ".lua"];

pub fn missed_files(connection: &Connection, result: &ResultView) -> Result<Vec<RelativePath>> {
    let printed = if result.stderr.size() > 0 { &result.stderr } else { &result.stdout };
    let mut text = Vec::new();
    connection.download(printed, printed.size().saturating_sub(READ_BYTES)..u64::MAX, &mut text)?;
    // In a shared project there is no need to guess.
    if text.is_empty() || connection.ask(|client, job| client.sharing(job))?.is_some() {
        return Ok(Vec::new());
    }
    let InputsView { folder, files, folders } =
        match connection.ask(|client, job| client.inputs(job, result.task.task)) {
            Err(Error::NodeTooOld) => return Ok(Vec::new()),
            answer => answer?,
        };
    let folder = Path::new(OsStr::from_bytes(&folder));
    let (text, inputs) =
        (text.to_str_lossy(), BTreeSet::from_iter(files.into_iter().map(|(path, _)| path).chain(folders)));
    let mut wanted = named(&text, &inputs);
    wanted.retain(|path| folder.join(path).exists() || text.lines().any(speaks_of_an_index));
    if text.lines().any(speaks_of_an_index) {
        let indexed = wanted.iter().chain(inputs.iter().take(FOLDERS_TRIED));
        wanted.extend(companions(folder, &indexed.collect()));
    }
    let was_there =
        |path: &RelativePath| inputs.contains(path) || result.files.iter().any(|it| it.file.path == *path);
    Ok(wanted
        .into_iter()
        .filter(|path| !was_there(path) && folder.join(path).exists())
        .take(MOST_NAMED)
        .collect())
}

/// What the names in the text would be, from the task's folder and from beside its inputs.
fn named(text: &str, inputs: &BTreeSet<RelativePath>) -> BTreeSet<RelativePath> {
    let parents = inputs.iter().filter_map(|input| input.as_path().parent());
    let folders: BTreeSet<&Path> = parents.chain([Path::new("")]).collect();
    let mut names = BTreeSet::new();
    for line in text.lines() {
        let is_about_modules = line.to_lowercase().contains("module");
        for name in names_in(line) {
            if is_about_modules {
                let dotted = name.trim_start_matches("./").replace('.', "/");
                names.extend(MODULE_ENDINGS.map(|ending| format!("{dotted}{ending}")));
            }
            names.insert(name.to_owned());
        }
    }
    let paths =
        folders.iter().take(FOLDERS_TRIED).flat_map(|folder| names.iter().map(|name| folder.join(name)));
    paths.filter_map(|path| RelativePath::tidy(path.as_os_str().as_bytes()).ok()).collect()
}

/// The words that look like paths, or that the line sets apart with quotes or a colon.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    let quoted = line.split(|character| QUOTES.contains(character)).skip(1).step_by(2);
    let before_colons = line.split(": ").map(str::trim);
    let words = line.split(|character: char| {
        character.is_whitespace() || QUOTES.contains(character) || ":(),;=".contains(character)
    });
    let paths = words.map(|word| word.trim_end_matches('.')).filter(|word| word.contains(['.', '/']));
    quoted.chain(before_colons).chain(paths).map(within_the_task)
}

/// An absolute path on a host leads through the task's folder, which is `task-N/job`.
fn within_the_task(name: &str) -> &str {
    name.split_once("/task-").and_then(|(_, rest)| rest.split_once("/job/")).map_or(name, |(_, inner)| inner)
}

fn speaks_of_an_index(line: &str) -> bool {
    let line = line.to_lowercase();
    line.contains("index") && !["indexerror", "out of"].iter().any(|other| line.contains(other))
}

/// The files whose names are those of `indexed` with more after a dot, as `ref.fa.bwt` is of `ref.fa`.
fn companions(folder: &Path, indexed: &BTreeSet<&RelativePath>) -> Vec<RelativePath> {
    let parents: BTreeSet<&Path> = indexed.iter().filter_map(|path| path.as_path().parent()).collect();
    let listings =
        parents.into_iter().filter_map(|parent| Some((parent, fs::read_dir(folder.join(parent)).ok()?)));
    let paths = listings.take(FOLDERS_TRIED).flat_map(|(parent, entries)| {
        entries.flatten().filter_map(|entry| {
            RelativePath::tidy(parent.join(entry.file_name()).as_os_str().as_bytes()).ok()
        })
    });
    let is_companion = |path: &RelativePath| {
        let mut stems =
            path.as_bytes().find_iter(".").filter_map(|dot| RelativePath::tidy(&path.as_bytes()[..dot]).ok());
        stems.any(|stem| indexed.contains(&stem))
    };
    paths.filter(is_companion).collect()
}
