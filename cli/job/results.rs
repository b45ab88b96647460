//! `--results`: each task's output saved to files, laid out as GNU parallel does.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Context;
use bstr::ByteSlice;
use potluck_bag::Recipe;
use potluck_client::Job;
use potluck_client::views::ResultView;
use potluck_proto::Content;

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
    if start == template.as_bytes() {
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
    let number = Content::Inline(sequence.to_string().into());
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
