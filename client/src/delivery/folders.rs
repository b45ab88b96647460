//! Makes the folders that tasks made. Each is there before its files, so that a private one never lies
//! open, and gets its mode and time after them, which may shut it or would be changed by them.

use std::io;
use std::path::{Path, PathBuf};

use potluck_proto::Attributes;
use rustix::io::Errno;

use super::destination::Destination;
use super::staged::look_at;
use super::verdict::Claim;
use super::whole::{Outcome, Whole};
use super::{Round, attributes};

pub struct Opened {
    path: PathBuf,
    /// It is new or an output, and not just a folder of the same name.
    pub is_the_tasks: bool,
}

pub fn open(round: &mut Round, &Whole { file, claim, .. }: &Whole) -> Outcome<Opened> {
    let (name, wanted) = (file.path.as_path(), file.attributes());
    let path = round.destination.folder().join(name);
    let is_the_tasks = claim == Claim::Output || look_at(&path)?.is_none();
    round.baseline.check_way_to(&name.join("file"));
    if is_the_tasks {
        make(&mut round.destination, name, wanted)?;
    } else if !path.metadata().is_ok_and(|found| found.is_dir() && attributes::has_mode(&found, wanted)) {
        return Err(claim.refusal());
    }
    Ok(Opened { path, is_the_tasks })
}

/// With its mode, but open to its owner.
pub fn make(destination: &mut Destination, name: &Path, wanted: Attributes) -> io::Result<()> {
    destination.make_folder(name)?;
    let path = destination.folder().join(name);
    if !path.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    attributes::set_mode(&path, Attributes { mode: wanted.mode.map(|mode| mode | 0o700), ..wanted })
}

impl Opened {
    /// Call it for the folders inside this one first.
    pub fn close(self, wanted: Attributes) -> Outcome<()> {
        if self.is_the_tasks {
            attributes::set_mode(&self.path, wanted)?;
            attributes::set_time(&self.path, wanted);
        }
        Ok(())
    }
}
