//! Path patterns over bytes. Each task has patterns of its own, so they are matched as they stand,
//! with nothing to compile; and file names need not be UTF-8.

use std::ops::RangeInclusive;

use bstr::ByteSlice;

/// The shell's `*`, `?` and `[a-z]`; `**` for any depth; and `<1-9>` for a number in a range.
/// A backslash makes the next byte plain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Glob(Vec<u8>);

/// The part of a pattern between two slashes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step<'a>(&'a [u8]);

impl Glob {
    pub fn push_text(&mut self, text: &[u8]) {
        self.0.reserve(text.len());
        for byte in text {
            if matches!(byte, b'*' | b'?' | b'[' | b']' | b'<' | b'\\') {
                self.0.push(b'\\');
            }
            self.0.push(*byte);
        }
    }

    pub fn push_wildcard(&mut self, wildcard: u8) {
        self.0.push(wildcard);
    }

    pub fn push_numbers(&mut self, numbers: RangeInclusive<u64>) {
        self.0.extend(format!("<{}-{}>", numbers.start(), numbers.end()).bytes());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_absolute(&self) -> bool {
        self.0.starts_with(b"/")
    }

    pub fn is_wild(&self) -> bool {
        self.steps().any(Step::is_wild)
    }

    /// The pattern as it was typed.
    pub fn text(&self) -> Vec<u8> {
        Step(&self.0).text()
    }

    pub fn under(self, folder: &Self) -> Self {
        if self.is_absolute() || self.0.is_empty() {
            self
        } else {
            Self([&folder.0, &b"/"[..], &self.0].concat())
        }
    }

    /// What follows the first `=`, as in `--input=a.txt`.
    pub fn after_equals(&self) -> Option<Self> {
        self.0.split_once_str("=").map(|(_, value)| Self(value.to_vec()))
    }

    /// Up to the last slash.
    pub fn folder(mut self) -> Self {
        self.0.truncate(self.0.rfind_byte(b'/').map_or(0, |slash| slash + 1));
        self
    }

    /// The folder before `/bin/`.
    pub fn before_bin(&self) -> Option<Vec<u8>> {
        self.0.rsplit_once_str("/bin/").map(|(folder, _)| Step(folder).text())
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.0.split(|byte| *byte == b'/').filter(|step| !matches!(*step, b"" | b".")).map(Step)
    }

    /// How many folders the pattern climbs above its start, and its steps from there.
    pub fn resolve(&self) -> (usize, Vec<Step<'_>>) {
        let (mut up, mut steps) = (0, Vec::new());
        for step in self.steps() {
            if !step.is_parent() {
                steps.push(step);
            } else if steps.pop().is_none() {
                up += 1;
            }
        }
        (up, steps)
    }

    /// The steps of a pattern that stays under its start.
    pub fn inside(&self) -> Option<Vec<Step<'_>>> {
        let (up, steps) = self.resolve();
        (up == 0 && !self.is_absolute()).then_some(steps)
    }

    pub fn leaves_its_start(&self) -> bool {
        self.is_absolute() || self.0.contains_str("..") && self.resolve().0 > 0
    }

    /// Whether it matches `path` or a folder that holds it.
    pub fn covers(&self, path: &[u8]) -> bool {
        self.inside().is_some_and(|steps| covers(&steps, &path.split_str("/").collect::<Vec<_>>()))
    }

    /// The same pattern from the root, for one that starts in the absolute `folder`. It has no leading slash.
    pub fn rooted(&self, folder: &[u8]) -> Self {
        let mut start = Self::default();
        start.push_text(folder);
        let whole = if self.0.is_empty() { start } else { self.clone().under(&start) };
        Self(bstr::join("/", whole.resolve().1.iter().map(|step| step.0)))
    }

    /// Whether it spells out a name that begins with a dot.
    pub fn names_hidden(&self) -> bool {
        self.steps().any(|step| step.0.starts_with(b".") && !step.is_parent())
    }

    /// The pattern for paths that begin with a match of this one. `.` begins none.
    pub fn with_any_ending(&self) -> Option<Self> {
        let steps = self.inside().filter(|steps| !steps.is_empty())?;
        let mut pattern = bstr::join("/", steps.iter().map(|step| step.0));
        pattern.push(b'*');
        Some(Self(pattern))
    }
}

fn covers(steps: &[Step], names: &[&[u8]]) -> bool {
    match (steps.split_first(), names.split_first()) {
        (None, _) => true,
        (Some(_), None) => false,
        (Some((step, rest)), Some((name, deeper))) if step.is_any_depth() => {
            covers(rest, names) || step.matches(name) && covers(steps, deeper)
        }
        (Some((step, rest)), Some((name, deeper))) => step.matches(name) && covers(rest, deeper),
    }
}

impl<'a> Step<'a> {
    pub const ANY: Step<'static> = Step(b"*");

    pub fn is_parent(self) -> bool {
        self.0 == b".."
    }

    pub fn is_any_depth(self) -> bool {
        self.0 == b"**"
    }

    pub fn is_wild(self) -> bool {
        self.plain_length() < self.0.len()
    }

    fn plain_length(self) -> usize {
        let mut at = 0;
        while let Some(byte) = self.0.get(at) {
            match byte {
                b'*' | b'?' | b'<' => return at,
                b'[' if class(&self.0[at..]).is_some() => return at,
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
        self.0.len()
    }

    /// What every match begins with.
    pub fn prefix(self) -> Vec<u8> {
        Step(&self.0[..self.plain_length()]).text()
    }

    /// What every match ends with.
    pub fn ending(self) -> &'a [u8] {
        &self.0[self.0.rfind_byteset(br"*?[]<>\").map_or(0, |special| special + 1)..]
    }

    pub fn text(self) -> Vec<u8> {
        let mut escaped = false;
        let mut text = self.0.to_vec();
        text.retain(|byte| {
            escaped = !escaped && *byte == b'\\';
            !escaped
        });
        text
    }

    /// As in the shell, no wildcard matches the dot that begins a name.
    pub fn matches(self, mut name: &[u8]) -> bool {
        if name.starts_with(b".") && !self.0.starts_with(b".") {
            return false;
        }
        let mut pattern = self.0;
        let mut last_star: Option<(&[u8], &[u8])> = None;
        loop {
            if let Some(rest) = pattern.strip_prefix(b"*") {
                (pattern, last_star) = (rest, Some((rest, name)));
            } else if pattern.is_empty() && name.is_empty() {
                return true;
            } else if let Some((pattern_used, name_used)) = match_one(pattern, name) {
                (pattern, name) = (&pattern[pattern_used..], &name[name_used..]);
            } else if let Some((after_star, [_, rest @ ..])) = last_star {
                (pattern, name, last_star) = (after_star, rest, Some((after_star, rest)));
            } else {
                return false;
            }
        }
    }
}

/// How many bytes of each the pattern's first item takes, if it matches.
fn match_one(pattern: &[u8], name: &[u8]) -> Option<(usize, usize)> {
    let (first, (character, width)) = (name.first()?, bstr::decode_utf8(name));
    match pattern {
        [b'?', ..] => Some((1, width)),
        [b'\\', plain, ..] => (plain == first).then_some((2, 1)),
        [b'<', rest @ ..] => {
            let (range, _) = rest.split_once_str(">")?;
            let (lowest, highest) = range.split_once_str("-")?;
            let number = |digits: &[u8]| digits.to_str().ok()?.parse::<u64>().ok();
            let digits = name.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let within = (number(lowest)?..=number(highest)?).contains(&number(&name[..digits])?);
            within.then_some((range.len() + 2, digits))
        }
        [b'[', ..] if let Some(members) = class(pattern) => {
            class_holds(members, character?).then_some((members.len() + 2, width))
        }
        _ => (pattern.first()? == first).then_some((1, 1)),
    }
}

/// What stands between the brackets that begin `pattern`.
fn class(pattern: &[u8]) -> Option<&[u8]> {
    let close = (2..pattern.len()).find(|at| pattern[*at] == b']' && pattern[at - 1] != b'\\')?;
    Some(&pattern[1..close])
}

fn class_holds(members: &[u8], character: char) -> bool {
    let negated = matches!(members, [b'!' | b'^', ..]);
    let members: Vec<char> = members[usize::from(negated)..].chars().collect();
    let in_range = members.windows(3).any(|span| span[1] == '-' && (span[0]..=span[2]).contains(&character));
    let listed = match character {
        '-' => members.first() == Some(&'-') || members.last() == Some(&'-'),
        _ => members.contains(&character),
    };
    (in_range || listed) != negated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_what_the_shell_would_match() {
        for (pattern, path, expected) in [
            ("*.txt", "a.txt", true),
            ("*.txt", "d/a.txt", false),
            ("*.txt", ".a.txt", false),
            ("**/*.txt", "a.txt", true),
            ("**/*.txt", "d/e/a.txt", true),
            ("./d", "d/e/a", true),
            ("d", "de", false),
            ("a?c", "aéc", true),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("a[", "a[", true),
            ("n<5-20>.txt", "n07.txt", true),
            ("n<5-20>.txt", "n21.txt", false),
            ("../*", "a", false),
        ] {
            assert_eq!(Glob(pattern.into()).covers(path.as_bytes()), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn text_is_never_a_wildcard() {
        let mut glob = Glob::default();
        glob.push_text(br"[a]*\<1-2>?");
        assert!(!glob.is_wild() && glob.covers(br"[a]*\<1-2>?") && !glob.covers(b"ab1c"));
    }
}
