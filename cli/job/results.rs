//! `--results` and `--files`: each task's output saved to files or in one table, laid out as GNU parallel does.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bstr::ByteSlice;
use potluck_bag::Recipe;
use potluck_client::Job;
use potluck_client::views::ResultView;
use potluck_proto::Content;
use potluck_proto::units::count;

use super::joblog;

const NAME_BYTES: usize = 255;

/// An argument as the name of one folder.
fn folder_name(argument: &[u8]) -> Vec<u8> {
    let mut name = argument.replace("\\", "\\\\").replace("/", "\\_");
    if matches!(&name[..], b"." | b"..") {
        name.insert(0, b'\\');
    }
    name.truncate(NAME_BYTES);
    name
}

/// A plain `template` gives `DIR/1/first/2/second/stdout`. One with replacement strings names the files
/// themselves, or their folder if it ends in a slash.
pub fn save(job: &Job, template: &OsStr, recipe: &Recipe, result: &ResultView) -> anyhow::Result<()> {
    let sequence = recipe.sequence(result.task.task);
    let mut start: Vec<u8> = recipe.fill(template.as_bytes(), sequence).into();
    if start == template.as_bytes() && recipe.extras().stdin.is_some() {
        // Blocks have no arguments to tell them apart.
        start.extend(format!("/{}/", recipe.number(sequence)).bytes());
    } else if start == template.as_bytes() {
        for (index, argument) in recipe.arguments(sequence).iter().enumerate() {
            let column = recipe
                .columns()
                .get(index)
                .map_or_else(|| (index + 1).to_string().into(), |name| folder_name(name));
            start.extend([b"/", &column[..], b"/", &folder_name(argument)].concat());
        }
        start.push(b'/');
    }
    let endings = if start.ends_with(b"/") { ["stdout", "stderr", "seq"] } else { ["", ".err", ".seq"] };
    let number = Content::Inline(recipe.number(sequence).to_string().into());
    for (ending, content) in endings.into_iter().zip([&result.stdout, &result.stderr, &number]) {
        let path = [&start, ending.as_bytes()].concat();
        let path = Path::new(OsStr::from_bytes(&path));
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            anyhow::Ok(job.download(content, .., &mut File::create(path)?)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Saves the task's stdout in `folder`, or else with the other temporary files.
pub fn save_to_new_file(job: &Job, folder: Option<&Path>, result: &ResultView) -> anyhow::Result<PathBuf> {
    let folder = folder.map_or_else(std::env::temp_dir, PathBuf::from);
    let save = || {
        let (mut file, path) =
            tempfile::Builder::new().prefix("par").suffix(".par").tempfile_in(&folder)?.keep()?;
        job.download(&result.stdout, .., &mut file)?;
        anyhow::Ok(path)
    };
    save().with_context(|| format!("cannot write to {}", folder.display()))
}

/// A row for each task: what a joblog has, its arguments, and its output.
pub struct Table {
    path: PathBuf,
    /// Nothing for stdout.
    file: Option<File>,
    appends: bool,
    has_header: bool,
    /// The cells that a spreadsheet would have run.
    defused: u64,
}

impl Table {
    pub fn is_named_by(name: &OsStr) -> bool {
        [".csv", ".tsv"]
            .iter()
            .any(|ending| name.as_bytes().to_ascii_lowercase().ends_with(ending.as_bytes()))
    }

    pub fn open(name: &OsStr, appends: bool) -> anyhow::Result<Self> {
        let file = (name.len() != "-.csv".len() || name.as_bytes()[0] != b'-')
            .then(|| File::options().create(true).append(true).open(name));
        let file = file.transpose().with_context(|| format!("cannot write {}", name.display()))?;
        Ok(Self { path: name.into(), file, appends, has_header: false, defused: 0 })
    }

    pub fn begin(mut self) -> anyhow::Result<Self> {
        if let Some(file) = &self.file {
            self.has_header = self.appends && file.metadata()?.len() > 0;
            if !self.has_header {
                file.set_len(0).with_context(|| format!("cannot write {}", self.path.display()))?;
            }
        }
        Ok(self)
    }

    pub fn record(&mut self, job: &Job, result: &ResultView, recipe: &Recipe) -> anyhow::Result<()> {
        let is_tsv = self.path.as_os_str().as_bytes().to_ascii_lowercase().ends_with(b".tsv");
        let mut rows = csv::WriterBuilder::new()
            .flexible(true)
            .delimiter(if is_tsv { b'\t' } else { b',' })
            .from_writer(Vec::new());
        let sequence = recipe.sequence(result.task.task);
        let arguments = recipe.arguments(sequence).into_iter().map(Vec::from);
        if !std::mem::replace(&mut self.has_header, true) {
            let name = |at: usize| {
                recipe.columns().get(at).map_or_else(|| format!("V{}", at + 1).into(), |name| name.to_vec())
            };
            let names =
                joblog::HEADER.split_whitespace().map(Vec::from).chain((0..arguments.len()).map(name));
            rows.write_record(
                names.chain(["Stdout", "Stderr"].map(Vec::from)).map(|cell| self.as_text(cell)),
            )?;
        }
        let cells = joblog::cells(result, recipe)
            .map(Vec::from)
            .into_iter()
            .chain([recipe.command_line(sequence, 1).into()]);
        let cells = cells.chain(arguments).chain([job.read(&result.stdout)?, job.read(&result.stderr)?]);
        rows.write_record(cells.map(|cell| self.as_text(cell)))?;
        let bytes = rows.into_inner()?;
        match &mut self.file {
            Some(file) => {
                file.write_all(&bytes).with_context(|| format!("cannot write {}", self.path.display()))
            }
            None => Ok(io::stdout().write_all(&bytes)?),
        }
    }

    /// A host chooses a task's output, and a spreadsheet runs a cell that begins like a formula.
    fn as_text(&mut self, mut cell: Vec<u8>) -> Vec<u8> {
        let is_numbers =
            || cell.fields().all(|field| field.to_str().is_ok_and(|text| text.parse::<f64>().is_ok()));
        if cell.trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first)) && !is_numbers() {
            cell.insert(0, b'\'');
            self.defused += 1;
        }
        cell
    }

    pub fn notice(&self) -> Option<String> {
        (self.defused > 0).then(|| {
            format!(
                "warning: in {}, a ' was put before {} that a spreadsheet would take for a formula; --results DIR saves output as it is",
                self.path.display(),
                count(self.defused, "cell")
            )
        })
    }
}
