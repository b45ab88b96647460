//! A word of a command, or a path of `--in` or `--out`, and the paths that it names for one task.

use bstr::ByteSlice;
use potluck_proto::limits;

use crate::field::{Cut, Field, Token, Values};
use crate::glob::Glob;
use crate::source::Sources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    Quoted(u8),
    Bare(u8),
    /// An index into the fields. If it `splits`, each cell of its value is a word.
    Field {
        index: usize,
        splits: bool,
    },
    /// What only the running shell will know, such as `$x` or `$(date)`.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Program,
    #[default]
    Argument,
    /// The target of `>`.
    Written,
    /// The target of `>>`.
    Appended,
}

#[derive(Clone, Debug, Default)]
pub struct Word {
    pub atoms: Vec<Atom>,
    pub role: Role,
    /// Where `cd` commands before it have led, outermost first.
    pub folders: Vec<Vec<Atom>>,
    /// It begins with `$HOME`, which on another node is the task's own.
    pub under_home: bool,
}

/// What stands for a number: `{#}`, `{%}` or a value of `--array`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Exact,
    /// Slots are not known until a task starts.
    AnySlot,
    /// One search then serves ten million tasks.
    Any,
}

/// All that it takes to expand a word.
#[derive(Clone, Copy)]
pub struct Expansion<'a> {
    pub fields: &'a [Field],
    pub values: Values<'a>,
    pub numbers: Numbers,
}

impl Word {
    /// A path of `--in` or `--out`. Only a backslash quotes.
    pub fn from_pattern(tokens: &[Token]) -> Self {
        let (mut atoms, mut tokens) = (Vec::new(), tokens.iter().peekable());
        while let Some(token) = tokens.next() {
            atoms.push(match (*token, tokens.peek()) {
                (Token::Byte(b'\\'), Some(&&Token::Byte(byte))) => {
                    tokens.next();
                    Atom::Quoted(byte)
                }
                (token, _) => token.into(),
            });
        }
        Self { atoms, ..Self::default() }
    }

    /// Its text, if no task and no shell could change it.
    pub fn literal(&self) -> Option<Vec<u8>> {
        self.atoms.iter().map(|atom| atom.byte()).collect()
    }

    pub fn is_known(&self) -> bool {
        !self.all_atoms().any(|atom| *atom == Atom::Unknown)
    }

    fn all_atoms(&self) -> impl Iterator<Item = &Atom> {
        self.folders.iter().flatten().chain(&self.atoms)
    }

    pub fn field_indices(&self) -> impl Iterator<Item = usize> {
        self.all_atoms().filter_map(|atom| match atom {
            Atom::Field { index, .. } => Some(*index),
            _ => None,
        })
    }

    /// One word for each choice in `a.{x,y}`.
    pub fn alternatives(self) -> Vec<Self> {
        let (mut done, mut open) = (Vec::new(), vec![self]);
        while let Some(word) = open.pop() {
            match word.braces().filter(|_| done.len() + open.len() < limits::BRACE_CHOICES) {
                None => done.push(word),
                Some((start, end)) => {
                    for choice in word.atoms[start + 1..end].split(|atom| *atom == Atom::Bare(b',')) {
                        let atoms = [&word.atoms[..start], choice, &word.atoms[end + 1..]].concat();
                        open.push(Self { atoms, ..word.clone() });
                    }
                }
            }
        }
        done
    }

    /// The first innermost pair of braces that holds a comma.
    fn braces(&self) -> Option<(usize, usize)> {
        let (mut start, mut has_comma) = (None, false);
        for (at, atom) in self.atoms.iter().enumerate() {
            match (atom, start) {
                (Atom::Bare(b'{'), _) => (start, has_comma) = (Some(at), false),
                (Atom::Bare(b','), _) => has_comma = true,
                (Atom::Bare(b'}'), Some(start)) if has_comma => return Some((start, at)),
                (Atom::Bare(b'}'), _) => start = None,
                _ => {}
            }
        }
        None
    }

    /// The text that the program gets, as one or more arguments.
    pub fn arguments(&self, fields: &[Field], values: Values) -> Vec<Vec<u8>> {
        if matches!(self.atoms[..], [Atom::Field { index, splits: true }] if fields[index].is_absent(values))
        {
            return Vec::new();
        }
        let mut text = Vec::new();
        for atom in &self.atoms {
            match *atom {
                Atom::Field { index, splits: true } => text.extend_from_slice(&fields[index].value(values)),
                Atom::Field { index, .. } => text.extend(fields[index].value(values).replace("\0", " ")),
                _ => text.extend(atom.byte()),
            }
        }
        text.split_str("\0").map(<[u8]>::to_vec).collect()
    }

    /// The word as a path. What is unknown becomes a wildcard.
    pub fn paths(&self, expansion: Expansion) -> Vec<Glob> {
        self.placed(expand(&self.atoms, expansion), expansion)
    }

    /// The paths, and those that follow an `=` in them.
    pub fn names(&self, expansion: Expansion) -> Vec<Glob> {
        let mut names = expand(&self.atoms, expansion);
        for index in 0..names.len() {
            names.extend(names[index].after_equals());
        }
        self.placed(names, expansion)
    }

    /// The files that it may name. Of a word that is partly unknown, that is the folder that leads to it.
    pub fn file_names(&self, expansion: Expansion) -> Vec<Glob> {
        if self.folders.iter().flatten().any(|atom| *atom == Atom::Unknown) {
            return Vec::new();
        }
        if let Some(unknown) = self.atoms.iter().position(|atom| *atom == Atom::Unknown) {
            let known = Self { atoms: self.atoms[..unknown].to_vec(), ..self.clone() };
            return known.names(expansion).into_iter().map(Glob::folder).collect();
        }
        let is_number = |atom: &Atom| match atom {
            Atom::Field { index, .. } => is_number(expansion.fields[*index], expansion.values.sources),
            _ => false,
        };
        let value_start = self.atoms.iter().position(|atom| atom.byte() == Some(b'=')).map_or(0, |at| at + 1);
        if self.atoms[value_start..].iter().all(is_number) {
            return Vec::new();
        }
        self.names(expansion)
    }

    fn placed(&self, mut paths: Vec<Glob>, expansion: Expansion) -> Vec<Glob> {
        paths.retain(|path| (1..=limits::PATH_BYTES).contains(&path.len()));
        for folder in self.folders.iter().rev() {
            let folder = expand(folder, expansion).swap_remove(0);
            if folder.len() > 0 {
                paths = paths.into_iter().map(|path| path.under(&folder)).collect();
            }
        }
        paths
    }
}

impl From<Token> for Atom {
    fn from(token: Token) -> Self {
        match token {
            Token::Byte(byte) => Self::Bare(byte),
            Token::Field(index) => Self::Field { index, splits: false },
        }
    }
}

impl Atom {
    /// Where the shell splits the value of a variable that is not in quotes.
    pub const WORD_BREAK: Self = Self::Quoted(0);

    pub fn byte(self) -> Option<u8> {
        match self {
            Self::Quoted(byte) | Self::Bare(byte) => Some(byte),
            _ => None,
        }
    }
}

pub fn is_number(field: Field, sources: &Sources) -> bool {
    match field {
        Field::Task | Field::Slot => true,
        Field::Row(source, cut) => cut != Cut::Folder && sources.bounds(source).is_some(),
        Field::Cell(..) | Field::Computed(_) => false,
    }
}

/// Never empty.
fn expand(atoms: &[Atom], Expansion { fields, values, numbers }: Expansion) -> Vec<Glob> {
    let (mut done, mut glob) = (Vec::new(), Glob::default());
    for atom in atoms {
        match *atom {
            Atom::WORD_BREAK => done.push(std::mem::take(&mut glob)),
            Atom::Bare(wildcard @ (b'*' | b'?' | b'[' | b']')) => glob.push_wildcard(wildcard),
            Atom::Bare(byte) | Atom::Quoted(byte) => glob.push_text(&[byte]),
            Atom::Unknown => glob.push_wildcard(b'*'),
            Atom::Field { index, splits } => match (fields[index], numbers) {
                (Field::Slot, Numbers::AnySlot | Numbers::Any) | (Field::Task, Numbers::Any) => {
                    glob.push_numbers(
                        1..=values.sources.task_count().saturating_add(values.extras.numbers_before),
                    );
                }
                (Field::Row(source, cut), Numbers::Any)
                    if cut != Cut::Folder
                        && let Some(bounds) = values.sources.bounds(source) =>
                {
                    glob.push_numbers(bounds);
                }
                (field, _) => {
                    for (position, cell) in field.value(values).split(|byte| *byte == 0).enumerate() {
                        match position {
                            0 => {}
                            _ if splits => done.push(std::mem::take(&mut glob)),
                            _ => glob.push_text(b" "),
                        }
                        glob.push_text(cell);
                    }
                }
            },
        }
    }
    done.push(glob);
    done
}
