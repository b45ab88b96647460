//! `debug`: a shell, or a command, on this machine in what a task saw.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use potluck_proto::{Command, Ending, JobId, TaskNumber};

use super::terminal::Attachment;
use crate::{Context, output, via};

pub fn debug(
    context: &Context,
    id: JobId,
    number: TaskNumber,
    words: Vec<OsString>,
) -> anyhow::Result<ExitCode> {
    let job = via::job(context, id)?;
    let mut rehearsal = job.rehearse(number)?;
    let task = &mut rehearsal.task;
    if let Command::Refused(reason) = &task.command {
        anyhow::bail!("task {number} could not start: {reason}");
    }
    if rehearsal.is_distrusted {
        output::notice("another machine has had a hand in this task's files, so this runs in the sandbox");
    }
    if words.is_empty() {
        let line = job.recipe_of(number)?.map(|recipe| recipe.command_line(recipe.sequence(number), 1));
        output::notice(format_args!(
            "this shell sees what task {number} started with, and what it writes is dropped; the task ran\n  $ {}",
            line.unwrap_or_default()
        ));
    }
    task.command = match words.is_empty() {
        true => Command::Direct(vec!["bash".into(), "--norc".into()]),
        false => Command::Direct(words.into_iter().map(|word| word.into_vec().into()).collect()),
    };
    task.required.clear();
    task.details.iter_mut().for_each(|details| (details.stdin, details.notes_reads) = (None, false));
    let (attachment, stdio) = Attachment::new()?;
    let ending = potluck_node::debug::run(&context.home, &job, number, rehearsal, stdio);
    attachment.finish();
    Ok(match ending? {
        Ending::Exited(status) => status as u8,
        Ending::Signalled(signal) => 128 + signal as u8,
        _ => crate::ERROR,
    }
    .into())
}
