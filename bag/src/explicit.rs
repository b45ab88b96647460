//! Tasks that are spelled out one by one, for a job that grows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bstr::BString;
use potluck_proto::{
    Attributes, Blob, Command, Fate, HomeContext, Input, InputKind, JobFeatures, RelativePath, Task,
    TaskNumber,
};
use serde::{Deserialize, Serialize};

use crate::details::InputDetails;
use crate::snapshot::{folders_above, parent};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExplicitTask {
    pub command: Command,
    pub env: Vec<(BString, BString)>,
    pub inputs: Vec<Input>,
    /// Files or folders that must exist at the end, and are delivered. Other new files are kept.
    pub outputs: Vec<RelativePath>,
    /// Earlier tasks of the job that must succeed first. Their outputs become this task's inputs.
    pub after: Vec<TaskNumber>,
    /// With none, files have only their bytes and their run bit, both ways.
    pub details: Option<InputDetails>,
}

/// What all the explicit tasks of one job share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExplicitSetup {
    /// The caller's `PATH` and `HOME`, for tasks on the submitting machine.
    pub environment: Vec<(BString, BString)>,
    pub features: JobFeatures,
    /// How long the job stays open while no client attends to it.
    pub idle_limit: Duration,
}

impl ExplicitTask {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            env: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            after: Vec::new(),
            details: None,
        }
    }

    /// The content of every input.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.inputs.iter().filter_map(|input| match input.kind {
            InputKind::File { blob, .. } => Some(blob),
            InputKind::Folder => None,
        })
    }

    /// Takes the outputs of the tasks that it follows. Each replaces an input of its name.
    pub fn inherit(&mut self, outputs: Vec<(Input, Attributes)>) {
        if let Some(details) = &mut self.details {
            outputs
                .iter()
                .for_each(|(output, attributes)| details.insert(output.path.as_bytes(), *attributes));
        }
        let all =
            std::mem::take(&mut self.inputs).into_iter().chain(outputs.into_iter().map(|(output, _)| output));
        let by_path: BTreeMap<_, _> = all.map(|Input { path, kind }| (path, kind)).collect();
        self.inputs = by_path.into_iter().map(|(path, kind)| Input { path, kind }).collect();
    }

    /// The task as a machine gets it.
    pub fn task(&self, setup: &ExplicitSetup) -> Task {
        let mut task = Task::new(self.command.clone());
        task.env = self.env.clone();
        task.inputs = self.inputs.clone();
        // As with `--out`, the folder that is to hold an output is there at the start.
        task.inputs.extend(self.output_folders().map(|path| Input { path, kind: InputKind::Folder }));
        task.inputs.sort_by(|a, b| a.path.cmp(&b.path));
        task.inputs.dedup_by(|later, first| later.path == first.path);
        task.details = self.details.as_ref().map(|details| details.for_task(&task.inputs));
        task.required = self.outputs.clone();
        task.home = HomeContext { env: setup.environment.clone(), outside: Vec::new() };
        task.or_refusal()
    }

    /// One fate for each of `paths`, which the task made or changed.
    pub fn fates(&self, paths: &[&RelativePath]) -> Vec<Fate> {
        let is_output = self.output_test();
        paths.iter().map(|path| if is_output(path) { Fate::Replace } else { Fate::Keep }).collect()
    }

    /// The inputs that are outputs too, or lie in one. A machine reports only what a task changed, so
    /// these must be passed on beside that.
    pub fn inputs_among_outputs(&self) -> Vec<(Input, Attributes)> {
        let is_output = self.output_test();
        let attributes =
            |input: &Input| self.details.as_ref().map(|details| details.get(input.path.as_bytes()));
        let among = self.inputs.iter().filter(|input| is_output(&input.path));
        among.map(|input| (input.clone(), attributes(input).unwrap_or_default())).collect()
    }

    fn output_test(&self) -> impl Fn(&RelativePath) -> bool {
        let outputs: BTreeSet<&[u8]> = self.outputs.iter().map(RelativePath::as_bytes).collect();
        move |path| {
            let path = path.as_bytes();
            outputs.contains(path) || folders_above(path).any(|above| outputs.contains(above))
        }
    }

    fn output_folders(&self) -> impl Iterator<Item = RelativePath> {
        self.outputs.iter().filter_map(|output| RelativePath::tidy(parent(output.as_bytes())).ok())
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Hash;

    use super::*;

    fn path(text: &str) -> RelativePath {
        RelativePath::tidy(text.as_bytes()).unwrap()
    }

    fn file(name: &str, content: &str) -> Input {
        let blob = Blob { hash: Hash::of(content.as_bytes()), size: content.len() as u64 };
        Input { path: path(name), kind: InputKind::File { blob, executable: false } }
    }

    #[test]
    fn only_outputs_and_what_is_in_them_are_delivered() {
        let mut task = ExplicitTask::new(Command::Shell("true".into()));
        task.outputs = vec![path("out"), path("a/b.txt")];
        let made = ["out/x/y", "output", "a/b.txt", "a/c.txt"].map(path);
        assert_eq!(task.fates(&made.each_ref()), [Fate::Replace, Fate::Keep, Fate::Replace, Fate::Keep]);
        let folder = Input { path: path("a"), kind: InputKind::Folder };
        assert_eq!(task.task(&ExplicitSetup::default()).inputs, [folder]);
    }

    #[test]
    fn an_inherited_output_replaces_the_input_of_its_name() {
        let mut task = ExplicitTask::new(Command::Shell("true".into()));
        task.inputs = vec![file("a", "old"), file("b", "own")];
        task.inherit(vec![(file("a", "new"), Attributes::default())]);
        assert_eq!(task.inputs, [file("a", "new"), file("b", "own")]);
    }
}
