//! `share`, `unshare`, `files` and `undo`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use bstr::ByteSlice;
use clap::{Args, Subcommand};
use potluck_client::{Error, Node, Project, Projects};
use potluck_proto::units::{count, show_size};
use potluck_proto::{JobId, NodeId, printable};
use serde::Serialize;
use serde_json::json;

use crate::job::steer::texts;
use crate::temporary_node::InProcess;
use crate::{Context, output};

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Let the tasks of this folder's jobs see it, its software and each DIR, on any host
    #[command(
        after_help = "Example:\n  potluck share ~/refs\n  potluck run python train.py --lr {} ::: 0.1 0.01"
    )]
    Share(ShareOptions),

    /// Stop sharing the project that holds this folder, and cancel its jobs
    #[command(after_help = "Example:\n  potluck unshare")]
    Unshare {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },

    /// List the files of a shared project that a job's hosts have read
    #[command(after_help = "Example:\n  potluck files 7 | grep -v /usr/")]
    Files { job: JobId },

    /// Take back what a job made, changed and deleted in a shared project
    #[command(after_help = "Example:\n  potluck undo 7")]
    Undo { job: JobId },
}

#[derive(Args)]
pub struct ShareOptions {
    /// Other folders that tasks may read and change
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// Let only these members host its tasks, by name or id
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,

    /// Bring back only outputs, as outside a project
    #[arg(long)]
    read_only: bool,

    /// List the shared projects, and share nothing
    #[arg(long, conflicts_with_all = ["dirs", "with", "read_only"])]
    list: bool,
}

#[derive(Serialize)]
struct ProjectRow {
    folder: String,
    also: Vec<String>,
    software: Vec<String>,
    with: Vec<String>,
    with_ids: Vec<NodeId>,
    read_only: bool,
}

#[derive(Serialize)]
struct FileRow {
    path: String,
    bytes: u64,
    nodes: Vec<String>,
}

impl ProjectRow {
    fn of(project: &Project) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        Self {
            folder: text(project.folder()),
            also: project.also().map(text).collect(),
            software: project.software().map(text).collect(),
            with: project.members().map(|(_, name)| name.into()).collect(),
            with_ids: project.members().map(|(id, _)| id).collect(),
            read_only: project.is_read_only(),
        }
    }
}

impl ProjectCommand {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        let projects = Projects::of(&context.home);
        match self {
            Self::Share(options) if options.list => list(context, &projects)?,
            Self::Share(options) => share(context, &projects, options)?,
            Self::Unshare { dir } => unshare(context, &projects, &dir)?,
            Self::Files { job } => files(context, job)?,
            Self::Undo { job } => return undo(context, job),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(context: &Context, projects: &Projects) -> anyhow::Result<()> {
    let rows = Vec::from_iter(projects.list()?.iter().map(ProjectRow::of));
    Ok(output::rows(context, &rows, ["FOLDER", "ALSO", "WITH", "SOFTWARE"], |row| {
        let folder = format!("{}{}", row.folder, if row.read_only { " (read-only)" } else { "" });
        [
            folder,
            row.also.join(" "),
            if row.with.is_empty() { "anyone".into() } else { row.with.join(",") },
            row.software.join(" "),
        ]
    })?)
}

fn share(context: &Context, projects: &Projects, options: ShareOptions) -> anyhow::Result<()> {
    let folder = std::env::current_dir().context("cannot read the current folder")?;
    let (outer, mut project) = (projects.around(&folder)?, projects.open(&folder)?);
    options.dirs.iter().try_for_each(|dir| project.add(dir))?;
    members(context, &options.with)?.into_iter().for_each(|(id, name)| project.add_member(id, name));
    if options.read_only {
        project.make_read_only();
    }
    let description = project.describe()?;
    projects.save(&mut project)?;
    if let Some(outer) = outer.filter(|outer| outer.folder() != project.folder()) {
        output::notice(format_args!(
            "this folder is now a project of its own; jobs here no longer follow that of {}",
            outer.folder().display()
        ));
    }
    match context.json {
        true => output::json(&ProjectRow::of(&project))?,
        false => format!("For the jobs that you submit in this folder, {description}")
            .lines()
            .try_for_each(output::line)?,
    }
    Ok(())
}

/// A name is only what a member calls itself, so it is looked up once, and the id is kept.
fn members(context: &Context, names: &[String]) -> anyhow::Result<Vec<(NodeId, String)>> {
    let names = Vec::from_iter(names.iter().map(|name| name.trim()));
    let node = match names.iter().all(|name| name.parse::<NodeId>().is_ok()) {
        true => Node::at(&context.home),
        false => context.node_options().connect_or_start_with(|home| InProcess::start(home, None))?,
    };
    let ids = node.members(&names).context("--with")?;
    Ok(ids.into_iter().zip(names.into_iter().map(String::from)).collect())
}

fn unshare(context: &Context, projects: &Projects, folder: &Path) -> anyhow::Result<()> {
    let folder = folder
        .canonicalize()
        .or_else(|_| std::path::absolute(folder))
        .context("cannot read the current folder")?;
    let project = projects.around(&folder)?;
    project.iter().try_for_each(|project| projects.remove(project))?;
    // A job that was given --share has no record.
    let folder = project.as_ref().map_or(&*folder, Project::folder);
    let mut cancelled = match Node::at(&context.home).cancel_jobs_in(folder) {
        Err(Error::NotRunning(_)) => Vec::new(),
        cancelled => cancelled?,
    };
    for id in Node::at(&context.home).jobs_elsewhere_in(folder) {
        let cancel = || {
            let job = crate::via::job(context, id)?;
            anyhow::Ok(!job.status()?.state.has_ended() && job.cancel().map(|()| true)?)
        };
        match cancel() {
            Ok(was_running) => cancelled.extend(was_running.then_some(id)),
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoSuchJob(_))) => {}
            Err(error) => {
                output::notice(format_args!("job {id} may go on with what its node has been sent: {error}"))
            }
        }
    }
    ensure!(
        project.is_some() || !cancelled.is_empty(),
        "{} is in no shared project; `potluck share --list` lists them",
        folder.display()
    );
    if context.json {
        return Ok(output::json(&json!({ "folder": folder.to_string_lossy(), "cancelled": cancelled }))?);
    }
    output::notice(format_args!(
        "{} is no longer shared; hosts may keep what they have read",
        folder.display()
    ));
    cancelled.iter().for_each(|job| output::notice(format_args!("cancelled job {job}")));
    projects.around(folder)?.inspect(|outer| {
        output::notice(format_args!("warning: it is still part of the project {}", outer.folder().display()))
    });
    Ok(())
}

fn files(context: &Context, job: JobId) -> anyhow::Result<()> {
    let reads = crate::via::job(context, job)?.files_read()?.into_iter();
    let rows = Vec::from_iter(reads.map(|read| FileRow {
        path: read.path.to_str_lossy().into(),
        bytes: read.bytes,
        nodes: read.nodes,
    }));
    Ok(output::rows(context, &rows, ["PATH", "READ", "NODES"], |row| {
        [row.path.clone(), show_size(row.bytes), row.nodes.join(",")]
    })?)
}

fn undo(context: &Context, job: JobId) -> anyhow::Result<ExitCode> {
    // Its journal is in this home, whichever node has the job.
    let undone = Node::at(&context.home).job(job).undo()?;
    for (path, why) in &undone.left {
        output::notice(printable(&format!("left {} as it is: {why}", path.display())));
    }
    if undone.is_incomplete {
        output::notice("warning: what tasks did on this machine, in the real folder, cannot be taken back");
    }
    let (restored, removed) = (undone.restored.len() as u64, undone.removed.len() as u64);
    if context.json {
        let left = Vec::from_iter(undone.left.iter().map(|(path, _)| path.clone()));
        output::json(
            &json!({ "id": job, "restored": texts(&undone.restored), "removed": texts(&undone.removed), "left": texts(&left) }),
        )?;
    } else if restored + removed > 0 {
        output::notice(format_args!("restored {} and removed {removed}", count(restored, "path")));
    } else if undone.left.is_empty() {
        output::notice(format_args!("job {job} has nothing to take back"));
    }
    Ok(if undone.left.is_empty() { ExitCode::SUCCESS } else { crate::ERROR.into() })
}
