//! What tasks see of the project's own files: the scope, hidden names, and `.potluckignore`.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};

use bstr::{BString, ByteSlice};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use potluck_proto::place::{as_path, join, split};

use crate::scope::{Scope, Withheld, Zone, is_hidden, shown};

pub const IGNORE_FILE: &str = ".potluckignore";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// It is the project's, and tasks see it.
    Project,
    Software,
    /// Tasks see it only as the way to something else.
    Leading,
    Withheld(Withheld),
}

/// It reads each folder's `.potluckignore` once. One that cannot be read or understood is an error, since
/// going on would show what its author meant to withhold.
pub struct Sights<'a> {
    scope: &'a Scope,
    rules: HashMap<BString, Option<Gitignore>>,
}

impl<'a> Sights<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, rules: HashMap::new() }
    }

    /// Of any absolute path, whether or not it exists.
    pub fn of(&mut self, path: &[u8], is_folder: bool) -> io::Result<Sight> {
        let parent = match self.scope.zone(path) {
            Zone::Project(root) if root < path.len() => self.of(split(path).0, true)?,
            _ => Sight::Project,
        };
        self.of_entry(parent, path, is_folder)
    }

    /// The same, given that of its folder.
    pub(crate) fn of_entry(&mut self, parent: Sight, path: &[u8], is_folder: bool) -> io::Result<Sight> {
        let root = match self.scope.zone(path) {
            Zone::Project(root) if root == path.len() => return Ok(Sight::Project),
            Zone::Project(root) => root,
            Zone::Software | Zone::System => return Ok(Sight::Software),
            Zone::Leading => return Ok(Sight::Leading),
            Zone::Withheld(why) => return Ok(Sight::Withheld(why)),
        };
        let is_named = || self.scope.named.contains(path.as_bstr());
        let why = match (parent, self.rule_for(root, path, is_folder)?) {
            (Sight::Withheld(why), _) => return Ok(Sight::Withheld(why)),
            (_, Some(Rule::Ignore)) => Withheld::Ignored,
            (Sight::Project, Some(Rule::Include)) => return Ok(Sight::Project),
            (Sight::Project, None) if !is_hidden(split(path).1) => return Ok(Sight::Project),
            _ if is_named() && !self.is_under_ignored(root, path)? => return Ok(Sight::Project),
            _ => Withheld::Hidden,
        };
        let leads_on =
            self.scope.leads_on(path) || why == Withheld::Hidden && self.scope.leads_to_named(path);
        Ok(if leads_on { Sight::Leading } else { Sight::Withheld(why) })
    }

    fn is_under_ignored(&mut self, root: usize, path: &[u8]) -> io::Result<bool> {
        let folder = split(path).0;
        Ok(folder.len() > root
            && (self.rule_for(root, folder, true)? == Some(Rule::Ignore)
                || self.is_under_ignored(root, folder)?))
    }

    /// As in git, the nearest file that speaks of it decides.
    fn rule_for(&mut self, root: usize, path: &[u8], is_folder: bool) -> io::Result<Option<Rule>> {
        let mut folder = path;
        while folder.len() > root {
            folder = split(folder).0;
            if !self.rules.contains_key(folder.as_bstr()) {
                self.rules.insert(folder.into(), read_rules(folder)?);
            }
            let inner = as_path(&path[folder.len() + 1..]);
            match self.rules[folder.as_bstr()].as_ref().map(|rules| rules.matched(inner, is_folder)) {
                Some(Match::Ignore(_)) => return Ok(Some(Rule::Ignore)),
                Some(Match::Whitelist(_)) => return Ok(Some(Rule::Include)),
                Some(Match::None) | None => {}
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Ignore,
    Include,
}

fn read_rules(folder: &[u8]) -> io::Result<Option<Gitignore>> {
    let file = join(folder, IGNORE_FILE.as_bytes());
    let failed =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot use {}: {cause}", shown(&file)));
    let text = match fs::metadata(as_path(&file)) {
        Ok(found) if found.is_file() => fs::read_to_string(as_path(&file)).map_err(|cause| failed(&cause))?,
        Ok(_) => return Err(failed(&"it is not a file")),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(cause) => return Err(failed(&cause)),
    };
    if text.contains('\0') {
        return Err(failed(&"it is not UTF-8 text"));
    }
    let mut rules = GitignoreBuilder::new(".");
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').split(['\n', '\r'])) {
        // The library's own text would quote the line, and another user may not read the file.
        rules.add_line(None, line).map_err(|_| failed(&format_args!("line {number} is not a pattern")))?;
    }
    rules.build().map(Some).map_err(|_| failed(&"its patterns are too large"))
}
