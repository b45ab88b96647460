//! Decides what becomes of a task's file when another has its name.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use potluck_bag::Mention;
use potluck_proto::{FileKind, OutputFile};
use rustix::fs::Access;

use super::age::Age;
use super::baseline::{Standing, Writer, holds};
use super::destination::check_plain;
use super::{UndeliveredReason, attributes};

/// The right that a task's file has to its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It replaces whatever is older than the submission.
    Output,
    /// A new file, which replaces only an earlier job's.
    Arrival,
    /// Any other, such as a changed input. It too replaces only an earlier job's.
    Change,
}

pub enum Verdict {
    Replace {
        keeps_old: bool,
        /// The file has other names, which must show the new content too.
        in_place: bool,
    },
    /// The same content is there, which is as good as delivered.
    Present,
}

/// A task's file, and the one that has its name.
pub struct Contest<'a> {
    pub claim: Claim,
    pub file: &'a OutputFile,
    pub mention: Mention,
    pub target: &'a Path,
    pub found: &'a Metadata,
    pub standing: Standing,
}

impl Claim {
    /// Why a file stays behind that is not entitled to its name.
    pub fn refusal(self) -> UndeliveredReason {
        if self == Self::Change { UndeliveredReason::NotAnOutput } else { UndeliveredReason::NameTaken }
    }
}

impl Standing {
    pub fn check_not_newer(self) -> Result<(), UndeliveredReason> {
        match self.writer {
            _ if self.age != Age::Newer => Ok(()),
            Writer::ThisJob => Err(UndeliveredReason::WrittenByOtherTask),
            Writer::LaterJob => Err(UndeliveredReason::WrittenByLaterJob),
            Writer::EarlierJob | Writer::Other => Err(UndeliveredReason::ChangedSinceSubmission),
        }
    }
}

impl Contest<'_> {
    pub fn verdict(&self) -> Result<Verdict, UndeliveredReason> {
        let Self { claim, mention, standing, found, target, .. } = *self;
        if let Err(cause) = check_plain(found) {
            return Err(if claim == Claim::Output { cause.into() } else { claim.refusal() });
        }
        let is_same = holds(target, found, self.file.content.identity());
        let is_as_sent = || mention.sent.is_some_and(|sent| holds(target, found, sent));
        let is_newer = standing.age == Age::Newer && !(standing.may_be_unchanged && is_as_sent());
        let is_entitled = claim == Claim::Output || mention.is_own && standing.writer == Writer::EarlierJob;
        let has_other_names = found.nlink() > 1;
        if is_same
            && self.has_attributes()
            && (is_newer || !is_entitled || has_other_names && !mention.is_truncated)
        {
            return Ok(Verdict::Present);
        } else if is_newer {
            standing.check_not_newer()?;
        } else if !is_entitled {
            return Err(claim.refusal());
        }
        if mention.is_truncated {
            rustix::fs::access(target, Access::WRITE_OK).map_err(io::Error::from)?;
        } else if has_other_names && !is_same {
            // One program writes into such a file, and another puts a new one in its place.
            let text =
                "it has other names (hard links) that may or may not be meant to change; remove it first";
            return Err(io::Error::other(text).into());
        }
        // Where the task could not see the file, it may have meant to add to it.
        let is_meant_to_go = claim == Claim::Output && (mention.is_truncated || mention.sent.is_some());
        let keeps_old = !is_same && (!is_meant_to_go || standing.age == Age::Unsure);
        Ok(Verdict::Replace { keeps_old, in_place: has_other_names })
    }

    /// The time counts only where it is all that the task changed.
    fn has_attributes(&self) -> bool {
        let wanted = self.file.attributes();
        attributes::has_mode(self.found, wanted)
            && (self.file.kind() != FileKind::Touched
                || attributes::of(self.found).modified == wanted.modified)
    }
}
