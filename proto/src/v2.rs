//! Frozen forms that release 0.1.0 did not have. Like those of [`v1`](crate::v1), they never change.

use std::sync::Arc;
use std::time::Duration;

use crate::message::view::ViewTerms;
use crate::v1::{Freeze, ThawError};
use crate::{Features, frozen};

frozen! {
    struct JobFeatures = crate::JobFeatures {
        required: Vec<String>,
        optional: Vec<String>,
    }

    struct Attributes = crate::Attributes {
        mode: Option<u32>,
        modified: Option<FileTime>,
    }

    enum FileTime = crate::FileTime {
        At(i64),
        BeforeEnd(Duration),
    }

    struct TaskDetails = crate::TaskDetails {
        umask: u32,
        inputs: Vec<Attributes>,
        view: Option<Arc<ViewTerms>>,
        ; local turn, stdin, notes_reads, checkpointing
    }

    struct FileDetails = crate::FileDetails {
        kind: FileKind,
        attributes: Attributes,
        flaw: Option<Flaw>,
    }

    enum FileKind = crate::FileKind {
        File,
        Touched,
        Folder,
        Link { leads_to_input: bool },
        LeftBehind,
        Changed,
        Appended,
        Deleted,
        Missed,
    }

    enum Flaw = crate::Flaw {
        Unfinished,
        Outside,
    }
}

impl Freeze for Features {
    type Frozen = Vec<String>;

    fn freeze(&self) -> Vec<String> {
        self.iter().map(|feature| feature.name().into()).collect()
    }

    fn thaw(names: Vec<String>) -> Result<Self, ThawError> {
        Ok(Self::from_names(names)?)
    }
}
