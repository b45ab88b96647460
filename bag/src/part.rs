//! One task of a recipe as a recipe of its own, which can then inherit what no other task gets.

use potluck_project::{Inherited, Snapshot};
use potluck_proto::{Attributes, Bag, Blob, InputKind, TaskNumber, TaskSet};

use crate::details::InputDetails;
use crate::extras::Extras;
use crate::recipe::Recipe;
use crate::remaining::Remaining;

impl Recipe {
    /// It makes the very same task, under the same number.
    pub fn only(&self, task: TaskNumber) -> Self {
        let sequence = self.sequence(task);
        let inputs = self.task(task, 1).inputs;
        let details = self.details.as_ref().map(|all| InputDetails {
            umask: all.umask,
            by_path: inputs
                .iter()
                .map(|input| input.path.as_bytes())
                .map(|it| (it.into(), all.get(it)))
                .collect(),
        });
        let extras = Extras {
            tasks_before: task - 1,
            numbers_before: self.number(sequence) - 1,
            computed: self.extras.computed.iter().map(|list| list.only(sequence as usize - 1)).collect(),
            caches: self.extras.caches,
            ..Extras::default()
        };
        Self {
            command: self.command.clone(),
            quoted: self.quoted,
            append_arguments: self.append_arguments,
            sources: self.sources.only(sequence),
            columns: self.columns.clone(),
            env: self.env.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            folder: self.folder.clone(),
            caller_env: self.caller_env.clone(),
            snapshot: crate::snapshot::Snapshot(
                inputs.iter().map(|it| (it.path.as_bytes().into(), it.kind)).collect(),
            ),
            links: self.links.clone(),
            named_links: self.named_links.clone(),
            home_only: Vec::from_iter(self.stays_home(task).then_some((1, 1))),
            remaining: Remaining::without(&TaskSet::new(), 1),
            templates: Default::default(),
            searches: Default::default(),
            details,
            project: self.project.clone(),
            extras,
        }
    }

    /// Shows its tasks these changes to its shared project.
    pub fn inherit_changes(&mut self, changes: Vec<(bstr::BString, Inherited, Attributes)>) {
        self.extras.inherited = changes;
        self.extras.handed_on = self.extras.inherited_blobs().max_by_key(|blob| blob.size);
        self.sharing().cloned().into_iter().for_each(|sharing| self.set_sharing(sharing));
    }

    /// Notes the largest of the plain files that it has and `before` had not.
    pub fn note_handed_on(&mut self, before: &Self) {
        let is_new = |(path, blob): &(&[u8], Blob)| !matches!(before.snapshot.0.get(*path), Some(InputKind::File { blob: own, .. }) if own == blob);
        self.extras.handed_on =
            self.files().filter(is_new).map(|(_, blob)| blob).max_by_key(|blob| blob.size);
    }

    /// Turns the snapshot of its [`sharing`](Self::sharing) into what its tasks see.
    pub fn apply_inherited(&self, snapshot: &mut Snapshot) {
        let (Some(sharing), umask) = (self.sharing(), self.details().map_or(0, InputDetails::umask)) else {
            return;
        };
        for (path, change, attributes) in &self.extras.inherited {
            snapshot.inherit(&sharing.scope, path, change.clone(), *attributes, umask);
        }
    }
}
