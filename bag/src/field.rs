//! Replacement strings, such as `{}`, `{2/.}` and `{#}`: finding them in a template, and their values.

use std::borrow::Cow;

use bstr::{BString, ByteSlice};
use potluck_proto::TaskNumber;

use crate::extras::Extras;
use crate::source::Sources;

/// No argument can hold a NUL, so in a template it is free to begin what only a front end can write.
const ESCAPE: u8 = 0;
/// In a template, a `{` that begins no replacement string.
pub const LITERAL_BRACE: &[u8] = &[ESCAPE, b'{'];

/// The replacement string for that list of [`Extras::computed`].
pub fn computed_field(index: usize) -> BString {
    format!("\0{index}\0").into()
}

/// A template, one piece at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Byte(u8),
    /// An index into the template's fields.
    Field(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// All the cells that one source gives.
    Row(usize, Cut),
    /// One of the task's cells, from 1, or from the end if negative.
    Cell(i32, Cut),
    Task,
    Slot,
    /// The task's row in one of [`Extras::computed`].
    Computed(usize),
}

/// Which part of a path is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Whole,
    NoExtension,
    Name,
    Folder,
    Stem,
}

/// The task whose values are wanted.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub sources: &'a Sources,
    pub extras: &'a Extras,
    /// Its place among the sources' tasks.
    pub task: TaskNumber,
    pub slot: u32,
}

impl Values<'_> {
    /// The value of `{#}`.
    pub fn number(self) -> u64 {
        self.task.saturating_add(self.extras.numbers_before)
    }
}

/// What `{.}`, `{/}`, `{//}` or `{/.}` makes of a path, given what is in the braces. Nothing for any other.
pub fn cut_path<'a>(spelling: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    Cut::SPELLINGS.into_iter().find(|(known, _)| known.as_bytes() == spelling).map(|(_, cut)| cut.apply(path))
}

impl Cut {
    const SPELLINGS: [(&str, Self); 5] = [
        ("", Self::Whole),
        ("/.", Self::Stem),
        ("//", Self::Folder),
        ("/", Self::Name),
        (".", Self::NoExtension),
    ];

    fn apply(self, path: &[u8]) -> &[u8] {
        fn without_final_slashes(path: &[u8]) -> &[u8] {
            &path[..path.iter().rposition(|byte| *byte != b'/').map_or(path.len().min(1), |last| last + 1)]
        }
        let name = path.rfind_byte(b'/').map_or(0, |slash| slash + 1);
        let extension = path[name..].rfind_byte(b'.').map_or(path.len(), |dot| name + dot);
        match self {
            Self::Whole => path,
            Self::NoExtension => &path[..extension],
            Self::Name => &path[name..],
            Self::Stem => &path[name..extension],
            Self::Folder => match without_final_slashes(path).rfind_byte(b'/') {
                Some(slash) => without_final_slashes(&path[..=slash]),
                None => b".",
            },
        }
    }
}

impl Field {
    /// A position past the task's last cell gives no word at all, where an empty cell gives an empty one.
    pub fn is_absent(self, values: Values) -> bool {
        matches!(self, Self::Cell(position, _) if position.unsigned_abs() as usize > values.sources.cell_count(values.task))
    }

    /// One or more cells, parted by NULs.
    pub fn value<'a>(self, values: Values<'a>) -> Cow<'a, [u8]> {
        match self {
            Self::Task => values.number().to_string().into_bytes().into(),
            Self::Computed(index) => {
                let row = values.task.saturating_sub(1) as usize;
                let list = values.extras.computed.get(index).filter(|list| row < list.len());
                list.map_or(&[][..], |list| list.row(row)).into()
            }
            Self::Slot => values.slot.to_string().into_bytes().into(),
            Self::Row(source, Cut::Whole) => values.sources.row(source, values.task),
            Self::Row(source, cut) => {
                let row = values.sources.row(source, values.task);
                bstr::join("\0", row.split_str("\0").map(|cell| cut.apply(cell))).into()
            }
            Self::Cell(position, cut) => {
                let all = bstr::join("\0", values.sources.rows(values.task));
                let skip = position.unsigned_abs() as usize - 1;
                let cell =
                    if position > 0 { all.split_str("\0").nth(skip) } else { all.rsplit_str("\0").nth(skip) };
                cell.map_or(&[][..], |cell| cut.apply(cell)).to_vec().into()
            }
        }
    }
}

/// Finds the replacement strings that mean something for one job.
#[derive(Clone, Debug)]
pub struct Syntax {
    sources: usize,
    /// Where it is false, position N is simply source N.
    has_columns: bool,
    columns: Vec<BString>,
}

impl Syntax {
    pub fn new(sources: &Sources, columns: &[BString]) -> Self {
        Self { sources: sources.len(), has_columns: sources.has_columns(), columns: columns.to_vec() }
    }

    /// Adds the fields that it finds to `fields`. `{}` becomes one for each source, with spaces between.
    pub fn tokens(&self, mut text: &[u8], fields: &mut Vec<Field>) -> Vec<Token> {
        let mut tokens = Vec::with_capacity(text.len());
        while let Some((&byte, rest)) = text.split_first() {
            text = rest;
            if byte == ESCAPE {
                let computed = rest.split_once_str(&[ESCAPE]).filter(|_| !rest.starts_with(b"{"));
                match computed.and_then(|(index, rest)| Some((index.to_str().ok()?.parse().ok()?, rest))) {
                    Some((index, rest)) => {
                        tokens.push(Token::Field(fields.len()));
                        fields.push(Field::Computed(index));
                        text = rest;
                    }
                    None => tokens.push(Token::Byte(*text.split_off_first().unwrap_or(&ESCAPE))),
                }
                continue;
            }
            let close = (byte == b'{').then(|| rest.find_byteset(b"{}")).flatten();
            let close = close.filter(|close| rest[*close] == b'}');
            let Some((close, found)) = close.and_then(|close| Some((close, self.fields(&rest[..close])?)))
            else {
                tokens.push(Token::Byte(byte));
                continue;
            };
            text = &rest[close + 1..];
            for (index, field) in found.into_iter().enumerate() {
                tokens.extend((index > 0).then_some(Token::Byte(b' ')));
                tokens.push(Token::Field(fields.len()));
                fields.push(field);
            }
        }
        tokens
    }

    fn fields(&self, inside: &[u8]) -> Option<Vec<Field>> {
        match inside {
            b"#" => return Some(vec![Field::Task]),
            b"%" => return Some(vec![Field::Slot]),
            _ if self.sources == 0 => return None,
            _ => {}
        }
        Cut::SPELLINGS.into_iter().find_map(|(spelling, cut)| {
            let name = inside.strip_suffix(spelling.as_bytes())?;
            let position = match self.columns.iter().position(|column| column == name) {
                _ if name.is_empty() => 0,
                Some(index) => i32::try_from(index + 1).ok()?,
                None if name.starts_with(b"+") => return None,
                None => name.to_str().ok()?.parse().ok()?,
            };
            let count = position.unsigned_abs() as usize;
            Some(match position {
                0 => (0..self.sources).map(|source| Field::Row(source, cut)).collect(),
                _ if self.has_columns || count > self.sources => vec![Field::Cell(position, cut)],
                1.. => vec![Field::Row(count - 1, cut)],
                _ => vec![Field::Row(self.sources - count, cut)],
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_cut_as_gnu_parallel_cuts_them() {
        for (path, expected) in [
            ("d/a.tar.gz", ["d/a.tar", "a.tar.gz", "d", "a.tar"]),
            ("a", ["a", "a", ".", "a"]),
            ("d.x/a", ["d.x/a", "a", "d.x", "a"]),
            ("/a.b", ["/a", "a.b", "/", "a"]),
            ("d/e/", ["d/e/", "", "d", ""]),
            (".rc", ["", ".rc", ".", ""]),
        ] {
            let cuts = [Cut::NoExtension, Cut::Name, Cut::Folder, Cut::Stem];
            assert_eq!(cuts.map(|cut| cut.apply(path.as_bytes()).as_bstr()), expected);
        }
    }
}
