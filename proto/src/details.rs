//! What there is to a file besides its bytes. Only nodes with [`Feature::FILE_DETAILS`] carry it.
//!
//! [`Feature::FILE_DETAILS`]: crate::Feature::FILE_DETAILS

use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::calls::Turn;
use crate::checkpoint::Checkpointing;
use crate::message::view::ViewTerms;
use crate::{Blob, Content, OutputFile, RelativePath, Task};

/// The bits of a mode that travel: all but setuid and setgid.
pub const CARRIED_MODE: u32 = 0o1777;

/// Leads the path of a file that a task wrote in its host's stand-in for the user's home.
pub const HOME_FOLDER: &str = "potluck-home";
/// Leads the path of a file that a task wrote above its own folder, once for each `..`.
pub const ABOVE_FOLDER: &str = "potluck-above";

/// What is missing is as a new file would have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub modified: Option<FileTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileTime {
    /// Nanoseconds since 1970.
    At(i64),
    /// How long before its task ended. A host's clock may be off, so the submitter's node dates it.
    BeforeEnd(Duration),
}

impl FileTime {
    /// From the two fields of `stat`. Nothing outside the years 1678 to 2262.
    pub fn nanoseconds(seconds: i64, nanoseconds: i64) -> Option<i64> {
        seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
    }

    /// Given when the task ended, in nanoseconds since 1970.
    pub fn dated(self, end: i64) -> Self {
        match self {
            Self::At(_) => self,
            Self::BeforeEnd(age) => {
                Self::At(end.saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX)))
            }
        }
    }
}

impl Attributes {
    /// The time of the last change, in nanoseconds since 1970, if it has been dated.
    pub fn date(self) -> Option<i64> {
        match self.modified? {
            FileTime::At(date) => Some(date),
            FileTime::BeforeEnd(_) => None,
        }
    }
}

/// A task that has these gets [`FileDetails`] for each of its files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskDetails {
    /// The submitter's.
    pub umask: u32,
    /// In the order of the task's inputs.
    pub inputs: Vec<Attributes>,
    /// Only in a shared project. The task then has no inputs.
    pub view: Option<Arc<ViewTerms>>,
    /// Only in a job of calls.
    pub turn: Option<Turn>,
    /// With none, it is `/dev/null`.
    pub stdin: Option<Blob>,
    /// Its outcome is to say what it read.
    pub notes_reads: bool,
    pub checkpointing: Option<Checkpointing>,
}

impl Task {
    pub fn stdin(&self) -> Option<Blob> {
        self.details.as_ref()?.stdin
    }

    pub fn notes_reads(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.notes_reads)
    }

    pub fn view(&self) -> Option<&ViewTerms> {
        self.details.as_ref()?.view.as_deref()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDetails {
    pub kind: FileKind,
    pub attributes: Attributes,
    /// Why it can be no output, whatever its name.
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FileKind {
    #[default]
    File,
    /// An input that has only a new time or mode.
    Touched,
    /// It has no content.
    Folder,
    /// Its content is its target. The buyer, and not the host, says whether that is one of the task's inputs.
    Link { leads_to_input: bool },
    /// It stayed on the host. Its content says why.
    LeftBehind,
    /// A file in the place of one that the task's view showed. This and the rest come only from a view.
    Changed,
    /// Its content is what the task added to the end of the file.
    Appended,
    /// Whatever the view showed there, with all beneath it. A plain task's has a text, and is only reported.
    Deleted,
    /// The task looked for it in vain. Its path begins with [`MISSED_FOLDER`](crate::place::MISSED_FOLDER).
    Missed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    /// A process that outlived the command was ended while it was writing the file.
    Unfinished,
    /// It lies outside the task's folder. Its path begins with [`HOME_FOLDER`] or [`ABOVE_FOLDER`].
    Outside,
}

impl OutputFile {
    /// An entry that is no file, and has no attributes.
    pub fn note(path: RelativePath, kind: FileKind, text: &str) -> Self {
        let details = Some(FileDetails { kind, ..FileDetails::default() });
        Self { path, content: Content::Inline(text.into()), executable: false, details }
    }

    pub fn kind(&self) -> FileKind {
        self.details.unwrap_or_default().kind
    }

    /// Whether its task's deletions must wait if it is not delivered. A program's own state is not worth that.
    pub fn guards_deletions(&self) -> bool {
        !matches!((self.kind(), self.flaw()), (FileKind::Deleted, _) | (FileKind::LeftBehind, None))
    }

    pub fn attributes(&self) -> Attributes {
        self.details.unwrap_or_default().attributes
    }

    pub fn flaw(&self) -> Option<Flaw> {
        self.details?.flaw
    }

    /// Whether its content is a file's bytes.
    pub fn is_file(&self) -> bool {
        matches!(self.kind(), FileKind::File | FileKind::Touched | FileKind::Changed)
    }

    /// A link's target, or why something was left behind.
    pub fn text(&self) -> &[u8] {
        match &self.content {
            Content::Inline(bytes) if !self.is_file() && self.kind() != FileKind::Appended => bytes,
            _ => &[],
        }
    }

    /// The path in the task's folder that a link leads to. Nothing if that cannot be told from its text
    /// alone: a `..` after a name goes elsewhere when that name is a link too.
    pub fn link_destination(&self) -> Option<RelativePath> {
        let FileKind::Link { .. } = self.kind() else { return None };
        let mut names: Vec<&[u8]> = self.path.as_bytes().split_str("/").collect();
        names.pop();
        let target = Some(self.text()).filter(|target| !target.is_empty() && !target.starts_with(b"/"))?;
        let mut steps = target.split_str("/").filter(|step| !matches!(*step, b"" | b".")).peekable();
        while steps.next_if(|step| *step == b"..").is_some() {
            names.pop()?;
        }
        names.extend(steps);
        RelativePath::try_from(BString::from(bstr::join("/", names))).ok()
    }
}

/// Encodes a list of files with their details, which released frames leave out.
pub(crate) mod with_details {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::OutputFile;

    pub fn serialize<S: Serializer>(files: &[OutputFile], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(files.iter().map(|file| (file, file.details)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OutputFile>, D::Error> {
        let pairs: Vec<(OutputFile, _)> = Vec::deserialize(deserializer)?;
        Ok(pairs.into_iter().map(|(file, details)| OutputFile { details, ..file }).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_has_a_destination_only_if_it_plainly_stays_in_the_folder() {
        for (path, target, destination) in [
            ("l", "a", Some("a")),
            ("d/l", "./a/", Some("d/a")),
            ("d/e/l", "../../a/b", Some("a/b")),
            ("l", "../a", None),
            ("l", "/etc/passwd", None),
            ("l", "d/../a", None),
            ("d/l", "..", None),
            ("d/l", "", None),
        ] {
            let kind = FileKind::Link { leads_to_input: false };
            let link = OutputFile {
                path: RelativePath::tidy(path.as_bytes()).unwrap(),
                content: Content::Inline(target.into()),
                executable: false,
                details: Some(FileDetails { kind, ..FileDetails::default() }),
            };
            assert_eq!(
                link.link_destination().map(|path| path.to_string()).as_deref(),
                destination,
                "{target}"
            );
        }
    }
}
