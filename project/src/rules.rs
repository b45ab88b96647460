//! Which of the things that a task did may be done to the project. A host is not trusted to say.

use std::collections::HashSet;
use std::io;

use bstr::{BString, ByteSlice};
use potluck_proto::place::{absolute_path, as_bytes, as_path, is_cache, is_within, join, split, upwards};
use potluck_proto::{FileKind, Flaw, OutputFile};

use crate::code::{is_code, is_module, opens_package};
use crate::scope::{Scope, Withheld, Zone};
use crate::sight::{Sight, Sights};
use crate::snapshot::Snapshot;

/// How a task's command names a path, or a folder that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Naming {
    pub by_out: bool,
    pub by_redirection: bool,
    pub by_replacement: bool,
    /// It begins with one of the task's words.
    pub after_word: bool,
    /// The same, for a word that no other task need have.
    pub after_own_word: bool,
}

impl Naming {
    /// It may take the place of a file that the task could not see.
    pub fn is_output(self) -> bool {
        self.by_out || self.by_redirection
    }
}

/// One entry of a task's result.
pub struct Effect<'a> {
    /// Absolute.
    pub path: BString,
    pub file: &'a OutputFile,
    pub naming: Naming,
}

impl<'a> Effect<'a> {
    /// Of a task in `folder` whose command does not name it.
    pub fn unnamed(folder: &[u8], file: &'a OutputFile) -> Self {
        // One that climbs above the root is no more shared than the root.
        let path = absolute_path(folder, &file.path).filter(|path| !path.is_empty()).unwrap_or("/".into());
        Self { path, file, naming: Naming::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Apply,
    /// Only over a file that an earlier job delivered, and nobody has touched.
    ReplaceDelivered,
    /// It is kept for `fetch`, with a notice.
    Hold(Hold),
    /// Nobody misses it.
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Hidden,
    Credentials,
    Code,
    ShadowsImport,
    Outside,
    ReadOnly,
    LinkLeadsOut,
    Unfinished,
    LeftOnHost,
    /// A deletion, of a task whose writes are not all applied.
    AfterHeldWrite,
}

pub struct Rules<'a> {
    scope: &'a Scope,
    snapshot: &'a Snapshot,
    /// The job's working folder.
    folder: &'a [u8],
    sights: Sights<'a>,
}

impl<'a> Rules<'a> {
    pub fn new(scope: &'a Scope, snapshot: &'a Snapshot, folder: &'a [u8]) -> Self {
        Self { scope, snapshot, folder, sights: Sights::new(scope) }
    }

    /// One for each of all that a successful task did. It fails if a `.potluckignore` cannot be read.
    pub fn of_task(&mut self, effects: &[Effect]) -> io::Result<Vec<Ruling>> {
        let packages =
            effects.iter().map(|effect| split(&effect.path)).filter(|(_, name)| opens_package(name));
        let packages: HashSet<&[u8]> = packages.map(|(folder, _)| folder).collect();
        let mut rulings =
            effects.iter().map(|effect| self.of_one(effect, &packages)).collect::<io::Result<Vec<_>>>()?;
        let is_deletion = |effect: &Effect| effect.file.kind() == FileKind::Deleted;
        if effects
            .iter()
            .zip(&rulings)
            .any(|(effect, ruling)| effect.file.guards_deletions() && matches!(ruling, Ruling::Hold(_)))
        {
            let deletions = effects
                .iter()
                .zip(&mut rulings)
                .filter(|(effect, ruling)| is_deletion(effect) && **ruling == Ruling::Apply);
            deletions.for_each(|(_, ruling)| *ruling = Ruling::Hold(Hold::AfterHeldWrite));
        }
        Ok(rulings)
    }

    fn of_one(&mut self, effect: &Effect, packages: &HashSet<&[u8]>) -> io::Result<Ruling> {
        let Effect { path, file, naming } = effect;
        let (kind, seen) = (file.kind(), self.snapshot.seen(path));
        let root = match self.scope.zone(path) {
            _ if kind == FileKind::LeftBehind => return Ok(Ruling::Hold(Hold::LeftOnHost)),
            Zone::Project(root) if root < path.len() || kind == FileKind::Folder => root,
            Zone::Software | Zone::System => return Ok(Ruling::Drop),
            Zone::Withheld(Withheld::Credentials) => return Ok(Ruling::Hold(Hold::Credentials)),
            _ => return Ok(Ruling::Hold(Hold::Outside)),
        };
        // A job's own folder may be a hidden one.
        let inner = &path[if is_within(path, self.folder) { root.max(self.folder.len()) } else { root }..];
        let is_named = naming.is_output() || naming.by_replacement;
        Ok(Ruling::Hold(match kind {
            FileKind::Missed | FileKind::Touched => return Ok(Ruling::Drop),
            FileKind::Deleted if seen.is_none() => return Ok(Ruling::Drop),
            _ if kind != FileKind::Deleted && is_cache(inner) && !naming.by_out => return Ok(Ruling::Drop),
            _ if file.flaw() == Some(Flaw::Unfinished) => Hold::Unfinished,
            _ if inner.contains_str("/.") && !naming.by_out => Hold::Hidden,
            FileKind::Link { .. } if !self.leads_to_shared(path, file.text())? => Hold::LinkLeadsOut,
            _ if !is_named && self.changes_code(effect) => Hold::Code,
            _ if !is_named && seen.is_none() && self.could_shadow(effect, packages)? => Hold::ShadowsImport,
            _ if !self.scope.read_only => return Ok(Ruling::Apply),
            FileKind::Deleted => Hold::ReadOnly,
            _ if !is_within(path, self.folder) => Hold::ReadOnly,
            _ if naming.is_output() || naming.after_word && seen.is_none() => return Ok(Ruling::Apply),
            _ if naming.after_own_word && file.is_file() => return Ok(Ruling::ReplaceDelivered),
            _ => Hold::ReadOnly,
        }))
    }

    fn changes_code(&self, Effect { path, file, .. }: &Effect) -> bool {
        match self.snapshot.seen(path) {
            None => file.kind() == FileKind::Appended && as_path(path).exists() && is_code(path),
            Some(seen) if seen.is_folder() && file.kind() == FileKind::Folder => false,
            Some(seen) if file.is_file() && seen.has_content(file.content.identity()) => false,
            Some(_) => self
                .snapshot
                .subtree(path)
                .iter()
                .any(|(path, seen)| !seen.is_folder() && !is_cache(path) && is_code(path)),
        }
    }

    /// Of a new file. One in a new folder is found by no import, unless that folder is a package.
    fn could_shadow(
        &mut self,
        Effect { path, file, .. }: &Effect,
        packages: &HashSet<&[u8]>,
    ) -> io::Result<bool> {
        let (folder, name) = split(path);
        let is_link = matches!(file.kind(), FileKind::Link { .. });
        if file.kind() == FileKind::Folder {
            return Ok(false);
        } else if path.contains_str("/node_modules/")
            || (file.executable || is_link) && self.scope.software.iter().any(|on_path| on_path == folder)
        {
            return Ok(true);
        } else if is_link {
            // A link to a folder is a package by another name.
            let target = lexical_target(path, file.text()).unwrap_or_default();
            if packages.contains(&target[..]) || self.snapshot.seen(&join(&target, b"__init__.py")).is_some()
            {
                return Ok(true);
            }
        }
        if !is_module(name) {
            return Ok(false);
        }
        let outermost_new = upwards(folder).take_while(|above| !self.snapshot.has_folder(above)).last();
        let is_withheld = matches!(self.sights.of(folder, true)?, Sight::Withheld(_));
        Ok(is_withheld || outermost_new.is_none_or(|new| packages.contains(new)))
    }

    /// Otherwise a host could point it at any file here, for a later command to read or write.
    fn leads_to_shared(&mut self, link: &[u8], target: &[u8]) -> io::Result<bool> {
        let Some(target) = lexical_target(link, target) else { return Ok(false) };
        let existing =
            upwards(&target).find_map(|above| Some((as_path(above).canonicalize().ok()?, above.len())));
        let real = existing.map(|(real, length)| [as_bytes(&real), &target[length..]].concat());
        let mut is_shared = |path: &[u8]| {
            io::Result::Ok(
                self.scope.zone(path) == Zone::System
                    || self.sights.of(path, as_path(path).is_dir())? == Sight::Project,
            )
        };
        Ok(is_shared(&target)? && real.map_or(Ok(false), |real| is_shared(&real))?)
    }
}

/// Nothing if the text alone does not tell: a `..` after a name goes elsewhere when that name is a link too.
fn lexical_target(link: &[u8], target: &[u8]) -> Option<BString> {
    let mut start = if target.starts_with(b"/") { &[][..] } else { split(link).0 };
    let mut steps = target.split_str("/").filter(|step| !matches!(*step, b"" | b".")).peekable();
    while steps.next_if(|step| *step == b"..").is_some() {
        start = split(start).0;
    }
    let whole =
        steps.try_fold(BString::from(start), |path, step| (step != b"..").then(|| join(&path, step)))?;
    Some(whole).filter(|whole| !whole.is_empty() && !target.is_empty() && !target.contains(&0))
}
