//! A job as the user gave it, and the one look at the disk that makes it a recipe.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::BString;
use potluck_proto::{Bag, TaskSet};

use crate::columns::{check_columns, check_names};
use crate::details::InputDetails;
use crate::error::{DraftError, shown};
use crate::extras::Extras;
use crate::placement::Placement;
use crate::recipe::Recipe;
use crate::remaining::Remaining;
use crate::snapshot::Snapshot;
use crate::source::Sources;
use crate::survey::{Findings, Upload, survey};
use crate::unseen;

#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// With none, each task's arguments are its command.
    pub command: Vec<BString>,
    /// Each word of the command is one argument, not shell text.
    pub quoted: bool,
    /// Add no arguments to a command that has no replacement string.
    pub no_arguments: bool,
    pub sources: Sources,
    /// Names for a task's cells, in order.
    pub columns: Vec<BString>,
    pub env: Vec<(BString, BString)>,
    /// The patterns of `--in`.
    pub inputs: Vec<BString>,
    /// The patterns of `--out`.
    pub outputs: Vec<BString>,
    /// The absolute folder that the job is submitted from.
    pub folder: PathBuf,
    /// The caller's `PATH` and `HOME`, and those of `env` whose values may name files.
    pub caller_env: Vec<(BString, BString)>,
    /// The user said where tasks can run, so none is kept at home.
    pub placed: bool,
    /// The job follows others, so an `--in` may name a file that is yet to be made.
    pub inherits: bool,
    pub extras: Extras,
}

#[derive(Debug)]
pub struct Sealed {
    pub recipe: Recipe,
    pub notices: Vec<String>,
}

pub(crate) fn redraft(recipe: &Recipe) -> Draft {
    Draft {
        command: recipe.command.clone(),
        quoted: recipe.quoted,
        no_arguments: !recipe.append_arguments,
        sources: recipe.sources.clone(),
        columns: recipe.columns.clone(),
        env: recipe.env.clone(),
        inputs: recipe.inputs.clone(),
        outputs: recipe.outputs.clone(),
        folder: crate::disk::as_path(&recipe.folder).into(),
        caller_env: recipe.caller_env.clone(),
        placed: recipe.home_only.is_empty(),
        // The tasks that have succeeded may have used up their inputs.
        inherits: true,
        extras: recipe.extras.clone(),
    }
}

impl Draft {
    /// A recipe that has not looked at the disk, and what there is to say of its columns.
    pub(crate) fn into_recipe(self) -> Result<Sealed, DraftError> {
        let recipe = Recipe {
            command: self.command,
            quoted: self.quoted,
            append_arguments: !self.no_arguments,
            remaining: Remaining::without(&TaskSet::new(), self.sources.task_count()),
            sources: self.sources,
            columns: self.columns,
            env: self.env,
            inputs: self.inputs,
            outputs: self.outputs,
            folder: self.folder.as_os_str().as_bytes().into(),
            caller_env: self.caller_env,
            snapshot: Snapshot::default(),
            links: BTreeSet::new(),
            named_links: BTreeSet::new(),
            home_only: Vec::new(),
            templates: Default::default(),
            searches: Default::default(),
            details: None,
            project: None,
            extras: self.extras,
        };
        recipe.validate()?;
        if recipe.task_count() == 0 {
            return Ok(Sealed { recipe, notices: Vec::new() });
        }
        recipe.checkpointing(1).map_err(DraftError::Checkpoint)?;
        let mut notices = Vec::from_iter(check_names(&recipe)?);
        notices.extend(check_columns(&recipe)?);
        Ok(Sealed { recipe, notices })
    }

    /// Calls `upload` once for each file that some task names.
    pub fn seal(self, upload: &mut Upload) -> Result<Sealed, DraftError> {
        let variable =
            |name| self.caller_env.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..]);
        let placement = Placement::new(&self.folder, variable("HOME"), variable("PATH").unwrap_or_default());
        let (placed, inherits) = (self.placed, self.inherits);
        let Sealed { mut recipe, mut notices } = self.into_recipe()?;
        if recipe.task_count() == 0 {
            recipe.details = (recipe.extras != Extras::default()).then(InputDetails::of_caller);
            return Ok(Sealed { recipe, notices });
        }
        let Findings { snapshot, details, links, named_links, home_only, reason, environments } =
            survey(&recipe, placement, inherits, upload)?;
        (recipe.snapshot, recipe.links, recipe.named_links) = (snapshot, links, named_links);
        recipe.details = Some(details);
        if let Some(script) = recipe.templates().script.as_ref().filter(|_| recipe.inputs.is_empty()) {
            notices.extend(unseen::notices(script.words()));
        }
        notices.extend(environments.iter().map(|environment| {
            format!(
                "{} is a virtual environment, and does not travel; only tasks on this node have it, unless you run `potluck share`",
                shown(environment)
            )
        }));
        if let Some(reason) = reason.filter(|_| !placed) {
            recipe.home_only = home_only.iter().map(|tasks| (tasks.start, tasks.end - 1)).collect();
            let staying: u64 = home_only.iter().map(|tasks| tasks.end - tasks.start).sum();
            let which = match recipe.task_count() {
                _ if recipe.extras.grows => "some tasks will stay".into(),
                all if all == staying => "the job stays".into(),
                all => format!("{staying} of {all} tasks will stay"),
            };
            notices.push(format!(
                "{which} on this node, because {reason}; if other nodes have it, say which with --require or --probe, or let them read it here with `potluck share`"
            ));
        }
        Ok(Sealed { recipe, notices })
    }
}
